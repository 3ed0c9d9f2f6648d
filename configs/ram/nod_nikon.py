# RAM's own arrays, splits and boxes, with its model. The schedule is FreqAdapt's.
_base_ = [
    "../_base_/models/faster_rcnn_r50.py",
    "../_base_/loading/boxes.py",
    "../_base_/schedules/freq_adapt_50e.py",
    "../_base_/default_runtime.py",
]

dataset = dict(type="rawadapt.NodDataset", data_root="data/RAM/nod", variant="ram_nikon")
train_dataloader = val_dataloader = test_dataloader = dict(dataset=dataset)
model = dict(roi_head=dict(bbox_head=dict(num_classes=3)))
