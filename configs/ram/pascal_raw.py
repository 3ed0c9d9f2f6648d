_base_ = ["../_base_/recipes/ram.py"]

dataset = dict(type="rawadapt.PascalRawDataset", data_root="data/RAM/pascal_raw", variant="ram")
train_dataloader = val_dataloader = test_dataloader = dict(dataset=dataset)
model = dict(roi_head=dict(bbox_head=dict(num_classes=3)))
