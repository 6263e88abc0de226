"""The CUDA back end's own kernels: attention, long reductions, concatenation and narrow weights."""

import os
import sys
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn
from torch.export import Dim

import symtrace
from support.compiled import (
    assert_matches_eager,
    assert_same,
    compile_file,
    compile_model,
    export,
    relative_error,
    run_tool,
    symtracec,
)
from support.gpu_kernels import BF16, Tied, attend, grouped, heads, samples
from support.small_models import bert, export_text_model, text

ANY = Dim.DYNAMIC
LENGTHS = ({2: ANY}, {2: ANY}, {2: ANY}, {0: ANY, 1: ANY})


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def as_kind(visible, kind):
    hidden = {"minus infinity": -torch.inf, "least float": torch.finfo().min}.get(kind)
    return visible if hidden is None else randn(visible.shape).masked_fill(~visible, hidden)


@pytest.mark.parametrize("kind", ["bool", slow("minus infinity"), "least float"])
def test_hidden_tiles_are_not_read_unless_math_is_strict(tmp_path, cuda, kind):
    visible = torch.ones(40, 230).bool()
    visible[:, 64:192] = visible[3] = False
    visible[3, 5] = kind == "least float"  # or else that row would weigh every key alike
    query, key, value = heads(40, 230, torch.float32)
    mask = as_kind(visible, kind)
    path = export(tmp_path, attend, (query, key, value, mask), LENGTHS)
    spoiled = value.clone()
    spoiled[:, :, 100] = torch.nan
    compiled = compile_file(path, *cuda)
    assert_same(compiled(query, key, spoiled, mask), attend(query, key, value, mask))
    assert_matches_eager(compiled, attend, query, key, value, as_kind(visible & False, kind))
    if kind == "bool":
        strict = compile_file(path.rename(tmp_path / "strict.pt2"), *cuda, "--strict-math")
        assert strict(query, key, spoiled, mask).isnan().all()
        assert_matches_eager(strict, attend, query, key, value, mask)


@pytest.mark.parametrize("dtype", [slow(torch.float32), BF16])
def test_decoding_shares_the_keys_among_blocks(tmp_path, request, cuda, dtype):
    example = *heads(3, 9, dtype), torch.ones(3, 9).bool()
    compiled = compile_model(tmp_path, attend, example, LENGTHS, *cuda)
    for queries, keys in [(1, 255), (3, 300), (1, 1100)]:
        mask = torch.rand(queries, keys) < 0.8
        mask[0, : keys // 2] = mask[1:2] = False  # whole splits, and a whole row
        call = *heads(queries, keys, dtype), mask
        assert_matches_eager(compiled, attend, *call)
    if not request.config.getoption("gpu"):
        emulator = request.getfixturevalue("emulator")
        assert emulator.blocks_of(lambda: compiled(*call))[0] == 2 * (1100 // 128)


def test_reductions_to_few_results_use_many_blocks_whatever_the_example(tmp_path, request, cuda):
    def model(x):
        positive = x > 0
        whole = x.abs().sum(), x.max(), (1 + x / 1000).prod(), positive.all(), positive.sum()
        return *whole, x.abs().mean(0), x.T.amin(1)

    compiled = compile_model(tmp_path, model, (randn(4, 3),), ({0: ANY},), *cuda)
    for rows in (1, 1025):
        assert_matches_eager(compiled, model, randn(rows, 3))
    if not request.config.getoption("gpu"):
        emulator, x = request.getfixturevalue("emulator"), torch.rand(100_003)
        share = compile_model(tmp_path, lambda x: x / x.sum(), (x[:4],), ({0: ANY},), *cuda)
        assert emulator.blocks_of(lambda: assert_same(share(x), x / x.sum())) == [128, 1, 391]


def test_a_concatenation_takes_one_launch_or_none(tmp_path, cuda, emulator):
    def model(x, y):
        turned = x * y + torch.cat([-x[:, 4:], x[:, :4]], -1) * y
        return torch.cat([turned, y, *(x * scale for scale in range(2, 9))])

    example, dynamic = (randn(3, 8), randn(3, 8)), ({0: Dim("n")},) * 2
    compiled = compile_model(tmp_path, model, example, dynamic, *cuda)
    for rows in (1, 300):
        work = partial(assert_matches_eager, compiled, model, randn(rows, 8), randn(rows, 8))
        assert len(emulator.blocks_of(work)) == 1


@pytest.mark.slow
def test_a_concatenation_of_more_pieces_than_a_launch_takes(tmp_path, cuda):
    table = randn(9, 5)

    def model(x, ids):
        pieces = [x[:, index % 5 :] * index for index in range(70)]
        return torch.cat([table[ids], x.sum(1, keepdim=True), x.softmax(1), *pieces], 1)

    call = randn(7, 5), torch.randint(9, (7,))
    compiled = compile_model(tmp_path, model, call, ({0: ANY}, {0: ANY}), *cuda)
    assert_matches_eager(compiled, model, *call)
    with pytest.raises(symtrace.InputError, match="9"):
        compiled(call[0], torch.full((7,), 9))


class Narrowed(nn.Module):
    """The depth of `odd` fills no group, and its columns no panel."""

    def __init__(self):
        super().__init__()
        self.tied, self.odd = Tied(70, 64), nn.Linear(70, 37)
        self.experts = nn.Parameter(randn(2, 64, 16) / 8)

    def forward(self, ids):
        scores = self.tied(ids)
        results = scores, self.odd(scores / 64).tanh()
        if scores.dtype != BF16:  # the only type that PyTorch exports a grouped product of
            return results
        ends = torch.stack([(ids < 30).sum(), (ids >= 0).sum()]).int()
        return *results, grouped(self.tied.table(ids), self.experts, ends)


@pytest.mark.parametrize(
    ("weights", "dtype", "error"),
    [
        slow("bf16", torch.float32, 0.005),
        ("int8", BF16, 0.02),
        slow("int6", BF16, 0.05),
        ("int5", torch.float32, 0.08),
        ("int4", torch.float32, 0.15),
    ],
)
def test_narrow_weights(tmp_path, cuda, weights, dtype, error):
    """The reference executor has the same rounded weights, and so holds the kernels closely."""
    model = Narrowed().to(dtype).requires_grad_(False)
    path = export(tmp_path, model, (torch.arange(9),), ({0: ANY},))
    plan = symtracec(path, "--emit=plan", f"--weights={weights}", *cuda).stdout
    assert (plan.count("= cuda.gemm."), plan.count("= cuda.dequantize(")) == (
        2 + (dtype == BF16),
        1,
    )
    compiled = compile_file(path, f"--weights={weights}", *cuda)
    flags = f"--weights={weights}", "--executors=reference", f"--target={least_target()}"
    reference = compile_file(path.rename(tmp_path / "reference.pt2"), *flags)
    for rows in (1, 7, 16, 70):
        ids = torch.randint(70, (rows,))
        assert_same(results := compiled(ids), reference(ids))
        assert all(relative_error(*pair) < error for pair in zip(results, model(ids), strict=True))


def least_target():
    return "x86-64-v2" if os.uname().machine == "x86_64" else "aarch64"


def test_a_padded_batch_runs_on_its_live_rows(tmp_path, cuda):
    class Pooled(nn.Module):
        def __init__(self):
            super().__init__()
            self.model = bert()

        def forward(self, input_ids, attention_mask):
            return self.model(input_ids, attention_mask).pooler_output

    path = export_text_model(tmp_path, model := Pooled())
    explained = symtracec(path, "--explain", *cuda)
    for words in ("only the live ones", "1 of seq rows", "each with one pass"):
        assert words in explained.stdout + explained.stderr
    assert "cuda.gemm" not in symtracec(path, "--emit=plan", *cuda).stdout
    compiled, left = compile_file(path, *cuda), text(3, 77)
    left["attention_mask"][1, 1:70] = left["attention_mask"][2] = 0
    for call in (text(1, 1), text(3, 77), left):
        assert_matches_eager(compiled, model, **call)


def test_the_smoke_step_has_a_program_for_every_row():
    rows = [line.split("\t") for line in symtracec("--list-kernels").stdout.splitlines()]
    on_gpu = {row[0] for row in rows if row[1:2] in (["cuda"], ["cublas"], ["cudnn"])}
    assert on_gpu == {sample.row for sample in samples()}


@pytest.mark.slow
def test_the_smoke_step_shows_the_first_kernel_that_fails(tmp_path, cuda, emulator):
    environment = os.environ | {"EMULATOR_FLAGS": "-D__builtin_fmaf(a,b,c)=(c)"}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    done = run_tool(sys.executable, "-m", "bench.gpu_smoke", tmp_path, *cuda, env=environment)
    assert done.returncode == 1
    assert "The first to fail is 'product' (cuda.gemm)" in done.stdout
    assert "SYMTRACE_KERNEL(product" in done.stdout and "void multiply(" in done.stdout


def assert_no_spills(path, *flags):
    done = run_tool("symtracec", path, "-o", path.with_suffix(".so"), "--target=cuda", *flags)
    if "needs NVRTC" in done.stderr:
        pytest.skip("NVRTC is not installed")
    assert done.returncode == 0, done.stderr
    assert "registers spill" not in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("sample", samples(), ids=lambda sample: sample.name)
def test_no_kernel_spills_on_sm_80_or_sm_90(tmp_path, sample):
    assert_no_spills(sample.export(tmp_path), *sample.flags)


@pytest.mark.slow
@pytest.mark.parametrize("flags", [(), ("--strict-math",)], ids=["usual", "strict"])
@pytest.mark.parametrize(
    ("dtype", "width"),
    [*((torch.float32, width) for width in (128, 160, 176)), (torch.float16, 128), (BF16, 256)],
)
def test_no_attention_spills(tmp_path, dtype, width, flags):
    def model(x, mask):
        return [F.scaled_dot_product_attention(x, x, x, each) for each in (None, mask, mask > 0)]

    example = randn(1, 2, 9, width).to(dtype), randn(9, 9).to(dtype)
    assert_no_spills(export(tmp_path, model, example), *flags)


@pytest.mark.slow
@pytest.mark.parametrize("weights", ["int8", "int6", "int5", "int4"])
@pytest.mark.parametrize("dtype", [BF16, torch.float16])
def test_no_product_of_narrow_weights_spills(tmp_path, dtype, weights):
    path = export(tmp_path, Narrowed().to(dtype), (torch.arange(9),), ({0: ANY},))
    assert_no_spills(path, f"--weights={weights}")
