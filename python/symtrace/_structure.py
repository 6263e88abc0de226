"""Between the nested arguments and results of the exported module, and the library's flat lists."""

import collections
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from symtrace import _caches
from symtrace._errors import InputError

Node = dict[str, Any]


class Record(dict[str, Any]):
    """Stands for a result of a registered class, such as a ModelOutput.

    Its fields can be read as attributes, by name, or by position.
    """

    __module__ = "symtrace"

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the result has no field {name!r}; it has {list(self)}")
        return self[name]

    def __getitem__(self, key: str | int | slice) -> Any:
        return super().__getitem__(key) if isinstance(key, str) else tuple(self.values())[key]


class Signature:
    """The `structure` of a manifest's entry."""

    def __init__(self, entry: Node) -> None:
        structure = entry["structure"] or _flat_structure(entry)
        self._arguments = {item["name"]: item["value"] for item in structure["arguments"]}
        self._positional = [item["name"] for item in structure["arguments"] if not item["keyword"]]
        self._result = structure["result"]
        self.is_flat = all(
            item["value"]["kind"] == "leaf" and not item["keyword"]
            for item in structure["arguments"]
        )

    def flatten(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        if len(args) > len(self._positional):
            raise InputError(f"got {len(args)} positional arguments, expected {self._usage()}")
        given = dict(zip(self._positional, args, strict=False))
        for name in kwargs:
            if name in given or name not in self._arguments:
                fault = "twice" if name in given else "unexpectedly"
                raise InputError(f"got the argument {name!r} {fault}, expected {self._usage()}")
        given.update(kwargs)
        leaves: list[Any] = []
        for name, node in self._arguments.items():
            if name not in given:
                raise InputError(f"the argument {name!r} is missing, expected {self._usage()}")
            _flatten(given[name], node, name, leaves)
        return leaves

    def nest(self, leaves: Sequence[Any], given: Sequence[Any] = ()) -> Any:
        """A cache comes back as an object if one of the arguments `given` was such an object."""
        return _nest(self._result, leaves, given)

    def _usage(self) -> str:
        # An export does not record where keyword arguments stand in the signature.
        names = (name if name in self._positional else f"{name}=..." for name in self._arguments)
        return f"model({', '.join(names)})"


def _flat_structure(entry: Node) -> Node:
    leaves = [{"kind": "leaf", "index": index} for index in range(len(entry["outputs"]))]
    return {
        "arguments": [
            {"name": port["name"], "keyword": False, "value": {"kind": "leaf", "index": index}}
            for index, port in enumerate(entry["inputs"])
        ],
        "result": leaves[0] if len(leaves) == 1 else {"kind": "tuple", "items": leaves},
    }


def _children(value: Any, node: Node, path: str) -> Sequence[Any]:
    kind, keys, count = node["kind"], node.get("keys"), len(node["items"])
    found = type(value).__name__
    if kind in ("object", "tuple") and not (keys and all(hasattr(value, key) for key in keys)):
        parts = _caches.take_apart(value, keys)
        if parts is not None and len(parts) == count:
            return parts
    if keys is None or (kind == "namedtuple" and not hasattr(value, "_fields")):
        if isinstance(value, tuple | list) and len(value) == count:
            return value
        found += f" of {len(value)}" if isinstance(value, tuple | list) else ""
        raise InputError(f"input {path!r}: got a {found}, expected a {kind} of {count}")
    if isinstance(value, Mapping):
        if value.keys() == set(keys):
            return [value[key] for key in keys]
        raise InputError(f"input {path!r}: got the keys {list(value)}, expected {keys}")
    if kind == "dict" or not all(hasattr(value, key) for key in keys):
        raise InputError(
            f"input {path!r}: got a {found}, expected {node.get('class', 'a dict')} with {keys}"
        )
    fields = getattr(value, "__dataclass_fields__", ())
    if extra := [name for name in fields if name not in keys and getattr(value, name) is not None]:
        raise InputError(f"input {path!r}: got values for {extra}, which were None at export")
    return [getattr(value, key) for key in keys]


def _flatten(value: Any, node: Node, path: str, leaves: list[Any]) -> None:
    if node["kind"] == "leaf":
        leaves.append(value)
        return
    keys = node.get("keys") or range(len(node["items"]))
    for key, child, item in zip(keys, _children(value, node, path), node["items"], strict=True):
        _flatten(child, item, f"{path}.{key}", leaves)


@functools.cache
def _tuple_class(name: str, fields: tuple[str, ...]) -> Any:
    return collections.namedtuple(name if name.isidentifier() else "Result", fields, rename=True)


def _nest(node: Node, leaves: Sequence[Any], given: Sequence[Any]) -> Any:
    kind = node["kind"]
    if kind == "leaf":
        return leaves[node["index"]]
    items = [
        leaves[item["index"]] if item["kind"] == "leaf" else _nest(item, leaves, given)
        for item in node["items"]
    ]
    if kind in ("list", "tuple"):
        return items if kind == "list" else tuple(items)
    if kind == "namedtuple":
        return _tuple_class(node["class"].rpartition(".")[2], tuple(node["keys"]))(*items)
    if kind == "varying_rank":
        padded, rank = items
        if isinstance(padded, list):
            return padded[len(padded) - rank :]
        is_known = hasattr(padded, "reshape")  # a query gives only its type
        return padded.reshape(padded.shape[padded.ndim - rank :]) if is_known else padded
    if kind == "object":
        cache = _caches.rebuild(given, node["class"], node["keys"], items)
        if cache is not None:
            return cache
    return (dict if kind == "dict" else Record)(zip(node["keys"], items, strict=True))
