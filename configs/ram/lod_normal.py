_base_ = ["lod_dark.py"]

train_dataloader = val_dataloader = test_dataloader = dict(dataset=dict(variant="ram_normal"))
