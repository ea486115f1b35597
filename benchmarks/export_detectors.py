"""Exports two detectors: `python -m benchmarks.export_detectors FOLDER`.

DETR has its trained weights. SSDlite has random ones, and ends with its NMS; it needs torchvision.
"""

import sys
from pathlib import Path

import torch
import torchvision
import transformers


def export_ssdlite(path: Path) -> None:
    torch.manual_seed(0)
    model = torchvision.models.detection.ssdlite320_mobilenet_v3_large(weights_backbone=None)
    # Without statistics of real activations, all features vanish and all scores are equal.
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
    with torch.no_grad():
        model.head(list(model.train().backbone(torch.rand(8, 3, 320, 320) * 2 - 1).values()))
    torch.onnx.export(
        model.eval(),
        (torch.rand(1, 3, 320, 320),),
        path,
        dynamo=False,
        opset_version=17,
        input_names=["image"],
        output_names=["boxes", "scores", "labels"],
    )


def export_detr(path: Path) -> None:
    model = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50").eval()
    image = {"pixel_values": torch.rand(1, 3, 320, 320)}
    torch.onnx.export(model, kwargs=image, verbose=False).save(path, external_data=False)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    export_ssdlite(folder / "ssdlite.onnx")
    export_detr(folder / "detr.onnx")
