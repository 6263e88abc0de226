"""Prints the error of pretrained CNNs in calibrated int8, beside ONNX Runtime's static int8.

scikit-image's photographs are dealt into two sets. Both engines are calibrated on crops of one, and
measured on crops of the other; then the sets change places. ONNX Runtime gets the best of its
settings. The error is the mean KL divergence of the classes' probabilities from f32.
"""

import itertools
import random
import subprocess
import sys
import tempfile
import types
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import skimage
import torch
import transformers
from onnxruntime import quantization
from PIL import Image

import symtrace

MODELS = ["microsoft/resnet-50", "microsoft/resnet-18"]
PHOTOGRAPHS = [
    ["astronaut.png", "coffee.png", "motorcycle_left.png", "coins.png", "ihc.png", "brick.png"],
    ["chelsea.png", "rocket.jpg", "camera.png", "retina.jpg", "grass.png", "clock_motion.png"],
]
CROPS, SIDE = 6, 224
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])  # of ImageNet


class Scores(torch.nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = transformers.AutoModelForImageClassification.from_pretrained(name)

    def forward(self, pixels: torch.Tensor) -> Any:
        return self.model(pixels).logits


def crops_of(files: list[str]) -> Any:
    draw, crops = random.Random(0), []
    for file, _ in itertools.product(files, range(CROPS)):
        whole = Image.open(Path(skimage.data_dir, file)).convert("RGB")
        side = int(min(whole.size) * draw.uniform(0.5, 1))
        left, top = (draw.randint(0, each - side) for each in whole.size)
        crops.append(whole.resize((SIDE, SIDE), box=(left, top, left + side, top + side)))
    planes = ((np.stack(crops) / 255 - MEAN) / DEVIATION).transpose(0, 3, 1, 2)
    return np.ascontiguousarray(planes, np.float32)


def divergence(exact: torch.Tensor, run: Any, images: Any) -> float:
    """One image at a time, so that none is computed again for another's sake."""
    scores = torch.from_numpy(np.concatenate([run(image[None]) for image in images]))
    return float((exact.exp() * (exact - scores.log_softmax(-1))).sum(-1).mean())


def ours(folder: Path, images: Any) -> Any:
    np.save(folder / "images.npy", images)
    flags = ["--activations", "int8", "--calibrate", "images.npy", "--quiet"]
    subprocess.run(["symtracec", "model.pt2", "-o", "model.so", *flags], cwd=folder, check=True)
    return symtrace.load(folder / "model.so")


def theirs(folder: Path, images: Any, method: str, has_seven_bits: bool) -> Any:
    feeds = ({"pixels": image[None]} for image in images)
    quantization.quantize_static(
        folder / "model.onnx",
        folder / "static.onnx",
        types.SimpleNamespace(get_next=lambda: next(feeds, None)),
        per_channel=True,
        reduce_range=has_seven_bits,
        activation_type=quantization.QuantType.QUInt8,
        calibrate_method=quantization.CalibrationMethod[method],
    )
    session = onnxruntime.InferenceSession(folder / "static.onnx")
    return lambda pixels: session.run(None, {"pixels": pixels})[0]


def compare(name: str, folder: Path) -> str:
    model, sets = Scores(name).eval(), list(map(crops_of, PHOTOGRAPHS))
    example = torch.from_numpy(sets[0][:2])
    program = torch.export.export(model, (example,), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
    torch.export.save(program, folder / "model.pt2")
    torch.onnx.export(program, f=folder / "model.onnx", dynamo=True, verbose=False)
    rows = []
    for seen, unseen in (sets, sets[::-1]):
        exact = model(torch.from_numpy(unseen)).log_softmax(-1)
        settings = itertools.product(["MinMax", "Percentile"], [False, True])
        peers = [divergence(exact, theirs(folder, seen, *each), unseen) for each in settings]
        rows.append([peers[0], min(peers), divergence(exact, ours(folder, seen), unseen)])
    return f"| {name} | {' | '.join(f'{each:.4f}' for each in np.mean(rows, 0))} |"


def main() -> None:
    torch.set_grad_enabled(False)
    with tempfile.TemporaryDirectory() as folder:
        rows = [compare(name, Path(folder)) for name in sys.argv[1:] or MODELS]
    print("| model | ONNX Runtime | its best | symtrace |", "| --- " * 4 + "|", *rows, sep="\n")


if __name__ == "__main__":
    main()
