"""Tries a flat step in PyTorch: whether it does what the model does, and what narrow pages lose."""

import itertools
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import Cache, DynamicLayer

from symtrace._distance import distance
from symtrace._export import caches, rotations, text
from symtrace._export.flat_step import FlatStep
from symtrace._export.recipe import Unsupported, cause_of
from symtrace._export.step_parts import Part, Rows
from symtrace._paged_attention import PAGE_TOKENS

# It repeats nothing, so that a model is in as much doubt as over a user's text.
PASSAGE = " ".join(text.SENTENCES) + (
    " By spring the harbour office had moved twice. Its clerk, who disliked both addresses, kept "
    "the tide tables in a biscuit tin and lent them only to pilots. When the council asked why 312 "
    "crates of salt were listed under furniture, he wrote back that nobody had told him where else "
    "to put them. The reply took eleven weeks. Meanwhile two herons nested on the crane, the price "
    "of diesel fell, and a Dutch engineer proposed dredging the northern channel at night."
)

_ROUNDING = 1e-4  # by which PyTorch's own scores differ between two lengths
_FAR = 2**14 - 2  # the tokens after it straddle the end of a chunk of any usual size
_FAR_ROUNDING = 1e-3  # sums over so many equal keys round some 25 times as much
_LONGEST = PAGE_TOKENS + 16
_MEASURED_TOKENS = 192
# The divergence that pages of 8 bits may add: a few hundredths of what such weights cause. Finer
# weights lose less than those pages do.
_AFFORDABLE = {"int4": 0.005}


class _Past(DynamicLayer):  # type: ignore[misc]
    """It claims a length, and holds nothing."""

    def __init__(self, length: int) -> None:
        super().__init__()
        self.length = length

    def get_seq_length(self) -> int:
        return self.length

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> Any:
        return keys, values


def _empty_cache(step: FlatStep, pages: int, bits: int = 32) -> list[Tensor]:
    return [
        torch.zeros(pages, size, dtype=torch.uint8) for size in step.description(bits)["page_bytes"]
    ]


def _insist(ours: Tensor, theirs: Tensor, most: float, what: str) -> None:
    if not distance(ours, theirs, are_logits=False).error <= most:
        raise Unsupported(f"its scores would change {what}")


def _afresh(step: FlatStep, **inputs: Any) -> Any:
    rotations.reset(step.model)
    return step.model(**inputs).logits[0]


def _try_together(step: FlatStep, ids: Tensor) -> None:
    """Two sequences, each read in two steps."""
    texts = [ids, ids.flip(0)[: len(ids) // 4 + 2]]
    cuts = [[0, len(ids) * 2 // 3, len(ids)], [0, len(texts[1]) - 1, len(texts[1])]]
    pages, cache = torch.tensor([[3, 0], [1, 2]]), _empty_cache(step, 4)
    theirs = [_afresh(step, input_ids=each[None], use_cache=False) for each in texts]
    more = step.for_plain_texts(list(map(len, texts)))
    for turn in range(2):
        places = [torch.arange(*cut[turn : turn + 2]) for cut in cuts]
        new, wanted = (
            torch.cat([whole[at] for whole, at in zip(each, places, strict=True)])
            for each in (texts, theirs)
        )
        rows = Rows(torch.cat(places), torch.tensor([0, *itertools.accumulate(map(len, places))]))
        ours = step(new, *rows, pages, torch.arange(len(new)), 32, cache, *more(rows))
        _insist(ours, wanted, _ROUNDING, "among other texts")


def _try_far(step: FlatStep, ids: Tensor, layout: list[list[int]]) -> None:
    """After thousands of positions, whose keys and values are zeros and so cost little."""
    far = min(_FAR, (step.context or _FAR + len(ids)) - len(ids))
    rows = Rows(far + torch.arange(len(ids)), torch.tensor([0, len(ids)]))
    pages = (torch.arange(far // PAGE_TOKENS + 2) - far // PAGE_TOKENS + 1).clamp_min(0)[None]

    def ours(**more: Any) -> Any:
        attend = step.attention(rows, pages, 32, _empty_cache(step, 3))
        with step.applying(rows, step.for_plain_texts([far + len(ids)])(rows)):
            return step.run(attend, ids, rows.positions, torch.arange(len(ids)), **more)

    theirs = _afresh(
        step,
        input_ids=ids[None],
        attention_mask=torch.ones(1, far + len(ids), dtype=torch.int64),
        past_key_values=caches.cache_over(caches.zeros(layout, far + len(ids)), far),
        use_cache=True,
    )
    _insist(plain := ours(), theirs, _FAR_ROUNDING, "in a long text")
    # So many zeros dull a small change, as Llama 4 makes to its queries by the cache's length.
    past = Cache([_Past(far) for _ in layout[::2]])
    if not torch.equal(ours(past_key_values=past, use_cache=True), plain):
        raise Unsupported("its scores depend on the length of its cache")


def _try(step: FlatStep, ids: Tensor, layout: list[list[int]]) -> None:
    _try_together(step, ids)
    if layout:
        _try_far(step, ids[:5], layout)


def proven_step(
    model: Any, context: int | None, ids: list[int], layout: Any, parts: list[Part]
) -> FlatStep:
    """Raises Unsupported, with the reason, unless the step gives the model's own scores.

    `layout` has the heads and the width of each array in the model's own cache. It is empty if
    that holds states.
    """
    if layout and not text.takes(model, "position_ids"):
        raise Unsupported("it cannot be told the positions of its tokens")
    try:
        step = FlatStep(model, context, parts)
        sample = torch.tensor(ids[:_LONGEST])
        try:
            _try(step, sample, layout)
        except Unsupported:  # rounding may have settled a tie between two experts the other way
            _try(step, sample.flip(0), layout)
    except Unsupported:
        raise
    except Exception as error:
        raise Unsupported(f"its attention cannot be replaced {cause_of(error)}") from error
    return step


def lossy_bits(step: FlatStep, ids: list[int], weights: str | None) -> int:
    """For the pages of a lossy build. A few large channels in its keys can rule out 8."""
    if weights not in _AFFORDABLE or not step.layers:
        return 16
    sample = torch.tensor(ids[:_MEASURED_TOKENS])
    rows = Rows(torch.arange(len(sample)), torch.tensor([0, len(sample)]))
    pages = torch.arange(_MEASURED_TOKENS // PAGE_TOKENS)

    def scores(bits: int) -> Any:
        cache, more = (
            _empty_cache(step, len(pages), bits),
            step.for_plain_texts([len(sample)])(rows),
        )
        return step(sample, *rows, pages[None], rows.positions, bits, cache, *more)

    narrow, wide = scores(8), scores(32)
    divergence = distance(narrow, wide, are_logits=True).divergence
    return 8 if divergence is not None and divergence <= _AFFORDABLE[weights] else 16
