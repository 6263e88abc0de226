"""Sorts, searches, scatters, bags and transforms, in the forms that their kernels treat apart."""

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

from support.compiled import assert_same, compile_file, export

torch.manual_seed(0)
TABLE = torch.randn(9, 21)
TESTS = torch.cat([torch.arange(-90, 90, 3) / 4, torch.full((70,), torch.nan)])
OFFSETS = torch.tensor([0, 0, 1, 3])


def ordered(x, i):
    holes = torch.where(x > 2, torch.nan, x)
    return (
        *x.topk(3, largest=False),
        *holes.sort(stable=True, dim=0, descending=True),
        *holes.median(1),
        *x.kthvalue(2),
        x[x > 9].median(),
        i.unique(return_inverse=True, return_counts=True),
        torch.isin((holes * 4).round() / 4, TESTS),
        torch.searchsorted(x[0], holes, right=True),
        x[None][:, x < 0],
    )


def scattered(x, i):
    nodes, spread = x[:, :5] * 2, i[:, None].expand(-1, 5)
    return (
        torch.zeros(9, 21).index_add(0, i, TABLE[i.flip(0)] * x[:, :1]),
        TABLE.index_add(0, i, x[:, :1] * (x[:, :9] @ TABLE)),
        TABLE[:, :5].scatter_reduce(0, spread, nodes, "amax"),
        torch.ones_like(x).scatter_add(1, spread[1:], x),
        torch.full((2, 9), 0.5, dtype=torch.float16).index_fill(1, i, -2),
        F.embedding_bag(i, TABLE, OFFSETS, mode="sum", per_sample_weights=x[:, 0], padding_idx=2),
        F.embedding_bag(i, TABLE, OFFSETS, mode="mean", padding_idx=-1),
    )


def transformed(x):
    def frames(signal, window):
        return torch.stft(signal, 12, 5, window=window, normalized=True, return_complex=True)

    return (
        torch.fft.irfft(torch.fft.rfft(x.double(), dim=0), x.shape[0], 0, "ortho"),
        torch.fft.hfft(torch.fft.ihfft(x[:, ::2], 202), 101),
        torch.fft.ifft2(torch.complex(x, -x.flip(0)).mT),
        torch.stft(x, 16, 3, onesided=False, window=x[0, :16], return_complex=True),
        frames(x.flatten(), x[1, :12]),
    )


def mapped(x, i):
    def each(row, picks):
        return (
            torch.fft.rfft(row).abs(),
            torch.stft(row, 8, window=row[:8], return_complex=True).abs(),
            torch.searchsorted(row.sort()[0], row + 0.1),
            F.embedding_bag(picks, TABLE, OFFSETS),
        )

    return torch.vmap(each)(x[:2, :16], torch.stack([i[:4], i[:4] // 2]))


def model(x, i):
    return ordered(x, i), scattered(x, i), transformed(x), mapped(x, i)


def inputs(rows, columns):
    return torch.randn(rows, columns), torch.randint(9, (rows,))


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    dynamic = ({0: Dim.DYNAMIC, 1: Dim.DYNAMIC}, {0: Dim.DYNAMIC})
    return export(tmp_path_factory.mktemp("sequences"), model, inputs(7, 23), dynamic)


@pytest.mark.parametrize("executor", ["cpu", "reference"])
def test_each_form_matches_eager(exported, executor):
    compiled = compile_file(exported, "--executors", executor, "--drop-guard=all")
    for size in [(7, 23), (4, 17), (19, 262)]:
        call = inputs(*size)
        assert_same(compiled(*call), model(*call), f"results at {size}")
