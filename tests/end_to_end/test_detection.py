"""torchvision's operators and detectors.

torchvision has no build for the PyTorch of the tests. So its operators are declared here, and held
against plain formulas. The detectors need a Python that has it, in TORCHVISION_PYTHON.
"""

import itertools
import math
import os

import pytest
import torch
import torch.nn.functional as F
from torch import randn
from torch.export import Dim

from conftest import ROOT
from support.compiled import assert_matches_eager, assert_same, compile_file, compile_model, succeed

LIBRARY = torch.library.Library("torchvision", "FRAGMENT")


def nms(dets, scores, iou_threshold):
    kept, areas = [], (dets[:, 2:] - dets[:, :2]).prod(1)
    for i in scores.argsort(descending=True, stable=True).tolist():
        low, high = dets[kept, :2].maximum(dets[i, :2]), dets[kept, 2:].minimum(dets[i, 2:])
        shared = (high - low).clamp(0).prod(1)
        if not (shared / (areas[kept] + areas[i] - shared) > iou_threshold).any():
            kept.append(i)
    return torch.tensor(kept, dtype=torch.long)


def sample(image, y, x, padding):
    places = torch.stack([x / (image.shape[3] - 1), y / (image.shape[2] - 1)], -1)
    return F.grid_sample(image, places * 2 - 1, padding_mode=padding, align_corners=True)


def roi_align(input, rois, spatial_scale, pooled_height, pooled_width, sampling_ratio, aligned):
    def pooled(roi):
        axes, counts = [], []
        corners = roi[1:] * spatial_scale - 0.5 * aligned
        for (low, high), bins in [(corners[1::2], pooled_height), (corners[::2], pooled_width)]:
            length = high - low if aligned else (high - low).clamp(1)
            counts.append(sampling_ratio if sampling_ratio > 0 else math.ceil(length / bins))
            axes.append(low + (torch.arange(bins * counts[-1]) + 0.5) * length / bins / counts[-1])
        y, x = (axis[None] for axis in torch.meshgrid(*axes, indexing="ij"))
        is_near = (y <= input.shape[2]) & (x <= input.shape[3])
        return F.avg_pool2d(sample(input[int(roi[0]), None], y, x, "border") * is_near, counts)

    return torch.cat([pooled(roi) for roi in rois])


def roi_pool(input, rois, spatial_scale, pooled_height, pooled_width):
    def pooled(roi):
        left, top, right, bottom = (roi[1:] * spatial_scale).round().int().tolist()
        region = input[int(roi[0]), :, top : bottom + 1, left : right + 1]
        return F.adaptive_max_pool2d(region, (pooled_height, pooled_width))

    values = torch.stack([pooled(roi) for roi in rois])
    return values, values.int()


def deform_conv2d(input, weight, offset, mask, bias, sh, sw, ph, pw, dh, dw, groups, *_):
    y, x = torch.meshgrid(*map(torch.arange, offset.shape[2:]), indexing="ij")
    total = bias[:, None, None]
    for tap, (i, j) in enumerate(itertools.product(*map(range, weight.shape[2:]))):
        down, across = offset[:, 2 * tap] + i * dh - ph, offset[:, 2 * tap + 1] + j * dw - pw
        pixels = sample(input, y * sh + down, x * sw + across, "zeros") * mask[:, tap, None]
        total = total + F.conv2d(pixels, weight[..., i, j, None, None], groups=groups)
    return total


def declare(library):
    def regions(input, rois, _, height, width, *rest):
        values = input.new_empty(rois.shape[0], input.shape[1], height, width)
        return values if rest else (values, values.int())

    def kept(dets, *_):
        return dets.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.long)

    def convolved(input, weight, offset, *_):
        return input.new_empty(input.shape[0], weight.shape[0], *offset.shape[2:])

    pooling = "Tensor input, Tensor rois, float spatial_scale, int pooled_height, int pooled_width"
    tensors = ", ".join(f"Tensor {name}" for name in ["input", "weight", "offset", "mask", "bias"])
    pairs = ", ".join(f"int {name}_h, int {name}_w" for name in ["stride", "pad", "dilation"])
    for function, fake, schema in [
        (nms, kept, "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor"),
        (roi_align, regions, f"({pooling}, int sampling_ratio, bool aligned) -> Tensor"),
        (roi_pool, regions, f"({pooling}) -> (Tensor, Tensor)"),
        (
            deform_conv2d,
            convolved,
            f"({tensors}, {pairs}, int groups, int offset_groups, bool use_mask) -> Tensor",
        ),
    ]:
        library.define(function.__name__ + schema)
        library.impl(function.__name__, function, "CPU")
        torch.library.register_fake(f"torchvision::{function.__name__}", fake, lib=library)


def test_operators(tmp_path):
    if not hasattr(torch.ops.torchvision, "nms"):
        declare(LIBRARY)
    ops, weight, bias = torch.ops.torchvision, randn(4, 5, 2, 3), randn(4)

    def model(image, boxes, scores, offset):
        rois = torch.cat([(scores[:, None] * 2).floor(), boxes], 1)
        geometry = 2, 1, 0, 2, 1, 2, 2, 1, True
        return (
            ops.nms(boxes, scores, 0.3),
            ops.roi_align(image, rois, 1.5, 2, 3, -1, True),
            ops.roi_align(image, rois, 0.3, 2, 2, 2, False),
            ops.roi_pool(image, rois, 0.9, 2, 3)[0],
            ops.deform_conv2d(image, weight, offset, offset[:, :6].abs(), bias, *geometry),
        )

    def call(n):
        corner = torch.rand(n, 2) * 5
        boxes = torch.cat([corner, corner + 1 + torch.rand(n, 2) * 3], 1)
        return randn(2, 10, 10, 9), boxes, torch.rand(n), randn(2, 12, 5, 9)

    compiled = compile_model(tmp_path, model, call(5), (None, {0: Dim("n")}, {0: Dim("n")}, None))
    for n in (1, 30):
        assert_matches_eager(compiled, model, *call(n))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["faster_rcnn", "retinanet", "ssd"])
def test_a_scripted_detector_gives_the_boxes_of_pytorch(tmp_path, name):
    if "TORCHVISION_PYTHON" not in os.environ:
        pytest.skip("set TORCHVISION_PYTHON to a Python that has torchvision")
    script = ROOT / "tests" / "support" / "save_detector.py"
    succeed(os.environ["TORCHVISION_PYTHON"], script, name, tmp_path)
    compiled = compile_file(tmp_path / "model.pt", "--input", "images.0: f32[3, height, width]")
    assert compiled.manifest["libraries"] == []
    for image, expected in torch.load(tmp_path / "cases.pt"):
        assert len(expected[0]["boxes"]) > 0
        assert_same(compiled([image])[1], expected)
