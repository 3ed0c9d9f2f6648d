_base_ = ["faster_rcnn_r50_sony.py"]

train_dataloader = val_dataloader = test_dataloader = dict(dataset=dict(variant="jpg_nikon"))
