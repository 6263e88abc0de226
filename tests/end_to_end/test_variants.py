"""Checks with owners, --specialize, and --explain."""

import itertools
import json

import jsonschema
import pytest
import torch
from torch import Tensor, nn, randn
from torch.export import Dim

import symtrace
from conftest import ROOT
from support.compiled import (
    assert_matches_eager,
    compile_file,
    export,
    inputs,
    run_tool,
    script,
    symtracec,
)


class SumOverAxes(nn.Module):
    def forward(self, a: Tensor, dims: list[int]):
        return a.sum(dims)


SIGNATURE = inputs("a: f32[b, n, m]", "dims: int[2]")
FIRST_TWO = ("--specialize", "dims=[0,1]")
PAIRS = [[i, j] for i, j in itertools.product(range(-3, 3), repeat=2) if i % 3 != j % 3]


@pytest.fixture
def sum_dim(tmp_path):
    return script(tmp_path, SumOverAxes())


def variants_of(compiled):
    return compiled.manifest["entries"][0]["variants"]


@pytest.mark.parametrize("executor", ["reference", "aten"])
def test_an_executor_that_takes_any_axes_pays_for_no_check(sum_dim, executor):
    compiled = compile_file(sum_dim, *SIGNATURE, "--executors", executor, *FIRST_TWO)
    assert variants_of(compiled) == [{"checks": [], "executors": {executor: 1}}]
    for dims in PAIRS:
        assert_matches_eager(compiled, SumOverAxes(), randn(2, 3, 5), dims)
    for dims in ([0, 3], [1, -2]):
        with pytest.raises(symtrace.InputError):
            compiled(randn(2, 3, 5), dims)


def test_cpu_owns_the_check_on_the_axes(sum_dim):
    compiled = compile_file(sum_dim, *SIGNATURE, "--executors", "cpu", *FIRST_TWO)
    (variant,) = variants_of(compiled)
    owned = [(check["condition"], check["owner"]) for check in variant["checks"]]
    assert owned == [("dims_0 == 0", "cpu"), ("dims_1 == 1", "cpu")]
    assert_matches_eager(compiled, SumOverAxes(), randn(2, 3, 5), [0, 1])
    with pytest.raises(symtrace.InputError) as refusal:
        compiled(randn(2, 3, 5), [0, 2])
    assert str(refusal.value).splitlines() == [
        "no variant of the model takes these inputs:",
        "variant 0: input 'dims.1': got 2, expected 1 (cpu: --specialize dims=[0,1])",
    ]
    done = run_tool("symtracec", sum_dim, *SIGNATURE, "--executors=cpu", "--emit=trace")
    assert done.returncode == 3
    assert "name them with --specialize" in done.stderr


@pytest.mark.parametrize("fallback", ["reference", "aten"])
def test_the_general_variant_takes_the_other_axes(sum_dim, fallback):
    compiled = compile_file(sum_dim, *SIGNATURE, "--executors", f"cpu,{fallback}", *FIRST_TWO)
    assert [list(variant["executors"]) for variant in variants_of(compiled)] == [
        ["cpu"],
        [fallback],
    ]
    a = randn(2, 3, 5)
    for dims in PAIRS:
        assert_matches_eager(compiled, SumOverAxes(), a, dims)
    assert compiled.explain(a, [0, 1]) == (0, [])
    assert compiled.explain(a, [2, 1]) == (
        1,
        ["variant 0: input 'dims.0': got 2, expected 0 (cpu: --specialize dims=[0,1])"],
    )
    assert compiled.variant_hits == [1, len(PAIRS) - 1]
    schema = json.loads((ROOT / "schemas" / "manifest.schema.json").read_text())
    jsonschema.validate(compiled.manifest, schema)


def test_the_commands_show_checks_and_their_owners(sum_dim, tmp_path):
    library, text = tmp_path / "model.so", tmp_path / "model.trace"
    symtracec(sum_dim, *SIGNATURE, *FIRST_TWO, "--emit", "trace", "-o", text)
    assert 'prefer dims_0 == 0 by cpu from "--specialize dims=[0,1]"' in text.read_text()
    assert "variant  0: dims_0 == 0 (cpu" in symtracec(text, "-o", library).stderr
    assert "0, on cpu: dims_0 == 0 (cpu" in run_tool("symtrace-run", library, "--info").stdout
    ran = run_tool("symtrace-run", library, "--random", "b=2,n=3,m=4", "--input", "dims=[2,0]")
    assert "ran variant 1, having missed\nvariant 0: input 'dims.0': got 2" in ran.stdout


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(256, 256), nn.GELU(), nn.Linear(256, 256))
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        return self.layers(x) + self.calls


def test_variants_share_weights_and_state(tmp_path):
    model = Counting()
    source = export(tmp_path, model, (randn(5, 256),), ({0: Dim("n", max=64)},))
    flags = inputs("x: f32[n, 256]")
    alone = compile_file(source, *flags).manifest["weight_bytes"]
    wanted = ["n%16=0", "n=32", "n = 32", "n=3"]
    compiled = compile_file(source, *flags, *(f"--specialize={each}" for each in wanted))
    assert compiled.manifest["weight_bytes"] == alone
    for n in (32, 16, 48, 3, 7, 7, 7, 7):
        assert_matches_eager(compiled, model, randn(n, 256))
    assert compiled.variant_hits == [1, 2, 1, 4]  # the narrower goes first, and none is there twice
    with pytest.raises(symtrace.InputError, match="got 80, expected at most 64"):
        compiled(randn(80, 256))
    for bad, words in [("n=65", "refuses every such"), ("m=1", "it has n"), ("n", "'=' and")]:
        done = run_tool("symtracec", source, *flags, "--specialize", bad, "--emit", "trace")
        assert done.returncode == 2
        assert words in done.stderr


def test_explain_says_who_declined_and_what_was_not_fused(tmp_path):
    def model(x, w):
        return (x @ w).relu().softmax(-1) @ w

    source = export(tmp_path, model, (randn(4, 8), randn(8, 8)))
    lines = symtracec(source, "--explain", "--verbose").stdout
    assert "  matmul: claimed by cpu\n" in lines
    assert "  softmax: decomposed; declined by cpu: its parts fuse" in lines
    assert "'matmul + relu" in lines
    assert "not fused further: a tuned kernel reads it from memory" in lines
