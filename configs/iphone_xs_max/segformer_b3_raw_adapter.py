_base_ = ["segformer_b3.py"]

model = dict(backbone=dict(front_end=dict(type="raw_adapter", released=True)))
