"""Keeps PyTorch's own questions about strides from becoming guards.

To lay out an operator's result, PyTorch asks whether each size is 1 and whether a slice has gaps.
The answers reach neither the graph nor a shape, and a library chooses its own layouts. As guards
they would still refuse those sizes, each of which would need another export. Broadcasting asks the
same, and then records that the two sizes are equal, which is all that its result needs.

They are not dropped afterwards, but never recorded. So no later step of the tracing can rely on
one: if the model's Python, or a rule for a shape, asks the same, that gets its own guard.
"""

import contextlib
import inspect
import linecache
from collections.abc import Iterator
from typing import Any
from unittest import mock

from torch.fx.experimental.symbolic_shapes import ShapeEnv

# The functions that ask, by their modules.
_ASKERS = {
    "torch._prims_common": {
        "check_contiguous_sizes_strides",
        "is_contiguous",
        "is_channels_last_contiguous_2d",
        "is_channels_last_contiguous_3d",
        "ge",  # of two strides
    },
    "torch._prims": {"_broadcast_in_dim_meta"},
    "torch._refs": {"_reshape_view_helper_core_alg", "_broadcast_shapes", "should_expand"},
    "torch._subclasses.fake_impls": {"infer_size"},
    "torch._subclasses.fake_tensor": {"_get_output_tensor_from_cache_entry"},
    "torch._meta_registrations": {"meta_copy_"},
    "torch._decomp.decompositions": {"matmul"},
}
_MESSENGERS = {
    __name__,
    "torch",
    "torch.fx.experimental.sym_node",
    "torch.fx.experimental.symbolic_shapes",
}


def _asker() -> Any:
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__") in _MESSENGERS:
        frame = frame.f_back
    return frame


def _is_about_strides() -> bool:
    frame = _asker()
    return bool(frame and frame.f_code.co_name in _ASKERS.get(frame.f_globals["__name__"], ()))


def _is_asserted() -> bool:
    """By a plain `assert` of one comparison. If that is about data, it can become a check."""
    frame = _asker()
    line = linecache.getline(frame.f_code.co_filename, frame.f_lineno) if frame else ""
    return line.split()[:1] == ["assert"] and not {"or", "not", "if"} & set(line.split())


@contextlib.contextmanager
def unrecorded() -> Iterator[None]:
    recording = ShapeEnv.evaluate_sym_node

    def evaluate(environment: ShapeEnv, node: Any, *args: Any, **options: Any) -> Any:
        relation = getattr(node.expr, "rel_op", None)
        if relation is not None and node.hint is None and _is_asserted():
            return node.expect_true("", 0)
        # An equality that holds only for the example could make a copy look like a view.
        is_equality = (relation, node.hint) in [("==", True), ("!=", False)]
        if relation is None or node.hint is None or is_equality or not _is_about_strides():
            return recording(environment, node, *args, **options)
        return node.hint

    with mock.patch.object(ShapeEnv, "evaluate_sym_node", evaluate):
        yield
