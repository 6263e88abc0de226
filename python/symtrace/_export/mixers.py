"""The layers that carry a state from token to token: short convolutions, Mamba, the delta rule.

transformers writes each twice: in plain PyTorch, with a loop that no export can hold, and as calls
of a few well-known GPU kernels. The second form runs here, with our own operators for those.
"""

import contextlib
import re
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.nn import functional

from symtrace._export.recipe import Sizes, floats, integers
from symtrace._export.step_parts import Part, Rows
from symtrace._step_operators import recurrence, store_rows

_KERNELS = "causal_conv1d_fn", "selective_scan_fn", "mamba_chunk_scan_combined"
_DELTA_RULE = "chunk_gated_delta_rule"
# These look at the mask's values. Padding comes only after a text, where no state carries it back.
_MASK_MAKERS = re.compile(r"_update_(mamba|linear_attn)_mask")


def _flat(values: Tensor) -> Tensor:
    return values.flatten(0, 1)


def _rows_of(planes: Tensor) -> Tensor:
    """[batch, channels, tokens] as [rows, channels]."""
    return _flat(planes.transpose(1, 2))


class _Kernels:
    """For one pass through the model. The names of their arguments are those of the originals."""

    def __init__(self, rows: Rows, sources: Tensor, targets: Tensor | None, states: Any) -> None:
        """Without `targets`, all begin from zeros and no state is kept."""
        self._starts, self._sources, self._targets = rows.starts, sources, targets
        self._sequences, self._states = rows.sequences(), iter(states)
        self._held: list[tuple[Tensor, Tensor]] = []
        self.shapes: list[list[int]] = []
        self.least_step: float | None = None

    def _next_states(self, *shape: int) -> Tensor:
        self.shapes.append(list(shape))
        return torch.zeros(1, *shape) if self._targets is None else next(self._states)

    def finish(self) -> None:
        """A convolution may be computed as late as its last reader, so its state is stored last."""
        for states, rows in self._held if self._targets is not None else ():
            store_rows(states, rows, self._targets)

    def causal_conv1d_fn(
        self, x: Tensor, weight: Tensor, bias: Any = None, activation: Any = None, **_: Any
    ) -> Tensor:
        new, reach = _rows_of(x), weight.shape[1] - 1
        states = self._next_states(reach, x.shape[1])
        past = torch.where(self._sources[:, None, None] >= 0, states[self._sources.clamp_min(0)], 0)
        both = torch.cat([_flat(past), new])

        def before(rows: Tensor, sequences: Tensor, steps: Any) -> Tensor:
            place = rows - steps - self._starts[sequences]
            own = past.shape[0] * reach + rows - steps
            return both[torch.where(place >= 0, own, (sequences + 1) * reach + place)]

        result, rows = new * weight[:, reach], torch.arange(new.shape[0])
        for steps in range(1, reach + 1):
            result = result + before(rows, self._sequences, steps) * weight[:, reach - steps]
        # A slice of the starts would tie two sizes, and PyTorch would then want two sequences.
        every = torch.arange(past.shape[0])[:, None]
        self._held.append(
            (states, before(self._starts[every + 1], every, reach - torch.arange(reach)))
        )
        result = result if bias is None else result + bias
        result = result if activation is None else functional.silu(result)
        return result.view(x.shape[0], x.shape[2], -1).transpose(1, 2)

    def _scan(self, *operands: Tensor, rates: Any = None, strengths: Any = None) -> Tensor:
        _, keys, values, _ = operands
        states = self._next_states(values.shape[1], keys.shape[2], values.shape[2])
        result, last = recurrence(states, self._sources, self._starts, *operands, rates, strengths)
        if self._targets is not None:
            store_rows(states, last, self._targets)
        return result  # type: ignore[no-any-return]

    def selective_scan_fn(self, x: Tensor, delta: Tensor, *given: Any, **_: Any) -> Any:
        rates, keys, queries, skip, gate, bias = given
        values, steps = _rows_of(x), _rows_of(delta)
        steps = functional.softplus(steps if bias is None else steps + bias)
        operands = (
            each[:, None] for each in (*map(_rows_of, (queries, keys)), values * steps, steps)
        )
        result = self._scan(*operands, rates=rates.T[None])[:, 0] + values * skip
        result = result * functional.silu(_rows_of(gate))
        return result.view(x.shape[0], x.shape[2], -1).transpose(1, 2), None

    def mamba_chunk_scan_combined(
        self, x: Tensor, dt: Tensor, *given: Tensor, **options: Any
    ) -> Any:
        rates, keys, queries = given
        steps = _flat(dt if options.get("dt_bias") is None else dt + options["dt_bias"])
        steps = functional.softplus(steps) if options.get("dt_softplus") else steps
        limits = options.get("dt_limit", (0.0, None))
        steps = steps.clamp(*limits if self.least_step is None else (self.least_step, None))
        result = self._scan(_flat(queries), _flat(keys), _flat(x) * steps[..., None], steps * rates)
        return result.view(x.shape) + x * options["D"][:, None], None

    def chunk_gated_delta_rule(
        self, *given: Tensor, g: Tensor, beta: Tensor, **options: Any
    ) -> Any:
        queries, keys, values = map(_flat, given)
        if options.get("use_qk_l2norm_in_kernel"):
            queries, keys = (
                each * ((each * each).sum(-1, keepdim=True) + 1e-6).rsqrt()
                for each in (queries, keys)
            )
        queries = queries * keys.shape[2] ** -0.5
        result = self._scan(queries, keys, values, _flat(g), strengths=_flat(beta))
        return result.view(given[2].shape), None


class _StepLayer:
    """Stands for the layer that gives Mamba's steps.

    One model multiplies by its weight from the left, which no packed kernel does. Another zeroes
    its bias for a while, which an export does not see.
    """

    def __init__(self, layer: torch.nn.Linear) -> None:
        self._layer, self.weight = layer, self
        self.bias = types.SimpleNamespace(data=layer.bias, float=lambda: layer.bias)

    def __call__(self, rows: Tensor) -> Tensor:
        return functional.linear(rows, self._layer.weight, self.bias.data)

    def __matmul__(self, planes: Tensor) -> Tensor:
        return functional.linear(planes.transpose(1, 2), self._layer.weight).transpose(1, 2)


def _by_kernels(mixer: Any, kernels: _Kernels) -> Callable[..., Tensor]:
    # The plain form is the original here, and a few clamp their steps otherwise in it.
    plain = getattr(mixer, "torch_forward", None)
    least = mixer.time_step_min if plain and "time_step_min" in plain.__code__.co_names else None

    def forward(hidden_states: Tensor, *_: Any, **__: Any) -> Any:
        kernels.least_step = least
        return mixer.cuda_kernels_forward(hidden_states)

    return forward


def mixers_in(model: torch.nn.Module) -> list[Any]:
    marks = "cuda_kernels_forward", _DELTA_RULE
    return [each for each in model.modules() if any(hasattr(each, mark) for mark in marks)]


@contextlib.contextmanager
def _running(model: torch.nn.Module, kernels: _Kernels) -> Iterator[None]:
    with contextlib.ExitStack() as stack:

        def replace(owner: Any, **values: Any) -> None:
            stack.enter_context(mock.patch.dict(vars(owner), values))

        own = {name: getattr(kernels, name) for name in _KERNELS}
        for mixer in mixers_in(model):
            if hasattr(mixer, _DELTA_RULE):
                replace(mixer, **own, **{_DELTA_RULE: kernels.chunk_gated_delta_rule})
                continue
            replace(mixer, forward=_by_kernels(mixer, kernels))
            if hasattr(mixer, "dt_proj"):
                replace(mixer, dt_proj=_StepLayer(mixer.dt_proj))
            stack.enter_context(
                mock.patch.multiple(sys.modules[type(mixer).__module__], create=True, **own)
            )
        stack.enter_context(mock.patch.object(torch.cuda, "device", contextlib.nullcontext))
        for module in model.modules():
            for name in filter(_MASK_MAKERS.fullmatch, vars(type(module))):
                replace(module, **{name: lambda *_, **__: None})
        yield
    kernels.finish()


def _from_zeros(batch: int, length: int) -> _Kernels:
    rows = Rows(torch.arange(batch * length), torch.arange(batch + 1) * length)
    return _Kernels(rows, torch.full([batch], -1), None, [])


def on_whole_texts(model: torch.nn.Module, ids: Tensor) -> contextlib.AbstractContextManager[None]:
    """For a batch that is padded on the right, with no cache."""
    return (
        _running(model, _from_zeros(*ids.shape)) if mixers_in(model) else contextlib.nullcontext()
    )


class States(Part):
    def __init__(self, model: Any) -> None:
        self._model, kernels = model, _from_zeros(1, 2)
        with _running(model, kernels):
            model(input_ids=torch.ones(1, 2, dtype=torch.int64), use_cache=False)
        self._shapes = kernels.shapes
        self.inputs = {"sources": integers("sequences"), "targets": integers("sequences")}
        self.inputs["states"] = [floats("slots", *shape) for shape in self._shapes]

    def sizes(self, turn: int) -> Sizes:
        return {"slots": 4 - turn % 3}

    def description(self) -> dict[str, Any]:
        return {"states": self._shapes}

    def for_plain_texts(self, lengths: list[int]) -> Callable[[Rows], list[Any]]:
        slots = torch.arange(len(lengths))
        states = [torch.zeros(max(len(slots), 2), *shape) for shape in self._shapes]
        return lambda rows: [slots.where(rows.positions[rows.starts[:-1]] > 0, -1), slots, states]

    def applied(self, rows: Rows, *inputs: Any) -> contextlib.AbstractContextManager[None]:
        return _running(self._model, _Kernels(rows, *inputs))
