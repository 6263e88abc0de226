"""Kernels and whole models on the CUDA back end: their results, launches and machine code."""

import os
import shutil
import subprocess

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import nn
from torch.export import Dim

from support.compiled import (
    assert_matches_eager,
    assert_same,
    compile_file,
    compile_model,
    export,
    run_tool,
    symtracec,
)
from support.small_models import bert, export_image_model, export_text_model, llama, resnet, text

EXECUTORS = pytest.mark.parametrize("executors", ["cublas,cudnn,cuda", "cuda"])
LAUNCHES = ["cuLaunchKernel", "cublasLtMatmul"]


@EXECUTORS
@pytest.mark.parametrize("build", [bert, llama])
def test_transformers(tmp_path, cuda, build, executors):
    model = build()
    compiled = compile_file(export_text_model(tmp_path, model), *cuda, "--executors", executors)
    for size in [(1, 1), (3, 77), (3, 77), (3, 77)]:  # the last two replay graphs
        assert_matches_eager(compiled, model, **text(*size))


@EXECUTORS
def test_resnet(tmp_path, cuda, executors):
    model = resnet()
    path = export_image_model(tmp_path, model)
    compiled = compile_file(path, *cuda, "--executors", executors, "--drop-guard=all")
    for size in [(1, 3, 64, 48), (3, 3, 37, 51)]:
        assert_matches_eager(compiled, model, torch.randn(size))


@EXECUTORS
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_tiles_of_each_type(tmp_path, cuda, dtype, executors):
    linear, filters = nn.Linear(40, 70).to(dtype), nn.Conv2d(4, 9, 3, padding=1).to(dtype)

    def model(q, k, v, mask):
        attend = F.scaled_dot_product_attention
        return (
            attend(q, k, v, mask, enable_gqa=True),
            attend(q, k, v, is_causal=True, enable_gqa=True),
            linear(q).relu(),
            q[:, :2] @ k.mT,
            filters(q),
        )

    def call(queries, keys):
        mask = torch.rand(2, 1, queries, keys) < 0.7
        mask[0, 0, 0] = False
        sizes = [(4, queries), (2, keys), (2, keys)]
        return *(torch.randn(2, *size, 40).to(dtype) for size in sizes), mask

    n, m = Dim.DYNAMIC, Dim.DYNAMIC
    dynamic = ({2: n}, {2: m}, {2: m}, {2: n, 3: m})
    compiled = compile_model(tmp_path, model, call(5, 9), dynamic, *cuda, "--executors", executors)
    for size in [(1, 70), (67, 131)]:
        assert_matches_eager(compiled, model, *call(*size))


def test_a_bert_layer_takes_at_most_nine_launches(tmp_path, cuda, emulator):
    def launches(layers):
        compiled = compile_file(export_text_model(tmp_path, bert(num_hidden_layers=layers)), *cuda)
        return sum(emulator.count(LAUNCHES, lambda: compiled(**text(2, 9))))

    assert 0 < launches(3) - launches(2) <= 9


def test_embedding_and_normalising_take_one_launch(tmp_path, cuda, emulator):
    table = torch.randn(50, 5120)

    def model(ids):
        return F.normalize(F.embedding(ids, table), dim=-1)

    ids = torch.randint(50, (2, 3))
    compiled = compile_model(tmp_path, model, (ids,), ({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},), *cuda)
    assert emulator.count(LAUNCHES, lambda: assert_matches_eager(compiled, model, ids)) == [1, 0]


@pytest.mark.parametrize("kind", ["bert", "llama in bf16", "resnet"])
def test_nvrtc_compiles_without_spills(tmp_path, kind):
    if kind == "resnet":
        path = export_image_model(tmp_path, resnet())
    else:
        path = export_text_model(tmp_path, bert() if kind == "bert" else llama().bfloat16())
    done = run_tool("symtracec", path, "-o", tmp_path / "a.so", "--target=cuda", "--executors=cuda")
    if "needs NVRTC" in done.stderr:
        pytest.skip("NVRTC is not installed")
    assert done.returncode == 0, done.stderr
    assert "spill" not in done.stderr
    assert "sm_80, sm_90" in run_tool("symtrace-run", tmp_path / "a.so", "--info").stdout


class Mixture(nn.Module):
    """Has one of each kind of kernel."""

    def __init__(self):
        super().__init__()
        self.table, self.linear = nn.Embedding(20, 24), nn.Linear(24, 35)
        self.filters = nn.Conv2d(2, 3, 3)

    def forward(self, ids):
        x = F.layer_norm(self.table(ids), [24])
        y = F.scaled_dot_product_attention(x[None], x[None], x[None], is_causal=True)
        counts = torch.zeros(20).index_add(0, ids[0], x[0, :, 0])
        parts = (self.linear(y).softmax(-1), self.filters(y), x.cumsum(1), x.sort()[0], counts)
        return torch.cat([part.flatten() for part in (*parts, x[ids > 9])])


def run_under(tmp_path, flags, prefix, environment):
    model = Mixture()
    path = export(tmp_path, model, (torch.randint(20, (2, 7)),), ({1: Dim.DYNAMIC},))
    library, given, results = (
        tmp_path / "a.so",
        tmp_path / "a.safetensors",
        tmp_path / "b.safetensors",
    )
    symtracec(path, "-o", library, *flags)
    for length in (5, 67):
        ids = torch.randint(20, (2, length))
        save_file({"ids": ids}, given)
        command = ["symtrace-run", library, "--input", given, "--output", results]
        done = run_tool(*prefix, *command, env=os.environ | environment)
        assert done.returncode == 0, done.stdout + done.stderr
        assert_same(*load_file(results).values(), model(ids).detach())


@EXECUTORS
def test_under_address_sanitizer(tmp_path, cuda, emulator, executors, monkeypatch):
    monkeypatch.setenv("EMULATOR_FLAGS", "-fsanitize=address --param=asan-stack=0")
    sanitizer = subprocess.check_output(["g++", "-print-file-name=libasan.so"], text=True).strip()
    environment = {"LD_PRELOAD": f"{sanitizer} libstdc++.so.6", "ASAN_OPTIONS": "detect_leaks=0"}
    run_under(tmp_path, [*cuda, "--executors", executors], [], environment)


@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck"])
def test_under_compute_sanitizer(tmp_path, request, cuda, tool):
    if not request.config.getoption("gpu"):
        pytest.skip("it needs --gpu")
    if not shutil.which("compute-sanitizer"):
        pytest.skip("compute-sanitizer is not installed")
    prefix = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
    run_under(tmp_path, [*cuda, "--executors=cuda"], prefix, {})
