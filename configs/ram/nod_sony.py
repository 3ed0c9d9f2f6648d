_base_ = ["nod_nikon.py"]

train_dataloader = val_dataloader = test_dataloader = dict(dataset=dict(variant="ram_sony"))
