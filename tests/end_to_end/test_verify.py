"""`symtrace verify` and `symtrace.compile`."""

import pytest
import torch
from torch import nn
from torch.export import Dim

import symtrace
from support.compiled import as_module, export, run_tool, symtracec
from symtrace._verify import verify_library


def verify(path, capsys):
    agrees = verify_library(str(path), str(path.with_suffix(".so")), None, 5, 0, 4096, 1)
    return agrees, capsys.readouterr().out


def test_the_command_tries_the_edges(demo_export, demo_library):
    done = run_tool("symtrace", "verify", demo_export, demo_library)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "seq=512\n" in done.stdout
    assert "batch=1, seq=1\n" in done.stdout
    assert run_tool("symtrace", "verify", demo_export, demo_export).returncode == 2


def test_other_weights_are_found_out(tmp_path, capsys):
    for compiles in (True, False):
        path = export(tmp_path, nn.Linear(3, 2), (torch.randn(4, 3),), ({0: Dim("n", max=9)},))
        if compiles:
            symtracec(path, "-o", path.with_suffix(".so"))
        assert verify(path, capsys)[0] == compiles


def test_derived_sizes_guards_scalars_and_state(tmp_path, capsys):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.total = nn.Buffer(torch.zeros(()))

        def forward(self, x, y, k):
            assert y.shape[0] % 3 == 1
            return self.total.add_(x.sum()) + y * k

    dynamic = ({0: 4 * Dim("steps", min=3, max=20)}, {0: Dim.DYNAMIC}, Dim.DYNAMIC)
    path = export(tmp_path, Model(), (torch.rand(16), torch.randn(7), 5), dynamic)
    symtracec(path, "-o", path.with_suffix(".so"))
    agrees, printed = verify(path, capsys)
    assert agrees, printed
    assert all(words in printed for words in ("x_0_steps=3\n", "x_0_steps=20\n", "y_0=100,")), (
        printed
    )


def test_compile_says_why_it_failed(tmp_path):
    program = torch.export.export(as_module(lambda x: torch.linalg.eigvals(x)), (torch.eye(2),))
    with pytest.raises(symtrace.CompileError, match="linalg_eigvals"):
        symtrace.compile(program, tmp_path / "a.so")
    with pytest.raises(symtrace.CompileError, match="got a ReLU, expected what torch"):
        symtrace.compile(nn.ReLU(), tmp_path / "a.so")
