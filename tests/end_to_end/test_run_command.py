"""symtrace-run."""

import json
import os
import re
import zipfile

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch

import symtrace
from support.compiled import compile_trace, run_tool, symtracec


def run(*arguments, code=0):
    done = run_tool("symtrace-run", *arguments)
    assert done.returncode == code, done.stderr
    return done.stderr if code else done.stdout


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    compile_trace(
        folder,
        """symtrace trace 1
        prologue(x: f32[n, 3], k: int):
        computation:
          head: f32[k, 3] = slice(x, axis=0, start=0, length=k, step=1)
          low: bf16[k, 3] = convert(head)
        epilogue:
          return head: f32[k, 3], low: bf16[k, 3], rest: int = n - k""",
    )
    return folder / "model.so"


X = np.arange(12, dtype=np.float32).reshape(4, 3)


@pytest.mark.parametrize("array", [X, np.asfortranarray(X), X.astype(">f4")])
def test_npy_in_and_npz_out(tmp_path, library, array):
    np.save(tmp_path / "x.npy", array)
    printed = run(
        library,
        "--input",
        f"x={tmp_path}/x.npy",
        "--input",
        "k=3",
        "--output",
        tmp_path / "out.npz",
    )
    assert printed.splitlines()[::2] == ["head: f32[3, 3] = 0, 1, 2, 3, 4, 5, ...", "rest: int = 1"]
    results = {name: value.tolist() for name, value in np.load(tmp_path / "out.npz").items()}
    assert results == {"head": X[:3].tolist(), "low": X[:3].tolist(), "rest": 1}


def test_named_arrays_in_and_safetensors_out(tmp_path, library):
    np.savez_compressed(tmp_path / "in.npz", x=X, k=2, labels=["cat", "dog"], notes=[{}])
    with zipfile.ZipFile(tmp_path / "in.npz", "a") as archive:
        archive.writestr("__MACOSX/._x.npy", b"\0\5\26\7")
    safetensors.numpy.save_file({"x": X, "k": np.array(2)}, tmp_path / "in.safetensors")
    for name in ("in.npz", "in.safetensors"):
        run(library, "--input", tmp_path / name, "--output", tmp_path / "out.safetensors")
        results = safetensors.torch.load_file(tmp_path / "out.safetensors")
        assert (results["low"].float().tolist(), results["rest"].item()) == (X[:2].tolist(), 2)


def test_mistakes(tmp_path, library):
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "double.npy", X.astype(np.float64))
    (tmp_path / "short.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-1])
    np.savez(tmp_path / "words.npz", x=["cat"], k=1)
    x = f"--input=x={tmp_path}/x.npy"
    for arguments, message in [
        ([x], "input 'k' is missing"),
        ([x, "--input=k=five"], "input 'k': got 'five', expected a number"),
        ([x, "--input=k=1.5"], "input 'k': got a float, expected an int"),
        ([x, x], "input 'x' is given twice"),
        (["--input=y=1"], "the model has no input 'y'; its inputs are: x, k"),
        ([f"--input=x={tmp_path}/short.npy"], "it has 47 bytes of data, and its shape needs 48"),
        (
            [f"--input=x={tmp_path}/double.npy", "--input=k=1"],
            "input 'x': got dtype f64, expected f32",
        ),
        ([x, "--input=k=1", f"--output={tmp_path}/out.npy"], "a .npy file holds one array"),
        ([f"--input={tmp_path}/words.npz"], "'x' has elements of type '<U3', which no model takes"),
        (["--random=m=3"], "the model's symbols are: n, k"),
    ]:
        assert message in run(library, *arguments, code=2)
    assert "it is not a shared library" in run(tmp_path / "x.npy", "--info", code=2)


def test_info(demo_library):
    assert "ids: i64[batch, seq]" in run(demo_library, "--info")
    assert json.loads(run(demo_library, "--info", "--json")) == symtrace.load(demo_library).manifest


def test_random_inputs_and_timing(demo_library):
    assert run(demo_library, "--random").startswith("scores: f32[2, 3] = ")
    printed = run(demo_library, "--random", "batch=3,seq=40", "--bench", "--profile")
    assert re.search(r"scores: f32\[3, 3\].*\nmedian [\d.]+ ms", printed)
    assert re.search(r"% +[\d.]+ +[\d.]+  linear \+ gelu in mlp.0", printed)
    assert run(demo_library, "--random", "seq=600", code=2) == (
        "input 'ids', dimension 1: got 600, expected at most 512 (seq, the exported range)\n"
    )


@pytest.mark.parametrize("shape", [b")", b"", b"7"])
def test_an_npy_header_whose_shape_is_no_tuple(tmp_path, demo_library, shape):
    header = b"{'descr': '<i8', 'fortran_order': False, 'shape': " + shape
    (tmp_path / "a.npy").write_bytes(b"\x93NUMPY\x01\x00" + bytes([len(header), 0]) + header)
    done = run_tool("symtrace-run", demo_library, "--input", f"ids={tmp_path / 'a.npy'}")
    assert (done.returncode, "its shape is not a tuple" in done.stderr) == (2, True)


@pytest.mark.parametrize("flags", [[], ["--weights-file"]])
def test_info_describes_a_library_for_another_cpu(tmp_path, demo_export, flags):
    symtracec(demo_export, "-o", library := tmp_path / "a.so", *flags)
    manifest = run_tool("symtrace-run", library, "--info", "--json").stdout
    # Makes it a library for the other family of processors.
    symbols = run_tool("nm", "--dynamic", library).stdout
    sections = run_tool("readelf", "--sections", "--wide", library).stdout
    address, offset = re.search(r"\.data\.rel\.ro +\w+ +(\w+) (\w+)", sections).groups()
    module = int(re.search(r"(\w+) \w symtrace_module", symbols)[1], 16)
    data, is_x86 = bytearray(library.read_bytes()), os.uname().machine == "x86_64"
    data[module - int(address, 16) + int(offset, 16) + 4] = 3 if is_x86 else 0
    data[18] = 183 if is_x86 else 62
    (other := tmp_path / "other.so").write_bytes(data)
    done = run_tool("symtrace-run", other, "--info")
    assert (done.returncode, done.stdout.splitlines()[1]) == (0, "this CPU cannot run it")
    assert "input    ids: i64[batch, seq]" in done.stdout
    assert run_tool("symtrace-run", other, "--info", "--json").stdout == manifest
    assert "built for another processor" in run_tool("symtrace-run", other, "--random", "").stderr
