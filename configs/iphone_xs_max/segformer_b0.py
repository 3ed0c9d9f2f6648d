_base_ = ["../_base_/models/segformer_b0.py", "../_base_/recipes/iphone_masks.py"]

model = dict(decode_head=dict(num_classes=12))
