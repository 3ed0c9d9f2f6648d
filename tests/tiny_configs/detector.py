_base_ = ["../../configs/demo.py"]

data_root = "SCENES"
# Without a threshold, even a barely trained model has predictions to compare.
model = dict(test_cfg=dict(score_thr=0, max_per_img=20))
train_dataloader = dict(batch_size=2, dataset=dict(data_root=data_root))
test_dataloader = dict(batch_size=2, dataset=dict(data_root=data_root))
train_cfg = dict(max_epochs=2)
default_hooks = dict(checkpoint=dict(interval=1))
