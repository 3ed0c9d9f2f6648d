_base_ = ["../_base_/models/segformer_b5.py", "../_base_/recipes/ade20k_raw.py"]
