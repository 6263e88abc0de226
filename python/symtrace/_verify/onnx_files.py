"""ONNX Runtime, running the file that a library was compiled from."""

import copy
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from google.protobuf.message import DecodeError

from symtrace._errors import Error
from symtrace._verify.layers import Layer
from symtrace._verify.values import is_real

_FATAL_ONLY = 4
_ROUNDS = re.compile("QuantizeLinear|DynamicQuantize|QLinear")


def _reads(node: Any) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _reads(inner)


def _session(model: Any, path: str, optimizes: bool) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    if not optimizes:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    folder = str(Path(path).absolute().parent)
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    # Without this, products of bytes can saturate on a CPU that lacks VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    try:
        return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    except Exception as error:  # its errors have no common class
        raise Error(f"ONNX Runtime cannot load {path!r}: {error}") from error


class OnnxFile:
    name = "ONNX Runtime"
    framework = "numpy"

    def __init__(self, path: str, ports: list[dict[str, Any]], seed: int) -> None:
        try:
            self.proto = onnx.load(path, format="protobuf", load_external_data=False)
        except DecodeError as error:
            raise Error(f"{path!r} is not a valid ONNX model: {error}") from error
        # A value near a tie can round either way, and later layers then round others differently.
        self.is_lossy = any(_ROUNDS.match(node.op_type) for node in self.proto.graph.node)
        # The optimiser would move those roundings.
        self.path, self.session = path, _session(path, path, optimizes=not self.is_lossy)
        self.names = [port["name"] for port in ports]
        needed = self.session.get_inputs()
        optional = self.session.get_overridable_initializers()
        types = {each.name: each.type for each in needed + optional}
        if not {each.name for each in needed} <= set(self.names) <= types.keys():
            raise Error("the library has other inputs than the model; was it compiled from it?")
        codes = [onnx.TensorProto.DataType.Value(types[name][7:-1].upper()) for name in self.names]
        self.examples = [onnx.helper.tensor_dtype_to_np_dtype(code) for code in codes]
        self.generator = np.random.default_rng(seed)

    def restart(self) -> None:
        """It has no state."""

    @staticmethod
    def blank(dtype: Any, shape: list[int]) -> Any:
        return np.empty(shape, dtype)

    def like(self, dtype: Any, shape: list[int]) -> Any:
        """A file has no example. From 0 to 1, indices, masks and probabilities are all valid."""
        if dtype.kind == "f":
            return self.generator.random(shape).astype(dtype)
        return self.generator.integers(0, 1, shape, endpoint=True).astype(dtype)

    @staticmethod
    def nested(inputs: list[Any]) -> Any:
        return inputs, {}

    def run(self, args: Any, _: Any) -> Any:
        names = list(dict.fromkeys(each.name for each in self.session.get_outputs()))
        return self.session.run(names, dict(zip(self.names, args, strict=True)))

    def layers(self, inputs: list[Any]) -> list[Layer]:
        """The nodes of the main graph. It makes an output of every result."""
        model = copy.deepcopy(self.proto)
        graph = model.graph
        outputs = [each.name for each in graph.output]
        names = [name for node in graph.node for name in node.output if name]
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in set(names) - set(outputs))
        session = _session(model.SerializeToString(), self.path, optimizes=False)
        results = session.run(names, dict(zip(self.names, inputs, strict=True)))
        values = dict(zip(names, results, strict=True))
        weights = {each.name for each in graph.initializer if np.prod(each.dims) > 1}
        makers = {name: Layer(name, "input", "", [], [], computes=False) for name in self.names}
        layers = list(makers.values())
        for node in graph.node:
            layer = Layer(
                node.output[0],
                node.op_type,
                node.name,
                list(dict.fromkeys(makers[name] for name in _reads(node) if name in makers)),
                [values[name] for name in node.output if name and is_real(values[name])],
                computes=node.op_type != "Constant",
                has_weights=not weights.isdisjoint(node.input),
                is_size=node.op_type in ("Shape", "Size"),
            )
            makers.update(dict.fromkeys(filter(None, node.output), layer))
            layers.append(layer)
        last = [makers[name] for name in outputs if name in makers]
        return [*layers, Layer("output", "output", "", last, [], computes=False)]

    @staticmethod
    def is_operator(_: str) -> bool:
        """A step's name does not show whether a node gave it."""
        return False
