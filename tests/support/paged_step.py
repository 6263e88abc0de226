"""A function around the operator of the flat step, and its arguments."""

import torch
from torch.export import Dim

from support.compiled import export
from symtrace._paged_attention import Heads, paged_attention

HEADS = Heads(2, 9, 20)
SINKS = torch.tensor([0.5, -1.0, 2.0, 0.0])
TOLERANCE = {32: 1e-5, 16: 5e-4, 8: 5e-4}  # eager rounds the pages too


def step(x, cache, positions, starts, pages, bits):
    """It ends in a check on data, which must not keep the cache from changing where it lies."""
    query, key, value = x[:, :, :9], x[:, :2, 9:18], x[:, 2:, :]
    firsts = (positions - 99).clamp_min(0)
    result = paged_attention(
        query, key, value, cache, firsts, positions, starts, pages, bits, 0.7, 3.0, SINKS
    )
    return result[(result[:, 0, 0] > 1e9).long() + torch.arange(x.shape[0])]


def arguments(bits, *spans, page_count=12):
    return {
        "x": torch.randn(sum(map(len, spans)), 4, 20),
        "cache": torch.zeros(page_count, HEADS.page_bytes(bits), dtype=torch.uint8),
        "positions": torch.tensor([each for span in spans for each in span]),
        "starts": torch.tensor([0, *map(len, spans)]).cumsum(0),
        "pages": torch.tensor([[7, 2, 9, 0, 4], [11, 1, 3, 5, 6]])[: len(spans)],
        "bits": bits,
    }


def export_step(folder):
    example = tuple(arguments(32, range(7), range(4)).values())
    dynamic = [{0: Dim.AUTO}, [Dim.AUTO] * 2, [Dim.AUTO], [Dim.AUTO], [Dim.AUTO] * 2, Dim.AUTO]
    return export(folder, step, example, dynamic)
