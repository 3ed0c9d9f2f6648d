_base_ = [
    "../_base_/models/retinanet_r50.py",
    "../_base_/loading/boxes_2k.py",
    "../_base_/schedules/freq_adapt_50e.py",
    "../_base_/default_runtime.py",
]

dataset = dict(type="rawadapt.NodDataset", data_root="data/NOD", variant="sony")
train_dataloader = test_dataloader = dict(dataset=dataset)
val_dataloader = dict(dataset=dict(dataset, split="val"))
model = dict(
    # From scratch, as in the paper.
    backbone=dict(backbone=dict(init_cfg=None, frozen_stages=-1, norm_eval=False)),
    bbox_head=dict(num_classes=3),
)
