_base_ = ["segformer_b0_normal.py"]

model = dict(backbone=dict(front_end=dict(type="raw_adapter", released=True)))
