"""Gets arguments into a form that the native module can share, and bf16 results out to NumPy."""

import importlib
import sys
from collections.abc import Callable
from typing import Any

from symtrace import _native
from symtrace._errors import InputError

_PLAIN = (bool, int, float, str, type(None))
# As DLPack numbers them.
_CUDA_DEVICE, _LEGACY_STREAM, _NO_STREAM = 2, 1, -1


def is_torch(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def wants_torch(leaves: list[Any]) -> bool:
    """Results are of the kind of the arguments; with no arrays, of torch's if it is in use."""
    if any(is_torch(leaf) for leaf in leaves):
        return True
    return "torch" in sys.modules and not any(
        hasattr(leaf, "__dlpack__") or _is_numpy(leaf) for leaf in leaves
    )


def current_stream(leaves: list[Any]) -> int:
    """PyTorch's, if any of its tensors is on a GPU; else the legacy default stream."""
    for leaf in leaves:
        if is_torch(leaf) and leaf.is_cuda:
            return int(sys.modules["torch"].cuda.current_stream(leaf.device).cuda_stream)
    return 0


def ready_on(stream: int, value: Any) -> Any:
    """An array on a GPU as a capsule, once its producer has made `stream` wait for its elements."""
    if is_torch(value):  # `stream` is the one that PyTorch is using
        return sys.modules["torch"].utils.dlpack.to_dlpack(value) if value.is_cuda else value
    if not hasattr(value, "__dlpack_device__") or value.__dlpack_device__()[0] != _CUDA_DEVICE:
        return value
    try:
        return value.__dlpack__(stream=stream or _LEGACY_STREAM, max_version=(1, 0))
    except TypeError:  # the producer is older than DLPack 1.0
        return value.__dlpack__(stream=stream or _LEGACY_STREAM)


class GpuArray:
    """A result on a GPU, for `from_dlpack`. `follow` makes a stream wait for the model's work."""

    def __init__(self, array: Any, follow: Callable[[int], None]) -> None:
        self._array, self._follow = array, follow

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        if stream not in (None, _LEGACY_STREAM, _NO_STREAM):  # the model used the legacy stream
            self._follow(stream)
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()


def are_plain_numpy(values: tuple[Any, ...]) -> bool:
    """Whether all are NumPy arrays that can be shared as they are."""
    numpy = sys.modules.get("numpy")
    for value in values:
        if numpy is None or type(value) is not numpy.ndarray:
            return False
        if value.dtype.isbuiltin != 1 or not value.flags.carray:
            return False
    return True


def shareable(value: Any, port: dict[str, Any]) -> Any:
    if isinstance(value, _PLAIN):
        return value
    if is_torch(value):
        if value.is_neg() or value.is_conj():  # lazy flags, which DLPack would lose
            return _copied(value.detach().resolve_conj().resolve_neg(), port)
        return value.detach() if value.requires_grad else value
    numpy = sys.modules.get("numpy")
    if numpy is not None and isinstance(value, numpy.generic):
        return (
            _shareable_array(numpy.asarray(value), port)
            if port["kind"] == "tensor"
            else value.item()
        )
    if _is_numpy(value):
        return _shareable_array(value, port)
    if not hasattr(value, "__dlpack__"):
        expected = "a tensor" if port["kind"] == "tensor" else f"the type {port['kind']}"
        raise InputError(
            f"input {port['name']!r}: got a {type(value).__name__}, expected {expected}"
        )
    if port.get("mutated") and not _native.is_writable(value):
        raise _unwritable(port)
    return value


def note_write(value: Any) -> None:
    """Tells autograd, so that it refuses a gradient that needs the old values."""
    if is_torch(value) and not value.is_inference():
        sys.modules["torch"].autograd.graph.increment_version(value)


def with_numpy_type(result: Any, dtype: str | None, follow: Callable[[int], None]) -> Any:
    if hasattr(result, "__dlpack__") and not _is_numpy(result):
        return GpuArray(result, follow)
    if dtype == "i64":
        return result.view("int64")  # it arrives as C's long long, which NumPy tells apart
    return _as_bfloat16(result) if dtype == "bf16" else result


def _as_bfloat16(bits: Any) -> Any:
    """NumPy has no bf16. This gives that of ml_dtypes if it is installed, else the same f32."""
    try:
        return bits.view(importlib.import_module("ml_dtypes").bfloat16)
    except ImportError:
        wide = bits.astype("uint32")
        wide <<= 16
        return wide.view("float32")


def _is_numpy(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(value, numpy.ndarray)


def _unwritable(port: dict[str, Any]) -> InputError:
    return InputError(
        f"input {port['name']!r}: the model writes to it, so it must be a plain, writable array"
    )


def _copied(copy: Any, port: dict[str, Any]) -> Any:
    if port.get("mutated"):
        raise _unwritable(port)
    return copy


def _shareable_array(array: Any, port: dict[str, Any]) -> Any:
    if not array.dtype.isnative or any(stride % max(array.itemsize, 1) for stride in array.strides):
        array = _copied(array.astype(array.dtype.newbyteorder("="), order="C"), port)
    elif port.get("mutated") and not array.flags.writeable:
        raise _unwritable(port)
    return (
        (array.view("uint16"),)
        if array.dtype.kind == "V" and array.dtype.name == "bfloat16"
        else array
    )
