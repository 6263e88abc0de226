"""Keeps what torch.export.save leaves out: the names of sizes, and the CPU that weights suit."""

import json
import os
from collections.abc import Mapping
from typing import Any

from symtrace._errors import CompileError

_NAMES = "symtrace_sizes.json"
_DECLARED = "symtrace_declared.json"
_CPU = "symtrace_cpu.json"


def symbols_of(program: Any) -> list[Any]:
    """For each of the user's inputs, the sizes of a tensor, or else the scalar itself."""
    given = set(program.graph_signature.user_inputs)
    values = [node.meta.get("val") for node in program.graph.nodes if node.name in given]
    return [tuple(getattr(value, "shape", [value])) for value in values]


def _dim_names(program: Any) -> dict[str, str]:
    """They live in the exporter's shape environment, so a program that was loaded has none."""
    names = {}
    for sizes in symbols_of(program):
        for size in (size.node for size in sizes if hasattr(size, "node")):
            called = getattr(size.shape_env, "source_name_to_debug_name", {})
            for symbol in size.expr.free_symbols:
                for source in size.shape_env.var_to_sources.get(symbol, ()):
                    place = source.name() if callable(source.name) else source.name
                    # The root of `2 * Dim("k")` has no place in an input, and is its own source.
                    if called and (name := called.get(place, place)).isidentifier():
                        names[str(symbol)] = name
    return names


def save_with_names(
    program: Any,
    path: str | os.PathLike[str],
    names: Mapping[str, str],
    are_dims: bool = False,
    more: Mapping[str, str] | None = None,
) -> None:
    """With `are_dims`, the user declared these sizes, and so their minimums are meant.

    `more` are other extra files of the archive.
    """
    import torch

    extra = {_NAMES: json.dumps(names), _DECLARED: json.dumps(list(names) if are_dims else [])}
    # Tracing leaves this mark and loading does not: a loaded program may come from another CPU.
    if "inline_constraints" in program.graph_module.meta:
        extra[_CPU] = json.dumps(torch.backends.cpu.get_cpu_capability())
    torch.export.save(program, os.fspath(path), extra_files=extra | dict(more or {}))


def save(program: Any, path: str | os.PathLike[str]) -> None:
    """As torch.export.save, and also keeps the name of each `Dim` for symtracec."""
    import torch

    if not isinstance(program, torch.export.ExportedProgram):
        raise CompileError(
            f"got a {type(program).__name__}, expected what torch.export.export returns"
        )
    save_with_names(program, path, _dim_names(program), are_dims=True)
