_base_ = ["retinanet_r50_low.py"]

corruption = dict(name="overexposure")
