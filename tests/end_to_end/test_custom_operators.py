"""Operators from a library of the user's own, through --ops."""

import sys

import numpy as np
import pytest
import torch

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
)

SAMPLE = ROOT / "samples" / "custom_operator"
NIBBLES = BUILD / "lib" / "libnibbles.so"


def test_the_sample_runs_without_libtorch_and_checks_its_sizes(tmp_path):
    succeed(sys.executable, SAMPLE / "export.py", tmp_path)
    source = tmp_path / "compressor.pt2"
    assert "--ops" in refusal(3, source, "--emit=trace")
    compiled = compile_file(source, "--ops", NIBBLES)
    assert compiled.manifest["libraries"] == ["libnibbles.so"]
    assert "torch" not in succeed("ldd", source.with_suffix(".so")).stdout.replace(str(BUILD), "")

    def run(x):
        np.save(tmp_path / "x.npy", np.float32(x))
        flags = "--input", f"x={tmp_path}/x.npy", "--output", tmp_path / "out.npz"
        return run_tool("symtrace-run", source.with_suffix(".so"), *flags)

    assert run([[-5, 0, 0.5, 0.25]]).returncode == 0
    assert np.load(tmp_path / "out.npz")["output"].tolist() == [[0x80, 0xAC]]
    assert "sample.pack_nibbles needs x.shape[1] % 2 == 0" in run([[1, 2, 3, 4, 5]]).stderr
    assert "NaN cannot be packed" in run([[1, 2, 3, np.nan]]).stderr
    with pytest.raises(symtrace.InputError, match="% 2 == 0"):
        compiled.query(torch.zeros(2, 5))  # which runs only the prologue


KERNEL = """
#include <symtrace/ops.h>
const char* tally(const symtrace_value* in, size_t count, const DLTensor* out, size_t results) {
  if (count != 6 || results != 1 || in[3].kind != SYMTRACE_NONE) return "wrong arguments";
  float* total = in[0].as.tensor.data;
  *(float*)out[0].data = *total + in[4].as.string[0];
  *total += in[1].as.integer * in[2].as.integer + in[5].as.integer;
  return NULL;
}
const symtrace_operator all[] = {{"test::tally", "total!, sizes, none, text, on=True", NAME}};
static const symtrace_operator_table table = {SYMTRACE_OPS_VERSION, 1, all};
const symtrace_operator_table* symtrace_operators(void) { return &table; }
"""


def test_every_kind_of_argument_and_a_write(tmp_path):
    @torch.library.custom_op("test::tally", mutates_args=["total"])
    def tally(
        total: torch.Tensor, sizes: list[int], none: torch.Tensor | None, text: str, on: bool = True
    ) -> torch.Tensor:
        before = total + ord(text[0])
        total += sizes[0] * sizes[1] + on
        return before

    tally.register_fake(lambda total, *_: torch.empty_like(total))

    def model(total, x):
        return tally(total[1], list(x.shape), None, "a") + total

    def library(name):
        (tmp_path / "tally.c").write_text(KERNEL.replace("NAME", f'"{name}"'))
        flags = "-shared", "-fPIC", "-I", ROOT / "runtime" / "include"
        succeed("cc", *flags, tmp_path / "tally.c", "-o", tmp_path / f"lib{name}.so")
        return tmp_path / f"lib{name}.so"

    dynamic = None, {0: torch.export.Dim.DYNAMIC}
    source = export(tmp_path, model, (torch.ones(2), torch.ones(3, 2)), dynamic)
    compiled = compile_file(source, "--ops", library("tally"))
    assert_matches_eager(compiled, model, torch.ones(2), torch.ones(7, 2))
    assert "does not export 'typo'" in refusal(2, source, "--emit=trace", "--ops", library("typo"))
