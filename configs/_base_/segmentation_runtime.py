_base_ = ["default_runtime.py"]

default_scope = "mmseg"
visualizer = dict(type="SegLocalVisualizer")
default_hooks = dict(
    logger=dict(log_metric_by_epoch=False), checkpoint=dict(by_epoch=False, interval=8000)
)
log_processor = dict(by_epoch=False)
