"""A warning reaches the user through every way to compile, and a sound model has none."""

import warnings

import pytest
import torch
from torch import nn, randn
from torch.export import Dim

import symtrace
from support.compiled import export, refusal, rezipped, script, succeed, symtracec


class WithoutGrad(nn.Sequential):
    def forward(self, x):
        with torch.no_grad():
            return super().forward(x)


def dropping():
    return nn.Sequential(nn.Linear(4, 4), nn.Dropout())


def test_quiet_silences_the_summary_alone_also_from_the_cache(tmp_path):
    source = export(tmp_path, dropping(), (randn(3, 4),))
    for flags in (("-o", tmp_path / "a.so"), ("-o", tmp_path / "a.so"), ("--emit=trace",)):
        (line,) = symtracec(source, "--quiet", *flags).stderr.splitlines()
        assert line.startswith("warning: results are random, through aten.dropout")
    scripted = script(tmp_path, dropping()), "--input=input: f32[n, 4]"
    assert (
        "warning: the module was saved in training" in symtracec(*scripted, "--emit=trace").stderr
    )


@pytest.mark.parametrize(
    ("model", "flags", "words"),
    [
        (dropping(), (), "training mode"),
        (WithoutGrad(nn.BatchNorm1d(4)), (), "as in training"),
        (nn.Linear(4, 4), ("--skip-padding",), "--skip-padding changes nothing"),
        (nn.Linear(4, 4), ("--weights=int8",), "--weights changes no layer"),
        (nn.Linear(4, 4), ("--kernel=conv.direct",), "applies to no layer"),
        (nn.Linear(4, 4), ("--weights-file",), "writes no weights"),
        (dropping().eval(), (), None),
        (nn.BatchNorm1d(4, track_running_stats=False).eval(), (), None),
    ],
)
def test_compile_gives_python_warnings(tmp_path, model, flags, words):
    program = torch.export.export(model, (randn(3, 4),))
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        symtrace.compile(program, tmp_path / "a.trace", "--emit=trace", *flags)
    ours = [str(each.message) for each in heard if each.filename == __file__]
    assert [words in each for each in ours] == ([True] if words else [])


def test_a_rename_that_no_entry_point_takes(tmp_path, demo_export):
    models = f"a={demo_export}", f"b={demo_export}", "--emit=manifest"
    assert symtracec(*models, "--rename=a/seq=tokens, batch=rows").stderr == ""
    assert "warning: --rename sek=tokens names" in symtracec(*models, "--rename=sek=tokens").stderr


def test_a_cmake_build_shows_them(tmp_path, prefix):
    export(tmp_path, dropping(), (randn(3, 4),))
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.21)\nproject(uses C)\nfind_package(symtrace REQUIRED)\n"
        "symtrace_add_model(dropping MODEL model.pt2)\n"
    )
    succeed("cmake", "-S", tmp_path, "-B", tmp_path / "b", f"-DCMAKE_PREFIX_PATH={prefix}")
    built = succeed("cmake", "--build", tmp_path / "b")
    assert "warning: results are random" in built.stdout + built.stderr


def test_nothing_suggests_dropping_a_guard(tmp_path):
    source = export(
        tmp_path, lambda x: x + 1 if x.size(0) % 3 else x - 1, (randn(7),), ({0: Dim.AUTO},)
    )
    summary = symtracec(source, "--emit=trace", "-o", tmp_path / "a.trace").stderr
    assert "guard 1" in summary
    unreadable = rezipped(source, tmp_path / "b.pt2", lambda _, data: data.replace(b"L[", b"G["))
    assert "--drop-guard" not in summary + refusal(3, unreadable, "--emit=trace")
