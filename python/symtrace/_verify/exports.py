"""PyTorch, running the export that a library was compiled from."""

import contextlib
import copy
import importlib
import re
from typing import Any

import torch
from torch.fx import Node
from torch.utils import _pytree as pytree

from symtrace import _step_operators  # noqa: F401, so that a decoder's export loads
from symtrace._errors import Error
from symtrace._verify.layers import Layer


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


def _path(node: Node) -> str:
    stack = node.meta.get("nn_module_stack") or {"": ("",)}
    return str(list(stack.values())[-1][0])


def _is_weight(node: Node) -> bool:
    value = node.meta.get("val")
    return node.op == "get_attr" and (not torch.is_tensor(value) or value.is_floating_point())


class Export:
    name = "PyTorch"
    framework = "torch"
    is_lossy = False

    def __init__(self, path: str, ports: list[dict[str, Any]], has_state: bool, seed: int) -> None:
        with contextlib.suppress(ImportError):  # registers the classes of its models' results
            importlib.import_module("transformers.modeling_outputs")
        try:
            self.program = torch.export.load(path)
        except Exception as error:
            raise Error(f"PyTorch cannot load {path!r}: {error}") from error
        if self.program.example_inputs is None:
            raise Error("the export has no example inputs, which give the range of the values")
        self.examples, self.structure = pytree.tree_flatten(self.program.example_inputs)
        kinds = [port["kind"] == "tensor" for port in ports]
        if kinds != [isinstance(each, torch.Tensor) for each in self.examples]:
            raise Error("the library has other inputs than the export; was it compiled from it?")
        self.has_state = has_state
        torch.manual_seed(seed)

    def restart(self) -> None:
        module = self.program.module()
        self.module = copy.deepcopy(module) if self.has_state else module

    @staticmethod
    def blank(example: Any, shape: list[int]) -> Any:
        return example.new_empty(shape)

    @staticmethod
    def like(example: torch.Tensor, shape: list[int]) -> torch.Tensor:
        """Values within the example's range, which keeps indices, masks and probabilities valid."""
        if example.numel() == 0 or example.is_complex():
            return (
                torch.randn(shape, dtype=example.dtype)
                if example.is_complex()
                else torch.zeros(shape, dtype=example.dtype)
            )
        low, high = example.min().item(), example.max().item()
        if not example.is_floating_point():
            return torch.randint(int(low), int(high) + 1, shape).to(example.dtype)
        if not example.isfinite().all():
            return example.flatten()[torch.randint(example.numel(), shape)]
        return (torch.randn(shape) if low == high else low + (high - low) * torch.rand(shape)).to(
            example.dtype
        )

    def nested(self, inputs: list[Any]) -> Any:
        return pytree.tree_unflatten(inputs, self.structure)

    @torch.no_grad()
    def run(self, args: Any, kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    @torch.no_grad()
    def layers(self, inputs: list[Any]) -> list[Layer]:
        recorder = _Recorder(self.module)
        recorder.run(*inputs, enable_io_processing=False)
        layers: dict[Node, Layer] = {}
        for node in self.module.graph.nodes:
            layers[node] = Layer(
                node.name,
                str(node.target).removesuffix(".default"),
                _path(node),
                [layers[each] for each in node.all_input_nodes],
                recorder.values.get(node, []),
                computes=node.op == "call_function",
                has_weights=any(map(_is_weight, node.all_input_nodes)),
                is_size=isinstance(node.meta.get("val"), torch.SymInt | int),
            )
        return list(layers.values())

    @staticmethod
    def is_operator(step: str) -> bool:
        """A node is named after its operator. The compiler's own steps have other names."""
        return hasattr(torch.ops.aten, re.sub(r"_\d+$", "", step))
