_base_ = ["../_base_/models/segformer_b0.py", "../_base_/recipes/ade20k_raw.py"]
