"""Objects that hold tensors in a way of their own, as transformers' caches do."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

_CACHE_FIELDS = ["key_cache", "value_cache"]


def _registration(value: Any) -> Any:
    """What PyTorch was told of the class, if it is in use."""
    pytree = sys.modules.get("torch.utils._pytree")
    if pytree is None or isinstance(value, Mapping | tuple | list):
        return None
    return pytree.SUPPORTED_NODES.get(type(value))


def take_apart(value: Any, keys: list[Any] | None) -> list[Any] | None:
    """Its parts as an export sees them, or None for a class that is not known."""
    if (registration := _registration(value)) is not None:
        return list(registration.flatten_fn(value)[0])
    if keys == _CACHE_FIELDS and hasattr(value, "layers"):
        filled = [layer for layer in value.layers if layer.keys is not None]
        return [[layer.keys for layer in filled], [layer.values for layer in filled]]
    return None


def rebuild(given: Sequence[Any], name: str, keys: list[Any], parts: list[Any]) -> Any:
    """A result of the class `name`, if one of the arguments `given` is such a cache; else None."""
    for value in given:
        is_same = f"{type(value).__module__}.{type(value).__name__}" == name
        if not is_same or all(hasattr(value, key) for key in keys):
            continue
        if (registration := _registration(value)) is not None:
            return registration.unflatten_fn(parts, registration.flatten_fn(value)[1])
        if keys == _CACHE_FIELDS and hasattr(value, "layers"):
            cache = type(value)()
            for layer, pair in enumerate(zip(*parts, strict=True)):
                cache.update(*pair, layer)
            return cache
    return None
