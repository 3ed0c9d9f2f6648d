_base_ = ["faster_rcnn_r50_sony_srgb.py"]

model = dict(backbone=dict(front_end=dict(type="freq_adapt", srgb_input=True)))
