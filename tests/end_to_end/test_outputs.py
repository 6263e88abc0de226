"""No command loses a file that it was not asked to replace, or hides a dependency."""

import os
import shutil
import subprocess

import pytest

from support.compiled import refusal, run_tool, succeed, symtracec


@pytest.mark.parametrize(
    "flags",
    [
        "-o a.so --name a --header a.pt2",
        "-o a.so --depfile ./a.pt2",
        "-o same --name a --header same",
        "-o a.so --weights-file --depfile a.so.weights",
    ],
)
def test_outputs_are_apart_from_inputs_and_each_other(tmp_path, demo_export, flags):
    shutil.copy(demo_export, tmp_path / "a.pt2")
    assert "name another file" in refusal(2, "a.pt2", *flags.split(), cwd=tmp_path)
    assert os.listdir(tmp_path) == ["a.pt2"]
    assert (tmp_path / "a.pt2").read_bytes() == demo_export.read_bytes()


def test_files_that_are_read_less_plainly(tmp_path, demo_export):
    def run(*command):
        return run_tool(*command, cwd=tmp_path)

    shutil.copy(demo_export, tmp_path / "a.pt2")
    symtracec("a.pt2", "--emit=trace", "-o", "a.trace", cwd=tmp_path)
    symtracec("a.pt2", "--weights-file", "-o", "a.so", cwd=tmp_path)
    (tmp_path / "k.safetensors").write_text("a checkpoint")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    rebuild = ["symtracec", "a.so.weights", "--load-weights", "k.safetensors", "-o"]
    assert "is also an input" in run("symtracec", "a.trace", "--emit=source", "-o", "a.pt2").stderr
    assert "is also an input" in run(*rebuild, "k.safetensors").stderr
    assert "is a library" in run(*rebuild, "a.so").stderr
    assert "--target has no effect" in run(*rebuild, "b.weights", "--target=cuda").stderr
    assert "also an input" in run("symtrace-run", "a.so", "--random", "--chrome-trace=a.so").stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_link_to_a_descriptor_is_written_through(tmp_path, demo_export):
    (link := tmp_path / "out").symlink_to("/proc/self/fd/1")
    with open(tmp_path / "log", "w") as log:
        subprocess.run(
            ["symtracec", demo_export, "--emit=trace", "-o", link], stdout=log, check=True
        )
    assert link.is_symlink()
    assert (tmp_path / "log").read_text().startswith("symtrace trace")


def test_a_closed_pipe_leaves_no_temporary_files(tmp_path, demo_export):
    reader, writer = os.pipe()
    os.close(reader)
    command = ["symtracec", demo_export, "--emit=trace", "-o", tmp_path / "a", "--print-stages"]
    subprocess.run(command, stderr=writer, check=False)
    os.close(writer)
    assert os.listdir(tmp_path) == ["a"]


@pytest.mark.parametrize("name", ["lr=0.1.pt2", "model (1) #2 $x: 50%.pt2"])
def test_make_follows_an_awkward_name(tmp_path, demo_export, name):
    model = shutil.copy(demo_export, tmp_path / name)
    symtracec(f"./{name}", "--emit=trace", "-o", "a", "--depfile", "a.d", cwd=tmp_path)
    (tmp_path / "Makefile").write_text("a:\n\t@echo remade\ninclude a.d\n")
    assert "remade" not in succeed("make", cwd=tmp_path).stdout
    os.utime(model, (2**32, 2**32))
    assert "remade" in succeed("make", cwd=tmp_path).stdout


@pytest.mark.parametrize("name", ["a;date;", "a|b", "a[1]", "a(b)"])
def test_a_name_that_make_would_misread(tmp_path, demo_export, name):
    model = shutil.copy(demo_export, tmp_path / name)
    flags = ["--emit=trace", "-o", tmp_path / "a", "--depfile", tmp_path / "a.d"]
    assert "Make cannot name the file" in refusal(2, model, *flags)
