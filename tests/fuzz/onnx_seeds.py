"""ONNX's own cases, and changes to their structure that a fuzzer of bytes would seldom make."""

import random
import warnings

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

from support.compiled import symtracec

_NUMBERS = [0, 1, -1, 2, -2, 3, 5, -7, 64, 2**31, -(2**31), 2**63 - 1, -(2**63)]
_LARGEST_BYTES = 4096


def _cases():
    """Their lists of integers become constants, which rules read and act on."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    for case in cases:
        graph = case.model.graph
        for declared, value in zip(graph.input[1:], case.data_sets[0][0][1:], strict=False):
            if isinstance(value, np.ndarray) and value.dtype.kind == "i" and value.size <= 8:
                graph.initializer.append(onnx.numpy_helper.from_array(value, declared.name))
        if case.model.ByteSize() < _LARGEST_BYTES:
            yield case.model


def _change(graph, operators, draw):
    node = draw.choice(graph.node)
    given = draw.choice(graph.input or [onnx.ValueInfoProto()]).type.tensor_type
    sizes, numbers = given.shape.dim, draw.choices(_NUMBERS, k=draw.randrange(5))
    match draw.randrange(10):
        case 0:
            given.elem_type = draw.choice([1, 2, 3, 6, 7, 9, 10, 11])
        case 1:
            sizes.pop() if sizes and draw.random() < 0.7 else sizes.add(dim_value=2)
        case 2 if sizes:
            draw.choice(sizes).dim_value = abs(draw.choice(_NUMBERS[:-1]))
        case 3 if sizes:
            draw.choice(sizes).dim_param = draw.choice("nm")
        case 4 if node.attribute:
            attribute = draw.choice(node.attribute)
            attribute.i, attribute.f = draw.choices(_NUMBERS, k=2)
            attribute.ints[: len(numbers)] = numbers
        case 5 if graph.initializer:
            tensor = draw.choice(graph.initializer)
            tensor.CopyFrom(onnx.numpy_helper.from_array(np.int64(numbers), tensor.name))
        case 6 if node.input:
            node.input[draw.randrange(len(node.input))] = draw.choice(["", *node.input])
        case 7:
            node.input.append(draw.choice(node.input or [""]))
        case 8:
            domain, _, node.op_type = draw.choice(operators).rpartition(".")
            node.domain = domain
            for name in draw.choices(["num_heads", "kv_num_heads", "N", "K", "block_size"], k=4):
                node.attribute.append(onnx.helper.make_attribute(name, draw.choice([1, 2, 16])))
        case 9:
            del sizes[:]


def seeds(changed=5000):
    models, draw = list(_cases()), random.Random(0)
    operators = symtracec("--list-onnx-ops").stdout.split("`")[1::2]
    found = [model.SerializeToString() for model in models]
    for seed in draw.choices(found, k=changed):
        model = onnx.load_from_string(seed)
        for _ in range(draw.randint(1, 3)):
            _change(model.graph, operators, draw)
        found.append(model.SerializeToString())
    return found
