"""The wording of each kind of refusal: input, dimension, value, rule and the rule's source."""

import pytest
import torch
import torch.nn.functional as F
from torch import randn, tensor
from torch.export import Dim

import symtrace
from support.compiled import (
    assert_matches_eager,
    compile_file,
    compile_model,
    export,
    run_tool,
    symtracec,
)

DYNAMIC = Dim.DYNAMIC


def refusal(model, *args, **kwargs):
    with pytest.raises(symtrace.InputError) as caught:
        model(*args, **kwargs)
    return str(caught.value)


def test_types_and_shared_sizes(demo_library):
    model = symtrace.load(demo_library)
    ids = torch.ones(2, 128, dtype=torch.long)
    assert refusal(model, ids, ids[:, :77]) == (
        "input 'mask', dimension 1: got 77, expected 128 (seq, set by input 'ids', dimension 1)"
    )
    assert (
        refusal(model, ids, ids.int())
        == "input 'mask': got dtype i32, expected i64; convert it before the call, "
        "with .to(torch.int64) or .astype('int64')"
    )
    assert refusal(model, ids[0], ids) == "input 'ids': got 1 dimension, expected 2"
    assert refusal(model, ids, 3) == "input 'mask': got an int, expected a tensor"
    assert refusal(model, ids, [ids]) == "input 'mask': got a list, expected a tensor"
    assert refusal(model, *[ids.repeat(1, 5)] * 2) == (
        "input 'ids', dimension 1: got 640, expected at most 512 (seq, the exported range)"
    )
    assert refusal(model, ids * 100, ids) == (
        "input 'ids': got index 100, expected 0 to 99 (required by aten.embedding in embedding)"
    )
    assert model(ids, ids)["scores"].shape == (2, 3)


def test_static_derived_and_fixed_values(tmp_path):
    def model(x, y, gain, flag, mode):
        return x.sum() * gain + y.sum()

    k = Dim("k", min=3, max=8)
    call = (randn(3, 128), randn(9), 0.5, True, "fast")
    compiled = compile_model(
        tmp_path,
        model,
        call,
        ({1: 32 * k}, {0: 2 * k + 1}, None, None, None),
        "--input",
        "x: f32[3, 32*k]",
    )

    def with_argument(index, value):
        return refusal(compiled, *call[:index], value, *call[index + 1 :])

    assert (
        with_argument(0, randn(4, 128))
        == "input 'x', dimension 0: got 4, expected 3 (fixed at export)"
    )
    assert (
        with_argument(0, randn(3, 65))
        == "input 'x', dimension 1: got 65, expected a multiple of 32 (32*k)"
    )
    assert (
        with_argument(1, randn(8))
        == "input 'y', dimension 0: got 8, expected 9 (2*k + 1, set by input 'x', dimension 1)"
    )
    assert with_argument(2, 0.25) == "input 'gain': got 0.25, expected 0.5 (fixed at export)"
    assert with_argument(3, False) == "input 'flag': got False, expected True (fixed at export)"
    assert with_argument(4, "slow") == "input 'mode': got 'slow', expected 'fast' (fixed at export)"
    assert refusal(compiled, randn(3, 288), randn(19), *call[2:]) == (
        "input 'x', dimension 1: got 288, which is 32*k with k = 9; "
        "expected k <= 8 (the exported range)"
    )


def test_guards_and_their_flags(tmp_path):
    def model(x, y):
        return F.conv1d(x[None], torch.ones(1, 1, 3)) if x.size(0) > y.size(0) else y

    path = export(tmp_path, model, (randn(7), randn(4)), ({0: DYNAMIC}, {0: DYNAMIC}))
    summary = symtracec(
        path, "-o", tmp_path / "guarded.so", "--input", "x: f32[n]", "--input=y:F32[ m ]"
    ).stderr
    assert "guard 1: m + 1 <= n" in summary
    assert "traced with m >= 2; smaller sizes are admitted" in summary
    guarded = symtrace.load(tmp_path / "guarded.so")
    assert_matches_eager(guarded, model, randn(5), randn(0))
    assert refusal(guarded, randn(5), randn(6)) == (
        "input 'y', dimension 0: got m = 6; input 'x', dimension 0: got n = 5; "
        "expected m + 1 <= n (guard 1 of the export)"
    )
    assert compile_file(path, "--drop-guard", "1")(randn(5), randn(6)).shape == (1, 3)
    assert refusal(compile_file(path, "--strict-ranges"), randn(5), randn(1)) == (
        "input 'y', dimension 0: got 1, expected at least 2 (y_0, the exported range)"
    )
    done = run_tool("symtracec", path, "-o", tmp_path / "x.so", "--drop-guard", "99")
    assert (done.returncode, "expected 'all' or a guard's number" in done.stderr) == (2, True)


def test_our_own_requirements_outlast_the_guards(tmp_path):
    compiled = compile_model(
        tmp_path, lambda x: x.view(-1, 4), (randn(12),), ({0: DYNAMIC},), "--drop-guard=all"
    )
    assert compiled(randn(4)).shape == (1, 4)
    assert refusal(compiled, randn(9)) == (
        "input 'x', dimension 0: got x_0 = 9; expected x_0 % 4 == 0 (required by aten.view)"
    )


def test_guards_on_the_layout_are_dropped(tmp_path):
    path = tmp_path / "model.pt2"
    example = randn(6, 9)[:, 1:5]
    torch.export.save(
        torch.export.export(
            torch.nn.Flatten(0), (example,), dynamic_shapes=({0: DYNAMIC, 1: DYNAMIC},)
        ),
        path,
    )
    assert "on the example's layout" in symtracec(path, "-o", tmp_path / "model.so").stderr
    assert_matches_eager(symtrace.load(tmp_path / "model.so"), torch.nn.Flatten(0), randn(3, 20))


def test_checks_in_mid_graph(tmp_path):
    def model(count, x, divisor):
        length = count.item()
        torch._check(length >= 0)
        torch._check(length < x.size(0))
        torch._assert_async((x > 0).all(), "x must be {positive} %s")
        return x[:length] // divisor

    x, one = tensor([1, 2, 3]), tensor(1)
    compiled = compile_model(tmp_path, model, (tensor(2), x, one), (None, {0: DYNAMIC}, None))
    assert refusal(compiled, tensor(3), x, one) == (
        "aten.item: got item0 = 3; input 'x', dimension 0: got x_0 = 3; "
        "expected item0 + 1 <= x_0 (an assertion in the exported program)"
    )
    assert refusal(compiled, one, -x, one) == (
        "input 'x': x must be {positive} %s (required by aten._assert_async.msg)"
    )
    assert refusal(compiled, one, x, one - 1) == (
        "input 'divisor': an integer is divided by zero (required by aten.floor_divide)"
    )


def test_overflow_and_exhaustion(tmp_path):
    compiled = compile_model(
        tmp_path, lambda x, n: x.new_ones(n, n), (randn(2), 3), (None, DYNAMIC)
    )
    assert refusal(compiled, randn(2), 2**32) == (
        "input 'x': got shape [2]; input 'n': got 4294967296; "
        "a size that the model computes overflows 64 bits or divides by zero"
    )
    assert (
        refusal(compiled, randn(2), 2**64) == "input 'n': got an int that does not fit in 64 bits"
    )
    with pytest.raises(symtrace.Error, match=r"cannot allocate \d+ bytes of output"):
        compiled(randn(2), 2**29)
    assert compiled(randn(2), 5).sum() == 25
