_base_ = ["retinanet_r50_low.py"]

model = dict(backbone=dict(front_end=dict(type="raw_adapter", released=True)))
