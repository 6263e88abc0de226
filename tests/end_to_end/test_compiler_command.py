"""symtracec's files, flags, messages and exit codes."""

import json
import os
import re
import shutil
import zipfile
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import symtrace
from support.compiled import (
    assert_matches_eager,
    assert_same,
    compile_file,
    export,
    rezipped,
    run_tool,
    symtracec,
)
from support.inputs import padded_text

SCHEMA = json.loads((Path(__file__).parents[2] / "schemas" / "manifest.schema.json").read_text())


@pytest.fixture
def failure(tmp_path):
    """Runs a compile that must fail, leave the old output as it was, and leave nothing behind."""
    folder = tmp_path / "out"
    folder.mkdir()
    output = folder / "model.so"
    output.write_text("old")

    def run(code, *arguments, **options):
        done = run_tool(shutil.which("symtracec"), *arguments, "-o", output, **options)
        assert done.returncode == code, done.stderr
        assert (output.read_text(), os.listdir(folder)) == ("old", ["model.so"])
        return done.stderr

    return run


def test_files_of_the_wrong_kind(tmp_path, failure, demo_library):
    path = tmp_path / "model.pt2"
    assert "No such file" in failure(2, path)
    assert "it is a folder" in failure(2, tmp_path)
    assert "a compiled library" in failure(2, demo_library)
    writers = {
        "is empty": lambda: path.write_bytes(b""),
        "text, but not a trace": lambda: path.write_text("import torch\n"),
        "Git LFS pointer": lambda: path.write_text("version https://git-lfs.github.com/spec/v1\n"),
        "a checkpoint from torch.save": lambda: torch.save({"w": torch.ones(2)}, path),
        "a safetensors file": lambda: safetensors.torch.save_file({"w": torch.ones(2)}, path),
        "a NumPy archive": lambda: np.savez(path.open("wb"), w=np.ones(2)),
    }
    for message, write in writers.items():
        write()
        assert message in failure(2, path)
    torch.jit.script(nn.ReLU()).save(path)
    broken = rezipped(path, tmp_path / "broken.pt", lambda name, data: data[: len(data) // 2])
    assert "as TorchScript" in failure(2, broken)


def test_damaged_exports(tmp_path, failure, demo_export):
    path, whole = tmp_path / "model.pt2", demo_export.read_bytes()
    for length in (3, 1000, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:length])
        assert "truncated" in failure(2, path)
    path.write_bytes(whole[:500] + bytes([whole[500] ^ 1]) + whole[501:])
    assert "does not match its checksum" in failure(2, path)

    def replacing(entry, edit):
        return rezipped(
            demo_export, path, lambda name, data: edit(data) if name.endswith(entry) else data
        )

    assert "lacks the entry" in failure(2, replacing("weight_1", lambda data: None))
    assert "does not fit in its 8 bytes" in failure(2, replacing("weight_1", lambda data: data[:8]))
    assert "not valid JSON" in failure(2, replacing("model.json", lambda data: data[:-9]))
    assert "not a valid export" in failure(
        2, replacing("model.json", lambda data: data.replace(b'"nodes"', b'"edges"'))
    )
    # The file's shapes are a check on our own.
    wrong = replacing("model.json", lambda data: data.replace(b'{"as_int": 96}', b'{"as_int": 97}'))
    assert "infers f32[batch, seq, 96], but the file records f32[batch, seq, 97]" in failure(
        3, wrong
    )
    unreadable = replacing(
        "model.json",
        lambda data: data.replace(b'"guards_code": [', b'"guards_code": ["f(L)", ').replace(
            b", ]", b"]"
        ),
    )
    assert "guard 1 of the export cannot be checked" in failure(3, unreadable)


def test_a_deflated_export_under_an_awkward_name(tmp_path, demo_export, demo_library):
    folder = tmp_path / 'a "b" $(c) é'
    folder.mkdir()
    compiled = compile_file(
        rezipped(demo_export, folder / "-x y.zip", compression=zipfile.ZIP_DEFLATED)
    )
    call = padded_text(2, 5, 100).values()
    assert_same(compiled(*call), symtrace.load(demo_library)(*call))


class Spectrum(nn.Module):
    def forward(self, x):
        torch.hash_tensor(x)  # dead, so not worth a complaint
        return torch.linalg.ldl_factor(torch.linalg.ldl_factor(x)[0])[0] + torch.linalg.eigvals(x)


def test_unsupported_operators_are_listed_together(tmp_path, failure):
    model = nn.Sequential(nn.Linear(3, 3), Spectrum())
    message = failure(3, export(tmp_path, model, (torch.randn(3, 3),)))
    assert re.search(
        r"aten.linalg_ldl_factor \(2 uses\)\n    in 1 at test_compiler_command.py:\d+\n", message
    )
    assert "aten.linalg_eigvals (1 use)" in message
    assert "hash_tensor" not in message


def test_missing_or_failing_compiler(failure, demo_export):
    assert "'no-such-c++', named by --cxx, was not found" in failure(
        1, demo_export, "--cxx", "no-such-c++"
    )
    assert "named by CXX" in failure(1, demo_export, env={"CXX": "no-such-c++"})
    assert "no C++ compiler was found" in failure(1, demo_export, env={"PATH": "/nowhere"})
    assert "exited with status 1" in failure(1, demo_export, "--cxx", "false")


def test_wrong_flags(tmp_path, failure, demo_export):
    assert "expected one of native" in failure(2, demo_export, "--target", "z80")
    assert "there is no executor 'gpu'" in failure(2, demo_export, "--executors", "cpu,gpu")
    assert "its inputs are ids, mask" in failure(2, demo_export, "--input", "x: f32[n]")
    assert "the export has i64 with 2 dimensions" in failure(
        2, demo_export, "--input", "ids: f32[n]"
    )
    assert "--help" in failure(2, demo_export, "--frobnicate")
    copy = Path(shutil.copy(demo_export, tmp_path))
    for arguments, message in [
        ([], "with -o"),
        (["-o", copy], "would be lost"),
        (["-o", copy, "--emit=trace"], "is also an input"),
        (["-o", tmp_path / "no" / "x.so"], "does not exist"),
    ]:
        done = run_tool("symtracec", copy, *arguments)
        assert (done.returncode, message in done.stderr) == (2, True)
    assert copy.read_bytes() == demo_export.read_bytes()


@pytest.mark.parametrize("flags", [["--cxx", "clang++"], ["--target", "x86-64-v2"]])
def test_other_compilers_and_targets(tmp_path, demo_export, demo_library, flags):
    if not (shutil.which("clang++") if "--cxx" in flags else os.uname().machine == "x86_64"):
        pytest.skip(f"{flags[1]} is not available here")
    assert symtracec(demo_export, "-o", tmp_path / "model.so", "--quiet", *flags).stderr == ""
    call = padded_text(3, 45, 100).values()
    assert_same(symtrace.load(tmp_path / "model.so")(*call), symtrace.load(demo_library)(*call))


def test_the_library_needs_only_the_c_library_and_exports_one_symbol(demo_library):
    needed = re.findall(
        r"NEEDED.*\[(.*?)\.so", run_tool("readelf", "--dynamic", demo_library).stdout
    )
    assert "libc" in needed
    assert set(needed) <= {"libc", "libm"}
    assert run_tool("nm", "--dynamic", "--defined-only", demo_library).stdout.split()[2::3] == [
        "symtrace_module"
    ]


def test_manifest_follows_its_schema(tmp_path, demo_export, demo_library):
    assert (
        json.loads(symtracec(demo_export, "--emit", "manifest").stdout)
        == symtrace.load(demo_library).manifest
    )
    jsonschema.validate(symtrace.load(demo_library).manifest, SCHEMA)
    model = nn.Module()
    model.count = nn.Buffer(torch.zeros(2))
    model.forward = lambda x, k, extra: ([x.add_(k), None], model.count.add_(1), k * 2, extra)
    path = tmp_path / "model.pt2"
    call = (torch.ones(2), 3, {"gain": 0.5, "mode": "a", "on": True})
    dynamic = (None, torch.export.Dim.DYNAMIC, dict.fromkeys(call[2]))
    torch.export.save(torch.export.export(model, call, dynamic_shapes=dynamic), path)
    manifest = json.loads(symtracec(path, "--emit", "manifest").stdout)
    jsonschema.validate(manifest, SCHEMA)
    assert [state["name"] for state in manifest["state"]] == ["count"]


def test_names_from_the_model_stay_text(tmp_path):
    nasty = 'x */ "); %s {} \\\n#error é ??/'

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleDict({"int */ é\\": nn.Linear(2, 2)})

        def forward(self, template, errno, mode):
            return {nasty: self.layers["int */ é\\"](template["a */ b"]) + errno, "mode": mode}

    model, call = Model(), ({"a */ b": torch.randn(2)}, torch.randn(2), nasty)
    assert_matches_eager(compile_file(export(tmp_path, model, call)), model, *call)


def test_generated_source_names_its_kernels_and_shares_them(tmp_path):
    model = nn.Sequential(*(nn.Sequential(nn.Linear(8, 8), nn.GELU()) for _ in range(5)))
    source = symtracec(export(tmp_path, model, (torch.randn(3, 8),)), "--emit", "source").stdout
    assert source.count("small_products<float>(workers") == 5
    assert source.count("\n// linear + gelu in ") == 1


def test_a_library_does_not_replace_a_model(tmp_path, demo_export):
    (other := tmp_path / "other.pt2").write_text("kept")
    done = run_tool("symtracec", demo_export, "-o", other)
    assert done.returncode == 2 and "would be lost" in done.stderr
    assert other.read_text() == "kept"
