_base_ = ["retinanet_r50.py"]

corruption = dict(name="low_light")
total_batch_size = 4
train_dataloader = dict(batch_size=total_batch_size)
auto_scale_lr = dict(base_batch_size=total_batch_size)
optim_wrapper = dict(optimizer=dict(lr=0.001))
