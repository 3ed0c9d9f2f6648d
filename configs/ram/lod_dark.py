_base_ = ["../_base_/recipes/ram.py"]

dataset = dict(type="rawadapt.LodDataset", data_root="data/RAM/lod", variant="ram_dark")
train_dataloader = val_dataloader = test_dataloader = dict(dataset=dataset)
model = dict(roi_head=dict(bbox_head=dict(num_classes=8)))
