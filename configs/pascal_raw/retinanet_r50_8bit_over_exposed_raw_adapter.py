_base_ = ["retinanet_r50_8bit_over_exposed.py"]

model = dict(backbone=dict(front_end=dict(type="raw_adapter", released=True)))
