_base_ = ["segformer_b0.py"]

model = dict(
    backbone=dict(
        backbone=dict(
            embed_dims=64,
            num_layers=[3, 4, 18, 3],
            init_cfg=dict(
                checkpoint="https://download.openmmlab.com/mmsegmentation/v0.5/pretrain/segformer/mit_b3_20220624-13b1141c.pth"
            ),
        )
    ),
    decode_head=dict(in_channels=[64, 128, 320, 512]),
)
