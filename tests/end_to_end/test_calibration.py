"""`symtracec --calibrate` fits the integers of products to their inputs."""

import os
import re

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn, randn
from torch.export import Dim

import symtrace
from support.compiled import compile_file, export, refusal, relative_error, symtracec
from support.kernel_samples import Experts

INT4 = ("--weights=int4", "--activations=int8")
WIDTH = 128
ROWS = ({0: Dim("n")},)


def rows(count):
    """As a model's activations do, they lie near a few directions, and some inputs are strong."""
    fixed = torch.Generator().manual_seed(1)
    mixing = randn(12, WIDTH, generator=fixed) * randn(WIDTH, generator=fixed).exp()
    return randn(count, 12) @ mixing + 0.1 * randn(count, WIDTH)


def calls(folder, *inputs, name="x", entry=""):
    flags = []
    for x in inputs:
        file = folder / f"call {len(list(folder.glob('call *')))}.npz"
        np.savez(file, **{name: x.numpy()})
        flags += ["--calibrate", f"{entry}{file}"]
    return flags


def usual_calls(folder, **options):
    return calls(folder, rows(600), rows(600), rows(40), **options)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.up = (nn.Linear(WIDTH, 256) for _ in range(2))
        self.down = nn.Linear(256, WIDTH)

    def forward(self, x):
        return self.down(nn.functional.silu(self.gate(x)) * self.up(x))


@pytest.fixture
def block(tmp_path):
    model = Block().requires_grad_(False)
    for layer in model.children():
        layer.weight.normal_(std=0.05)  # trained weights are not uniform
    return model, export(tmp_path, model, (rows(5),), ROWS)


@pytest.mark.parametrize(
    "flags",
    [
        INT4,
        (*INT4, "--executors=reference"),
        ("--weights=int4",),
        ("--weights=int5", "--activations=int8"),
        ("--weights=int6",),
        ("--weights=int8",),
    ],
)
def test_it_lowers_the_error_on_other_inputs_at_the_same_size(block, tmp_path, flags):
    model, source = block
    plain = compile_file(source, *flags)
    fitted = compile_file(source, *flags, *usual_calls(tmp_path))
    x = rows(70)
    assert relative_error(fitted(x), model(x)) < 0.6 * relative_error(plain(x), model(x))
    assert fitted.manifest["weight_bytes"] <= 1.02 * plain.manifest["weight_bytes"]


def test_the_emulated_gpu_reads_fitted_weights(block, tmp_path, cuda):
    model, source = block
    flags, x = ["--weights=int5", *usual_calls(tmp_path)], rows(9)
    on_cpu = relative_error(compile_file(source, *flags)(x), model(x))
    assert relative_error(compile_file(source, *flags, *cuda)(x).cpu(), model(x)) < 1.1 * on_cpu


def test_inputs_unlike_those_of_calibration_lose_little_more_than_without_it(block, tmp_path):
    model, source = block
    plain, x = compile_file(source, *INT4), randn(70, WIDTH)
    few = compile_file(source, *INT4, *calls(tmp_path, rows(2)))
    assert relative_error(few(x), model(x)) < 1.3 * relative_error(plain(x), model(x))


def test_with_nothing_to_learn_uniform_weights_keep_their_error(tmp_path):
    """Independent inputs leave no error that other weights could make up for."""
    model, x = Block().requires_grad_(False), randn(200, WIDTH)
    source = export(tmp_path, model, (x,), ROWS)
    plain = relative_error(compile_file(source, *INT4)(x), model(x))
    for seen in (randn(2000, WIDTH), torch.zeros(50, WIDTH)):
        fitted = compile_file(source, *INT4, *calls(tmp_path, seen))
        assert relative_error(fitted(x), model(x)) == pytest.approx(plain, rel=0.05)


def test_the_same_inputs_give_the_same_bytes_on_any_number_of_cores(block, tmp_path):
    flags, one = [*INT4, *usual_calls(tmp_path)], {min(os.sched_getaffinity(0))}
    library = tmp_path / "a.so"
    symtracec(block[1], "-o", library, *flags)
    first = library.read_bytes()
    symtracec(block[1], "-o", library, *flags, preexec_fn=lambda: os.sched_setaffinity(0, one))
    assert library.read_bytes() == first


def test_no_statistic_enters_the_source(block, tmp_path):
    flags = [block[1], "--emit=source", "--weights=int8", "--activations=int8"]
    first, second = (symtracec(*flags, *calls(tmp_path, rows(300) * n)).stdout for n in (1, 2))
    assert first == second


class Uneven(nn.Module):
    """Its scores are wide, so their bytes would go to them without calibration. But one small layer
    makes most of the error."""

    def __init__(self):
        super().__init__()
        self.scores = nn.Linear(WIDTH, 16 * WIDTH, bias=False)
        self.first, self.loud = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        return 1e-4 * self.scores(x)[:, :WIDTH] + self.loud(1e-3 * self.first(x.flip(1)) + x)


def test_the_bits_go_to_the_layers_whose_error_matters(tmp_path):
    source = export(tmp_path, Uneven(), (rows(5),), ROWS)
    text = symtracec(source, "--explain", "-v", "--weights=int4", *usual_calls(tmp_path)).stdout
    bits = {name: int(count) for name, count in re.findall(r"(\w+): weights i(\d).*calibr", text)}
    assert bits["loud"] == 8 and bits["scores"] < 8
    shares = re.findall(r"(\w+): ([\d.]+)%, in \d bits", text)
    assert shares[0][0] == "loud"
    assert sum(float(share) for _, share in shares) == pytest.approx(100, abs=0.3)


class Looping(nn.Module):
    def __init__(self):
        super().__init__()
        self.taken, self.passed = (nn.Linear(WIDTH, 64) for _ in range(2))
        self.experts, self.odd = Experts(WIDTH, 64), nn.Linear(40, 64)

    def forward(self, x):
        chosen = torch.cond(x.abs().sum() > 0, self.taken, lambda x: self.passed(x.sin()), (x,))
        return chosen, self.experts(x), self.odd(x[:, :40])


def test_branches_and_experts_are_fitted_and_the_rest_say_why_not(tmp_path):
    model = Looping().requires_grad_(False)
    source, flags = export(tmp_path, model, (rows(8),), ROWS), usual_calls(tmp_path)
    text = symtracec(source, "--explain", "-v", *INT4, *flags).stdout
    assert "not calibrated, since no calibration input reaches it" in text
    assert "not calibrated, since its depth is no multiple of 32" in text
    x = rows(64)
    plain, fitted = (compile_file(source, *INT4, *more)(x) for more in ((), flags))
    for before, after, exact in list(zip(plain, fitted, model(x), strict=True))[:2]:
        assert relative_error(after, exact) < 0.6 * relative_error(before, exact)


def test_entry_points_and_variants_share_the_fitted_weights(block, tmp_path):
    model, source = block
    alone = compile_file(source, *INT4, *usual_calls(tmp_path))
    flags = [*INT4, "--specialize=b/x_0=3", *usual_calls(tmp_path, entry="b/")]
    symtracec(f"a={source}", f"b={source}", "-o", tmp_path / "two.so", *flags)
    both, x = symtrace.load(tmp_path / "two.so"), rows(3)
    assert both.manifest["weight_bytes"] == alone.manifest["weight_bytes"]
    assert torch.equal(both.entry("a")(x), both.entry("b")(x))
    assert relative_error(both.entry("a")(x), model(x)) < 1.5 * relative_error(alone(x), model(x))


def test_new_weights_are_rounded_plainly_with_a_warning(block, tmp_path):
    library, weights, tuned = tmp_path / "a.so", tmp_path / "a.so.weights", Block()
    symtracec(block[1], "-o", library, "--weights-file", *INT4, *usual_calls(tmp_path))
    save_file(tuned.requires_grad_(False).state_dict(), tmp_path / "tuned.safetensors")
    said = symtracec(weights, "--load-weights", tmp_path / "tuned.safetensors", "-o", weights, "-q")
    assert "rounded without that" in said.stderr
    x = rows(70)
    assert relative_error(symtrace.load(library)(x), tuned(x)) < 0.2


def test_inputs_by_name_and_from_any_kind_of_file(block, tmp_path):
    x, library = rows(300), tmp_path / "a.so"
    np.save(tmp_path / "x.npy", np.asfortranarray(x.numpy()))
    save_file({"x": x}, tmp_path / "x.safetensors")
    built = set()
    for flag in (calls(tmp_path, x)[1], "x=x.npy", "x.npy", "x.safetensors"):
        symtracec(block[1], "-o", library, *INT4, "--calibrate", flag, cwd=tmp_path)
        built.add(library.read_bytes())
    assert len(built) == 1


@pytest.mark.parametrize(
    ("name", "x", "message"),
    [
        ("y", randn(3, WIDTH), "holds an array 'y', but the model's inputs are: x"),
        ("x", randn(3, 5), "input 'x', dimension 1: got 5, expected 128"),
        ("x", randn(WIDTH), "input 'x': got f32[128], expected f32["),
        ("x", randn(3, WIDTH).double(), "input 'x': got f64[3, 128]"),
        ("x", torch.full((3, WIDTH), torch.nan), "input 'x' holds a NaN"),
    ],
)
def test_a_wrong_input_is_refused_by_name(block, tmp_path, name, x, message):
    said = refusal(2, block[1], "-o", tmp_path / "a.so", *INT4, *calls(tmp_path, x, name=name))
    assert message in said and "call 0.npz" in said
    assert not (tmp_path / "a.so").exists()


def test_a_missing_file_and_an_idle_flag_are_named(block, tmp_path):
    output = (block[1], "-o", tmp_path / "a.so")
    assert "absent.npz" in refusal(2, *output, *INT4, "--calibrate", tmp_path / "absent.npz")
    assert "--calibrate has no effect" in symtracec(*output, *calls(tmp_path, rows(3))).stderr
