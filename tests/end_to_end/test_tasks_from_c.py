"""A C program, built against an install, gets from a folder what Python gets."""

import json
import os
import re
import shlex
import shutil
from pathlib import Path

import numpy as np

import symtrace
from conftest import ROOT
from support.compiled import succeed

RUNNER = Path(__file__).with_name("tasks_runner.c")
TEXTS = ["é 東京 [MASK] 🙂", "the [MASK] radio"]
PROJECT = """cmake_minimum_required(VERSION 3.21)
project(runner C)
find_package(symtrace REQUIRED)
add_executable(runner tasks_runner.c)
target_link_libraries(runner PRIVATE symtrace::tasks pthread)
"""


def test_each_task_through_cmake(tiny, prefix, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    shutil.copy(RUNNER, tmp_path)
    succeed("cmake", "-S", tmp_path, "-B", tmp_path / "out", f"-DCMAKE_PREFIX_PATH={prefix}")
    succeed("cmake", "--build", tmp_path / "out")
    names = "sentences", "reranker", "classifier", "tagger", "masked", "detr", "wav2vec2"
    printed = succeed(tmp_path / "out" / "runner", *(tiny(name)[1] for name in names)).stdout
    found = dict(zip(names, map(json.loads, printed.splitlines()), strict=True))
    models = {name: symtrace.pretrained(tiny(name)[1]) for name in names}

    assert found["sentences"][0] == models["sentences"].encode(TEXTS).ravel().tolist()
    assert found["reranker"][0] == models["reranker"].rank(TEXTS[1], TEXTS).tolist()
    for name, place in [("classifier", ""), ("masked", "[MASK]")]:
        wanted = models[name].classify(TEXTS)[0]
        assert found[name][2] == [[*each, place, 0] for each in wanted.items()]
    assert found["tagger"][2] == [
        [each["label"], each["probability"], each["text"], 0]
        for each in models["tagger"].classify(TEXTS)[0]
    ]
    rows = (np.arange(45 * 215) ** 2 // 7).astype(np.uint8).reshape(45, 215)
    objects = models["detr"].classify(rows[:, :210].reshape(45, 70, 3), threshold=0)
    assert objects and found["detr"][2] == [
        [each["label"], each["probability"], "", each["box"][3]] for each in objects
    ]
    assert found["wav2vec2"][1] == models["wav2vec2"].generate(np.arange(3000) ** 2 % 64 / 64) != ""


def test_the_manuals_program_through_pkg_config(tiny, prefix, tmp_path):
    program = re.findall(r"```c\n(.*?)```", (ROOT / "docs" / "tasks-in-c.md").read_text(), re.S)[0]
    (tmp_path / "embed.c").write_text(program)
    environment = os.environ | {"PKG_CONFIG_PATH": str(prefix / "lib" / "pkgconfig")}
    flags = succeed("pkg-config", "--cflags", "--libs", "symtrace-tasks", env=environment).stdout
    strict = "-std=c99", "-pedantic", "-Wall", "-Werror", f"-Wl,-rpath,{prefix / 'lib'}"
    succeed("cc", *strict, tmp_path / "embed.c", *shlex.split(flags), "-o", tmp_path / "embed")
    folder = tiny("sentences")[1]
    printed = np.array(succeed(tmp_path / "embed", folder, "the storm").stdout.split(), float)
    assert np.abs(printed - symtrace.pretrained(folder).encode("the storm")).max() < 1e-5


def test_the_engine_needs_only_the_c_library_and_what_is_installed_with_it(prefix):
    library = prefix / "lib" / "libsymtrace_tasks.so"
    needed = dict(re.findall(r"(\w+)\.so\S* => (\S+)", succeed("ldd", library).stdout))
    outside = {name for name, path in needed.items() if not path.startswith(str(prefix))}
    assert "libsymtrace" in needed and outside <= {"libc", "libm", "libdl", "libpthread"}
    exported = succeed("nm", "--dynamic", "--defined-only", "-j", library).stdout.split()
    assert exported and all(name.startswith("symtrace_") for name in exported)
