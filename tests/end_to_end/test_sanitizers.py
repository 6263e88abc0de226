"""Models and the runtime under AddressSanitizer, UBSan and ThreadSanitizer."""

import os
from pathlib import Path

import pytest

from support.compiled import BUILD, run_tool, succeed, symtracec
from support.small_models import export_image_model, export_text_model, llama, mobilenet, resnet

pytestmark = pytest.mark.slow
with_each_sanitizer = pytest.mark.parametrize(
    ("sanitizer", "library"), [("address", "libasan.so"), ("thread", "libtsan.so")]
)


def found(library):
    return succeed("g++", f"-print-file-name={library}").stdout.strip()


def compiler(path, edit="", flags=""):
    """A C++ compiler that first runs a sed script on the model's source, and adds flags."""
    path.write_text(
        f"""#!/bin/sh
for word; do case $word in *.o.cpp) sed -i -E '{edit}' "$word";; esac; done
case "$*" in *.cpp*) exec g++ "$@" {flags};; esac
exec g++ "$@"
"""
    )
    path.chmod(0o755)
    return path


def test_sanitize_sees_a_write_past_a_buffer_in_the_arena(tmp_path, demo_export):
    preload = f"{found('libasan.so')} {found('libubsan.so')}"
    environment = os.environ | {"LD_PRELOAD": preload, "ASAN_OPTIONS": "detect_leaks=0"}
    library = tmp_path / "a.so"
    symtracec(demo_export, "-o", library, "--sanitize")
    succeed("symtrace-run", library, "--random", "batch=3,seq=45", env=environment)
    assert "needs libasan.so" in run_tool("symtrace-run", library, "--info").stderr

    ends_buffers_early = compiler(tmp_path / "c++", "s/fence.hold.slot[0-9]+,/& -4 +/")
    symtracec(demo_export, "-o", library, "--sanitize", "--cxx", ends_buffers_early)
    done = run_tool("symtrace-run", library, "--random", "batch=3,seq=45", env=environment)
    assert "ERROR: AddressSanitizer" in done.stderr


def sanitized_runtime(folder, sanitizer, library, targets=("symtrace",)):
    """Builds the runtime with a sanitizer, and gives a function that runs a command over it."""
    options = ["-GNinja", "-DSYMTRACE_COMPILER=OFF", f"-DSYMTRACE_SANITIZE={sanitizer}"]
    options += ["-DSYMTRACE_TASKS=ON"] * ("symtrace_tasks" in targets)
    succeed("cmake", "-S", Path(__file__).parents[2], "-B", folder, *options)
    succeed("cmake", "--build", folder, "--target", *targets)
    libraries = [found(library), *(f"{folder}/lib/lib{target}.so" for target in targets)]
    preload = f"LD_PRELOAD={' '.join(libraries)}"
    # A sanitizer may find its address ranges taken if they are randomised.
    return lambda *command: run_tool("setarch", "-R", "env", preload, *command)


@with_each_sanitizer
def test_the_runtime_is_clean(tmp_path, sanitizer, library):
    """Its tests cancel and trim under load. ThreadSanitizer cannot follow a fork."""
    watched = sanitized_runtime(tmp_path, sanitizer, library)
    done = watched(BUILD / "tests" / "test_runtime", "~[fork]~[long]")
    assert done.returncode == 0, done.stdout + done.stderr


@with_each_sanitizer
def test_the_task_engine_is_clean_in_a_soak(tmp_path, tiny, sanitizer, library):
    watched = sanitized_runtime(tmp_path, sanitizer, library, ["symtrace", "symtrace_tasks"])
    done = watched(BUILD / "tests" / "soak", tiny("llama")[1], "20")
    assert done.returncode == 0, done.stderr


def test_threads_do_not_race(tmp_path):
    watched = sanitized_runtime(tmp_path, "thread", "libtsan.so")

    # --sanitize has the kernels built from source, and these flags change the sanitizer.
    flags = "-fno-sanitize=all -fsanitize=thread"
    library, watching = tmp_path / "a.so", compiler(tmp_path / "c++", flags=flags)

    def run(source, sizes, *flags):
        symtracec(source, "-o", library, "--sanitize", "--cxx", watching, *flags)
        return watched("symtrace-run", library, "--random", sizes, "--threads=4")

    images = ["--drop-guard=all", "--input=pixel_values: f32[n, 3, h, w]"]
    for model in (resnet(), mobilenet()):
        done = run(export_image_model(tmp_path, model), "n=4,h=120,w=100", *images)
        assert done.returncode == 0, done.stderr
    source = export_text_model(tmp_path, llama())
    done = run(source, "batch=8,seq=190")
    assert done.returncode == 0, done.stderr

    shares_a_counter = "s/^.*const Block& block.*[{]$/& static volatile int n; n = n + 1;/"
    compiler(watching, shares_a_counter, flags)
    assert "ThreadSanitizer: data race" in run(source, "batch=8,seq=190").stderr
