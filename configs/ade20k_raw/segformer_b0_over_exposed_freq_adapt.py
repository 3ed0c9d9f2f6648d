_base_ = ["segformer_b0_normal_freq_adapt.py"]

train_dataloader = val_dataloader = test_dataloader = dict(dataset=dict(variant="over_exposed"))
