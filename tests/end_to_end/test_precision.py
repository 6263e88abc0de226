"""The flags for low precision act on every back end that takes them, or say why they cannot."""

import re

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randint, randn
from torch.export import Dim

import symtrace
from support.compiled import (
    assert_same,
    compile_file,
    export,
    refusal,
    relative_error,
    succeed,
    symtracec,
)
from support.kernel_samples import SAMPLES, Problems, this_cpu

ANY = Dim.DYNAMIC
INT8 = ("--weights=int8", "--activations=int8")


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.norm = nn.Embedding(1100, 64), nn.LayerNorm(64)
        self.project = nn.Linear(64, 192)
        self.mlp = nn.Sequential(nn.Linear(64, 512), nn.GELU(), nn.Linear(512, 64))
        self.head = nn.Linear(64, 3)

    def forward(self, ids, mask):
        x = self.norm(self.table(ids))
        heads = self.project(x).unflatten(-1, (3, 2, 32)).permute(2, 0, 3, 1, 4)
        seen = F.scaled_dot_product_attention(*heads, mask[:, None, None])
        x = self.norm(x + seen.transpose(1, 2).flatten(2))
        x = x + self.mlp(x)
        return x, self.head(x)


def text(batch, length):
    return randint(1100, (batch, length)), torch.ones(batch, length, dtype=torch.bool)


def exported(folder, model):
    return export(folder, model, text(2, 9), ({0: ANY, 1: ANY}, {0: ANY, 1: ANY}))


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    torch.manual_seed(0)
    model = Encoder().requires_grad_(False)
    return model, exported(tmp_path_factory.mktemp("encoder"), model)


@pytest.mark.parametrize("executor", ["cpu", "reference"])
@pytest.mark.parametrize(
    ("flags", "size", "error"),
    [
        (("--activations=bf16",), 2, 4e-3),
        (("--weights=int8",), 1, 1e-2),
        (INT8, 1, 1e-2),
        (("--weights=int4", "--activations=int8"), 0.8, 5e-2),
    ],
)
def test_each_precision_is_smaller_and_near(encoder, executor, flags, size, error):
    model, source = encoder
    compiled = compile_file(source, *flags, "--executors", executor, "--drop-guard=all")
    assert compiled.manifest["weight_bytes"] < 1.1 * size * sum(
        map(torch.numel, model.parameters())
    )
    for inputs in (text(1, 1), text(3, 50)):
        assert error / 20 < relative_error(compiled(*inputs)[0], model(*inputs)[0]) < error


def test_a_row_does_not_depend_on_its_batch_its_padding_or_the_threads(encoder):
    compiled = compile_file(encoder[1], *INT8, "--drop-guard=all", threads=5)
    alone = symtrace.load(encoder[1].with_suffix(".so"), 1)
    lengths = [1, 3, 17, 100, 130]
    ids, _ = text(len(lengths), 200)
    together = compiled(ids, torch.arange(200) < torch.tensor(lengths)[:, None])
    for row, length in enumerate(lengths):
        results = alone(ids[row : row + 1, :length], text(1, length)[1])
        for own, batched in zip(results, together, strict=True):
            assert torch.equal(own[0], batched[row, :length])


def test_rounding_is_part_of_the_kernel_that_makes_the_values(encoder):
    plan = symtracec(encoder[1], *INT8, "--emit=plan").stdout
    assert re.search(r"= loops\(.*\) then quantize .*layer_norm", plan)
    assert re.search(r"gemm.i8.* then epilogue\(.*\) then quantize .*gelu", plan)
    assert "= quantize(" not in plan


def test_explain_lists_each_layer_and_keep_float_leaves_some_alone(encoder, tmp_path):
    flags = (*INT8, "--keep-float", "mlp.[2-9]", "--keep-float=table", "--keep-float=absent")
    done = symtracec(encoder[1], "-o", tmp_path / "a.so", "--explain", "-v", *flags)
    assert "mlp.0: weights i8 in groups of 64, rotated; activations i8" in done.stdout
    assert "mlp.2: f32, since --keep-float names it" in done.stdout
    assert "table: f32, since --keep-float names it" in done.stdout
    assert "head: f32, since it is too small" in done.stdout
    assert "--keep-float 'absent' names no layer" in done.stderr
    info = succeed("symtrace-run", tmp_path / "a.so", "--info").stdout
    assert "kernel   gemm.i8." in info
    best = next((each for each in ("amx_int8", "avx512_vnni") if each in this_cpu()), None)
    assert ("gemm.i8.amx, with amx_int8" in info) == (best == "amx_int8")
    assert ("gemm.i8.vnni, with avx512_vnni" in info) == (best == "avx512_vnni")


def test_a_flag_that_cannot_act_says_why(tmp_path):
    source = export(tmp_path, nn.Conv2d(64, 64, 3), (randn(1, 64, 5, 5),))
    flags = ("--emit=plan", "-o", tmp_path / "plan")
    assert "only with --activations" in symtracec(source, *flags, "--weights=int8").stderr
    assert "has no effect without" in symtracec(source, *flags, "--keep-float=a").stderr
    assert "goes with --weights bf16" in refusal(2, source, *flags, *INT8[:1], "--activations=bf16")
    assert "leave out --weights f32" in refusal(2, source, *flags, "--weights=f32", *INT8[1:])
    assert "is for the CPU" in refusal(2, source, *flags, "--target=cuda", *INT8[1:])


def test_a_bf16_model_has_dot_products_and_takes_the_flags(tmp_path):
    model = Encoder().bfloat16().requires_grad_(False)
    source, inputs = exported(tmp_path, model), text(2, 30)
    plan = symtracec(source, "--emit=plan", "--target=x86-64-v4").stdout
    assert "gemm.bf16.avx512 if avx512_bf16 else gemm.bf16.widened" in plan
    whole = compile_file(source)
    assert_same(whole(*inputs), model(*inputs))
    narrow = compile_file(source, *INT8)
    assert narrow.manifest["weight_bytes"] < 0.55 * whole.manifest["weight_bytes"]
    assert relative_error(narrow(*inputs)[0], model(*inputs)[0]) < 2e-2


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        (INT8, 2e-2),
        ((*INT8, "--executors=reference"), 2e-2),
        (("--weights=int8",), 1e-2),
        (("--weights=int4", "--activations=int8"), 0.1),
        (("--weights=int4",), 0.1),
    ],
)
def test_finite_values_of_any_size(tmp_path, flags, error):
    class Scaled(nn.ModuleList):
        def forward(self, inputs):
            return [layer(x) for layer, x in zip(self, inputs, strict=True)]

    model = Scaled(nn.Linear(96, 32, bias=False) for _ in range(3)).requires_grad_(False)
    model[1].weight *= 1e-30
    model[2].weight *= 1e30
    dynamic = ([{0: Dim("n")}] * 3,)
    compiled = compile_file(export(tmp_path, model, (list(randn(3, 2, 96)),), dynamic), *flags)
    # For each layer, sizes of rows that share a batch. Few rows and many take different kernels.
    sizes = torch.tensor(
        [[1e-36, 1e-20, 1e19, 1e37], [1, 1e12, 1e25, 1e37], [1e-36, 1e-20, 1, 1e5]]
    )
    for repeats in (1, 5):
        inputs = [randn(4 * repeats, 96) * each.repeat(repeats)[:, None] for each in sizes]
        for found, wanted in zip(compiled(inputs), model(inputs), strict=True):
            lost = (found.double() - wanted).norm(dim=1) / wanted.double().norm(dim=1)
            assert lost.max() < 1.5 * error, lost


@pytest.mark.parametrize("weights", ["int8", "int4"])
def test_a_weight_that_could_overflow_is_refused(tmp_path, weights):
    model = nn.Linear(96, 32).requires_grad_(False)
    model.weight[7, 70] = -3e32
    path = export(tmp_path, model, (randn(2, 96),))
    assert "past 1e32" in refusal(2, path, "-o", tmp_path / "a.so", f"--weights={weights}")


def test_outliers_and_values_that_are_not_finite_stay_in_their_row(tmp_path):
    model, x = nn.Linear(256, 64).requires_grad_(False), randn(6, 256)
    x[1, 7], x[2], x[3], x[4, 0], x[5, 9] = 1e4, 0, x[3] * 1e-12, torch.nan, torch.inf
    model.bias.zero_()
    result = compile_file(export(tmp_path, model, (x,)), *INT8)(x)
    assert all(relative_error(result[row], model(x)[row]) < 2e-2 for row in range(4))
    assert not result[4:].isfinite().any()


@pytest.mark.parametrize("flags", [INT8, ("--weights=int4",), ("--activations=bf16",)])
def test_the_kernels_compute_what_the_printed_trace_says(tmp_path, flags):
    patterns = ["quantized_product", "dequantize"]
    patterns += ["quantized_convolution"] * ("activations" in flags[-1])
    model = Problems([each for name in patterns for each in SAMPLES[name][-2:]], torch.float32)
    source, trace = model.export(tmp_path), tmp_path / "lowered.trace"
    symtracec(source, "--emit=trace", "-o", trace, "--drop-guard=all", *flags)
    inputs = model.inputs(7)
    plain = compile_file(trace, "--executors=reference")
    assert_same(compile_file(source, "--drop-guard=all", *flags)(inputs), plain(inputs))


class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(64, 64) for _ in range(3))
        self.words = nn.Linear(64, 1024)

    def forward(self, x):
        return self.words(F.scaled_dot_product_attention(self.query(x), self.key(x), self.value(x)))


def test_under_int4_the_layers_that_lose_most_keep_8_bits(tmp_path):
    source = export(tmp_path, Heads(), (randn(1, 2, 5, 64),))
    text = symtracec(source, "--explain", "-v", "--weights=int4").stdout
    assert re.findall(r"(\w+): weights (i\d)", text) == [
        ("query", "i4"),
        ("key", "i4"),
        ("value", "i8"),
        ("words", "i8"),
    ]
