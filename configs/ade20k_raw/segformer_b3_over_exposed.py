_base_ = ["segformer_b3_normal.py"]

train_dataloader = val_dataloader = test_dataloader = dict(dataset=dict(variant="over_exposed"))
