"""Operators that LibTorch runs, beside native kernels."""

import shutil
from pathlib import Path

import pytest
import torch
from torch import Tensor, nn, randn
from torch.export import Dim

import symtrace
from support.compiled import (
    assert_matches_eager,
    compile_file,
    compile_model,
    export,
    inputs,
    run_tool,
    script,
    symtracec,
)

BUILD = Path(shutil.which("symtracec")).parents[1]
CUSTOM = BUILD / "lib" / "libcustom_operators.so"
MIXED = ("--executors", "cpu,aten")


class Spectrum(nn.Module):
    def forward(self, x: Tensor):
        factors, pivots = torch.linalg.ldl_factor(x @ x.t() + 1)
        return factors.tril() * 2, pivots + 1


def spectrum_export(folder):
    return export(folder, Spectrum(), (randn(4, 40),), ({0: Dim("n", max=9)},))


def test_an_operator_with_no_native_form(tmp_path):
    source = spectrum_export(tmp_path)
    done = run_tool("symtracec", source, "--emit", "trace")
    assert done.returncode == 3
    assert "aten.linalg_ldl_factor" in done.stderr
    assert "--executors cpu,aten" in done.stderr

    library = tmp_path / "model.so"
    summary = symtracec(source, *MIXED, "-o", library).stderr
    assert "needs    LibTorch wherever it runs, for aten.linalg_ldl_factor" in summary
    assert run_tool("symtrace-run", library, "--random").returncode == 0
    scripted = compile_file(script(tmp_path, Spectrum()), *MIXED, *inputs("x: f32[n, 40]"))
    for compiled in (symtrace.load(library), scripted):
        assert set(compiled.manifest["entries"][0]["variants"][0]["executors"]) == {"cpu", "aten"}
        for n in (4, 1, 9):
            assert_matches_eager(compiled, Spectrum(), randn(n, 40))


def test_a_model_that_needs_no_libtorch_does_not_link_it(tmp_path):
    compiled = compile_model(tmp_path, lambda x: x.tanh(), (randn(3),), None, *MIXED)
    assert compiled.manifest["libraries"] == []


def test_aten_alone_keeps_views_writes_and_data_dependent_sizes(tmp_path):
    def model(x, ids):
        y = torch.nn.functional.gelu(x, approximate="tanh").t()
        y[1:].mul_(2)
        x.add_(1)
        return y[y > 0].cumsum(0), x[ids].sum(0, dtype=torch.float64), torch.ones(x.size(0))

    ids = torch.tensor([0, 1, 1])
    compiled = compile_model(
        tmp_path, model, (randn(4, 3), ids), ({0: Dim("n")}, None), "--executors=aten"
    )
    for n in (4, 2, 11):
        assert_matches_eager(compiled, model, randn(n, 3), ids)
    x = torch.zeros(1, 3)
    with pytest.raises(symtrace.InputError, match=r"index.*out of bounds"):
        compiled(x, ids)
    assert not x.any()


class Custom(nn.Module):
    def forward(self, x: Tensor):
        y = x.sin()
        torch.ops.custom.bump(y[0])
        return torch.ops.custom.stretch(y, 3).relu()


def test_custom_operators(tmp_path):
    torch.ops.load_library(CUSTOM)
    torch.library.register_fake("custom::bump", lambda x: None)
    torch.library.register_fake(
        "custom::stretch", lambda x, times, gain=2.0: x.new_empty(x.size(0) * times, x.size(1))
    )
    source = export(tmp_path, Custom(), (randn(4, 5),), ({0: Dim("n")},))
    done = run_tool("symtracec", source, *MIXED, "--emit", "trace")
    assert done.returncode == 3
    assert "--load-library" in done.stderr

    flags = (*MIXED, "--load-library", CUSTOM, *inputs("x: f32[n, 5]"))
    for path in (source, script(tmp_path, Custom())):
        compiled = compile_file(path, *flags)
        with pytest.raises(symtrace.InputError, match="thirteen rows are unlucky"):
            compiled(randn(13, 5))
        for n in (4, 1):
            assert_matches_eager(compiled, Custom(), randn(n, 5))
    ran = run_tool("symtrace-run", tmp_path / "model.so", "--random", "n=2")
    assert "f32[6, 5]" in ran.stdout, ran.stderr


def test_without_libtorch_exports_compile_and_the_rest_says_how_to_get_it(tmp_path, demo_export):
    (tmp_path / "bin").mkdir()
    compiler = shutil.copy(BUILD / "bin" / "symtracec", tmp_path / "bin")
    shutil.copytree(
        BUILD / "lib" / "symtrace",
        tmp_path / "lib" / "symtrace",
        ignore=shutil.ignore_patterns("libsymtrace_torch.so"),
        symlinks=True,
    )
    assert run_tool(compiler, demo_export, "-o", tmp_path / "model.so").returncode == 0
    for arguments in [(script(tmp_path, Spectrum()),), (spectrum_export(tmp_path), *MIXED)]:
        done = run_tool(compiler, *arguments, "--emit", "trace")
        assert done.returncode == 1
        assert "needs LibTorch" in done.stderr
        assert "make dev" in done.stderr
