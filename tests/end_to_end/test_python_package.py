"""The Python package: structures, array kinds and loading."""

import collections
import dataclasses
import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import torch
from torch import randn
from torch.export import Dim

import symtrace
from support.compiled import (
    assert_matches_eager,
    assert_same,
    compile_model,
    compile_trace,
    run_tool,
)
from support.inputs import padded_text

Pair = collections.namedtuple("Pair", ["left", "right"])
torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="tests.Pair")


@dataclasses.dataclass
class Result:
    total: torch.Tensor
    length: int
    absent: torch.Tensor | None = None


torch.export.register_dataclass(Result, serialized_type_name="tests.Result")


def test_nested_and_keyword_arguments(tmp_path):
    def model(batch, pair, *, scale):
        joined = torch.cat(batch["parts"]) * scale
        if pair.right.size(0) < batch["parts"][1].size(0):  # a guard, in terms of nested inputs
            joined = joined + pair.right.sum()
        return [Pair(joined, None), {"result": Result(joined.sum(), joined.size(0))}]

    def call(n):
        return {"parts": [randn(2), randn(n)]}, Pair(randn(2), randn(3))

    dynamic = {
        "batch": {"parts": [None, {0: Dim.DYNAMIC}]},
        "pair": Pair(None, {0: Dim.DYNAMIC}),
        "scale": None,
    }
    scale = randn(1)
    compiled = compile_model(tmp_path, model, call(5), dynamic, kwargs={"scale": scale})
    batch, pair = call(9)
    got, wanted = compiled(batch, scale=scale, pair=pair), model(batch, pair, scale=scale)
    assert_same(
        [got[0].left, got[0].right, got[1]["result"].total], [*wanted[0], wanted[1]["result"].total]
    )
    assert (got[1]["result"]["length"], got[1]["result"][1]) == (11, 11)
    for args, kwargs, message in [
        ((batch, pair), {}, r"'scale' is missing, expected model\(batch, pair, scale=...\)"),
        ((batch, pair, scale), {}, "got 3 positional arguments"),
        ((batch, pair), {"scale": scale, "bias": 1}, "'bias' unexpectedly"),
        (
            ({"bits": 1}, pair),
            {"scale": scale},
            r"input 'batch': got the keys \['bits'\], expected \['parts'\]",
        ),
        (
            ({"parts": [scale]}, pair),
            {"scale": scale},
            "input 'batch.parts': got a list of 1, expected a list of 2",
        ),
        (call(3), {"scale": scale}, "input 'batch.parts.1', dimension 0.*guard"),
    ]:
        with pytest.raises(symtrace.InputError, match=message):
            compiled(*args, **kwargs)


def test_numpy_and_awkward_tensors(tmp_path):
    def model(x, low):
        return x * 2, x > 0, low + low

    compiled = compile_model(
        tmp_path, model, (randn(3), randn(2).bfloat16()), ({0: Dim("n")}, None)
    )
    low = np.array([1.5, -3], ml_dtypes.bfloat16)
    x = np.array([1, -2, 3], np.float32)
    packed = np.zeros(3, [("tag", "u1"), ("value", "f4")])
    packed["value"] = x
    for array in (x, x[::-1], x.astype(">f4"), packed["value"], np.broadcast_to(x[0], 4), x[:0]):
        doubled, positive, added = compiled(array, low)
        assert (doubled.tolist(), positive.tolist()) == ((array * 2).tolist(), (array > 0).tolist())
        assert (type(doubled), positive.dtype, added.dtype, added.tolist()) == (
            np.ndarray,
            bool,
            low.dtype,
            [3, -6],
        )
    assert_matches_eager(compiled, model, randn(3, requires_grad=True), randn(2).bfloat16())
    assert_same(
        compiled(torch._neg_view(torch.ones(1)), randn(2).bfloat16())[0], torch.tensor([-2.0])
    )
    for bad in (np.array(["a"]), torch.ones(2).to_sparse(), torch.ones(2, device="meta")):
        with pytest.raises(symtrace.InputError, match="input 'x'"):
            compiled(bad, low)


COUNT = """symtrace trace 1
prologue(n: int):
computation:
  i: i64[{0}] = iota(extent={0})
epilogue:
  return i: i64[{0}]"""


def test_torch_is_not_imported(tmp_path):
    assert isinstance(compile_trace(tmp_path, COUNT.format("n"))(3), torch.Tensor)
    script = (
        "import sys, symtrace; print(repr(symtrace.load('model.so')(3)), 'torch' in sys.modules)"
    )
    assert run_tool(sys.executable, "-c", script, cwd=tmp_path).stdout == "array([0, 1, 2]) False\n"


def test_a_replaced_library_is_loaded_afresh(tmp_path):
    models = [compile_trace(tmp_path, COUNT.format(f"{factor}*n")) for factor in (1, 2, 3)]
    results = [model(1) for model in models]
    del models
    gc.collect()
    assert [result.tolist() for result in results] == [[0], [0, 1], [0, 1, 2]]


def test_files_that_cannot_be_loaded(tmp_path, demo_export, demo_library):
    (tmp_path / "short.so").write_bytes(demo_library.read_bytes()[:20000])
    for path, message in [
        (tmp_path / "none.so", "No such file"),
        (demo_export, "compile it with symtracec first"),
        (tmp_path / "short.so", "it is truncated"),
        (symtrace._native.__file__, "not one that symtracec made"),
    ]:
        with pytest.raises(symtrace.Error, match=message):
            symtrace.load(path)
    with pytest.raises(symtrace.Error, match="threads: got 0"):
        symtrace.load(demo_library, threads=0)


def test_calls_from_several_threads(demo_library):
    model = symtrace.load(demo_library)
    calls = [list(padded_text(3, length, 100).values()) for length in range(1, 200, 5)]
    with ThreadPoolExecutor(4) as pool:
        assert_same(
            list(pool.map(lambda call: model(*call), calls)), [model(*call) for call in calls]
        )


ADDS_IN_PLACE = """symtrace trace 1
prologue(total: f32[n], x: f16[n]):
computation:
  wide: f32[n] = convert(x)
  sum: f32[n] = add(total, wide)
epilogue:
  store total = sum
"""


def test_writes_respect_other_libraries(tmp_path):
    class Foreign:
        def __init__(self, array):
            self.array = array

        def __dlpack__(self, **options):
            return self.array.__dlpack__(**options)

        def __dlpack_device__(self):
            return self.array.__dlpack_device__()

    model, x = compile_trace(tmp_path, ADDS_IN_PLACE), np.ones(2, "f2")
    model(Foreign(total := np.zeros(2, "f4")), x)
    assert total.tolist() == [1, 1]
    with pytest.raises(symtrace.InputError, match="writable"):
        model(Foreign(np.frombuffer(bytes(8), "f4")), x)

    total = torch.ones(2)
    loss = (torch.ones(2, requires_grad=True) * total).sum()
    model(total, x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_small_halves_survive_flushing_to_zero(tmp_path):
    model = compile_trace(tmp_path, ADDS_IN_PLACE)
    total, x = torch.zeros(11), torch.full([11], 3e-5).half()
    torch.set_flush_denormal(True)
    try:
        model(total, x)
    finally:
        torch.set_flush_denormal(False)
    assert torch.equal(total, x.float())


def test_python_exits_while_a_daemon_thread_is_in_a_call(tmp_path):
    compile_trace(tmp_path, ADDS_IN_PLACE)
    program = """
import threading, numpy, symtrace
model, called = symtrace.load("model.so"), threading.Event()
def keep_calling():
    while True:
        model(numpy.ones(9999, "f4"), numpy.ones(9999, "f2"))
        called.set()
threading.Thread(target=keep_calling, daemon=True).start()
called.wait()
"""
    done = run_tool(sys.executable, "-c", program, cwd=tmp_path, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
