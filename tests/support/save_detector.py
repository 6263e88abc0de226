"""Scripts a random detector, and saves its results. Usage: save_detector.py NAME FOLDER"""

import sys

import torch
from torchvision.models import detection
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone


def build(name):
    if name == "ssd":
        return detection.ssdlite320_mobilenet_v3_large(weights_backbone=None, detections_per_img=10)
    backbone = resnet_fpn_backbone(backbone_name="resnet18", weights=None)
    shared = {"num_classes": 5, "min_size": 96, "max_size": 160}
    if name == "retinanet":
        return detection.RetinaNet(backbone, score_thresh=0.005, detections_per_img=10, **shared)
    return detection.FasterRCNN(backbone, box_detections_per_img=10, **shared)


if __name__ == "__main__":
    torch.manual_seed(0)
    model = build(sys.argv[1]).requires_grad_(False)
    for module in model.modules():  # or the scores of an untrained SSD all tie
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
    if sys.argv[1] == "ssd":
        model.head(list(model.backbone(torch.randn(4, 3, 320, 320)).values()))
    scripted = torch.jit.script(model.eval())
    scripted.save(f"{sys.argv[2]}/model.pt")
    images = [torch.rand(3, *size) for size in [(100, 120), (64, 200), (333, 250)]]
    torch.save([(image, scripted([image])[1]) for image in images], f"{sys.argv[2]}/cases.pt")
