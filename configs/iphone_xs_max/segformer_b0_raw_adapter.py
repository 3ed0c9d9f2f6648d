_base_ = ["segformer_b0.py"]

model = dict(backbone=dict(front_end=dict(type="raw_adapter", released=True)))
