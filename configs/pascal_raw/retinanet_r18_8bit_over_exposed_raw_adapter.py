_base_ = ["retinanet_r18_8bit_over_exposed.py"]

model = dict(backbone=dict(front_end=dict(type="raw_adapter", released=True, lut=False)))
total_batch_size = 4
train_dataloader = dict(batch_size=total_batch_size)
auto_scale_lr = dict(base_batch_size=total_batch_size)
