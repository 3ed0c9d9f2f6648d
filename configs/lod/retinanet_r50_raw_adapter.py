_base_ = ["retinanet_r50.py"]

model = dict(backbone=dict(front_end=dict(type="raw_adapter", released=True, kernel_size=9)))
