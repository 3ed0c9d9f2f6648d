_base_ = [
    "../_base_/models/retinanet_r50.py",
    "../_base_/loading/boxes_400.py",
    "../_base_/schedules/raw_adapter_50e.py",
    "../_base_/default_runtime.py",
]

dataset = dict(type="rawadapt.PascalRawDataset", data_root="data/PASCALRAW")
val_dataloader = test_dataloader = dict(dataset=dataset)
total_batch_size = 8
train_dataloader = dict(batch_size=total_batch_size, dataset=dataset)
auto_scale_lr = dict(base_batch_size=total_batch_size)
optim_wrapper = dict(optimizer=dict(lr=0.002))
model = dict(
    # As in RAW-Adapter's release: the input is not normalized, and no stage is frozen.
    backbone=dict(input_convention="identity", backbone=dict(frozen_stages=-1)),
    bbox_head=dict(num_classes=3),
    test_cfg=dict(max_per_img=10),
)
