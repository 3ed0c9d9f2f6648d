_base_ = ["sparse_rcnn_r50.py"]

train_dataloader = val_dataloader = test_dataloader = dict(dataset=dict(variant="rgb_dark"))
