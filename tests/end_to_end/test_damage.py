"""A model that is damaged, or overwritten while it is loaded, does not run."""

import ctypes
import os
import pickle
import random
import re
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import save_model
from torch import nn

import symtrace
from conftest import ROOT
from support.compiled import (
    BUILD,
    assert_matches_eager,
    compile_file,
    export,
    refusal,
    run_tool,
    succeed,
    symtracec,
)

X = torch.ones(2, 3)


def flip(path, at):
    """In a new file, so that a model that has the old one keeps it."""
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.unlink()
    path.write_bytes(data)


def linear(folder, *flags):
    folder.mkdir(exist_ok=True)
    model = nn.Linear(3, 4)
    symtracec(export(folder, model, (X,)), "-o", folder / "model.so", *flags)
    return model, folder / "model.so"


def test_any_flipped_byte_of_a_weights_file_is_found(tmp_path):
    (model, library), weights = linear(tmp_path, "--weights-file"), tmp_path / "model.so.weights"
    said = succeed("symtrace-run", library, "--check").stdout
    assert said == "the weights match their checksum\n"
    whole = weights.read_bytes()
    places = [*range(104), *random.Random(0).sample(range(104, len(whole)), 100), -1, 1 << 16]
    for at, bit in [(16, 2), *((at, 1) for at in places)]:  # the first makes it version 1
        damaged = bytearray(whole)
        damaged[at] ^= bit
        weights.write_bytes(damaged)
        with pytest.raises(symtrace.Error, match=r"model\.so\.weights"):
            symtrace.load(library)
    for flags in (["--check"], ["--random", ""]):
        done = run_tool("symtrace-run", library, *flags)
        assert (done.returncode, "do not match their checksum" in done.stderr) == (2, True)
    succeed("symtrace-run", library, "--no-check", "--random", "")
    succeed("symtrace-run", library, "--info")
    save_model(model, tmp_path / "a")
    assert "checksum" in refusal(2, weights, "--load-weights", tmp_path / "a", "-o", weights)


@pytest.mark.parametrize("count", [100, 3_000_000])  # linked, and appended afterwards
def test_damage_to_embedded_weights_is_found(tmp_path, count):
    table, library = torch.randn(count), tmp_path / "damaged.so"
    compile_file(export(tmp_path, lambda x: table[x], (torch.tensor([0]),)))
    for place, threads in [(0, 1), (count // 2, 3), (count - 4, None)]:
        whole, part = (tmp_path / "model.so").read_bytes(), table[place:][:4].numpy().tobytes()
        library.unlink(missing_ok=True)
        library.write_bytes(whole.replace(part, bytes(16)))
        symtrace.load(tmp_path / "model.so", threads)
        with pytest.raises(symtrace.Error, match=r"weights in '.*damaged\.so' are damaged"):
            symtrace.load(library, threads)
        assert symtrace.load(library, check=False)(torch.tensor([place])) == 0


def test_blocks_that_change_places_are_found(tmp_path):
    table, block = torch.randn(1 << 18), 1 << 18
    compile_file(export(tmp_path, lambda x: table[x], (torch.tensor([0]),)))
    whole, data = (tmp_path / "model.so").read_bytes(), table.numpy().tobytes()
    swapped = data[block : 2 * block] + data[:block] + data[2 * block :]
    (tmp_path / "damaged.so").write_bytes(whole.replace(data, swapped))
    with pytest.raises(symtrace.Error, match="are damaged"):
        symtrace.load(tmp_path / "damaged.so")


def xxh(name, data, *seed):
    function = getattr(ctypes.CDLL("libxxhash.so.0"), name)
    function.restype = ctypes.c_uint64
    return function(bytes(data), ctypes.c_size_t(len(data)), *map(ctypes.c_uint64, seed))


def test_the_checksums_of_both_versions_are_those_of_xxhash(tmp_path):
    table, index, block = torch.randn(200_000), torch.tensor([7]), 1 << 18
    symtracec(
        export(tmp_path, lambda x: table[x], (index,)), "--weights-file", "-o", tmp_path / "a"
    )
    data = bytearray((weights := tmp_path / "a.weights").read_bytes())
    *blocks, rest = (data[:-8][at : at + block] for at in range(0, len(data), block))
    hashes = [xxh("XXH3_64bits", each).to_bytes(8, "little") for each in blocks]
    total = sum(xxh("XXH64", each, number) for number, each in enumerate([*hashes, rest]))
    assert data[-8:] == (total % 2**64).to_bytes(8, "little")

    data[16] = 2
    weights.write_bytes(data[:-8] + xxh("XXH64", data[:-8], 0).to_bytes(8, "little"))
    assert symtrace.load(tmp_path / "a")(index) == table[7]
    flip(weights, 100_000)
    with pytest.raises(symtrace.Error, match="are damaged"):
        symtrace.load(tmp_path / "a")


def test_a_model_for_a_gpu_is_checked(tmp_path, cuda):
    model, library = linear(tmp_path, *cuda)
    flip(library, library.read_bytes().index(model.bias.detach().numpy().tobytes()))
    with pytest.raises(symtrace.Error, match=r"weights in .* are damaged"):
        symtrace.load(library)


def test_damage_to_code_is_found_and_stripping_is_none(tmp_path):
    model, library = linear(tmp_path)
    succeed("strip", library, "-o", stripped := tmp_path / "stripped.so")
    assert_matches_eager(symtrace.load(stripped), model, X)
    for path in (library, stripped):
        sections = succeed("readelf", "--sections", "--wide", path).stdout
        for name in (".text", ".rodata", ".rela.dyn", ".data.rel.ro"):
            start, size = re.search(rf" {name} +\w+ +\w+ (\w+) (\w+)", sections).groups()
            flip(shutil.copy(path, tmp_path / "a.so"), int(start, 16) + int(size, 16) // 2)
            with pytest.raises(symtrace.Error, match=r"code and constants in .* are damaged"):
                symtrace.load(tmp_path / "a.so")


LINKED = r"""
#include <cstdio>
#include "linear.h"
int main() {
  symtrace_model* model = nullptr;
  const symtrace_load_options options{.struct_size = sizeof options, .skips_check = 1};
  std::printf("%d", linear_load(&model));
  std::printf(" %d", symtrace_model_load_linked_with(symtrace_linked_linear(), &options, &model));
  std::printf(" %d", symtrace_model_check(model));
  symtrace::Context context(symtrace::Model::linked(symtrace_linked_linear(), {.check = false}));
}"""


def test_a_model_that_is_linked_in_is_checked(tmp_path):
    flags = ["--emit=object", "--name=linear", "--header", tmp_path / "linear.h"]
    model, linked = linear(tmp_path, *flags)
    (tmp_path / "main.cpp").write_text(LINKED)
    include = [f"-I{folder}/runtime/include" for folder in (ROOT, BUILD)]
    sources = ["main.cpp", linked.rename(tmp_path / "linear.o"), BUILD / "lib" / "libsymtrace.a"]
    succeed("g++", "-std=c++20", *include, *sources, "-o", "main", cwd=tmp_path)
    program = tmp_path / "main"
    assert succeed(program).stdout == "0 0 0"
    flip(program, program.read_bytes().index(model.bias.detach().numpy().tobytes()))
    program.chmod(0o755)
    assert succeed(program).stdout == "3 0 3"


@pytest.mark.parametrize("name", ["model.so", "model.so.weights"])
@pytest.mark.parametrize("how", ["copy", "same bytes", "empty", "patch"])
def test_a_file_that_is_overwritten_while_loaded(tmp_path, name, how):
    flags = ["--weights-file"] if name.endswith("weights") else []
    (model, library), path = linear(tmp_path / "a", *flags), tmp_path / "a" / name
    linear(tmp_path / "b", *flags)
    compiled, whole = symtrace.load(library), path.read_bytes()
    os.utime(path, (1, 1))  # which changes nothing
    assert_matches_eager(compiled, model, X)
    if how == "patch":
        with path.open("r+b") as file:
            file.seek(whole.index(model.bias.detach().numpy().tobytes()))
            file.write(np.float32(5).tobytes())
    else:
        other = (tmp_path / "b" / name).read_bytes()
        path.write_bytes({"copy": other, "same bytes": whole, "empty": b""}[how])
    if how == "same bytes" and flags:
        assert_matches_eager(compiled, model, X)
        return
    actions = [lambda: compiled(X), compiled.reset, lambda: pickle.dumps(compiled)]
    for action in actions if flags else [*actions, lambda: symtrace.load(library)]:
        with pytest.raises(symtrace.Error, match=f"{name}' was overwritten while it was loaded"):
            action()
