"""The operators that a decoder's flat step records, beside `symtrace::paged_attention`.

Importing this lets PyTorch load and run such an export. compiler/trace/primitives.h says what each
computes.
"""

import itertools

import torch
from torch import Tensor

from symtrace import _paged_attention  # noqa: F401, so that one import brings them all

PANEL = 16


@torch.library.custom_op("symtrace::recurrence", mutates_args=[])
def recurrence(
    states: Tensor,
    sources: Tensor,
    starts: Tensor,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    decays: Tensor,
    rates: Tensor | None,
    strengths: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """Gives the result of each row, and the last state of each sequence."""
    sharing = values.shape[1] // keys.shape[1]
    queries, keys = (each.repeat_interleave(sharing, 1)[..., None] for each in (queries, keys))
    results, lasts = [], []
    for source, rows in zip(sources.tolist(), itertools.pairwise(starts.tolist()), strict=True):
        state = states[source] if source >= 0 else torch.zeros_like(states[0])
        for row in range(*rows):
            decay = decays[row, :, None, None] if rates is None else decays[row, :, None] * rates
            state, value = state * decay.exp(), values[row]
            if strengths is not None:
                value = (value - (state * keys[row]).sum(1)) * strengths[row, :, None]
            state = state + keys[row] * value[:, None]
            results.append((state * queries[row]).sum(1))
        lasts.append(state)
    return torch.stack(results), torch.stack(lasts)


@recurrence.register_fake
def _(states: Tensor, sources: Tensor, *more: Tensor) -> tuple[Tensor, Tensor]:
    return states.new_empty(more[3].shape), states.new_empty(sources.shape[0], *states.shape[1:])


@torch.library.custom_op("symtrace::store_rows", mutates_args=["table"])
def store_rows(table: Tensor, rows: Tensor, targets: Tensor) -> None:
    table[targets] = rows


@torch.library.custom_op("symtrace::picked_product", mutates_args=[])
def picked_product(
    rows: Tensor, pool: Tensor, starts: Tensor, picks: Tensor, columns: int
) -> Tensor:
    result = rows.new_zeros(len(rows), columns)
    spans = itertools.pairwise(starts.tolist())
    for (begin, end), (first, depth, width) in zip(spans, picks.tolist(), strict=True):
        if width > 0:
            panels = pool[first:][: -(-width // PANEL) * PANEL * depth].view(-1, depth, PANEL)
            matrix = panels.transpose(0, 1).flatten(1)[:, :width]
            result[begin:end, :width] = rows[begin:end, :depth] @ matrix
    return result


@picked_product.register_fake
def _(rows: Tensor, pool: Tensor, starts: Tensor, picks: Tensor, columns: int) -> Tensor:
    return rows.new_empty(rows.shape[0], columns)
