_base_ = ["faster_rcnn_r50_dark.py"]

train_dataloader = val_dataloader = test_dataloader = dict(dataset=dict(variant="rgb_dark"))
