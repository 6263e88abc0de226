"""Weights that stay in the checkpoint's files, while their model computes in f32.

transformers maps a checkpoint, and would then convert all of it. Here each conversion gives a
`Mapped` instead, which an operator widens for as long as it reads it. Widening is exact, so the
model is the one that transformers would have loaded.
"""

import contextlib
import dataclasses
import os
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

STORED_TYPES = {torch.float32: "f32", torch.bfloat16: "bf16", torch.float16: "f16"}
LEAST_ELEMENTS = 1 << 10
_BLOCK_ELEMENTS = 1 << 21  # of a factor that is widened at once, so that it stays in the cache

_aten = torch.ops.aten


class Place(NamedTuple):
    file: Path
    start: int


@dataclasses.dataclass(eq=False)
class _Elements:
    """What a weight shares with its views."""

    flat: Tensor
    place: Place | None
    """None once they have been written to."""


class Mapped(Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    _elements: _Elements

    def __new__(cls, elements: _Elements, view: Tensor, dtype: torch.dtype) -> "Mapped":
        """`view` is one of `elements.flat`."""
        offset = view.storage_offset() - elements.flat.storage_offset()
        with torch.inference_mode(False):  # as a view of any other weight is
            self = Tensor._make_wrapper_subclass(
                cls, view.shape, view.stride(), offset, dtype=dtype
            )
        self._elements = elements
        return self

    @staticmethod
    def of(dense: Tensor, place: Place | None, dtype: torch.dtype = torch.float32) -> "Mapped":
        return Mapped(_Elements(dense.view(-1), place), dense, dtype)

    def stored(self) -> Tensor:
        flat = self._elements.flat
        offset = flat.storage_offset() + self.storage_offset()
        return flat.as_strided(self.shape, self.stride(), offset)

    def widened(self) -> Tensor:
        return self.stored().to(self.dtype)

    def place(self) -> Place | None:
        """Of its first element."""
        whole, skipped = self._elements.place, self.storage_offset() * self._elements.flat.itemsize
        return whole and Place(whole.file, whole.start + int(skipped))

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, value: Tensor) -> None:
        if not isinstance(value, Mapped):
            value = Mapped.of(value.contiguous(), None, value.dtype)
        Tensor.data.__set__(self, value)  # type: ignore[attr-defined]
        self._elements = value._elements

    def __deepcopy__(self, _: Any) -> Tensor:
        is_parameter = isinstance(self, torch.nn.Parameter)
        copy = self.widened().clone()
        return torch.nn.Parameter(copy, self.requires_grad) if is_parameter else copy

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        # Under inference_mode an operator such as linear arrives whole.
        if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
            return result
        first = args[0]
        if func.is_view and func is not _aten.view.dtype:
            views = func(first.stored(), *args[1:], **kwargs)
            return tree_map_only(Tensor, lambda to: cls(first._elements, to, first.dtype), views)
        if func is _aten.embedding.default and isinstance(first, Mapped):
            return func(first.stored(), *args[1:], **kwargs).to(first.dtype)
        if func in (_aten.mm.default, _aten.addmm.default) and _is_worth_blocks(args[-1]):
            return _product_by_blocks(func, args, kwargs)
        if func._schema.is_mutable:
            _copy_what_is_written(func, args, kwargs)
        args, kwargs = tree_map_only(Mapped, Mapped.widened, (args, kwargs))
        return func(*args, **kwargs)


def _is_worth_blocks(factor: Tensor) -> bool:
    is_narrow = isinstance(factor, Mapped) and factor.stored().dtype != factor.dtype
    return is_narrow and factor.numel() > _BLOCK_ELEMENTS


def _product_by_blocks(func: Any, args: Any, kwargs: Any) -> Tensor:
    (*bias, left), right = tree_map_only(Mapped, Mapped.widened, args[:-1]), args[-1]
    result = left.new_empty(len(left), right.shape[1])
    width, stored = max(_BLOCK_ELEMENTS // len(right), 1), right.stored()
    for first in range(0, right.shape[1], width):
        columns = slice(None), slice(first, first + width)
        biases = (each.expand_as(result)[columns] for each in bias)
        result[columns] = func(*biases, left, stored[columns].to(right.dtype), **kwargs)
    return result  # type: ignore[no-any-return]


def _copy_what_is_written(func: Any, args: Any, kwargs: Any) -> None:
    if torch.Tag.inplace_view in func.tags:
        raise NotImplementedError(f"{func} changes the shape of a weight in place")

    def copy(weight: Mapped) -> None:
        if (elements := weight._elements).place is not None:
            elements.flat, elements.place = elements.flat.to(weight.dtype, copy=True), None

    for at, argument in enumerate(func._schema.arguments):
        if argument.alias_info is not None and argument.alias_info.is_write:
            tree_map_only(Mapped, copy, args[at] if at < len(args) else kwargs.get(argument.name))


class _Mapping(NamedTuple):
    addresses: range
    place: Place
    holder: Tensor
    """While it lives, nothing else can be mapped there."""


def _mapping_of(tensor: Tensor) -> _Mapping | None:
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        span, _, offset, _, _, *name = line.split(maxsplit=5)
        addresses = range(*(int(end, 16) for end in span.split(b"-")))
        if tensor.data_ptr() in addresses and name and os.path.isfile(name[0]):
            return _Mapping(addresses, Place(Path(os.fsdecode(name[0])), int(offset, 16)), tensor)
    return None


class _Loading(torch.overrides.TorchFunctionMode):
    _REARRANGING = torch.cat, torch.stack, Tensor.contiguous, Tensor.clone

    def __init__(self, scratch: Path | None) -> None:
        super().__init__()
        self._scratch = scratch
        self._known: list[_Mapping] = []

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is Tensor.to and (place := self._place_of(*args, **kwargs)):
            return Mapped.of(args[0], place)
        if func in self._REARRANGING and args:
            given = args[0] if isinstance(args[0], list | tuple) else args[:1]
            is_idle = func is Tensor.contiguous and args[0].is_contiguous()
            if not is_idle and all(isinstance(each, Mapped) and each.place() for each in given):
                return self._spilled(func(*tree_map_only(Mapped, Mapped.stored, args), **kwargs))
        return func(*args, **kwargs)

    def _place_of(self, tensor: Tensor, *more: Any, **options: Any) -> Place | None:
        """If these arguments of `to` make f32 of a matrix that lies in a file."""
        is_matrix = type(tensor) is Tensor and tensor.ndim > 1 and tensor.dtype in STORED_TYPES
        if not (is_matrix and tensor.is_cpu and tensor.is_contiguous()):
            return None
        if tensor.numel() < LEAST_ELEMENTS or torch.float32 not in (*more, options.get("dtype")):
            return None
        address = tensor.data_ptr()
        found = next((each for each in self._known if address in each.addresses), None)
        if found is None and (found := _mapping_of(tensor)):
            self._known.append(found)
        return found and Place(found.place.file, found.place.start + address - found.addresses[0])

    def _spilled(self, made: Tensor) -> Mapped:
        """What transformers puts together, such as the experts of a layer, gets a file too."""
        with tempfile.NamedTemporaryFile(dir=self._scratch, prefix="weight", delete=False) as file:
            file.write(made.contiguous().view(torch.uint8).numpy())
        dense = torch.from_file(file.name, False, made.numel(), dtype=made.dtype).view(made.shape)
        weight = Mapped.of(dense, Place(Path(file.name), 0))
        weakref.finalize(weight._elements, Path(file.name).unlink, missing_ok=True)
        return weight


@contextlib.contextmanager
def loading(scratch: Path | None) -> Iterator[None]:
    """A model that transformers loads in f32 meanwhile has Mapped weights."""
    # A mode reaches only its own thread.
    with mock.patch.dict(os.environ, HF_DEACTIVATE_ASYNC_LOAD="1"), _Loading(scratch):
        yield


@contextlib.contextmanager
def standing_in(model: torch.nn.Module, has_values: bool) -> Iterator[dict[int, Mapped]]:
    """Gives the model plain weights for a while, which torch.export can trace.

    Yields the weight behind each address. Without `has_values`, their memory is never touched.
    """
    slots = [
        (table, name, weight)
        for module in model.modules()
        for table in (module._parameters, module._buffers)
        for name, weight in table.items()
        if isinstance(weight, Mapped)
    ]
    plain: dict[int, Any] = {}
    behind: dict[int, Mapped] = {}
    try:
        for table, name, weight in slots:
            if id(weight) not in plain:
                stand_in = torch.empty_like(weight.stored(), dtype=weight.dtype)
                if has_values or weight.place() is None:
                    stand_in.copy_(weight.stored())
                else:
                    behind[stand_in.data_ptr()] = weight
                if isinstance(weight, torch.nn.Parameter):
                    stand_in = torch.nn.Parameter(stand_in, weight.requires_grad)
                plain[id(weight)] = stand_in
            table[name] = plain[id(weight)]
        yield behind
    finally:
        for table, name, weight in slots:
            table[name] = weight  # type: ignore[assignment]
