"""Sizes and scalars that come from arguments, from arithmetic and from data."""

import pytest
import torch
import torch.nn.functional as F
from torch import randn, tensor
from torch.export import Dim

import symtrace
from bench import compile_scaling as scaling
from support.compiled import (
    assert_matches_eager,
    compile_file,
    compile_model,
    compile_trace,
    export,
    refusal,
    symtracec,
)

DYNAMIC = Dim.DYNAMIC


def split(a, dim0, dim1):
    dim2 = a.size(2) - dim0 - dim1
    x = torch.split(a, (dim0, dim1, dim2), 2)
    return *x, x[2].size(2) + dim2


SPLIT_TRACE = """symtrace trace 1
prologue(a: f32[b, 16, n], dim0: int, dim1: int):
computation:
  dim2 = n - dim0 - dim1
  first: f32[b, 16, dim0] = slice(a, axis=2, start=0, length=dim0, step=1)
  second: f32[b, 16, dim1] = slice(a, axis=2, start=dim0, length=dim1, step=1)
  third: f32[b, 16, dim2] = slice(a, axis=2, start=dim0 + dim1, length=dim2, step=1)
epilogue:
  return first: f32[b, 16, dim0], second: f32[b, 16, dim1], third: f32[b, 16, dim2]
  return twice: int = 2*dim2
"""


def export_split(folder):
    return export(
        folder, split, (randn(8, 16, 32), 2, 8), ({0: DYNAMIC, 2: DYNAMIC}, DYNAMIC, DYNAMIC)
    )


@pytest.mark.parametrize("source", ["export", "trace"])
def test_split_at_run_time_lengths(tmp_path, source):
    compiled = (
        compile_trace(tmp_path, SPLIT_TRACE)
        if source == "trace"
        else compile_file(export_split(tmp_path), "--drop-guard=all")
    )
    for n in range(5):
        for dim0 in range(n + 1):
            for dim1 in range(n - dim0 + 1):
                assert_matches_eager(compiled, split, randn(2, 16, n), dim0, dim1)
    for lengths in [(3, 2), (-1, 2), (2, -1), (2**62, 2**62)]:
        with pytest.raises(symtrace.InputError, match="input 'dim"):
            compiled(randn(2, 16, 4), *lengths)


def test_all_three_parts_of_the_trace_are_symbolic(tmp_path):
    text = symtracec(
        export_split(tmp_path), "--emit=trace", "--drop-guard=all", "--input", "a: f32[b, 16, n]"
    ).stdout
    prologue, rest = text.split("computation:")
    computation, epilogue = rest.split("epilogue:")
    assert "prologue(a: f32[b, 16, n], dim0: int, dim1: int):" in prologue
    assert "require dim0 + dim1 <= n" in prologue
    assert "size1 = n - dim0 - dim1" in computation
    assert "f32[b, 16, size1] = slice(a, axis=2, start=size0, length=size1, step=1)" in computation
    assert ": f32[b, 16, size1]" in epilogue
    assert ": int = size2" in epilogue


def test_scalars_in_sizes_tensors_and_results(tmp_path):
    def model(x, shift):
        n = x.size(0)
        padded = F.pad(x, (0, -n % 4))
        return (
            padded * n**-0.5 + shift,
            (shift - n) // 3,
            (shift - n) % -3,
            n / 4,
            torch.sym_max(n, 5),
            x.sum().item(),
        )

    compiled = compile_model(tmp_path, model, (randn(10), 3), ({0: DYNAMIC}, DYNAMIC))
    for n, shift in [(1, -7), (4, 0), (13, 20)]:
        assert_matches_eager(compiled, model, torch.ones(n), shift)


def test_float_and_bool_inputs(tmp_path):
    compiled = compile_trace(
        tmp_path,
        """symtrace trace 1
        prologue(x: f32[n], scale: float, on: bool):
        computation:
          length = trunc(n * scale)
          y: f32[length] = fill(value=scale if on else -1)
        epilogue:
          return y: f32[length], half: float = scale / 2, off: bool = not on""",
    )
    y, *scalars = compiled(randn(10), 0.7, True)
    assert (y.tolist(), scalars) == ([pytest.approx(0.7)] * 7, [0.35, False])
    assert compiled(randn(1), 2, False)[0].tolist() == [-1, -1]
    for scale in (-1.0, float("nan"), 1e300):
        with pytest.raises(symtrace.InputError):
            compiled(randn(3), scale, True)


@pytest.mark.parametrize("decompose", [False, True])
def test_sizes_that_depend_on_data(tmp_path, decompose):
    def model(x, times):
        kept = x[times > 0]
        return (
            kept[-2:].sum(0),
            kept.size(0),
            (x > 0).nonzero(),
            x.repeat_interleave(times, 0),
            torch.unique(times, return_inverse=True, return_counts=True),
        )

    n = Dim("n")
    compiled = compile_model(
        tmp_path, model, (randn(3, 5), tensor([2, 0, 3])), ({0: n}, {0: n}), decompose=decompose
    )
    for times in ([0, 0], [1], [4, 1, 1, 0, 30]):
        assert_matches_eager(compiled, model, randn(len(times), 5), tensor(times))


def test_query(tmp_path):
    compiled = compile_model(
        tmp_path,
        lambda x: {"y": (x @ x.T).softmax(0), "n": 2 * x.size(0)},
        (randn(3, 5),),
        ({0: DYNAMIC},),
    )
    huge = compiled.query(randn(1, 5).expand(10**6, 5))
    assert huge.outputs == {"y": ("f32", (10**6, 10**6)), "n": 2 * 10**6}
    assert huge.workspace_bytes >= 4 * 10**12
    with pytest.raises(symtrace.InputError, match="dimension 1: got 4, expected 5"):
        compiled.query(randn(3, 4))
    masked = compile_model(
        tmp_path, lambda x: (x[x[:, 0] > 0], x.sum().item()), (randn(3, 5),), ({0: DYNAMIC},)
    )
    assert masked.query(randn(9, 5)) == ((("f32", (None, 5)), None), None)


def test_any_strides(tmp_path):
    def model(x):
        return x.reshape(-1, 4) @ torch.ones(4, 2), x.sum(1)

    compiled = compile_model(tmp_path, model, (randn(2, 3, 4),), ({0: Dim("n")},))
    for x in [
        randn(4, 3, 5).permute(2, 1, 0),
        randn(3, 1).expand(6, 3, 4),
        randn(7, 5, 9)[1::2, 2:, 1::2],
        randn(25)[1:].view(2, 3, 4),
    ]:
        assert_matches_eager(compiled, model, x)


def test_positions_that_would_wrap_round_are_refused(tmp_path):
    """An empty input's sizes are not bounded by memory."""

    def model(empty, table):
        return table[(torch.arange(4) * empty.size(1) * 64).clamp(0, 7)]

    table = torch.arange(8.0)
    compiled = compile_model(tmp_path, model, (torch.ones(0, 5), table), ({1: Dim("n")}, None))
    assert_matches_eager(compiled, model, torch.ones(0, 9), table)
    with pytest.raises(symtrace.InputError, match="overflows 64 bits"):
        compiled(torch.ones(0, 2**57), table)


def test_a_size_is_specialized_only_to_a_whole_number(demo_export):
    for wanted in ("seq=2.5", "seq==2.5", "batch=1,seq%4=0.5"):
        assert "is an integer, and cannot be" in refusal(
            2, demo_export, "--emit=trace", "--specialize", wanted
        )
    assert (
        "prefer seq == 8 " in symtracec(demo_export, "--emit=trace", "--specialize=seq=8.0").stdout
    )


def test_long_sums_and_deep_arithmetic_take_source_in_proportion(tmp_path):
    for kind, count in [(scaling.inputs, 10), (scaling.nesting, 11)]:
        lengths = []
        for each in (count, 5 * count):
            (path := tmp_path / f"{kind.__name__}{each}.trace").write_text(
                scaling.trace(kind, each)
            )
            lengths.append(len(symtracec(path, "--emit=source").stdout))
        assert lengths[1] < 5 * lengths[0]
    pieces = [randn(2, length % 4, 8) for length in range(10)]
    compiled = compile_file(tmp_path / "inputs10.trace")
    assert_matches_eager(compiled, lambda *pieces: torch.cat(pieces, 1).tanh(), *pieces)
    size = 1000
    for _ in range(55):
        size = max(size // 7, size % 7)
    compiled = compile_file(tmp_path / "nesting55.trace")
    assert compiled(torch.ones(1000), torch.ones(7)).shape == (size,)
