"""Other linkers, and the ways in which a CMake project names its compiler."""

import os
import shutil

import pytest
import torch
from torch import nn

import symtrace
from conftest import ROOT
from support.compiled import BUILD, assert_matches_eager, export, succeed, symtracec

X86 = pytest.mark.skipif(os.uname().machine != "x86_64", reason="it is about x86-64")


def needs(*programs):
    missing = [name for name in programs if not shutil.which(name)]
    return pytest.mark.skipif(bool(missing), reason=f"it needs {missing}")


@X86
@pytest.mark.parametrize("rows", [10, 40_000], ids=["linked weights", "appended weights"])
@pytest.mark.parametrize(
    "linker", [pytest.param(name, marks=needs(f"ld.{name}")) for name in ("gold", "lld")]
)
def test_linkers(tmp_path, linker, rows):
    model = nn.Sequential(nn.Embedding(rows, 64), nn.Linear(64, 8), nn.Softmax(-1))
    ids, library = torch.tensor([0, rows - 1]), tmp_path / "model.so"
    flags = ["--cxx", f"g++ -fuse-ld={linker}", "--target=x86-64-v2,x86-64-v4"]
    symtracec(export(tmp_path, model, (ids,)), "-o", library, *flags)
    assert_matches_eager(symtrace.load(library, check=True), model, ids)
    mark = {"gold": ".note.gnu.gold-version", "lld": "LLD"}[linker]
    assert mark in succeed("readelf", "--sections", "--wide", "-p", ".comment", library).stdout
    assert library.stat().st_size < rows * 64 * 4 + 400_000


def build_sample(folder, prefix, *settings, environment=()):
    """Gives the commands that the build ran."""
    source = ROOT / "samples" / "linking"
    configure = ["cmake", source, "-B", folder, "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}"]
    succeed(*configure, *settings, env=os.environ | dict(environment))
    commands = succeed("cmake", "--build", folder, "--verbose").stdout
    for program in ("classify", "score"):
        assert succeed(folder / program).stdout == succeed(BUILD / "samples" / program).stdout
    return [line for line in commands.splitlines() if "symtracec" in line]


@pytest.mark.ship
@pytest.mark.parametrize("linker", ["bfd", "gold", "lld"])
def test_a_launcher_in_cxx(tmp_path, prefix, linker):
    environment = {"CXX": "ccache g++", "LDFLAGS": f"-fuse-ld={linker}"}
    commands = build_sample(tmp_path, prefix, environment=environment)
    assert ["ccache" in line and f"-fuse-ld={linker}" in line for line in commands] == [True] * 2


@pytest.mark.ship
def test_a_target_and_a_sysroot(tmp_path, prefix):
    root, triple = tmp_path / "a root", f"{os.uname().machine}-linux-gnu"
    root.mkdir()
    for name in ("usr", "lib", "lib64"):
        (root / name).symlink_to(f"/{name}")
    settings = ["-DCMAKE_CXX_COMPILER=clang++", f"-DCMAKE_CXX_COMPILER_TARGET={triple}"]
    commands = build_sample(tmp_path / "out", prefix, *settings, f"-DCMAKE_SYSROOT={root}")
    assert [f"--target={triple}" in line and str(root) in line for line in commands] == [True] * 2
