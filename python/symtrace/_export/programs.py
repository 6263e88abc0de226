"""Exports a program with named sizes, and finds the sizes that its library refuses."""

import contextlib
import inspect
import io
import json
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch.export import Dim
from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS

from symtrace._errors import InputError
from symtrace._export import layout_guards, mapped
from symtrace._export.recipe import Array, Program, Sizes, Unsupported, cause_of
from symtrace._model import Model
from symtrace._names import save_with_names, symbols_of

_PLACES = "symtrace_places.json"


def _nested(program: Program, make: Callable[[Array | str], Any]) -> tuple[Any, ...]:
    return tuple(
        list(map(make, each)) if isinstance(each, list) else make(each)
        for each in program.inputs.values()
    )


def _flat(values: Any) -> list[Any]:
    return [leaf for each in values for leaf in (each if isinstance(each, list) else [each])]


def _axes(spec: Array | str) -> list[int | str]:
    return [spec] if isinstance(spec, str) else list(spec.shape)


def _shape(spec: Array, sizes: Sizes) -> list[int]:
    return [sizes[axis] if isinstance(axis, str) else axis for axis in spec.shape]


class _Exported(torch.nn.Module):
    """Has the program's argument names, and tells export which of their sizes are one."""

    def __init__(self, program: Program) -> None:
        super().__init__()
        self.model = program.model

        def forward(*args: Any) -> Any:
            seen: dict[str, Any] = {}
            for spec, value in zip(_flat(program.inputs.values()), _flat(args), strict=True):
                if isinstance(spec, str):
                    torch._check(value >= 0)  # or each sum with it would need a guard
                for axis, size in zip(_axes(spec), getattr(value, "shape", [value]), strict=True):
                    if isinstance(axis, str):
                        torch._check(seen.setdefault(axis, size) == size)
            return program.function(*args)

        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        signature = inspect.Signature([inspect.Parameter(name, kind) for name in program.inputs])
        forward.__signature__ = signature  # type: ignore[attr-defined]
        self.forward = forward


@contextlib.contextmanager
def _masks_by_broadcasting() -> Iterator[None]:
    """transformers runs a model's own rule for a mask under vmap, which an export cannot hold."""

    def broadcasting(make: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args, **options: make(*args, **options | {"use_vmap": False})

    kinds = "sdpa", "eager"
    for kind in kinds:
        ALL_MASK_ATTENTION_FUNCTIONS[kind] = broadcasting(ALL_MASK_ATTENTION_FUNCTIONS[kind])
    try:
        yield
    finally:
        for kind in kinds:
            del ALL_MASK_ATTENTION_FUNCTIONS[kind]


# PyTorch takes only Python's own `int` for a dtype.
_INT_AS_DTYPE = re.compile(r"(dtype=|\.to\(|\.type\()int[,)]")


class _LikeInt(type):
    def __call__(cls, value: Any = 0, *more: Any) -> Any:
        is_size = isinstance(value, torch.SymInt | torch.SymFloat)
        return torch.sym_int(value) if is_size else int(value, *more)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, int)


@contextlib.contextmanager
def _sizes_through_int(model: torch.nn.Module) -> Iterator[None]:
    """Python's `int` would fix a size at the example's, so the model's own files get another."""
    files = {type(each).__module__ for each in model.modules()}
    with contextlib.ExitStack() as stack:
        for name in (each for each in files if each.startswith("transformers.models.")):
            if not _INT_AS_DTYPE.search(inspect.getsource(file := sys.modules[name])):
                like_int = _LikeInt("int", (), {})
                stack.enter_context(mock.patch.object(file, "int", like_int, create=True))
        yield


def export(program: Program, sizes: Sizes, path: Path, is_whole: bool = True) -> set[Path]:
    """Export itself finds how far each size can vary. All that it assumes stays a check.

    Unless the file `is_whole`, it only says where its large weights lie. Gives the files of those.
    """

    def example(spec: Array | str) -> Any:
        if isinstance(spec, str):
            return sizes[spec]
        if spec.dtype.is_floating_point:
            return torch.randn(_shape(spec, sizes))
        return torch.randint(
            spec.values.start, spec.values.stop, _shape(spec, sizes), dtype=spec.dtype
        )

    def dims(spec: Array | str) -> Any:
        each = {
            at: Dim.AUTO(max=program.limits.get(axis))
            for at, axis in enumerate(_axes(spec))
            if isinstance(axis, str) and (sizes[axis] > 1 or isinstance(spec, str))
        }
        return each[0] if isinstance(spec, str) else each

    try:
        with (
            mapped.standing_in(program.model, has_values=is_whole) as behind,
            _masks_by_broadcasting(),
            _sizes_through_int(program.model),
            layout_guards.unrecorded(),
            # PyTorch prints the whole graph so far when it fails.
            contextlib.redirect_stderr(io.StringIO()),
        ):
            arguments, shapes = _nested(program, example), _nested(program, dims)
            exported = torch.export.export(_Exported(program), arguments, dynamic_shapes=shapes)
    except Exception as error:
        raise Unsupported(
            f"torch.export cannot trace {type(program.model).__name__} {cause_of(error)}"
        ) from error
    _drop_folders(exported)
    names = {
        str(size): axis
        for spec, found in zip(_flat(program.inputs.values()), symbols_of(exported), strict=True)
        for axis, size in zip(_axes(spec), found, strict=True)
        if isinstance(axis, str) and str(size).isidentifier()
    }
    if not is_whole:
        exported._example_inputs = None
    places, files = _take_out(exported, behind)
    save_with_names(exported, path, names, more={_PLACES: json.dumps(places)} if places else {})
    return files


def _take_out(exported: Any, behind: dict[int, mapped.Mapped]) -> tuple[dict[str, Any], set[Path]]:
    """Empties the weights that only stand in for others, and says where those are."""
    places, files = {}, set()
    for table in (exported.state_dict, exported.constants):
        for key, stand_in in list(table.items()):
            weight = behind.get(stand_in.data_ptr()) if torch.is_tensor(stand_in) else None
            if weight is not None and (place := weight.place()):
                table[key] = torch.nn.Parameter(torch.zeros(1))
                files.add(place.file)
                places[key] = {
                    "file": place.file.name,
                    "start": place.start,
                    "dtype": mapped.STORED_TYPES[weight.stored().dtype],
                    "sizes": list(weight.shape),
                    "strides": list(weight.stride()),
                }
    return places, files


def _drop_folders(exported: Any) -> None:
    """Each node has the lines that made it. Where their files lie is this machine's business."""

    def short(frame: re.Match[str]) -> str:
        path = Path(frame[1])
        # symtracec knows PyTorch's own frames by this folder.
        return f'File "{".../torch/" * ("torch" in path.parts)}{path.name}"'

    for module in exported.graph_module.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            if frames := node.meta.get("stack_trace"):
                node.meta["stack_trace"] = re.sub(r'File "(.*)"(?=, line)', short, frames)


def refusal(entry: Model, arguments: Sequence[Any]) -> str | None:
    try:
        entry.query(*arguments)
    except InputError as error:
        return str(error)
    return None


def _blanks(program: Program, sizes: Sizes) -> tuple[Any, ...]:
    """Arguments of those sizes, with any values."""

    def blank(spec: Array | str) -> Any:
        if isinstance(spec, str):
            return sizes[spec]
        return np.empty(_shape(spec, sizes), str(spec.dtype).removeprefix("torch."))

    return _nested(program, blank)


def first_refused(program: Program, entries: list[Model]) -> tuple[Sizes, str] | None:
    """The first of the needed sizes that no entry point takes, and why."""
    for sizes in program.needed:
        arguments = _blanks(program, sizes)
        reason = refusal(entries[0], arguments)
        if reason and all(refusal(entry, arguments) for entry in entries[1:]):
            return sizes, reason
    return None
