_base_ = [
    "../_base_/models/retinanet_r50.py",
    "../_base_/loading/boxes_400.py",
    "../_base_/schedules/raw_adapter_56e.py",
    "../_base_/default_runtime.py",
]

dataset = dict(type="rawadapt.LodDataset", data_root="data/LOD", variant="raw_dark")
train_dataloader = val_dataloader = test_dataloader = dict(dataset=dataset)
total_batch_size = 4
model = dict(
    # As in RAW-Adapter's release: the input is not normalized, and no stage is frozen.
    backbone=dict(input_convention="identity", backbone=dict(frozen_stages=-1)),
    bbox_head=dict(num_classes=8),
    test_cfg=dict(max_per_img=10),
)
