# RAW-Adapter's own 8-bit package, in normal light: for comparing scores only.
_base_ = ["retinanet_r50.py"]

train_dataloader = val_dataloader = test_dataloader = dict(
    dataset=dict(variant="demosaic", data_root="data/PASCAL_RAW")
)
