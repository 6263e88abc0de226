"""The operator `symtrace::paged_attention`, which the flat step of a decoder records.

Importing this lets PyTorch load and run such an export. runtime/common/pages.h describes a page.
"""

from typing import NamedTuple

import torch
from torch import Tensor

PAGE_TOKENS = 64
_PANEL = 16
_SCALE_BYTES = 4 * PAGE_TOKENS
_ELEMENTS = {32: torch.float32, 16: torch.int16, 8: torch.int8}
_LIMITS = {16: 32000, 8: 127}
_LEAST_SIZE = 1e-15


class Heads(NamedTuple):
    """What a layer keeps of each position."""

    number: int
    key_width: int
    value_width: int

    def padded_widths(self) -> tuple[int, int]:
        return self.key_width + self.key_width % 2, self.value_width + -self.value_width % _PANEL

    def page_bytes(self, bits: int) -> int:
        return self.number * (
            2 * _SCALE_BYTES + PAGE_TOKENS * sum(self.padded_widths()) * bits // 8
        )


class _Pages:
    """Views of a cache. Each starts with the axes [pages, heads]."""

    def __init__(self, cache: Tensor, heads: Heads, bits: int) -> None:
        if bits not in _ELEMENTS or cache.shape[1] != heads.page_bytes(bits):
            raise ValueError(f"a page of {cache.shape[1]} bytes is not one of {bits} bits")
        self.heads, self.bits, self.depth = heads, bits, 1 if bits == 32 else 2
        sizes = [PAGE_TOKENS * width * bits // 8 for width in heads.padded_widths()]
        parts = torch.split(cache.view(len(cache), heads.number, -1), [_SCALE_BYTES] * 2 + sizes, 2)
        self.key_scales, self.value_scales = (each.view(torch.float32) for each in parts[:2])
        keys, values = (each.view(_ELEMENTS[bits]) for each in parts[2:])
        self.keys = torch.unflatten(keys, 2, (PAGE_TOKENS // _PANEL, -1, _PANEL, self.depth))
        pairs = PAGE_TOKENS // self.depth
        self.values = torch.unflatten(values, 2, (-1, pairs, _PANEL, self.depth))

    def store(self, page: Tensor, token: Tensor, key: Tensor, value: Tensor) -> None:
        key, value = (
            torch.nn.functional.pad(rows.float(), (0, width - rows.shape[2]))
            for rows, width in zip((key, value), self.heads.padded_widths(), strict=True)
        )
        if self.bits < 32:
            key_size = key.norm(dim=2) if self.bits == 16 else key.abs().amax(2)
            key, self.key_scales[page, :, token] = self._rounded(key, key_size)
            value, self.value_scales[page, :, token] = self._rounded(value, value.abs().amax(2))
        rows, depth = key.shape[:2], self.depth
        self.keys[page, :, token // _PANEL, :, token % _PANEL] = key.view(*rows, -1, depth)
        self.values[page, :, :, token // depth, :, token % depth] = value.view(*rows, -1, _PANEL)

    def _rounded(self, rows: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
        scales = sizes.clamp_min(_LEAST_SIZE) / _LIMITS[self.bits]
        return (rows / scales[..., None]).round().to(_ELEMENTS[self.bits]), scales

    def read(self, pages: Tensor, first: int, end: int) -> tuple[Tensor, Tensor]:
        """The keys and the values of one sequence, each as [heads, positions, width]."""

        def rows(elements: Tensor, scales: Tensor, width: int) -> Tensor:
            wide = elements.reshape(self.heads.number, len(pages) * PAGE_TOKENS, -1).float()
            if self.bits < 32:
                wide = wide * scales[pages].transpose(0, 1).flatten(1)[..., None]
            return wide[:, first:end, :width]

        keys = self.keys[pages].permute(1, 0, 2, 4, 3, 5)
        values = self.values[pages].permute(1, 0, 3, 5, 2, 4)
        return (
            rows(keys, self.key_scales, self.heads.key_width),
            rows(values, self.value_scales, self.heads.value_width),
        )


@torch.library.custom_op("symtrace::paged_attention", mutates_args=["cache"])
def paged_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cache: Tensor,
    firsts: Tensor,
    positions: Tensor,
    starts: Tensor,
    pages: Tensor,
    bits: int,
    scale: float,
    cap: float,
    sinks: Tensor | None,
    lasts: Tensor | None = None,
) -> Tensor:
    """Stores the keys and values, and attends from each token's first position to its last.

    By default that is its own. The first three and the result are [tokens, heads, width].
    docs/exporting.md has the rest.
    """
    held = _Pages(cache, Heads(key.shape[1], key.shape[2], value.shape[2]), bits)
    sequences = torch.arange(len(pages)).repeat_interleave(starts.diff())
    held.store(pages[sequences, positions // PAGE_TOKENS], positions % PAGE_TOKENS, key, value)
    results, lasts = [], positions if lasts is None else lasts
    for sequence, own_pages in enumerate(pages):
        rows = sequences == sequence
        first, end = int(firsts[rows].min()), int(lasts[rows].max()) + 1
        keys, values = held.read(own_pages[: -(-end // PAGE_TOKENS)], first, end)
        queries = torch.unflatten(query[rows].float(), 1, (key.shape[1], -1))
        scores = torch.einsum("qhgw,hkw->hgqk", queries, keys) * scale
        if cap > 0:
            scores = (scores / cap).tanh() * cap
        places = torch.arange(first, end)
        hidden = (places < firsts[rows, None]) | (places > lasts[rows, None])
        scores = scores.masked_fill(hidden, -torch.inf)
        if sinks is not None:
            column = sinks.float().view(*scores.shape[:2], 1, 1).expand_as(scores[..., :1])
            scores = torch.cat([scores, column], 3)
        weights = scores.softmax(3)[..., : end - first]
        results.append(torch.einsum("hgqk,hkw->qhgw", weights, values).flatten(1, 2))
    return torch.cat(results).to(query.dtype).contiguous()


@paged_attention.register_fake
def _(query: Tensor, key: Tensor, value: Tensor, *_: object) -> Tensor:
    return query.new_empty(*query.shape[:2], value.shape[2])
