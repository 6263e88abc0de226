"""Rotations that change with the length of a text: `longrope` and `dynamic`.

transformers chooses their frequencies in Python, by the length of the call that reads a token.
Here each token brings that length with it.
"""

import contextlib
import copy
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache

from symtrace._export.recipe import Unsupported, integers
from symtrace._export.step_parts import Part, Rows


def changing_in(model: torch.nn.Module) -> list[Any]:
    kinds = "longrope", "dynamic"
    return [each for each in model.modules() if getattr(each, "rope_type", None) in kinds]


def _at(module: Any, *positions: int) -> tuple[Tensor, Tensor]:
    cosines, sines = module(torch.zeros(1), torch.tensor([positions]))
    return cosines[0], sines[0]


def reset(model: torch.nn.Module) -> None:
    """`dynamic` keeps the frequencies of a longer text that it has seen."""
    for module in changing_in(model):
        if hasattr(module, "original_inv_freq"):
            module.inv_freq = module.original_inv_freq
            module.max_seq_len_cached = module.original_max_seq_len


class _Rotation:
    def __init__(self, module: Any) -> None:
        self._settings = module.config.rope_parameters
        self.is_gradual = module.rope_type == "dynamic"
        self.length: int = (
            module.config.max_position_embeddings
            if self.is_gradual
            else self._settings["original_max_position_embeddings"]
        )
        short, long = copy.deepcopy(module), copy.deepcopy(module)
        reset(short)
        cosines, sines = _at(short, 0, 1)
        self._scales = float(cosines[0, 0]), float(_at(long, 0, self.length)[0][0, 0])
        # Which frequency each column has.
        angles = torch.atan2(sines[1], cosines[1])
        self._columns = (angles[:, None] / short.inv_freq - 1).abs().argmin(1).tolist()
        self._short, self._long = short.inv_freq.tolist(), long.inv_freq.tolist()

    def _frequencies(self, lengths: Tensor) -> Tensor:
        short = torch.tensor([self._short[at] for at in self._columns])
        if self.is_gradual:
            width, factor = 2 * len(self._short), self._settings["factor"]
            stretch = factor * lengths.clamp_min(self.length) / self.length - (factor - 1)
            base = self._settings["rope_theta"] * stretch ** (width / (width - 2))
            long = 1 / base ** (2 * torch.tensor(self._columns) / width)
        else:
            long = torch.tensor([self._long[at] for at in self._columns])
        return torch.where(lengths > self.length, long, short)

    def forward_at(self, lengths: Tensor) -> Callable[..., Any]:
        def forward(x: Tensor, position_ids: Tensor, **_: Any) -> tuple[Tensor, Tensor]:
            angles = position_ids[..., None].float() * self._frequencies(lengths[..., None])
            scale = torch.where(lengths[..., None] > self.length, self._scales[1], self._scales[0])
            return angles.cos() * scale, angles.sin() * scale

        return forward


def _rereads(model: Any, length: int) -> bool:
    """Some models drop their cache when a text outgrows the short rotations."""
    cache = DynamicCache()
    cache.update(torch.zeros(1, 1, length, 1), torch.zeros(1, 1, length, 1), 0)
    ids = torch.zeros(1, length + 1, dtype=torch.int64)
    prepared = model.prepare_inputs_for_generation(ids, past_key_values=cache)
    return prepared.get("past_key_values") is None


class Stretching(Part):
    def __init__(self, model: Any) -> None:
        self._model = model
        self._rotations = {module: _Rotation(module) for module in changing_in(model)}
        kinds = {(each.length, each.is_gradual) for each in self._rotations.values()}
        if len(kinds) > 1:
            raise Unsupported("the rotations of its layers change at different lengths")
        self._kind = kinds.pop() if kinds else (0, False)
        self.inputs = {"lengths": integers("tokens")}

    def description(self) -> dict[str, Any]:
        length, is_gradual = self._kind
        rereads = _rereads(self._model, length)
        return {"stretching": {"length": length, "is_gradual": is_gradual, "rereads": rereads}}

    def for_plain_texts(self, lengths: list[int]) -> Callable[[Rows], list[Any]]:
        return lambda rows: [torch.tensor(lengths)[rows.sequences()]]

    @contextlib.contextmanager
    def at(self, lengths: Tensor) -> Iterator[None]:
        """They broadcast to the positions, [batch, tokens]."""
        with contextlib.ExitStack() as stack:
            for module, rotation in self._rotations.items():
                stack.enter_context(
                    mock.patch.object(module, "forward", rotation.forward_at(lengths))
                )
            yield

    def applied(self, rows: Rows, *inputs: Any) -> contextlib.AbstractContextManager[None]:
        return self.at(inputs[0][None])
