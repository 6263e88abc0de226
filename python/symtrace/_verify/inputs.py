"""The inputs of a trial, read from the user's files."""

import importlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from symtrace._errors import Error
from symtrace._verify.values import is_array


def _read(path: Path, framework: str) -> dict[str, Any]:
    """A lone array has the name ""."""
    try:
        if path.suffix.lower() == ".safetensors":
            module = importlib.import_module(f"safetensors.{framework}")
            return dict(module.load_file(path))
        loaded = np.load(path)
        arrays = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        return {
            name: array.astype(array.dtype.newbyteorder("="), order="C")
            for name, array in arrays.items()
        }
    except Exception as error:  # each format has its own
        raise Error(f"cannot read '{path}' as .npy, .npz or .safetensors: {error}") from error


def _named(flag: str, ports: dict[str, dict[str, Any]], framework: str) -> dict[str, Any]:
    name, _, value = flag.partition("=")
    if not value or Path(flag).exists():
        arrays = _read(Path(flag), framework)
        tensors = [name for name, port in ports.items() if port["kind"] == "tensor"]
        return {tensors[0]: arrays[""]} if "" in arrays and len(tensors) == 1 else arrays
    if name not in ports:
        return {name: None}
    if ports[name]["kind"] != "tensor":
        try:
            return {name: value if ports[name]["kind"] == "str" else json.loads(value.lower())}
        except ValueError:
            raise Error(f"--input {flag}: expected a value of type {ports[name]['kind']}") from None
    arrays = _read(Path(value), framework)
    if name not in arrays and len(arrays) != 1:
        raise Error(f"--input {flag}: the file has {list(arrays)}, and none is called {name!r}")
    return {name: arrays.get(name, next(iter(arrays.values())))}


def read_calls(
    flags: Sequence[str], ports: list[dict[str, Any]], examples: list[Any], framework: str
) -> list[tuple[str, list[Any]]]:
    """A label and the flat inputs of each call. An input that comes again starts another call.

    The arrays are of `framework`, which is "torch" or "numpy".
    """
    by_name = {port["name"]: port for port in ports}
    calls: list[tuple[list[str], dict[str, Any]]] = []
    for flag in flags:
        given = _named(flag, by_name, framework)
        if unknown := given.keys() - by_name.keys():
            fault = f"there is no input {min(unknown)!r}" if any(unknown) else "say NAME=FILE"
            raise Error(f"--input {flag}: {fault}; the inputs are {', '.join(by_name)}")
        if not calls or given.keys() & calls[-1][1].keys():
            calls.append(([], {}))
        calls[-1][0].append(flag)
        calls[-1][1].update(given)

    def value(port: dict[str, Any], example: Any, given: dict[str, Any]) -> Any:
        found = given.get(port["name"], example)
        if port["kind"] != "tensor":
            return found.tolist() if is_array(found) else found
        if port["name"] not in given:
            raise Error(f"the input {port['name']!r} is missing; give it with --input")
        return importlib.import_module(framework).asarray(found)

    return [
        (" ".join(words), [value(*pair, given) for pair in zip(ports, examples, strict=True)])
        for words, given in calls
    ]
