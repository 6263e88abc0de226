"""Constant rows, large offsets, far scales, outliers, half precision and shared memory."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn, tensor
from torch.export import Dim

from support.awkward_values import INF, NAN
from support.compiled import (
    assert_matches_eager,
    assert_same,
    compile_file,
    compile_model,
    export,
    refusal,
)

ANY = Dim.DYNAMIC


def assert_identical(actual, expected):
    for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        torch.testing.assert_close(
            ours, theirs, rtol=0, atol=0, equal_nan=True, msg=lambda text, i=index: f"{i}: {text}"
        )
        assert torch.equal(ours.signbit() & ~ours.isnan(), theirs.signbit() & ~ours.isnan()), index


def test_moments(tmp_path, back_end):
    def model(x, far):
        spreads = far.std(1), far.std(), torch.std_mean(far.T, 0)[0], far.double().var(1).sqrt()
        return (
            F.layer_norm(x, (768,), eps=1e-12),
            F.layer_norm(x.double(), (768,), eps=1e-12),
            F.group_norm(x[None], 1, eps=1e-12),
            F.instance_norm(x[None], eps=1e-12),
            F.batch_norm(x.T, None, None, training=True, eps=1e-12),
            [spread.log10() for spread in spreads],
        )

    compiled = compile_model(
        tmp_path, model, (randn(2, 768), randn(2, 3)), ({0: ANY}, {1: ANY}), *back_end
    )

    def exact(far):
        """Eager rounds the mean of a whole tensor to f32."""
        return [spread.float() for spread in model(randn(2, 768), far.double())[-1]]

    steps = tensor([[1.0, 2, 4], [3, 2, 2]])
    for constant, far in [(3.3, steps + 1e7), (0.1, steps * 1e20), (-7e8, steps * 1e-25)]:
        *norms, spreads = compiled(torch.full((3, 768), constant), far)
        assert_same(norms, [torch.zeros_like(norm) for norm in norms])
        assert_same([each.float() for each in spreads], exact(far))


def test_a_hidden_key_changes_nothing(tmp_path, back_end):
    def model(q, k, v, keep, bias):
        scores = q @ k.mT
        halves = [[x[None].to(t) for x in (q, k, v)] for t in (torch.half, torch.bfloat16)]
        sees_junk = torch.arange(q.shape[1])[:, None] >= k.shape[1] - 2
        causal = [F.scaled_dot_product_attention(*each, is_causal=True) for each in halves]
        return (
            scores.masked_fill(~keep, -INF).softmax(-1) @ v,
            torch.where(keep[:, :1], scores / 4 + bias, -INF).softmax(-1) @ v,
            [result.masked_fill(sees_junk, 0) for result in causal],
        )

    def call(queries, keys, junk):
        k, keep = randn(2, keys, 16), torch.rand(2, queries, keys) < 0.8
        bias = randn(2, queries, keys)
        keep[..., 0], keep[..., -2] = True, False
        k[:, -2] = bias[..., -2] = junk
        return torch.rand(2, queries, 16), k, randn(2, keys, 16), keep, bias

    n, m = Dim("n"), Dim("m")
    dynamic = {1: n}, {1: m}, {1: m}, {1: n, 2: m}, {1: n, 2: m}
    compiled = compile_model(tmp_path, model, call(5, 6, 1.0), dynamic, *back_end)
    for size in [(1, 3), (4, 4), (70, 70), (20, 130)]:
        for junk in (NAN, INF, -INF, 1e38):
            assert_matches_eager(compiled, model, *call(*size, junk))


def test_a_softmax_of_minus_infinities_is_nan(tmp_path, back_end):
    def model(q, k, v, keep):
        scores = q @ k.mT
        return scores.softmax(-1) @ v, scores.masked_fill(~keep, -INF).softmax(-1) @ v

    def call(queries, keys):
        q, keep = randn(2, queries, 16), torch.ones(2, queries, keys).bool()
        q[0, 0], keep[1, -1] = -1e30, False
        k = torch.stack([torch.full((keys, 16), 1e30), randn(keys, 16)])
        return q, k, randn(2, keys, 16), keep

    n, m = Dim("n"), Dim("m")
    dynamic = {1: n}, {1: m}, {1: m}, {1: n, 2: m}
    compiled = compile_model(tmp_path, model, call(5, 6), dynamic, *back_end)
    for size in [(1, 3), (2, 300), (70, 70)]:
        inputs = call(*size)
        assert model(*inputs)[0][0, 0].isnan().all()
        assert_matches_eager(compiled, model, *inputs)


@pytest.mark.parametrize(
    ("kernel", "geometry"),
    [
        ("conv.winograd2", (3, 1, 1)),
        ("conv.winograd4", (3, 1, 1)),
        ("conv.winograd4", ((1, 4), 1, (0, 3), (1, 2))),
        ("conv.winograd5", (3, 2, 1)),
    ],
)
def test_a_pixel_stays_in_its_windows(tmp_path, kernel, geometry):
    conv = nn.Conv2d(32, 96, *geometry, groups=2)
    source = export(tmp_path, conv, (randn(2, 32, 9, 9),), ({2: ANY, 3: ANY},))
    compiled = compile_file(source, "--kernel", kernel, "--drop-guard=all")
    for junk in (1e4, 1e6, -3.4e38, INF, NAN):
        for background in (randn(2, 32, 11, 14), torch.zeros(2, 32, 8, 7)):
            background[0, 3, 5, 6] = background[1, 20, -1, 0] = junk
            ours, theirs = compiled(background), conv(background).detach()
            is_near = ~(theirs.abs() < 20).all(1, keepdim=True)
            for part in (is_near, ~is_near):
                assert_same(ours.masked_select(part), theirs.masked_select(part))


def test_half_precision_rounds_where_eager_does(tmp_path, back_end):
    def rows(x):
        c, y = 1.7123, x.flip(0)
        return [
            *(x + c, c - x, x * c, x / c, x % c, x.fmod(c), torch.remainder(c, x), x * 64 // c),
            *(x * 64 // y, torch.div(x * 64, y, rounding_mode="trunc"), F.softshrink(x, c)),
            *(torch.add(x, y, alpha=c), x.float() // y.float(), x.float() * 0 // c),
            (x.logit(1e-4).isinf() * 1.0),
        ]

    def model(x):
        return rows(x.bfloat16()) + rows(x.half())

    x = torch.cat([randn(120) * 3, tensor([1.7123, -1.7123, 0, -0.0, 0.1, -0.1, 1, -1])])
    assert_identical(compile_model(tmp_path, model, (x,), None, *back_end)(x), model(x))


def test_float8_and_views_of_bits(tmp_path):
    types = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz]

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.stored = nn.Buffer((randn(3, 4) * 9).to(types[0]))

        def forward(self, x, codes):
            self.stored[0] = x[:4]
            return [
                *(x.to(each).float() for each in types),
                *(x.nan_to_num().to(each).view(torch.uint8) for each in types),
                *(codes.view(each).float() for each in types),
                *(x.view(each) for each in (torch.int32, torch.uint8, torch.int64)),
                *(codes.view(torch.float16), codes.view(torch.int8), self.stored.t().float()),
                x.view(torch.complex64).imag + (x.shape[0] & 6) + (x.shape[0] | codes.shape[0]),
            ]

    codes, model = torch.arange(256).byte(), Model()
    every_half = torch.arange(2**16).short().view(torch.half).float()
    dynamic = {0: 2 * Dim("n", min=2)}, {0: 2 * Dim("m")}
    compiled = compile_model(tmp_path, model, (randn(8), codes), dynamic, "--drop-guard=all")
    for x in (every_half, every_half * 1.0001, randn(14) * 100):
        assert_identical(compiled(x, codes), model(x, codes))
    given = export(tmp_path, lambda x: x.float(), (model.stored,))
    assert "float8 cannot be passed in" in refusal(3, given, "--emit=trace")
    returned = export(tmp_path, lambda x: x.to(types[0]), (randn(3),))
    assert "float8 cannot be returned" in refusal(3, returned, "--emit=trace")


def test_bytes_are_resized_as_in_eager(tmp_path):
    def model(x):
        ways = [(mode, smooth) for mode in ("bilinear", "bicubic") for smooth in (False, True)]
        return [
            *(F.interpolate(x, (12, 7), mode=mode, antialias=smooth) for mode, smooth in ways),
            F.interpolate(x, scale_factor=1.5, mode="bicubic", align_corners=True),
        ]

    def image(*size):
        return torch.randint(256, (1, 3, *size), dtype=torch.uint8)

    compiled = compile_model(tmp_path, model, (image(9, 11),), ({2: ANY, 3: ANY},))
    for size in [(9, 11), (12, 60), (3, 7), (100, 2)]:
        assert_matches_eager(compiled, model, image(*size))


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)
        self.cells = nn.ModuleList([nn.LSTMCell(4, 5), nn.GRUCell(4, 5), nn.RNNCell(4, 5)])

    def inside(self, x):
        y = self.linear(x)
        return (
            [cell(x * 8) for cell in self.cells],
            F.pad(y[None], (1, 2), mode="reflect"),
            F.grid_sample(y[None, None], x.view(1, -1, 2, 2)),
            (y.trace(), y.quantile(0.3), y.prod(0), torch.fft.rfft(y), torch.linalg.inv(y)),
            torch.einsum("ij,kj->ik", x, x),
        )

    def forward(self, x):
        with torch.autocast("cpu", torch.bfloat16):
            return self.inside(x)


def test_autocast_inside_and_around_the_export(tmp_path):
    model, x = Mixed(), randn(4, 4)
    assert_matches_eager(compile_model(tmp_path, model, (x,)), model, x)
    with torch.autocast("cpu", torch.bfloat16):
        around = export(tmp_path, type("Bare", (Mixed,), {"forward": Mixed.inside})(), (x,))
    model.load_state_dict(torch.export.load(around).state_dict)
    assert_matches_eager(compile_file(around), model, x)


class Aliased(nn.Module):
    def __init__(self):
        super().__init__()
        self.whole = nn.Buffer(torch.zeros(4, 3))
        self.row, self.column = nn.Buffer(self.whole[1]), nn.Buffer(self.whole[:, 2])
        self.turned = nn.Buffer(self.whole.t())

    def forward(self, x):
        self.row.add_(torch.cartesian_prod(x).mul_(2))
        self.column.add_(1)
        return self.turned * x[:, None], self.row + 0


def test_writes_show_through_every_alias(tmp_path):
    compiled = compile_model(tmp_path, model := Aliased(), (randn(3),))
    for _ in range(2):
        assert_matches_eager(compiled, model, randn(3))
    del model.whole, model.turned
    model.forward = lambda x: model.row.add_(x) + model.column.sum()
    torch.export.save(torch.export.export(model, (randn(3),)), tmp_path / "parts.pt2")
    assert "register the whole" in refusal(3, tmp_path / "parts.pt2", "--emit=trace")
