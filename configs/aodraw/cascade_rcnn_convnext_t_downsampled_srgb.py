_base_ = ["cascade_rcnn_convnext_t.py"]

train_dataloader = val_dataloader = test_dataloader = dict(dataset=dict(variant="downsampled_srgb"))
