_base_ = ["segformer_b3_over_exposed.py"]

model = dict(
    backbone=dict(front_end=dict(type="raw_adapter", released=True)),
    test_cfg=dict(crop_size=(1024, 1024)),
)
