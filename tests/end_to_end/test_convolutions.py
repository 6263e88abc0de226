"""Convolutions that are rewritten give eager's results, at sizes other than the example's."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn
from torch.export import Dim

from support.compiled import assert_matches_eager, compile_file, export, symtracec

ANY = Dim.DYNAMIC


def plan_of(source, *flags):
    return symtracec(source, "--emit", "plan", *flags).stdout


class Pyramid(nn.Module):
    def __init__(self):
        super().__init__()
        self.fuse, self.alone = nn.Conv2d(3 + 70 + 5 + 50, 19, 1), nn.Conv2d(70, 7, 1)

    def forward(self, fine, middle, coarse):
        size = fine.shape[2:]
        smooth = F.interpolate(middle, size, mode="bilinear")
        pieces = fine[:, :3], smooth, fine[:, 3:], F.interpolate(coarse, size)
        return self.fuse(torch.cat(pieces, 1)).relu(), self.alone(smooth)


def levels(batch, *sizes):
    return tuple(randn(batch, c, *size) for c, size in zip((8, 70, 50), sizes, strict=True))


def test_a_pointwise_convolution_reads_an_image_before_it_is_enlarged(tmp_path):
    model = Pyramid()
    example = levels(2, (48, 40), (24, 20), (6, 5))
    source = export(tmp_path, model, example, ({0: ANY, 2: ANY, 3: ANY},) * 3)
    assert plan_of(source).count("= conv.") == 4
    assert plan_of(source, "--strict-math").count("= conv.") == 2
    compiled = compile_file(source, "--drop-guard=all")
    assert_matches_eager(compiled, model, *levels(1, (17, 31), (9, 7), (2, 3)))
    assert_matches_eager(compiled, model, *levels(3, (3, 4), (9, 7), (3, 4)))


@pytest.mark.parametrize(
    ("layer", "shape", "row"),
    [
        (nn.Conv3d(32, 32, 3, padding=1), (6, 24, 24), "winograd4"),
        (nn.Conv1d(64, 64, 11, padding=15, dilation=3), (900,), "winograd4"),
        (nn.ConvTranspose2d(64, 32, 4, 2, 1), (39, 39), "winograd5"),
        (nn.Conv2d(256, 64, 3, padding=18, dilation=18), (25, 25), "taps"),
    ],
    ids=["volume", "long", "transposed", "dilated"],
)
def test_a_faster_method_is_chosen_and_reads_back_as_text(tmp_path, layer, shape, row):
    source = export(tmp_path, layer, (randn(2, layer.in_channels, *shape),), ({0: ANY, 2: ANY},))
    assert f"= conv.{row}(" in plan_of(source)
    text = tmp_path / "lowered.trace"
    symtracec(source, "--emit=trace", "--drop-guard=all", "-o", text)
    compiled = compile_file(text)
    for batch, length in [(1, 3), (3, 13)]:
        assert_matches_eager(compiled, layer, randn(batch, layer.in_channels, length, *shape[1:]))


class Layers(nn.ModuleList):
    def forward(self, x):
        return [layer(x) for layer in self]


@pytest.mark.parametrize("flags", [(), ("--kernel=conv.taps",)])
def test_transposed_convolutions_whose_phases_differ(tmp_path, flags):
    model = Layers(
        [
            nn.ConvTranspose3d(4, 5, 3, 2, 1, 1),
            nn.ConvTranspose3d(4, 6, (5, 2, 4), (3, 4, 3), (2, 0, 1), groups=2),
            nn.ConvTranspose3d(4, 3, (1, 20, 3), (1, 11, 2), 0, (0, 3, 1), dilation=(2, 1, 2)),
        ]
    )
    source = export(tmp_path, model, (randn(2, 4, 3, 4, 5),), ({0: ANY, 3: ANY, 4: ANY},))
    compiled = compile_file(source, "--drop-guard=all", *flags)
    for batch, height, width in [(1, 2, 2), (3, 5, 19)]:
        assert_matches_eager(compiled, model, randn(batch, 4, 3, height, width))
