_base_ = ["segformer_b0_normal.py"]

train_dataloader = val_dataloader = test_dataloader = dict(dataset=dict(variant="low"))
