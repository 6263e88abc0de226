"""What goes to cuBLASLt and cuDNN, and what happens where cuDNN has no engine."""

import gc
import os
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn
from torch.export import Dim

from support.compiled import (
    assert_matches_eager,
    assert_same,
    compile_file,
    compile_model,
    export,
    run_tool,
    succeed,
    symtracec,
)
from support.gpu_kernels import BF16, Residual, attend, heads

ANY = Dim.DYNAMIC
CALLS = ["cudnnBackendExecute", "cudnnConvolutionForward"]


class Block(nn.Module):
    """Has each form of a tail, and a sum of two convolutions."""

    def __init__(self):
        super().__init__()
        self.first = nn.Conv2d(3, 8, 3, stride=2)
        self.residual = Residual(8)
        self.left, self.right = nn.Conv2d(8, 6, 1), nn.Conv2d(8, 6, 3, 1, 2, 2, groups=2)

    def forward(self, x):
        x = self.residual(self.first(x).relu())
        return self.left(x) + self.right(x)


def has_real_cudnn():
    return "libcudnn_graph.so.9" in run_tool("/sbin/ldconfig", "-p").stdout


@pytest.fixture
def on_emulator(request, cuda):
    """None on a GPU, where only the results can be checked."""
    if request.config.getoption("gpu"):
        yield None
        return
    emulator = request.getfixturevalue("emulator")
    gc.collect()
    live = emulator["live"]
    with emulator.setting("asks_real_cudnn", has_real_cudnn()):
        yield emulator
    gc.collect()
    assert emulator["live"] == live


@pytest.mark.parametrize("dtype", [torch.float32, BF16])
def test_a_convolution_takes_its_norm_residual_and_relu(
    tmp_path, cuda, on_emulator, dtype, monkeypatch
):
    model, image = Block().to(dtype), randn(2, 3, 15, 11).to(dtype)
    path = export(tmp_path, model, (image,), ({0: ANY},))
    plan = symtracec(path, "--emit=plan", *cuda).stdout.split("\nplan of")[0]
    assert (plan.count("= cudnn.conv("), plan.count("= cuda.loops(")) == (4, 2)  # two layouts
    compiled = compile_file(path, *cuda)
    image[1, 0, 0, 0] = torch.nan

    def check(images=image):
        assert_matches_eager(compiled, model, images)

    for _ in range(3):
        check()
    if on_emulator:
        assert on_emulator["tf32"] == (dtype == BF16)
        assert on_emulator.count(CALLS, lambda: check(image[1:])) == [
            4 + 2,
            0,
        ]  # each ReLU is tried
        assert on_emulator.count(CALLS, lambda: check(image[1:])) == [4, 0]
        monkeypatch.setenv("SYMTRACE_CUDA_LOG", str(log := tmp_path / "log"))
        trials = 2 if dtype == torch.float32 else 4  # bf16 may use the tensor cores' engine too
        with on_emulator.setting("dnn_drops_nan", 1):
            assert on_emulator.count(CALLS, lambda: check(image[[0, 1, 1]])) == [2 + trials, 2]
            assert log.read_text().count(f"with a ReLU: no engine ({trials // 2} lost a NaN)") == 2
            with on_emulator.setting("has_strict_engine", 1):
                assert on_emulator.count(CALLS, lambda: check(image[[1] * 5])) == [4 + trials, 0]
            assert log.read_text().count("with a ReLU: engine 5") == 2
        with on_emulator.setting("has_dnn_engines", 0):
            assert on_emulator.count(CALLS, lambda: check(image.repeat(2, 1, 1, 1))) == [0, 4]


def test_attention_goes_to_cudnn_where_it_has_an_engine(tmp_path, cuda, on_emulator):
    path = export(tmp_path, attend, heads(5, 9, BF16), ({2: ANY},) * 3)
    plan = symtracec(path, "--emit=plan", *cuda).stdout
    assert "= cudnn.attention(" in plan and "given key_2 <= " in plan
    compiled = compile_file(path, *cuda)

    def check(queries, keys):
        assert_matches_eager(compiled, attend, *heads(queries, keys, BF16))

    if not on_emulator:
        for size in [(70, 70), (64, 90), (1, 70), (300, 300), (70, 70)]:
            check(*size)
        return

    def count(*size):
        names = ["cudnnBackendExecute", "dnn_plans", "dnn_kernel_caches"]
        return on_emulator.count(names, lambda: check(*size))

    assert [count(70, 70), count(70, 70), count(64, 90)] == [[1, 1, 1], [1, 0, 0], [1, 1, 0]]
    assert count(3, 70) == count(70, 9) == [0, 0, 0]
    for name, value in [("has_dnn_engines", 0), ("cudnn_version", 91001)]:
        with on_emulator.setting(name, value):
            assert count(65, 65 + value % 2) == [0, 0, 0]


ASK_REAL_HEURISTICS = """
import sys, torch, symtrace
from support.emulator import Emulator
emulator = Emulator()
emulator["asks_real_cudnn"] = emulator["asks_real_heuristics"] = 1
symtrace.load(sys.argv[1])(*torch.load(sys.argv[2]))
print(emulator["graphs_with_real_engines"], emulator["graphs_without_real_engines"])
"""


@pytest.mark.slow
def test_the_real_cudnn_has_engines_for_the_graphs_on_an_h100(tmp_path, cuda, emulator):
    """It offers attention only if it finds a driver, for which the toolkit's stub will do."""
    stub = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "lib64/stubs/libcuda.so"
    if not (has_real_cudnn() and stub.exists()):
        pytest.skip("cuDNN or the CUDA Toolkit is not installed")
    (tmp_path / "libcuda.so.1").symlink_to(stub)
    wide, narrow = Residual(16), Residual(16).to(BF16)

    def model(image, query, key, value):
        plain = F.scaled_dot_product_attention(query, query, query)
        return wide(image), narrow(image.to(BF16)), attend(query, key, value), plain

    torch.save(call := (randn(2, 16, 9, 9), *heads(70, 90, BF16)), tmp_path / "call.pt")
    symtracec(export(tmp_path, model, call), "-o", tmp_path / "a.so", *cuda)
    paths = {"LD_LIBRARY_PATH": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", ASK_REAL_HEURISTICS, tmp_path / "a.so", tmp_path / "call.pt"]
    assert succeed(*command, env=os.environ | paths).stdout.split() == ["4", "0"]


@pytest.mark.slow
def test_plans_are_forgotten_when_there_are_many(tmp_path, cuda, emulator):
    model = nn.Sequential(*(nn.Conv1d(2, 2, 1, padding=1) for _ in range(8)))
    compiled = compile_model(tmp_path, model, (randn(1, 2, 5),), ({2: ANY},), *cuda)
    compiled(randn(1, 2, 1100))  # so that the arena stays where it is, and graphs recur
    live = emulator["live"]
    for length in [2, 2, 2, *range(3, 1100, 7), 2, 2, 2]:
        assert_same(compiled(x := randn(1, 2, length)), model(x).detach())
    assert emulator["live"] - live < 12 * 500


def test_the_libraries_are_rows_that_can_lose(tmp_path, cuda):
    linear = nn.Linear(64, 64).to(BF16)

    def model(query, key, value):
        return attend(linear(query), key, value)

    def plan(queries, *flags):
        path = export(tmp_path, model, heads(queries, 90, BF16))
        return symtracec(path, "--emit=plan", *cuda, *flags).stdout

    assert "= cublas.matmul(" in (usual := plan(70)) and "= cudnn.attention(" in usual
    assert "= cuda.attention(" in plan(1)
    chosen = plan(70, "--kernel=cuda.gemm", "--kernel=cuda.attention")
    assert "= cuda.gemm(" in chosen and "= cuda.attention(" in chosen
