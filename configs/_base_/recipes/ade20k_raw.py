# RAW-Adapter's recipe on ADE20K-RAW.
_base_ = ["../loading/masks.py", "../schedules/segformer_80k.py", "../segmentation_runtime.py"]

dataset = dict(type="rawadapt.Ade20kRawDataset", data_root="data/ADE20K-RAW", variant="normal")
val_dataloader = test_dataloader = dict(dataset=dataset)
total_batch_size = 16  # The release trains on 4 GPUs with 4 images each.
train_dataloader = dict(batch_size=total_batch_size, dataset=dataset)
