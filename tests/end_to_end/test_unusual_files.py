"""Archives from other tools and later releases, files that are no export, and the limits."""

import json
import struct
import zipfile

import numpy as np
import pytest
import torch
from torch import nn, randn
from torch.export import Dim

import symtrace
from support.compiled import (
    assert_matches_eager,
    compile_file,
    export,
    inputs,
    refusal,
    rezipped,
    run_tool,
    script,
    symtracec,
)


def edited(source, folder, edit):
    def change(name, data):
        if not name.endswith("models/model.json"):
            return data
        edit(program := json.loads(data))
        return json.dumps(program)

    return rezipped(source, folder / "edited.pt2", change)


def computation(path):
    return symtracec(path, "--emit=trace").stdout.partition("prologue")[2]


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_zip64_sizes_and_offsets(tmp_path, demo_export, monkeypatch, method):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    with open(path := tmp_path / "far.pt2", "wb") as file:
        file.write(b"PK\3\4")
        file.seek(5 << 30)  # a hole, which takes no room
        rezipped(demo_export, file, compression=method)
    monkeypatch.undo()
    assert computation(path) == computation(demo_export)


def test_other_ways_to_zip(tmp_path, demo_export):
    path = rezipped(demo_export, tmp_path / "a.pt2", compression=zipfile.ZIP_BZIP2)
    assert "a method other than deflate" in refusal(2, path, "--emit=trace")
    with zipfile.ZipFile(demo_export) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name.replace("/", "\\"), old.read(name))
    assert computation(path) == computation(demo_export)


def test_a_newer_schema(tmp_path, demo_export):
    def newer(value, **version):
        def edit(program):
            program["schema_version"] |= version
            program["graph_module"]["graph"]["nodes"][0]["rounding"] = value

        return edited(demo_export, tmp_path, edit)

    assert computation(newer(None, minor=99)) == computation(demo_export)
    assert "the field 'rounding'" in refusal(3, newer("up", minor=99), "--emit=trace")
    assert "upgrade symtrace" in refusal(3, newer(None, major=9), "--emit=trace")


def test_what_is_no_finished_export_is_named(tmp_path):
    with zipfile.ZipFile(package := tmp_path / "package.pt2", "w") as archive:
        archive.writestr("model/data/aotinductor/model/a.so", b"")
    assert "an AOTInductor package" in refusal(2, package, "--emit=trace")
    (onnx := tmp_path / "a.ort").write_bytes(b"\x14\0\0\0ORTM\0\0")
    assert "ONNX Runtime's own format" in refusal(2, onnx, "--emit=trace")
    path = export(tmp_path, nn.Linear(2, 2, device="meta"), (randn(3, 2, device="meta"),))
    assert "on the meta device" in refusal(2, path, "--emit=trace")
    for layer in (nn.BatchNorm1d(2), nn.Dropout()):
        for trains in (False, True):
            path = export(tmp_path, layer.train(trains), (randn(3, 2),))
            summary = symtracec(path, "--emit=trace", "-o", tmp_path / "a.trace").stderr
            assert ("call model.eval()" in summary) == trains


def test_a_damaged_torchscript_weight(tmp_path):
    model = nn.Linear(4, 1)
    whole = (path := script(tmp_path, model)).read_bytes()
    weight = model.weight.detach().numpy().tobytes()
    path.write_bytes(whole.replace(weight, weight[::-1]))
    assert "checksum" in refusal(2, path, *inputs("input: f32[n, 4]"), "--emit=trace")


@pytest.mark.parametrize("key", ["_base", "two\nlines \x01\u2028é", "'both' \"kinds\"\\"])
def test_a_guard_on_an_awkward_key(tmp_path, key):
    def model(named):
        return named[key] + (1 if named[key].size(0) % 2 == 0 else -1)

    path = export(tmp_path, model, ({key: randn(4)},), ({key: {0: Dim.AUTO}},))
    compiled = compile_file(path)
    assert_matches_eager(compiled, model, {key: randn(6)})
    with pytest.raises(symtrace.InputError, match="guard"):
        compiled({key: randn(3)})


def trace_of(computation, prologue="x: f32[n], p: float", epilogue="return x: f32[n]"):
    return (
        f"symtrace trace 1\nprologue({prologue}):\ncomputation:\n{computation}\n"
        f"epilogue:\n{epilogue}\n"
    )


DOUBLING = "g0 = p\n" + "".join(f"g{i + 1} = g{i} + p / g{i}\n" for i in range(10))
BRANCH = "branch(condition=p > 0.0)\nregion():\n"
WIDE = " * ".join(f"(1 + n // {prime})" for prime in (2, 3, 5, 7, 11, 13, 17, 19, 23, 29))
FAULTY_TRACES = {
    "operations deep": trace_of("q = p" + " + 1.0" * 100_000),
    "parts": trace_of(DOUBLING + "q = g10" + " + g10" * 200),
    "factors": trace_of("m = ((n**63)**63)**63"),
    "multiplied out": trace_of(f"m = {WIDE}\nk = m * m"),
    "nested too deeply": trace_of("m = " + "(" * 401 + "n" + ")" * 401),
    "nested more than 64": trace_of(BRANCH * 65),
    "16": trace_of("", "x: f32[n], y: f32[" + "1, " * 16 + "1]"),
    "reserved word": trace_of("true = n + 5"),
    "two inputs are called": trace_of("", "x: f32[n], k: int, k: int"),
    "negative": trace_of("", "x: f32[n], y: f32[-1]"),
    "no input or state": trace_of("y: f32[n] = exp(x)", epilogue="store y = x"),
    "'trips': got 2.5, expected an integer": trace_of(
        "for(counter=i, trips=2.5)\nregion():\nyield()"
    ),
    "'start': got 0.5": trace_of("y: f32[1] = slice(x, axis=0, start=0.5, length=1, step=1)"),
    "no input determines": trace_of("", "x: f32[n*m]", "return x: f32[n*m]"),
}


@pytest.mark.parametrize("words", FAULTY_TRACES)
def test_a_faulty_trace_is_named(tmp_path, words):
    (path := tmp_path / "a.trace").write_text(FAULTY_TRACES[words])
    assert words in refusal(2, path, "--emit=source", timeout=60).replace(str(path), "")


def test_just_within_the_limits(tmp_path):
    text = trace_of("m = " + "(" * 399 + "n" + ")" * 399, 'x: f32[n], p: float = p as "ps.0"')
    (path := tmp_path / "a.trace").write_text(text)
    assert 'as "ps.0"' in computation(path)


def test_deep_json_inside_other_files(tmp_path, demo_export, demo_library):
    deep = "[" * 200_000 + "]" * 200_000

    def edit(program):
        program["graph_module"]["module_call_graph"][0]["signature"]["out_spec"] = deep

    assert "nested more than" in refusal(2, edited(demo_export, tmp_path, edit), "--emit=trace")
    header = f'{{"a": {{"dtype": "F32", "shape": {deep}}}}}'.encode()
    (path := tmp_path / "a.safetensors").write_bytes(struct.pack("<Q", len(header)) + header)
    done = run_tool("symtrace-run", demo_library, "--input", path)
    assert (done.returncode, "nested more than" in done.stderr) == (2, True)


def test_complex_arrays_in_safetensors(tmp_path):
    z = torch.randn(3, dtype=torch.complex64)
    compile_file(export(tmp_path, lambda output: output * 2, (z,)))
    np.save(tmp_path / "z.npy", z.numpy())
    for given, result in [("z.npy", "a.safetensors"), ("a.safetensors", "b.npy")]:
        flags = ["--input", f"output={given}", "--output", result]
        assert run_tool("symtrace-run", "model.so", *flags, cwd=tmp_path).returncode == 0
    np.testing.assert_array_equal(np.load(tmp_path / "b.npy"), z.numpy() * 4)


def test_a_library_of_a_newer_format(tmp_path):
    source = tmp_path / "newer.c"
    source.write_text("const unsigned symtrace_module[64] = {99};")
    assert run_tool("cc", "-shared", source, "-o", tmp_path / "newer.so").returncode == 0
    with pytest.raises(symtrace.Error, match=r"format version 99.*upgrade symtrace"):
        symtrace.load(tmp_path / "newer.so")
