"""A small program for each kind of kernel of the CUDA back end, from the simplest on."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn, randn

from support import paged_step
from support.compiled import assert_same, export, relative_error

BF16 = torch.bfloat16


@dataclass
class Sample:
    name: str
    row: str
    header: str
    """The file under runtime that holds what is not generated."""
    function: Callable
    inputs: tuple
    flags: tuple = ()
    error: float | None = None
    """What rounding the weights may add, relative to the result's norm."""

    def export(self, folder):
        return export(folder, self.function, self.inputs)

    def check(self, result):
        with torch.no_grad():
            expected = self.function(*self.inputs)
        if self.error is None:
            assert_same(result, expected)
        else:
            assert (found := relative_error(result, expected)) < self.error, f"an error of {found}"


class Residual(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.filters = nn.Conv2d(channels, channels, 3, padding=1)
        self.norm = nn.BatchNorm2d(channels).eval()
        for tensor in self.norm.parameters():
            nn.init.uniform_(tensor, 0.5, 1)
        self.norm.running_mean.normal_(0, 0.3)

    def forward(self, x):
        return (self.norm(self.filters(x)) + x).relu()


class Tied(nn.Module):
    def __init__(self, entries, width):
        super().__init__()
        self.table = nn.Embedding(entries, width)

    def forward(self, ids):
        return F.linear(self.table(ids), self.table.weight)


def attend(query, key, value, mask=None):
    return F.scaled_dot_product_attention(
        query, key, value, mask, is_causal=mask is None, enable_gqa=True
    )


def heads(queries, keys, dtype):
    sizes = [(4, queries), (2, keys), (2, keys)]
    return tuple(randn(1, *size, 64).to(dtype) for size in sizes)


def grouped(x, weights, ends):
    return F.grouped_mm(x, weights, offs=ends)


def in_pages(x, cache, positions, starts, pages):
    return paged_step.step(x, cache.clone(), positions, starts, pages, 32)


def samples():
    torch.manual_seed(0)
    x, image, linear = randn(70, 96), randn(2, 8, 9, 9), nn.Linear(96, 40)
    picks, window = torch.randint(70, (70,)), torch.ones(80, 200).tril(20).bool()
    experts = x.to(BF16), randn(2, 96, 16).to(BF16), torch.tensor([30, 70], dtype=torch.int32)
    own, all_keys = ("--executors=cuda",), torch.ones(1, 700).bool()

    def loops(name, function, *inputs):
        return Sample(name, "cuda.loops", "device/threads.h", function, inputs)

    def moving(row, function, *inputs):
        return Sample(row, f"cuda.{row}", "device/movement.h", function, inputs)

    def tiles(name, row, function, *inputs):
        header = "device/attention.h" if row == "attention" else "device/product.h"
        return Sample(name, f"cuda.{row}", header, function, inputs, own)

    def packed(name, row, weights, error, function, *inputs):
        flags = (f"--weights={weights}",)
        return Sample(name, f"cuda.{row}", "device/packed.h", function, inputs, flags, error)

    def paged(name, row, *spans):
        *inputs, _ = paged_step.arguments(32, *spans).values()
        return Sample(name, f"cuda.pages.{row}", "device/pages.h", in_pages, tuple(inputs))

    def library(name, row, function, *inputs):
        files = {
            "cudnn.conv": "call/device_convolution",
            "cudnn.attention": "call/device_attention",
        }
        return Sample(name, row, files.get(row, "loader/cuda/libraries") + ".cpp", function, inputs)

    return [
        loops("pointwise", lambda x: x.sin() + 1, x),
        loops("softmax", lambda x: x.softmax(-1), x),
        loops("long reduction", lambda x: x.abs().sum(), randn(40_009)),
        loops("concatenation", lambda x: torch.cat([x, x[:9].exp(), x[5:]]), x),
        moving("scan", lambda x: x.cumsum(1), x),
        moving("sort", lambda x: x.sort()[0], x),
        moving("scatter", lambda x, picks: x.index_add(0, picks, x), x, picks),
        moving("find", lambda x: (x > 0).nonzero(), x),
        moving("fft", lambda x: torch.fft.fft(x).real, x),
        tiles("product", "gemm", linear, x),
        tiles("product on tensor cores", "gemm", lambda x: x @ x.T, x.to(BF16)),
        tiles("grouped product", "grouped", grouped, *experts),
        tiles("convolution", "conv", Residual(8), image),
        tiles("attention", "attention", attend, *heads(80, 200, torch.float32), window),
        tiles("attention on tensor cores", "attention", attend, *heads(80, 80, BF16)),
        tiles("attention with split keys", "attention", attend, *heads(1, 700, BF16), all_keys),
        paged("pages with split keys", "store", range(3), range(2)),
        paged("pages of a prompt", "attention", range(260)),
        packed("bf16 weights", "gemm.bf16", "bf16", 0.003, linear, x),
        packed("int8 weights and few rows", "gemm.i8", "int8", 0.01, linear, x[:3].clone()),
        packed("int6 weights", "gemm.i6", "int6", 0.025, linear, x),
        packed("int5 weights and few rows", "gemm.i5", "int5", 0.05, linear, x[:3].clone()),
        packed("int4 weights", "gemm.i4", "int4", 0.1, linear, x),
        packed("tied table", "dequantize", "int8", 0.01, Tied(70, 64), picks),
        library("cuBLASLt", "cublas.matmul", linear, x),
        library("cuDNN's convolution", "cudnn.conv", Residual(8), image),
        library("cuDNN's attention", "cudnn.attention", attend, *heads(80, 80, BF16)),
    ]
