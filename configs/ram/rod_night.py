_base_ = ["rod_day.py"]

train_dataloader = val_dataloader = test_dataloader = dict(dataset=dict(variant="ram_night"))
