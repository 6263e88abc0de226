"""What a flat step may have besides attention. Each such part adds inputs after the cache."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from symtrace._export.recipe import Array, Sizes


class Rows(NamedTuple):
    """The tokens of one step."""

    positions: Tensor
    starts: Tensor

    def sequences(self) -> Tensor:
        return torch.searchsorted(
            self.starts[1:], torch.arange(self.positions.shape[0]), right=True
        )


class Part:
    inputs: dict[str, Array | list[Array]]

    def sizes(self, turn: int) -> Sizes:
        """Those that only its inputs have. They differ from turn to turn, and at 0 are over 1."""
        return {}

    def description(self) -> dict[str, Any]:
        """For `generation.paged`."""
        return {}

    def for_plain_texts(self, lengths: list[int]) -> Callable[[Rows], list[Any]]:
        """Gives the inputs of each step through some prompts, with no image or adapter."""
        raise NotImplementedError

    def applied(self, rows: Rows, *inputs: Any) -> contextlib.AbstractContextManager[Any]:
        """Changes the model for one step."""
        raise NotImplementedError
