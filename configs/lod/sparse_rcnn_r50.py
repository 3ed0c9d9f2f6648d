_base_ = [
    "../_base_/models/sparse_rcnn_r50.py",
    "../_base_/loading/boxes_400.py",
    "../_base_/schedules/raw_adapter_56e.py",
    "../_base_/default_runtime.py",
]

dataset = dict(type="rawadapt.LodDataset", data_root="data/LOD", variant="raw_dark")
val_dataloader = test_dataloader = dict(dataset=dataset)
total_batch_size = 16  # The release trains on 4 GPUs with 4 images each.
train_dataloader = dict(batch_size=total_batch_size, dataset=dataset)
auto_scale_lr = dict(base_batch_size=total_batch_size)
# As in RAW-Adapter's release: the input is not normalized, and no stage is frozen.
model = dict(backbone=dict(input_convention="identity", backbone=dict(frozen_stages=-1)))
for head in _base_.model.roi_head.bbox_head:
    head.num_classes = 8
optim_wrapper = dict(
    optimizer=dict(_delete_=True, type="AdamW", lr=2.5e-5, weight_decay=1e-4),
    clip_grad=dict(max_norm=1),
)
