_base_ = ["retinanet_r18.py"]

corruption = dict(name="overexposure")
