_base_ = ["sparse_rcnn_r50.py"]

model = dict(backbone=dict(front_end=dict(type="raw_adapter", released=True)))
