"""The ways in which generated loops are tiled, split and staged, at sizes that fit none of them."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn
from torch.export import Dim

import symtrace
from support.compiled import assert_matches_eager, assert_same, compile_file, compile_model, export

ANY = Dim.DYNAMIC


def test_rearranging(tmp_path):
    def model(x, image, pixels):
        return (
            x.T.contiguous(),
            x.T.half() + x.T.half().flip(1),
            x.double().T * x[:, 0].double().sin(),
            x[:, ::3] + x[:, ::3].flip(1),
            x[:, ::2].flip(1),
            x.half()[:, ::2].flip(1),
            torch.stack([x, -x], -1),
            x.repeat_interleave(40, 1)[:2, 5:],
            x.flatten()[torch.arange(x.numel()) * 7 % x.numel()],
            x.gather(1, (x.abs() * 1000).long() % x.shape[1]),
            F.pixel_shuffle(image, 2),
            F.pixel_unshuffle(image, 3).relu(),
            image.permute(0, 2, 3, 1) > 0,
            image[:, :3].permute(0, 2, 3, 1) * 2,
            (pixels.permute(0, 3, 1, 2) / 255).contiguous(),
            pixels.permute(0, 3, 1, 2).contiguous(),
            pixels - torch.tensor([0.1, 0.2, 0.3]),
        )

    def arguments(rows, columns, batch):
        pixels = torch.randint(256, (batch, rows, columns, 3), dtype=torch.uint8)
        return randn(rows, columns), randn(batch, 20, 9, 39), pixels

    dynamic = ({0: ANY, 1: ANY}, {0: ANY}, {0: ANY, 1: ANY, 2: ANY})
    compiled = compile_model(tmp_path, model, arguments(90, 110, 2), dynamic)
    for sizes in [(3, 4, 2), (64, 128, 3), (131, 67, 2)]:
        assert_matches_eager(compiled, model, *arguments(*sizes))


class Reductions(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv2d(21, 24, 1)
        self.norm = nn.GroupNorm(6, 24)

    def forward(self, x, image):
        features = self.convolution(image)
        return (
            x.abs().sum(),
            x.sum(0),
            x.amax(0),
            x.var(0),
            x.double().sum(0),
            x.flatten().mean(),
            x.flatten().argmin(),
            x.argmax(1),
            (x > 3).any(0),
            image.softmax(1),
            image.log_softmax(1),
            image.argmax(1),
            F.group_norm(image, 7),
            self.norm(features),
            F.instance_norm(features),
            features.softmax(1),
            features.mean((2, 3)),
        )


def test_reductions(tmp_path):
    model = Reductions().eval()
    example = (randn(400, 203), randn(2, 21, 61, 59))
    path = export(tmp_path, model, example, ({0: ANY}, {0: ANY, 2: ANY}))
    compiled = compile_file(path, threads=3)
    alone = compile_file(path, threads=1)
    for rows, batch, height in [(2, 1, 2), (9, 3, 5), (1031, 2, 67)]:
        call = (randn(rows, 203), randn(batch, 21, height, 59))
        assert_matches_eager(compiled, model, *call)
        assert all(map(torch.equal, compiled(*call), alone(*call)))
    call[0][700, 5] = call[0][900, 5] = float("nan")
    assert_matches_eager(compiled, model, *call)


def test_staged_sums_of_nothing(tmp_path):
    def model(x):
        return x.sum(), x.sum(0), x.flatten().sum(0)

    compiled = compile_model(tmp_path, model, (randn(3000, 37),), ({0: Dim("rows", min=0)},))
    for rows in (0, 1, 7, 3001):
        assert_matches_eager(compiled, model, torch.randint(9, (rows, 37)).float())


@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
def test_windows_and_grids(tmp_path, mode):
    geometries = [(3, 1, 1, 1), (4, 1, 1, 2), ((2, 3), (2, 3), (0, 2), (3, 2)), (2, 1, 0, 3)]

    def model(image, grid):
        folded = [
            F.fold(F.unfold(image, *geometry), image.shape[2:], *geometry)
            for geometry in (geometries if mode == "nearest" else [])
        ]
        return folded, [
            F.grid_sample(x, grid, mode, align_corners=True) for x in (image, image[:, :3])
        ]

    def arguments(batch):
        return randn(batch, 19, 11, 53), randn(batch, 13, 47, 2)

    compiled = compile_model(tmp_path, model, arguments(2), ({0: ANY}, {0: ANY}))
    image, grid = arguments(3)
    image[0, 0, 0, 0] = float("inf")
    assert_same(compiled(image, grid), model(image, grid))


def test_expanded_indices_and_repeated_values(tmp_path):
    def model(x, source, rows):
        index = rows[:, None].expand_as(source)
        ways = ("amax", "amin", "mean", "prod")
        return (
            [
                x.scatter_reduce(0, index, source, way, include_self=own)
                for way in ways
                for own in (False, True)
            ],
            x.scatter_reduce(0, index[:, 1:], source, "mean"),
            x.index_reduce(0, rows, source, "mean", include_self=False),
            x.T.index_reduce(1, rows, source.T, "amax"),
            x.scatter_add(0, index, source),
            x.gather(0, index),
            x.index_fill(0, rows, 2.0),
            x.half().index_fill(0, rows, 2.0),
            x.index_put((rows,), source[:, :1], accumulate=True),
        )

    def arguments(rows, picks, columns):
        return randn(rows, columns), randn(picks, columns), torch.randint(rows, (picks,))

    dynamic = ({0: ANY, 1: ANY}, {0: ANY, 1: ANY}, {0: ANY})
    compiled = compile_file(export(tmp_path, model, arguments(9, 7, 5), dynamic), threads=3)
    for sizes in [(3, 5, 3), (2, 9, 131), (301, 777, 275)]:
        x, source, rows = arguments(*sizes)
        source[1, 1] = float("nan")
        assert_matches_eager(compiled, model, x, source, rows)
    with pytest.raises(symtrace.InputError, match="got index 301"):
        compiled(x, source, rows.index_fill(0, torch.tensor(5), 301))


def test_an_index_that_is_expanded_over_nothing_is_not_read(tmp_path):
    def model(x, rows):
        return x.gather(0, rows[:, None].expand(-1, x.shape[1]))

    rows = torch.tensor([0, 2])
    compiled = compile_model(tmp_path, model, (randn(3, 5), rows), ({1: Dim("n", min=0)}, None))
    assert_matches_eager(compiled, model, randn(3, 0), rows + 7)


def test_joints_windows_and_reductions_within_others(tmp_path, back_end):
    def model(x, signal):
        inner = torch.cat([x.exp(), -x], 1)
        return (
            F.pad(signal, (1, 2, 3, 0, 0, 1), value=3.0),
            torch.cat([torch.cat([x, x[:2]]), F.pad(x, (0, 0, 1, 1))], 1),
            torch.cat([inner, inner]),
            torch.block_diag(x, x.T),
            torch.cartesian_prod(x[0], x[:, 0]),
            [F.pad(signal, (2, 3), mode) for mode in ("reflect", "circular")],
            F.interpolate(signal, scale_factor=2.0),
            [F.adaptive_avg_pool1d(signal, 3), F.adaptive_max_pool1d(signal, 5)],
            F.adaptive_max_pool1d(signal, 1),
            F.avg_pool1d(signal, 29, 13, 14).relu(),
            F.max_pool2d(signal, (2, 27), (1, 9), (0, 5), (1, 2)),
            x.double().flip(1),
            signal.double().amax(-1),
            torch.einsum("ij,ij->i", x, x),
            [x[:, :width].contiguous().cumsum(0) for width in (2, 7, 23)],
            F.cross_entropy(x, (x[:, 0] > 0).long()),
            x.norm(dim=1).mean(),
            x.flatten().dot(x.flatten()),
        )

    def arguments(rows, length):
        return randn(rows, 131), randn(3, 13, length)

    compiled = compile_model(tmp_path, model, arguments(300, 400), ({0: ANY}, {2: ANY}), *back_end)
    for sizes in [(5, 77), (67, 1001)]:
        x, signal = arguments(*sizes)
        signal[0, 0, 50] = float("nan")
        assert_matches_eager(compiled, model, x, signal)
