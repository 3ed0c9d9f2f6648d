# The config of format_1.pth. It inherits nothing, so that only the code can change under it.
default_scope = "mmseg"
model = dict(
    type="EncoderDecoder",
    data_preprocessor=dict(type="SegDataPreProcessor", size_divisor=4),
    backbone=dict(
        type="rawadapt.RawBackbone",
        front_end=dict(type="raw_adapter", kernel_predictor=False, matrix_predictor=False),
        model_adapter=None,
        augment=True,
        backbone=dict(
            type="ResNet",
            depth=18,
            stem_channels=2,
            base_channels=2,
            num_stages=1,
            strides=[1],
            dilations=[1],
            out_indices=[0],
        ),
    ),
    decode_head=dict(type="FCNHead", in_channels=2, channels=2, num_convs=1, num_classes=2),
    test_cfg=dict(mode="whole"),
)
train_dataloader = dict(
    batch_size=2,
    sampler=dict(type="InfiniteSampler"),
    dataset=dict(
        type="rawadapt.MaskRawDataset",
        data_root="scenes",
        image_dir="images",
        mask_dir="masks",
        classes=["road", "thing"],
        pipeline=[
            dict(type="LoadAnnotations"),
            dict(type="rawadapt.LoadRaw", size=[48, 32]),
            dict(type="rawadapt.PackRawSeg"),
        ],
    ),
)
train_cfg = dict(type="IterBasedTrainLoop", max_iters=4)
optim_wrapper = dict(optimizer=dict(type="SGD", lr=0.1))
param_scheduler = [dict(type="ExponentialLR", gamma=0.5, by_epoch=False)]
default_hooks = dict(checkpoint=dict(type="CheckpointHook", by_epoch=False, interval=2))
log_processor = dict(by_epoch=False)
randomness = dict(seed=7)
log_level = "ERROR"
