"""Builds ONNX models a node at a time, and holds their libraries to ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from support.compiled import compile_file

F32, F16, I64, I32, I8, U8, BOOL = (
    helper.np_dtype_to_tensor_dtype(np.dtype(each))
    for each in ("float32", "float16", "int64", "int32", "int8", "uint8", "bool")
)


class Graph:
    """`g.Add(x, 1.0)` adds a node, and `g.ms_Gelu(x)` one of com.microsoft.

    A name is a string, and None is an input that is left out. Anything else becomes an initializer.
    """

    def __init__(self, version=21, outer=None):
        self.version, self.prefix = version, f"{outer.fresh()}_" if outer else ""
        self.nodes, self.inputs, self.initializers, self.makers = [], [], [], {}
        self.random, self.count = np.random.default_rng(0), 0

    def fresh(self):
        self.count += 1
        return f"{self.prefix}v{self.count}"

    def input(self, name, *shape, dtype=F32, make=None):
        """`make` gives its values from its shape, and the sizes by name."""
        self.inputs.append(helper.make_tensor_value_info(name, dtype, shape))
        self.makers[name] = shape, helper.tensor_dtype_to_np_dtype(dtype), make
        return name

    def noise(self, *shape):
        return (self.random.standard_normal(shape) / 2).astype(np.float32)

    def whole(self, dtype, *shape):
        limits = np.iinfo(dtype)
        return self.random.integers(limits.min, limits.max, shape, dtype, endpoint=True)

    def constant(self, value):
        if value is None or isinstance(value, str):
            return value or ""
        array = np.asarray(value)
        if array.dtype == np.float64 and not isinstance(value, np.ndarray):
            array = array.astype(np.float32)
        self.initializers.append(numpy_helper.from_array(array, self.fresh()))
        return self.initializers[-1].name

    def __getattr__(self, operator):
        def add(*inputs, outputs=1, **attributes):
            names = [self.constant(each) for each in inputs]
            stem = self.fresh() + "_" + operator
            results = [stem + "_" * index for index in range(outputs)]
            domain = "com.microsoft" if operator.startswith("ms_") else ""
            kind = operator.removeprefix("ms_")
            node = helper.make_node(
                kind, names, results, f"{stem}_node", None, domain, **attributes
            )
            self.nodes.append(node)
            return results[0] if outputs == 1 else results

        return add

    def graph(self, *outputs):
        names = [name for each in outputs for name in ([each] if isinstance(each, str) else each)]
        declared = [onnx.ValueInfoProto(name=name) for name in names]
        return helper.make_graph(self.nodes, "graph", self.inputs, declared, self.initializers)

    def model(self, *outputs):
        sets = [helper.make_opsetid("", self.version), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(self.graph(*outputs), opset_imports=sets, ir_version=10)

    def values(self, sizes):
        found = {}
        for name, (shape, dtype, make) in self.makers.items():
            shape = [sizes.get(size, size) for size in shape]
            found[name] = np.asarray(make(shape, sizes) if make else self.noise(*shape), dtype)
        return found


def original(path):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(str(path), options)
    names = [each.name for each in session.get_outputs()]
    return lambda **inputs: dict(zip(names, session.run(None, inputs), strict=True))


def saved(folder, model):
    onnx.save(model, path := folder / "model.onnx")
    return path


def assert_alike(found, wanted, steps=0):
    """A rounded result may be that many `steps` away in a few places, where it was near a tie."""
    assert list(found) == list(wanted)
    faults = []
    for name, expected in wanted.items():
        actual = found[name]
        if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
            faults.append(
                f"{name}: {actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}"
            )
            continue
        gaps = np.abs(actual.astype(np.float64) - expected)
        if expected.dtype.kind == "f":
            relative = 4e-3 if expected.dtype == np.float16 else 1e-4
            agrees = np.allclose(actual, expected, relative, relative / 5, equal_nan=True)
        else:
            allowed = steps if expected.itemsize == 1 else 0
            agrees = (gaps <= allowed).all() and np.count_nonzero(gaps) <= 1 + gaps.size // 50
        if not agrees:
            faults.append(f"{name}: off by {gaps.max():.3g}, {np.mean(gaps > 1e-4):.0%} of it")
    assert not faults, "\n".join(faults)


def check(folder, graph, outputs, all_sizes, *flags, steps=0):
    path = saved(folder, graph.model(*outputs))
    ours, theirs = compile_file(path, *flags), original(path)
    for sizes in all_sizes:
        values = graph.values(sizes)
        assert_alike(ours(**values), theirs(**values), steps)
    return ours
