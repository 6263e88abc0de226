"""Feeds tokens to a decoder, and holds its keys and values."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

# A prompt is read in parts, since its mask and workspace grow with the square of a part.
MOST_AT_ONCE = 512
LEAST_CAPACITY = 64


class Decoder:
    """The library writes into the cache where it lies. The cache doubles when it is full."""

    def __init__(
        self, step: Callable[..., Any], layout: Sequence[Sequence[int]], rows: Sequence[Any]
    ) -> None:
        """`layout` has the heads and width of each array. `rows` go to every step as they are."""
        self._step, self._rows, self._length = step, list(rows), 0
        self._cache = [
            np.zeros((len(rows[0]), heads, 0, width), np.float32) for heads, width in layout
        ]

    @property
    def capacity(self) -> int:
        return int(self._cache[0].shape[2])

    def feed(self, ids: Any) -> Any:
        """Takes i64[batch, seq], and gives the scores of each row's next token."""
        # The cache is never quite full. Export takes a full one, being dense, for another case.
        if self._length + ids.shape[1] >= self.capacity:
            self._grow(max(LEAST_CAPACITY, 2 * self.capacity, self._length + ids.shape[1] + 32))
        for start in range(0, ids.shape[1], MOST_AT_ONCE):
            part = ids[:, start : start + MOST_AT_ONCE]
            scores = self._step(part, self._length, self._cache, self._rows)
            self._length += part.shape[1]
        return scores

    def keep(self, rows: Sequence[int]) -> None:
        """Drops the texts that have ended, so that they cost nothing more."""
        for arrays in (self._cache, self._rows):
            for index, array in enumerate(arrays):
                arrays[index] = array[rows]

    def _grow(self, capacity: int) -> None:
        for index, old in enumerate(self._cache):
            new = np.zeros((*old.shape[:2], capacity, old.shape[3]), old.dtype)
            new[:, :, : self._length] = old[:, :, : self._length]
            self._cache[index] = new
