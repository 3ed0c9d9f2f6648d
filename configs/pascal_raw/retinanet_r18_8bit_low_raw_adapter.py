_base_ = ["retinanet_r18_8bit_low.py"]

model = dict(backbone=dict(front_end=dict(type="raw_adapter", released=True, lut=False)))
