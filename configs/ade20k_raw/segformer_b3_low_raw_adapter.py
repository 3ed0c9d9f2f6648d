_base_ = ["segformer_b3_low.py"]

model = dict(
    backbone=dict(front_end=dict(type="raw_adapter", released=True, light="low")),
    test_cfg=dict(crop_size=(1024, 1024)),
)
