_base_ = ["cascade_rcnn_convnext_t_slice.py"]

train_dataloader = val_dataloader = test_dataloader = dict(dataset=dict(variant="slice_srgb"))
