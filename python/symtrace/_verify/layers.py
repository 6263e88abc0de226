"""Finds the layer at which a library parts from PyTorch, from what each of its steps made."""

import math
import re
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import Node
from torch.utils import _pytree as pytree

from symtrace._verify.matching import error_of

Step = tuple[str, str, int, bytes]

_DTYPES = {"f64": torch.float64, "f32": torch.float32, "f16": torch.half, "bf16": torch.bfloat16}
_MOST_NAMED = 4


class _Recorder(torch.fx.Interpreter):
    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self.values: dict[Node, list[torch.Tensor]] = {}

    def run_node(self, n: Node) -> Any:
        result = super().run_node(n)
        if n.op == "call_function":
            tensors = [each for each in pytree.tree_leaves(result) if torch.is_tensor(each)]
            self.values[n] = [each.clone() for each in tensors if each.is_floating_point()]
        return result


def _forms(node: Node, depth: int = 3) -> Iterator[Node]:
    """A merged product takes over the bias and the factor that follow it."""
    yield node
    if depth and len(node.users) == 1:
        yield from _forms(next(iter(node.users)), depth - 1)


def _errors(values: dict[Node, list[torch.Tensor]], steps: list[Step]) -> dict[Node, float]:
    """A node may take several steps, of which the one that ends it is the nearest."""
    by_name = {node.name: node for node in values}
    errors: dict[Node, float] = {}
    for name, dtype, columns, data in steps:
        if not data or (own := by_name.get(name)) is None or not values[own]:
            continue
        buffer = torch.frombuffer(bytearray(data), dtype=_DTYPES[dtype]).reshape(-1, columns)
        nodes = {own: [own]}
        if values[own][0].ndim and columns > values[own][0].shape[-1] and own.all_input_nodes:
            products = [each for each in own.all_input_nodes[0].users if each.target == own.target]
            if len(products) > 1:
                nodes = {each: list(_forms(each)) for each in products}
        for node, forms in nodes.items():
            found = [error_of(buffer, value) for form in forms for value in values.get(form, ())]
            if known := [each for each in (*found, errors.get(node)) if each is not None]:
                errors[node] = min(known)
    return errors


def _path(node: Node) -> str:
    stack = node.meta.get("nn_module_stack") or {"": ("",)}
    return str(list(stack.values())[-1][0])


def _describe(node: Node) -> str:
    operator = str(node.target).removesuffix(".default")
    return f"{_path(node)} ({operator})" if _path(node) else f"{node.name} ({operator})"


def _is_operator(name: str) -> bool:
    """A node is named after its operator. The compiler's own steps have other names."""
    return hasattr(torch.ops.aten, re.sub(r"_\d+$", "", name))


def _is_float(value: Any) -> bool:
    return not torch.is_tensor(value) or value.is_floating_point()


def _has_weights(node: Node) -> bool:
    return any(
        each.op == "get_attr" and _is_float(each.meta.get("val")) for each in node.all_input_nodes
    )


class _Findings:
    def __init__(self, graph: Any, errors: dict[Node, float], limits: dict[Node, float]) -> None:
        self.order = {node: index for index, node in enumerate(graph.nodes)}
        # A step may hold only a part of its node's work. What follows it then agrees all the same.
        after: dict[Node, float] = {}
        self.errors = dict(errors)
        for node in reversed(graph.nodes):
            later = [
                self.errors.get(each, after[each]) for each in node.users if self._carries(each)
            ]
            after[node] = max((each for each in later if each >= 0), default=-1)
            if node in errors and 0 <= after[node] < min(errors[node] / 10, limits[node]):
                del self.errors[node]

    @staticmethod
    def _carries(node: Node) -> bool:
        """A size says nothing of the values that it was taken from."""
        return not isinstance(node.meta.get("val"), torch.SymInt | int)

    def work_of(self, last: Node) -> tuple[list[Node], float]:
        """The nodes since those that were compared before `last`, and the worst error of those."""
        found, queue, before = {last}, [last], 0.0
        while queue:
            for node in queue.pop().all_input_nodes:
                if node in self.errors:
                    before = max(before, self.errors[node])
                elif node.op == "call_function" and node not in found and self._carries(node):
                    found.add(node)
                    queue.append(node)
        return sorted(found, key=self.order.__getitem__), before

    def name(self, last: Node) -> str:
        """A fused step does the work of several layers. The first with weights stands for them."""
        work = [node for node in self.work_of(last)[0] if node.op == "call_function"] or [last]
        chief = next(filter(_has_weights, work), work[-1])
        others = [
            path for path in dict.fromkeys(map(_path, work)) if path not in ("", _path(chief))
        ]
        fused = f", computed together with {', '.join(others[-_MOST_NAMED:])}" if others else ""
        return _describe(chief) + fused


def blame(
    module: Any, inputs: list[Any], steps: list[Step], limits: dict[Any, float], is_lossy: bool
) -> list[str]:
    """`limits` has the error that each type may have."""
    if not steps:
        return ["the layers of a library for a GPU, or from an older symtracec, cannot be compared"]
    recorder = _Recorder(module)
    recorder.run(*inputs, enable_io_processing=False)
    errors = _errors(recorder.values, steps)
    own_limits = {
        node: limits[recorder.values[node][0].dtype] for node in errors if recorder.values[node]
    }
    # In a lossy build nothing agrees closely, so only the fall in the error tells a false alarm.
    agreeing = dict.fromkeys(own_limits, math.inf) if is_lossy else own_limits
    found = _Findings(module.graph, {node: errors[node] for node in own_limits}, agreeing)
    compared = sorted(found.errors, key=found.order.__getitem__)
    lines = []
    # A result may be out by more than its tolerance in a few elements, and not yet in its norm.
    for share in (1, 0.1):
        if wrong := [node for node in compared if found.errors[node] > share * own_limits[node]]:
            first = wrong[0]
            lines.append(f"the first layer that diverges is {found.name(first)}")
            lines.append(
                f"its error is {found.errors[first]:.1e}; "
                f"that of its inputs is {found.work_of(first)[1]:.1e}"
            )
            break
    else:
        last = found.name(module.graph.output_node())
        lines.append(f"{len(compared)} layers agree; what is left after them is {last}")
    known = {node.name for node in module.graph.nodes}
    if foreign := [name for name, *_ in steps if name not in known and _is_operator(name)]:
        lines.append(f"the library computes {foreign[0]}, which the export lacks")
    if is_lossy:
        added = {node: found.errors[node] - found.work_of(node)[1] for node in compared}
        for node in sorted(added, key=lambda each: -added[each])[:_MOST_NAMED]:
            lines.append(f"an error of {added[node]:.1e} is added by {found.name(node)}")
    return lines
