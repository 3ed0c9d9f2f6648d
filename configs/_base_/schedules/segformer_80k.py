train_cfg = dict(type="IterBasedTrainLoop", max_iters=80_000, val_interval=8000)
val_cfg = dict(type="ValLoop")
test_cfg = dict(type="TestLoop")

optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="AdamW", lr=6e-5, weight_decay=0.01),
    paramwise_cfg=dict(custom_keys={"norm": dict(decay_mult=0), "decode_head": dict(lr_mult=10)}),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=1e-6, by_epoch=False, end=1500),
    dict(type="PolyLR", power=1, by_epoch=False, begin=1500, end=train_cfg["max_iters"]),
]
auto_scale_lr = dict(base_batch_size=16)
