"""symtracec as a step of a build: reproducible, cached, and linked in by CMake or Make."""

import json
import os
import re
import shutil
import subprocess

import pytest
import torch
from torch import nn

import symtrace
from conftest import ROOT
from support.compiled import assert_matches_eager, assert_same, export, refusal, succeed, symtracec
from support.inputs import padded_text

X86 = pytest.mark.skipif(os.uname().machine != "x86_64", reason="it is about x86-64")


@pytest.fixture
def spy(tmp_path):
    """A C++ compiler that counts how often it is given C++."""

    class Spy:
        path, log = tmp_path / "spy++", tmp_path / "spy.log"

        def compiles(self):
            count = self.log.read_text().count(".cpp")
            self.log.write_text("")
            return count

    Spy.path.write_text(f'#!/bin/sh\necho "$@" >> "{Spy.log}"\nexec g++ "$@"\n')
    Spy.path.chmod(0o755)
    return Spy()


def export_linear(folder, width=4):
    model = nn.Linear(3, width)
    return model, export(folder, model, (torch.randn(2, 3),))


def test_the_same_bytes_come_from_any_folder_and_installation(tmp_path, demo_export, prefix):
    outputs = []
    for folder, program in [("a", "symtracec"), ("b c/d", prefix / "bin" / "symtracec")]:
        (tmp_path / folder).mkdir(parents=True)
        copy = shutil.copy(demo_export, tmp_path / folder / f"{len(folder)}.pt2")
        succeed(program, copy, "-o", f"{len(folder)}.so", "--no-cache", cwd=tmp_path / folder)
        outputs.append(copy.with_suffix(".so").read_bytes())
    assert outputs[0] == outputs[1]


def test_new_weights_compile_no_cpp(tmp_path, spy):
    def compiles(width, *flags):
        model, path = export_linear(tmp_path, width)
        symtracec(path, "-o", tmp_path / "a.so", "--cxx", spy.path, *flags)
        assert_matches_eager(symtrace.load(tmp_path / "a.so"), model, torch.randn(2, 3))
        return spy.compiles()

    assert [compiles(4), compiles(4), compiles(5), compiles(5, "--no-cache")] == [1, 0, 1, 1]
    spy.path.write_text(spy.path.read_text() + "# another version\n")
    assert compiles(4) == 1


def test_the_cache_survives_parallel_builds_and_damage_and_keeps_its_size(
    tmp_path, demo_export, monkeypatch
):
    cache = tmp_path / "cache"
    monkeypatch.setenv("SYMTRACE_CACHE", str(cache))
    outputs = [tmp_path / f"{index}.so" for index in range(4)]
    builds = [subprocess.Popen(["symtracec", demo_export, "-qo", each]) for each in outputs[:3]]
    assert [build.wait() for build in builds] == [0, 0, 0]
    (entry,) = cache.iterdir()
    entry.write_bytes(entry.read_bytes()[:-100] + bytes(100))
    symtracec(demo_export, "-o", outputs[3])
    assert len({each.read_bytes() for each in outputs}) == 1

    (cache / "notes.txt").write_text("not ours")
    stale = cache / f"stale{entry.suffix}"
    stale.write_bytes(bytes(1 << 20))
    os.utime(stale, (0, 0))
    monkeypatch.setenv("SYMTRACE_CACHE_MB", "1")
    symtracec(export_linear(tmp_path)[1], "-o", outputs[0])
    assert (stale.exists(), entry.exists(), len(list(cache.iterdir()))) == (False, True, 3)
    monkeypatch.setenv("SYMTRACE_CACHE", "/dev/null/nowhere")
    symtracec(tmp_path / "model.pt2", "-o", outputs[0])


@X86
def test_several_instruction_sets_share_the_weights(tmp_path, demo_export, demo_library):
    library = tmp_path / "a.so"
    symtracec(demo_export, "-o", library, "--target=x86-64-v4,x86-64-v2,x86-64-v3")
    model, native = symtrace.load(library), symtrace.load(demo_library)
    targets = model.manifest["targets"]
    assert targets == ["x86-64-v2", "x86-64-v3", "x86-64-v4"]
    assert model.target == native.target
    call = padded_text(2, 19, 100).values()
    assert_same(model(*call)["scores"], native(*call)["scores"])

    # Weights are laid out for the best target, which then has the kernels of a build for it alone.
    library = tmp_path / "b.so"
    up_to_native = targets[: targets.index(native.target) + 1]
    symtracec(demo_export, "-o", library, "--target", ",".join(up_to_native))
    assert torch.equal(symtrace.load(library)(*call)["scores"], native(*call)["scores"])
    succeed("objcopy", "-Obinary", "-j.symtrace_weights", demo_library, tmp_path / "weights")
    weights = (tmp_path / "weights").read_bytes()
    assert len(weights) >= native.manifest["weight_bytes"]
    assert library.read_bytes().count(weights) == 1
    assert "one family" in refusal(2, demo_export, "-o", library, "--target=aarch64,x86-64-v3")
    assert "makes code for" in refusal(
        1, demo_export, "-o", library, "--target=aarch64", "--cxx=g++"
    )


@X86
def test_a_cpu_that_lacks_the_instructions_gets_an_error(tmp_path, demo_library):
    if symtrace.load(demo_library).target == "x86-64-v4":
        pytest.skip("this CPU lacks none")
    symtracec(export_linear(tmp_path)[1], "-o", tmp_path / "a.so", "--target=x86-64-v4")
    with pytest.raises(symtrace.Error, match="it needs x86-64-v4, which this CPU lacks"):
        symtrace.load(tmp_path / "a.so")


@X86
def test_the_runtime_and_a_small_model_are_small_and_need_only_the_c_library(tmp_path, prefix):
    succeed("strip", "-o", tmp_path / "runtime.so", prefix / "lib" / "libsymtrace.so")
    assert (tmp_path / "runtime.so").stat().st_size < 150_000
    needed = re.findall(
        r"NEEDED.*\[(.*?)[-.]", succeed("readelf", "-d", tmp_path / "runtime.so").stdout
    )
    assert set(needed) <= {"libc", "libm", "libdl", "libpthread", "ld"}
    model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
    path = export(tmp_path, model, (torch.randn(2, 64),), ({0: torch.export.Dim("n")},))
    symtracec(path, "-o", library := tmp_path / "a.so", "--target=x86-64-v3")
    weights = json.loads(symtracec(path, "--emit=manifest").stdout)["weight_bytes"]
    assert library.stat().st_size - weights < 150_000


@pytest.fixture
def samples(tmp_path):
    for folder in ("linking", "demo"):
        shutil.copytree(ROOT / "samples" / folder, tmp_path / "my samples" / folder)
    return tmp_path / "my samples"


def assert_prints_the_scores(program, demo_library):
    expected = symtrace.load(demo_library)(
        torch.tensor([[12, 7, 99, 0]]), torch.tensor([[1, 1, 1, 0]])
    )
    printed = [float(line) for line in succeed(program).stdout.split()]
    assert printed == pytest.approx(expected["scores"][0].tolist(), abs=1e-5)


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_cmake_rebuilds_a_model_when_it_must_and_only_then(
    tmp_path, prefix, samples, demo_library, generator, spy
):
    out, project = tmp_path / "out", samples / "linking" / "CMakeLists.txt"
    succeed(
        "cmake",
        "-G",
        generator,
        "-S",
        project.parent,
        "-B",
        out,
        f"-DCMAKE_PREFIX_PATH={prefix}",
        f"-DCMAKE_CXX_COMPILER={spy.path}",
    )

    def build():
        printed = succeed("cmake", "--build", out).stdout
        return sorted(re.findall(r"Compiling the model (\w+)", printed)), printed.count(
            "Building C"
        )

    assert build() == (["classifier", "scorer"], 2)
    assert_prints_the_scores(out / "classify", demo_library)
    assert_prints_the_scores(out / "score", demo_library)
    assert "symtrace" not in succeed("readelf", "-d", out / "score").stdout
    assert build() == ([], 0)
    for changed in (samples / "demo" / "classifier.pt2", spy.path):
        changed.touch()
        assert build() == (["classifier", "scorer"], 0)
    project.write_text(project.read_text().replace("STATIC)", "STATIC OPTIONS --strict-math)"))
    assert build() == (["scorer"], 0)
    assert build() == ([], 0)


def test_the_demo_builds_a_part_of_what_make_does(tmp_path):
    def compiles(*options):
        succeed("cmake", "-S", ROOT, "-B", tmp_path, "-GNinja", *options)
        listed = succeed("ninja", "-C", tmp_path, "-t", "commands", "symtracec", "symtrace-run")
        return {line for line in listed.stdout.splitlines() if " -c " in line}

    few, every = compiles("-DSYMTRACE_MINIMAL=ON"), compiles("-DSYMTRACE_MINIMAL=OFF")
    assert ["refuses_folders" in line for line in few - every] == [True]
    assert len(set(re.findall(r"symtrace_kernels_[\w-]+", " ".join(few)))) == 1
    assert "runtime/tasks" in " ".join(every) and "runtime/tasks" not in " ".join(few)


def test_make_and_pkg_config(prefix, samples, demo_library):
    options = {
        "cwd": samples / "linking",
        "env": os.environ | {"PKG_CONFIG_PATH": str(prefix / "lib" / "pkgconfig")},
    }
    succeed("make", **options)
    assert_prints_the_scores(samples / "linking" / "score", demo_library)
    assert "symtracec" not in succeed("make", **options).stdout
    (prefix / "lib" / "symtrace" / "libsymtrace_call.a").touch()
    assert "symtracec" in succeed("make", **options).stdout


TWO_MODELS = """
#include <cstdio>
#include "first.h"
#include "second.h"
int main() {
  const float x[] = {1, 2};
  symtrace::Context one(first::load()), two(second::load());
  const auto a = first::run(one, {.template_ = {x, {2}}});
  const auto b = second::again::run(two, {.template_ = {x, {2}}});
  std::printf("%g %g", a.int_.elements<float>()[1], b.int_.elements<float>()[1]);
}
"""


class Scaled(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = nn.Buffer(torch.full([2], factor))

    def forward(self, template):
        return {"int": (template * self.factor).cumsum(0), "*/ x\n": None}


@pytest.mark.parametrize("kind", ["object", "library"])
def test_two_models_link_into_one_program(tmp_path, prefix, kind):
    flags, suffix = (["--emit=object"], "o") if kind == "object" else (["--weights-file"], "so")
    for name, factor in [("first", 2.0), ("second", 10.0)]:
        path = export(tmp_path, Scaled(factor), (torch.ones(2),))
        models = [path] if name == "first" else [f"once={path}", f"again={path}"]
        symtracec(
            *models,
            "-o",
            f"{name}.{suffix}",
            "--name",
            name,
            "--header",
            f"{name}.h",
            *flags,
            cwd=tmp_path,
        )
    (tmp_path / "main.cpp").write_text(TWO_MODELS)
    libraries = [f"first.{suffix}", f"second.{suffix}", prefix / "lib" / "libsymtrace.a"]
    succeed(
        "g++",
        "-std=c++20",
        "-Wall",
        "-Werror",
        "-I",
        prefix / "include",
        "main.cpp",
        *libraries,
        "-Wl,-rpath,$ORIGIN",
        cwd=tmp_path,
    )
    assert succeed(tmp_path / "a.out").stdout == "6 30"


def test_awkward_names_give_headers_that_compile(tmp_path, prefix):
    (tmp_path / "a.trace").write_text(
        'symtrace trace 2\nprologue(x: f32[n] as "a\u202eb"):\ncomputation:\nepilogue:\n'
        'return x: f32[n] as "c\u2066"'
    )
    for name in ("log", "select", "tm"):
        entries = ["log=a.trace", "run=a.trace"] if name == "log" else ["a.trace"]
        flags = ["--emit=manifest", "--name", name, "--header", f"{name}.hpp"]
        symtracec(*entries, *flags, cwd=tmp_path)
        assert (tmp_path / f"{name}.hpp").read_text().isascii()
    assert symtracec("a.trace", "--emit=source", cwd=tmp_path).stdout.isascii()
    (tmp_path / "main.cpp").write_text(
        '#include "log.hpp"\n#include "select.hpp"\n#include "tm.hpp"\n#include <cmath>\n'
        "auto f() { return log::load(), select::load(), tm_::load(), log(2.0); }"
    )
    flags = ["-std=c++20", "-fsyntax-only", "-Wall", "-Werror", "-I", prefix / "include"]
    succeed("g++", *flags, "main.cpp", cwd=tmp_path)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--emit=object"], "--emit object needs --name"),
        (["--header=a.h"], "--header needs --name"),
        (["--name=a-b"], "expected a C identifier such as 'a_b'"),
        (["--emit=object", "--name=a", "--weights-file"], "is for a shared library"),
        (["--sysroot=."], "there is no libc.so.6"),
    ],
)
def test_flags_that_do_not_go_together(tmp_path, demo_export, flags, words):
    assert words in refusal(2, demo_export, "-o", "a.so", *flags, cwd=tmp_path)
    assert not os.listdir(tmp_path)
