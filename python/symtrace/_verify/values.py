"""PyTorch's tensors and NumPy's arrays, seen alike. Checking an ONNX model needs no PyTorch."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from symtrace._arrays import is_torch


def is_array(value: Any) -> bool:
    return is_torch(value) or isinstance(value, np.ndarray)


def type_name(array: Any) -> str:
    return str(array.dtype).removeprefix("torch.")


def is_real(value: Any) -> bool:
    return is_array(value) and "float" in type_name(value)


def as_numpy(array: Any) -> Any:
    """NumPy has no bfloat16 of its own, so that is widened."""
    if is_torch(array):
        plain = array.float() if type_name(array) == "bfloat16" else array
        return plain.numpy(force=True)
    return array.astype(np.float32) if type_name(array) == "bfloat16" else array


def leaves(value: Any) -> list[Any]:
    if isinstance(value, Mapping | tuple | list):
        items = value.values() if isinstance(value, Mapping) else value
        return [leaf for item in items for leaf in leaves(item)]
    if value is None or is_array(value) or np.isscalar(value):
        return [value]
    from torch.utils import _pytree as pytree

    return list(pytree.tree_leaves(value))
