_base_ = ["../../configs/small/camvid_segformer.py"]

data_root = "SCENES"
model = dict(
    backbone=dict(
        front_end=dict(type="raw_adapter"),
        backbone=dict(base_channels=8, stem_channels=8, init_cfg=None),
    ),
    decode_head=dict(
        in_channels=[8, 16, 32], channels=8, num_classes=2, loss_decode=dict(class_weight=[1, 6])
    ),
)

labels, image = dict(type="LoadAnnotations"), dict(type="rawadapt.LoadRaw", size=(96, 64))
first, pack = dict(type="rawadapt.OpenRaw"), dict(type="rawadapt.PackRawSeg")
dataset = dict(data_root=data_root, image_dir="images", mask_dir="masks", classes=("road", "thing"))
train_dataloader = dict(
    batch_size=2, dataset=dict(dataset, ann_file="train.txt", pipeline=[labels, image, pack])
)
test_pipeline = [first, image, labels, pack]
test_dataloader = dict(
    batch_size=2, dataset=dict(dataset, ann_file="test.txt", pipeline=test_pipeline)
)
val_dataloader = val_cfg = val_evaluator = None

flips = [dict(type="RandomFlip", prob=prob) for prob in (0.0, 1.0)]
tta_model = dict(type="SegTTAModel")
tta_pipeline = [first, image, dict(type="TestTimeAug", transforms=[flips, [labels], [pack]])]

train_cfg = dict(_delete_=True, type="IterBasedTrainLoop", max_iters=12)
param_scheduler = [dict(type="LinearLR", start_factor=0.5, by_epoch=False, end=12)]
default_hooks = dict(checkpoint=dict(by_epoch=False, interval=6))
log_processor = dict(by_epoch=False)
log_level = "ERROR"
