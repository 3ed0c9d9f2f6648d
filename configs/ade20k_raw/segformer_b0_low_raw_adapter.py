_base_ = ["segformer_b0_low.py"]

model = dict(backbone=dict(front_end=dict(type="raw_adapter", released=True, light="low")))
