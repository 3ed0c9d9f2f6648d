_base_ = ["retinanet_r50.py"]

model = dict(
    backbone=dict(backbone=dict(depth=18, init_cfg=dict(checkpoint="hf://timm/resnet18.tv_in1k"))),
    neck=dict(in_channels=[64, 128, 256, 512]),
)
