_base_ = [
    "../_base_/models/retinanet_r18.py",
    "../_base_/loading/boxes_400.py",
    "../_base_/schedules/raw_adapter_50e.py",
    "../_base_/default_runtime.py",
]

dataset = dict(type="rawadapt.PascalRawDataset", data_root="data/PASCALRAW")
train_dataloader = val_dataloader = test_dataloader = dict(dataset=dataset)
model = dict(bbox_head=dict(num_classes=3), test_cfg=dict(max_per_img=10))
