model = dict(
    type="EncoderDecoder",
    data_preprocessor=dict(type="SegDataPreProcessor", size=(512, 512)),
    backbone=dict(
        type="rawadapt.RawBackbone",
        front_end=dict(type="raw"),
        backbone=dict(
            type="MixVisionTransformer",
            embed_dims=32,
            num_layers=[2, 2, 2, 2],
            num_heads=[1, 2, 5, 8],
            drop_path_rate=0.1,
            init_cfg=dict(
                type="Pretrained",
                checkpoint="https://download.openmmlab.com/mmsegmentation/v0.5/pretrain/segformer/mit_b0_20220624-7e0fe6dd.pth",
            ),
        ),
    ),
    decode_head=dict(
        type="SegformerHead",
        num_classes=150,
        in_channels=[32, 64, 160, 256],
        in_index=[0, 1, 2, 3],
        channels=256,
        norm_cfg=dict(type="SyncBN"),
    ),
    test_cfg=dict(mode="slide", crop_size=(512, 512), stride=(480, 480)),
)
