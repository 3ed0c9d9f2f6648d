_base_ = ["segformer_b5_normal.py"]

model = dict(backbone=dict(front_end=dict(type="raw_adapter", released=True)))
