_base_ = ["retinanet_r18_sony.py"]

train_dataloader = val_dataloader = test_dataloader = dict(dataset=dict(variant="nikon"))
