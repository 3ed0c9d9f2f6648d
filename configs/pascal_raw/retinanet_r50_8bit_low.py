# RAW-Adapter's own 8-bit package, in low light: for comparing scores only.
_base_ = ["retinanet_r50_low.py"]

del _base_.corruption  # The files already have it.
train_dataloader = val_dataloader = test_dataloader = dict(
    dataset=dict(variant="demosaic_low", data_root="data/PASCAL_RAW")
)
