"""Stands in for transformers' cache, so that a decoder writes into arrays that its caller holds."""

import contextlib
import math
import mmap
from typing import Any

import torch
from transformers.cache_utils import Cache, DynamicLayer, DynamicSlidingWindowLayer

from symtrace._export.recipe import BATCHES, Sizes, Unsupported, lengths

_MOST_AT_ONCE = 512  # tokens of a prompt that the engine reads in one step


class _Layer(DynamicLayer):  # type: ignore[misc]
    """It keeps every position. A sliding window is left to the model's mask."""

    def __init__(self, keys: torch.Tensor, values: torch.Tensor, length: int) -> None:
        super().__init__()
        self.keys, self.values, self.length = keys, values, length
        self.is_initialized = True

    def get_seq_length(self) -> int:
        return self.length

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> Any:
        start, self.length = self.length, self.length + keys.shape[2]
        self.keys.narrow(2, start, keys.shape[2]).copy_(keys)
        self.values.narrow(2, start, keys.shape[2]).copy_(values)
        return self.keys.narrow(2, 0, self.length), self.values.narrow(2, 0, self.length)


def cache_over(arrays: list[torch.Tensor], length: int) -> Any:
    """`arrays` are each layer's keys and then its values, of which `length` rows are filled."""
    return Cache([_Layer(*pair, length) for pair in zip(arrays[::2], arrays[1::2], strict=True)])


def _untouched_zeros(*shape: int) -> torch.Tensor:
    memory = mmap.mmap(-1, 4 * math.prod(shape), mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):  # from a kernel that has no huge pages
        memory.madvise(mmap.MADV_NOHUGEPAGE)
    return torch.frombuffer(memory, dtype=torch.float32).view(shape)


def zeros(layout: list[list[int]], length: int) -> list[torch.Tensor]:
    """The arrays of one sequence, by their heads and widths. Only what is written takes memory."""
    return [_untouched_zeros(1, heads, length, width) for heads, width in layout]


def arrays_in(cache: Any, model: Any) -> list[torch.Tensor]:
    """Refuses a model that carries anything but keys and values from one token to the next."""
    cache = getattr(cache, "self_attention_cache", cache)  # a decoder may expect an encoder
    layers = getattr(cache, "layers", None)
    kinds = {type(layer) for layer in layers} if layers else {type(cache)}
    if odd := kinds - {DynamicLayer, DynamicSlidingWindowLayer}:
        what = "no cache, or its own kind," if cache is None else f"a {odd.pop().__name__}"
        raise Unsupported(
            f"a {type(model).__name__} keeps {what} between tokens; keys and values are "
            "supported, and the states of Mamba, short convolutions and the delta rule"
        )
    filled = [layer for layer in layers or () if layer.keys is not None]
    return [array for layer in filled for array in (layer.keys, layer.values)]


def window_of(cache: Any) -> int | None:
    """The fewest positions that one of its layers keeps."""
    layers = getattr(cache, "layers", ())
    return min((each.sliding_window for each in layers if each.is_sliding), default=None)


def needed_steps(context: int | None) -> list[Sizes]:
    """As `Decoder` makes them: parts of a prompt, and single tokens at any depth."""
    most = context or 4096
    steps = [(0, seq) for seq in lengths(min(most, _MOST_AT_ONCE))[::-1]]
    steps += [(end - seq, seq) for end in lengths(min(most, 8192)) for seq in (1, 3) if end >= seq]
    return [
        {"batch": batch, "start": start, "seq": seq, "capacity": start + seq + room}
        for start, seq in steps
        for batch, room in zip(BATCHES[:3], (1, 40, 1), strict=True)
    ]
