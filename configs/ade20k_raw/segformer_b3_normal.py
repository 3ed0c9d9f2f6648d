_base_ = ["../_base_/models/segformer_b3.py", "../_base_/recipes/ade20k_raw.py"]
