"""Problems for each pattern of the kernel table. Every row is tested and timed on its pattern's.

A sample has one size that varies, written N. The tests try it at awkward values. The benchmark
takes the samples that have a `timed` size.
"""

import importlib
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

from support.compiled import assert_same, export, relative_error, symtracec
from symtrace._paged_attention import PAGE_TOKENS, Heads, paged_attention
from symtrace._step_operators import picked_product, recurrence, store_rows

N = None
DTYPES = {"f32": torch.float32, "f64": torch.float64, "bf16": torch.bfloat16, "f16": torch.float16}


@dataclass
class Sample:
    """`make` gives a module or a function, which takes a tensor of each of the shapes."""

    make: Callable
    shapes: tuple
    timed: int | None = None


def layer(kind, *arguments, shape, timed=None, **options):
    return Sample(lambda: kind(*arguments, **options), (shape,), timed)


def function(call, *shapes, timed=None):
    return Sample(lambda: call, shapes, timed)


def channels_last(call):
    return lambda x: call(x.movedim(-1, 1)).movedim(1, -1)


def places(x, extent):
    """Indices below `extent` that depend on the data."""
    return (x.float().abs() * 1000).long() % extent


def multiply_bytes(a, b, turned=False):
    a, b = ((x * 99).clamp(-128, 127).to(torch.int8) for x in (a, b))
    return torch._int_mm(a, b.T if turned else b)


class Experts(nn.Module):
    def __init__(self, depth, columns):
        super().__init__()
        importlib.import_module("transformers.integrations.moe")  # registers its operator
        self.weight = nn.Parameter(torch.randn(3, columns, depth) / depth**0.5)

    def forward(self, x):
        ends = (torch.tensor([1, 1, 4]) * x.shape[0] // 4).int()
        return torch.ops.transformers.grouped_mm_fallback(x, self.weight.mT, ends)


class Bags(nn.Module):
    def __init__(self, width, mode):
        super().__init__()
        self.bag = nn.EmbeddingBag(1000, width, mode=mode)

    def forward(self, x):
        return self.bag(places(x, 1000).flatten(), torch.arange(x.shape[0]) * x.shape[1])


class Tied(nn.Module):
    def __init__(self, entries, width):
        super().__init__()
        self.table = nn.Embedding(entries, width)

    def forward(self, x):
        return self.table(places(x, len(self.table.weight))), x @ self.table.weight.T


def attend_in_pages(query, pairs):
    """One sequence, in a cache of its own."""
    key, value = pairs.unbind(1)
    positions, starts = torch.arange(query.shape[0]), torch.arange(2) * query.shape[0]
    pages = torch.arange(query.shape[0] // PAGE_TOKENS + 2).flip(0)
    size = Heads(*key.shape[1:], value.shape[2]).page_bytes(32)
    cache = torch.zeros(pages.shape[0], size, dtype=torch.uint8)
    places = positions * 0, positions, starts, pages[None]
    return paged_attention(query, key, value, cache, *places, 32, 0.2, 0.0, None)


def _starts_of(rows):
    """A sequence of all the rows, and one more of a row that is added."""
    return torch.arange(3).clamp_max(1) * (rows - 1) + torch.tensor([0, 0, 1])


def recur(kind):
    def call(pairs, values, states):
        pairs, values = (torch.cat([each, each[:1]]) for each in (pairs, values))
        queries, keys = (pairs * pairs.shape[3] ** -0.5).unbind(1)
        decays = -(values if kind == "rates" else values[..., 0]).abs()
        rates = states[0].abs() if kind == "rates" else None
        strengths = values[..., 1].sigmoid() if kind == "delta" else None
        places = torch.tensor([1, -1]), _starts_of(values.shape[0])
        return recurrence(states, *places, queries, keys, values, decays, rates, strengths)

    return call


def store_some(rows, table):
    store_rows(table := table.clone(), rows.cumsum(0)[-1:].expand(2, -1), torch.tensor([2, 0]))
    return table


def multiply_picked(rows, pool):
    rows, picks = torch.cat([rows, rows[:1]]), torch.tensor([[16, 70, 19], [0, 3, 40]])
    return picked_product(rows, pool, _starts_of(rows.shape[0]), picks, 45)


def bottleneck(channels, kernel, stride):
    wide = 4 * channels
    return nn.Sequential(
        nn.Conv2d(channels, wide, 1),
        nn.ReLU6(),
        nn.Conv2d(wide, wide, kernel, stride, kernel // 2, groups=wide),
        nn.Conv2d(wide, channels, 1),
    )


def pooled_between(channels):
    first, second = (nn.Conv2d(channels, channels, 1) for _ in range(2))
    return nn.Sequential(first, nn.ReLU(), nn.MaxPool2d(3, 2, 1), second)


SAMPLES = {
    "product": [
        layer(nn.Linear, 768, 768, shape=(N, 768), timed=384),
        layer(nn.Linear, 33, 17, shape=(N, 33)),
        layer(nn.Linear, 70, 3, shape=(2, N, 70)),
        function(lambda a, b: a @ b.T, (N, 130), (75, 130), timed=4096),
        function(lambda a, b: a.T @ b, (N, 1021), (N, 1), timed=4096),
        function(lambda a, b: a @ b, (2, 2, 37), (2, 37, N)),
        function(torch.bmm, (N, 5, 7), (N, 7, 19), timed=10000),
        function(lambda a: a @ a.mT, (N, 9, 40)),
    ],
    "grouped_product": [
        layer(Experts, 256, 512, shape=(N, 256), timed=512),
        layer(Experts, 24, 40, shape=(N, 24)),
    ],
    "convolution": [
        layer(nn.Conv2d, 64, 64, 3, padding=1, shape=(1, 64, N, 29), timed=112),
        layer(nn.Conv2d, 32, 96, 3, padding=(2, 1), groups=2, shape=(2, 32, 5, N)),
        layer(nn.Conv2d, 96, 96, 5, 1, 2, groups=96, shape=(1, 96, N, 18), timed=224),
        layer(nn.Conv2d, 3, 17, (7, 4), (2, 3), (3, 2), shape=(2, 3, N, 21)),
        layer(nn.Conv2d, 24, 48, 3, 2, 4, 4, groups=8, shape=(1, 24, 9, N)),
        layer(nn.Conv1d, 5, 10, 4, 3, 150, 50, groups=5, shape=(2, 5, N)),
        layer(nn.Conv3d, 19, 7, (3, 2, 3), (1, 2, 1), 1, shape=(1, 19, 3, N, 6)),
        layer(nn.ConvTranspose2d, 6, 4, 3, 2, 1, 1, groups=2, shape=(1, 6, N, 5)),
        layer(nn.ConvTranspose1d, 4, 3, 3, 4, 1, 2, dilation=2, shape=(2, 4, N)),
        layer(nn.Conv2d, 20, 35, 3, 1, (3, 7), (3, 7), shape=(1, 20, 11, N)),
        layer(nn.Conv1d, 24, 32, 11, 1, 15, 3, groups=2, shape=(2, 24, N)),
        layer(nn.Conv2d, 8, 19, (5, 3), 2, 2, shape=(1, 8, N, 13)),
        layer(nn.Conv3d, 12, 17, 3, (2, 1, 1), 1, shape=(1, 12, 5, N, 6)),
        layer(nn.Conv3d, 21, 21, 3, (1, 2, 2), 1, groups=21, shape=(2, 21, 3, 5, N)),
        layer(nn.ConvTranspose3d, 8, 3, 4, 2, 1, shape=(1, 8, 2, 3, N)),
        layer(nn.Conv2d, 128, 128, 3, padding=1, groups=32, shape=(1, 128, N, 9), timed=448),
        layer(nn.Conv2d, 72, 72, 3, 2, 1, groups=3, shape=(2, 72, 6, N)),
    ],
    "separable": [
        layer(bottleneck, 24, 3, 1, shape=(1, 24, N, 56), timed=112),
        layer(bottleneck, 16, 5, 2, shape=(2, 16, 30, N)),
    ],
    "attention": [
        function(
            lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True),
            (1, 4, N, 64),
            timed=1024,
        ),
        function(
            lambda x, mask: F.scaled_dot_product_attention(x, x, x[..., :7], mask),
            (2, 3, N, 20),
            (N, N),
        ),
    ],
    "store_in_pages": [function(attend_in_pages, (N, 3, 19), (N, 2, 3, 19))],
    "paged_attention": [function(attend_in_pages, (N, 8, 64), (N, 2, 2, 64), timed=1024)],
    "recurrence": [
        function(recur("delta"), (N, 2, 2, 128), (N, 4, 128), (2, 4, 128, 128), timed=512),
        function(recur("rates"), (N, 2, 1, 16), (N, 1, 777), (2, 1, 16, 777), timed=512),
        function(recur("plain"), (N, 2, 2, 5), (N, 6, 9), (3, 6, 5, 9)),
    ],
    "store_rows": [function(store_some, (N, 1001), (3, 1001))],
    "picked_product": [function(multiply_picked, (N, 70), (3000,))],
    "resample": [
        layer(nn.MaxPool2d, 3, 2, 1, shape=(1, 32, N, 75), timed=512),
        layer(nn.AvgPool3d, 3, 1, 1, True, False, shape=(1, 2, 4, 5, 35)),
        layer(nn.AdaptiveAvgPool1d, 3, shape=(2, 3, N)),
        layer(nn.ReflectionPad2d, (3, 2, 1, 0), shape=(N, 2, 4, 40)),
        function(channels_last(nn.MaxPool2d(2, 1, 1, ceil_mode=True)), (1, N, 9, 150), timed=512),
        function(channels_last(nn.Upsample((7, 23), mode="bicubic")), (N, 5, 9, 3)),
        function(channels_last(nn.Upsample(scale_factor=2)), (1, 3, N, 20)),
    ],
    "scan": [
        function(lambda x: x.cumsum(1), (N, 1000), timed=512),
        function(lambda x: (x / 8 + 1).cumprod(0), (N, 37)),
    ],
    "sort": [
        function(lambda x: x.sort(stable=True), (N, 1000), timed=256),
        function(lambda x: x.topk(5, 0).values, (300, N)),
        function(lambda x: x.median(1).values, (3, N)),
    ],
    "search": [
        function(lambda a, b: torch.searchsorted(a.abs().cumsum(0), b), (99,), (N, 70), timed=4096),
    ],
    "scatter": [
        function(lambda x: x.scatter_add(1, places(x, 70), x), (N, 70), timed=4096),
        function(
            lambda x, y: torch.zeros_like(y).index_add(0, places(x[:, 0], 9), x),
            (N, 33),
            (9, 33),
            timed=50000,
        ),
    ],
    "bag": [
        layer(Bags, 64, "sum", shape=(N, 20), timed=2048),
        layer(Bags, 19, "max", shape=(N, 3)),
    ],
    "true_positions": [function(lambda x: (x > 0.5).nonzero(), (N, 100), timed=4096)],
    "fourier": [
        function(lambda x: torch.view_as_real(torch.fft.rfft(x)), (N, 400), timed=2048),
        function(lambda x: torch.view_as_real(torch.fft.fft(x, dim=1)), (2, N, 3)),
    ],
    "byte_product": [
        function(multiply_bytes, (N, 768), (768, 768), timed=384),
        function(multiply_bytes, (7, N), (N, 70)),
        function(lambda a, b: multiply_bytes(a, b, turned=True), (N, 901), (19, 901)),
        function(lambda a, b: multiply_bytes(a.T, b[:, ::2]), (33, N), (33, 50)),
    ],
    "quantized_product": [
        layer(nn.Linear, 768, 3072, shape=(N, 768), timed=384),
        layer(nn.Linear, 33, 17, shape=(N, 33)),
        layer(nn.Linear, 2208, 100, shape=(2, N, 2208)),
        layer(Experts, 96, 40, shape=(N, 96)),
    ],
    "quantized_convolution": [
        layer(nn.Conv2d, 128, 128, 3, padding=1, shape=(1, 128, N, 29), timed=112),
        layer(nn.Conv2d, 40, 17, (3, 2), (2, 1), 3, (1, 2), shape=(2, 40, 5, N)),
        layer(nn.Conv1d, 96, 70, 1, shape=(2, 96, N)),
    ],
    "byte_convolution": [
        layer(nn.Conv2d, 128, 128, 3, padding=1, shape=(1, 128, N, 29), timed=112),
        layer(nn.Conv2d, 3, 17, (7, 4), (2, 3), (3, 2), shape=(2, 3, N, 21)),
        layer(nn.Conv2d, 24, 48, 3, 2, 4, 4, groups=8, shape=(1, 24, 9, N)),
        layer(nn.Conv3d, 19, 7, (3, 2, 3), (1, 2, 1), 1, shape=(1, 19, 3, N, 6)),
        layer(nn.Conv2d, 96, 96, 5, 1, 2, groups=96, shape=(1, 96, N, 18), timed=224),
        layer(nn.Conv1d, 21, 21, 4, 3, 5, 2, groups=21, shape=(2, 21, N)),
    ],
    "byte_image": [layer(pooled_between, 40, shape=(2, 40, N, 29), timed=112)],
    "quantize": [layer(nn.Linear, 1000, 16, shape=(N, 1000), timed=1024)],
    "dequantize": [layer(Tied, 90, 70, shape=(N, 70))],
    "loops": [
        function(lambda x: (x.tanh() * x.sum(0)).softmax(1), (N, 777), timed=1024),
        function(lambda x: x.T.contiguous() + 1, (N, 37)),
    ],
}
# These rows serve what only a text trace holds; test_released.py has such traces.
ONLY_FOR_TRACES = {"fft.given_roots", "gemm.i8"}
# The most that rounding to each format may lose of one layer, as a share of the result's norm.
LOSSES = {"bf16": 5e-3, "i8": 2e-2, "u8": 0.03, "i6": 0.03, "i5": 0.05, "i4": 0.1}


@dataclass
class Row:
    name: str
    pattern: str
    dtype: torch.dtype
    flags: tuple
    loss: float = 0
    needs: frozenset = frozenset()

    def flags_for(self, model, folder):
        """Images stay in bytes only if they are calibrated."""
        if self.pattern not in ("byte_convolution", "byte_image"):
            return self.flags
        arrays = {f"inputs.{at}": x.numpy() for at, x in enumerate(model.inputs(200))}
        np.savez(folder / "calibration.npz", **arrays)
        return *self.flags, "--calibrate", folder / "calibration.npz"

    def assert_right(self, results, expected, where):
        if not self.loss:
            return assert_same(results, expected, where)
        for actual, exact in zip(results, expected, strict=True):
            assert relative_error(actual, exact) <= self.loss, where
        return None


def narrow_row(name, pattern):
    """Its name says what it multiplies, as in gemm.i4.vnni or gemm.i8.widened."""
    stored = name.split(".")[1] if "." in name else "i8"
    flags = ["--kernel", name, *(["--target=x86-64-v3"] if name.endswith("avx_vnni") else [])]
    if pattern != "attention":
        flags.append(f"--weights={stored}")
    if not name.endswith("widened") or pattern == "quantized_convolution":
        flags.append("--activations=bf16" if stored == "bf16" else "--activations=int8")
    return Row(name, pattern, torch.float32, tuple(flags), LOSSES[stored])


def byte_row(name, pattern):
    flags = ["--kernel", name, "--activations=int8"]
    flags += ["--target=x86-64-v3"] * name.endswith("avx_vnni")
    if pattern != "byte_convolution":
        flags, pattern = [*flags, "--kernel=conv.bytes.narrow"], "byte_image"
    return Row(name, pattern, torch.float32, tuple(flags), LOSSES["u8"])


def this_cpu():
    names = set(Path("/proc/cpuinfo").read_text().split())
    aliases = {"avx512vl": "avx512", "asimd": "neon"}
    return names | {aliases[name] for name in names & aliases.keys()}


@cache
def all_cpu_rows():
    """Each with a type that it takes, the flags that make it win, and the features it needs."""
    rows = []
    for line in symtracec("--list-kernels").stdout.splitlines():
        name, executor, pattern, types, needs, encoding, _ = line.split("\t")
        if executor != "cpu" or name in ONLY_FOR_TRACES:
            continue
        if name.startswith(("bytes.", "conv.byte")):
            row = byte_row(name, pattern)
        elif "quantize" in pattern or name.startswith("attention."):
            row = narrow_row(name, pattern)
        elif types == "i32":
            target = ["--target=x86-64-v3"] if name.endswith("avx_vnni") else []
            row = Row(name, "byte_product", torch.float32, ("--kernel", name, *target))
        else:
            dtype = DTYPES.get(encoding.split()[0], DTYPES["f64" if types == "f64" else "f32"])
            narrow = ("--keep-float=*",) if dtype is torch.bfloat16 else ()
            row = Row(name, pattern, dtype, ("--kernel", name, *narrow))
        rows.append(replace(row, needs=frozenset(re.findall(r"\w+", needs)) - {"and"}))
    return rows


def cpu_rows(features=None):
    """Those that this CPU can run, or one with those features."""
    present = set(features or this_cpu())
    return [row for row in all_cpu_rows() if row.needs <= present]


class Problems(nn.Module):
    """Some samples as one model, with the inputs of all in a list."""

    def __init__(self, samples, dtype):
        super().__init__()
        torch.manual_seed(0)
        self.shapes = [sample.shapes for sample in samples]
        self.parts = [sample.make() for sample in samples]
        self.layers = nn.ModuleList(part for part in self.parts if isinstance(part, nn.Module))
        self.dtype = dtype
        self.to(dtype).eval()

    def inputs(self, size):
        shapes = [shape for shapes in self.shapes for shape in shapes]
        return [torch.randn([each or size for each in shape]).to(self.dtype) for shape in shapes]

    def forward(self, inputs):
        rest = iter(inputs)
        results = [
            part(*(next(rest) for _ in shapes))
            for part, shapes in zip(self.parts, self.shapes, strict=True)
        ]
        return torch.utils._pytree.tree_leaves(results)

    def export(self, folder, size=23):
        shapes = [shape for shapes in self.shapes for shape in shapes]
        dynamic = [{axis: Dim.AUTO for axis, each in enumerate(s) if each is N} for s in shapes]
        return export(folder, self, (self.inputs(size),), (dynamic,))
