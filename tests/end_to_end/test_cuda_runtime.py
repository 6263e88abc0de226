"""Calls of a CUDA model: tensors on the GPU, streams, graphs, and what can go wrong."""

import gc
import os
from ctypes import byref, c_void_p

import pytest
import torch
from torch import nn
from torch.export import Dim

import symtrace
from support.compiled import (
    assert_matches_eager,
    assert_same,
    compile_file,
    compile_model,
    export,
    rezipped,
    run_tool,
    symtracec,
)

N = Dim("n")


class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(*(nn.Sequential(nn.Linear(8, 8), nn.Tanh()) for _ in range(4)))
        self.requires_grad_(False)

    def forward(self, x):
        return self.layers(x)


@pytest.fixture
def stack():
    return Stack()


@pytest.fixture
def exported(tmp_path, stack):
    return export(tmp_path, stack, (torch.randn(3, 8),), ({0: N},))


@pytest.fixture
def library(tmp_path, exported, cuda):
    symtracec(exported, "-o", tmp_path / "stack.so", *cuda)
    return tmp_path / "stack.so"


def test_tensors_on_the_gpu_pass_in_place_and_nothing_waits(library, stack, emulator):
    compiled = symtrace.load(library)
    compiled(torch.randn(9, 8))
    for x in (torch.randn(5, 8), torch.randn(8, 5).T, torch.randn(41)[1:].view(5, 8)):
        given = emulator.upload(x)
        before = emulator["uploaded_bytes"], emulator["kernels_run"]
        result = compiled(given)
        assert (emulator["uploaded_bytes"], emulator["kernels_run"]) == before
        assert_same(emulator.download(result), stack(x))
    with pytest.raises(symtrace.InputError, match="input 'x': got a tensor on CUDA device 1"):
        compiled(emulator.upload(x, device=1))


def test_work_goes_on_the_stream_of_the_caller(library, stack, emulator, monkeypatch):
    compiled, x, stream = symtrace.load(library), torch.randn(5, 8), emulator.new_stream()
    given = emulator.upload(x)
    monkeypatch.setattr(symtrace._arrays, "current_stream", lambda _: stream.value)
    result = compiled(given)
    assert emulator.library.emulator_pending(stream) > 4
    assert_same(emulator.download(result), stack(x))
    emulator.call("cuStreamBeginCapture_v2", stream, 0)
    with pytest.raises(symtrace.Error, match="the stream is capturing"):
        compiled(given)
    emulator.call("cuStreamEndCapture", stream, byref(c_void_p()))


@pytest.mark.parametrize("has_own_stream", [False, True])
def test_an_input_is_read_after_its_producer_has_written_it(
    library, stack, emulator, monkeypatch, has_own_stream
):
    compiled, x = symtrace.load(library), torch.randn(5, 8)
    compiled(x)  # so that the next call allocates nothing, and so waits for nothing
    if has_own_stream:
        stream = emulator.new_stream()
        monkeypatch.setattr(symtrace._arrays, "current_stream", lambda _: stream.value)
    result = compiled(emulator.upload_later(x))
    assert_same(emulator.download(result, stream if has_own_stream else None), stack(x))


def test_a_result_is_written_before_the_stream_of_its_consumer_reads_it(library, stack, emulator):
    compiled, x = symtrace.load(library), torch.randn(5, 8)
    result = compiled(emulator.upload(x))
    assert_same(emulator.download(result, emulator.new_stream()), stack(x))
    assert_matches_eager(compiled, stack, x)


@pytest.mark.parametrize("shape", [(70_000, 2, 3), (2_100_000, 3)])
def test_products_with_more_parts_than_an_axis_of_a_grid(tmp_path, cuda, shape):
    linear = nn.Linear(3, 2)

    def model(x):
        return x @ x.mT if x.dim() == 3 else linear(x)

    compiled = compile_model(tmp_path, model, (torch.randn(4, *shape[1:]),), ({0: N},), *cuda)
    assert_matches_eager(compiled, model, torch.randn(shape))


def test_a_forked_child_gets_errors_and_never_calls_cuda(library, stack, emulator):
    compiled, x = symtrace.load(library), torch.randn(5, 8)
    result = compiled(emulator.upload(x))
    if (child := os.fork()) == 0:
        status = 1
        try:
            for use in (lambda: compiled(x), compiled.reset, lambda: symtrace.load(library)):
                with pytest.raises(symtrace.Error, match=r"forked .* spawn"):
                    use()
            compiled.trim()
            compiled = result = None
            gc.collect()
            status = emulator["violations"]
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert_same(emulator.download(result), stack(x))


def test_torch_tensors_on_the_gpu(request, library, stack):
    if not request.config.getoption("gpu"):
        pytest.skip("it needs --gpu")
    compiled, x = symtrace.load(library), torch.randn(8, 500).T
    for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
        with torch.cuda.stream(stream):
            result = compiled(x.cuda() * 2)
            assert result.is_cuda
            assert_same(result.cpu(), stack(x * 2))


def test_repeated_sizes_replay_graphs_from_a_bounded_cache(library, stack, emulator):
    compiled = symtrace.load(library)

    def call(*sizes):
        def work():
            for size in sizes:
                assert_matches_eager(compiled, stack, torch.randn(size, 8))

        return emulator.count(["cuGraphLaunch", "cuStreamEndCapture", "cuGraphExecDestroy"], work)

    assert call(400) == [0, 0, 0]
    assert call(400, 400, 400) == [3, 1, 0]
    assert call(*range(2, 300)) == [0, 0, 1]


def test_weights_are_uploaded_once_for_each_device(library, emulator):
    models = []

    def load(device):
        return emulator.count(
            ["uploaded_bytes"], lambda: models.append(symtrace.load(library, device=device))
        )[0]

    first, again, other = load(0), load(0), load(1)
    assert (again, other) == (0, first)
    assert first >= 4 * 72 * 4
    with pytest.raises(symtrace.Error, match="device: got 2, expected 0 to 1"):
        load(2)


def test_every_failing_call_of_a_library_is_an_error_and_leaks_nothing(library, stack, emulator):
    x = torch.randn(5, 8)
    gc.collect()
    live, failures = emulator["live"], 0
    while True:
        emulator["calls_until_failure"] = failures + 1
        compiled = None
        try:
            compiled = symtrace.load(library)
            for _ in range(3):
                assert_same(compiled(x), stack(x))
        except symtrace.Error as error:
            assert "failed" in str(error)
            failures += 1
        else:
            assert emulator["calls_until_failure"] > 0, "a failure went unnoticed"
            emulator["calls_until_failure"] = 0
            break
        if compiled:
            assert_same(compiled(x), stack(x))
        del compiled
        assert emulator["live"] == live
    assert failures > 50


def test_running_out_of_memory_leaves_the_model_usable(library, stack, emulator):
    compiled = symtrace.load(library)
    with emulator.setting("free_bytes", 1000), pytest.raises(symtrace.Error, match="on the GPU"):
        compiled(torch.randn(500, 8))
    assert_matches_eager(compiled, stack, torch.randn(500, 8))


def test_the_image_suits_the_gpu(tmp_path, exported, emulator):
    library = tmp_path / "a.so"
    symtracec(exported, "-o", library, "--target=cuda", "--cuda-arch=sm_86,sm_90")
    for architecture, image in [(89, 86), (90, 90), (120, -86)]:  # negative for PTX
        with emulator.setting("architecture", architecture):
            symtrace.load(library)
        assert emulator["loaded_image"] == image
    with pytest.raises(symtrace.Error, match=r"sm_80, which is too old .* add it to --cuda-arch"):
        symtrace.load(library)


def test_only_listed_libraries_are_used_and_tf32_is_off(exported, cuda, emulator):
    def count(*flags):
        compiled = compile_file(exported, *cuda, *flags)
        return *emulator.count(["cublasLtMatmul"], lambda: compiled(torch.randn(3, 8))), emulator[
            "tf32"
        ]

    assert count("--tf32") == (4, 1)
    assert count() == (4, 0)
    assert count("--executors=cuda") == (0, 0)


def test_state_mutation_and_data_dependent_sizes(tmp_path, cuda):
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.ones(2))

        def forward(self, x):
            self.total += x.sum(0)
            x.mul_(2)
            return x[x > 0] + self.total[0], torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))

    model = Counter()
    compiled = compile_model(tmp_path, model, (torch.randn(3, 2),), ({0: N},), *cuda)
    for size in (3, 1, 700):
        assert_matches_eager(compiled, model, torch.randn(2, size).T)
    compiled.reset()
    assert_matches_eager(compiled, Counter(), torch.randn(4, 2))


def test_an_export_from_a_gpu_compiles_for_the_cpu(tmp_path, exported, stack):
    def on_gpu(name, data):
        moved = data.replace(b'"type": "cpu", "index": null', b'"type": "cuda", "index": 0')
        assert moved != data or not name.endswith("models/model.json")
        return moved

    compiled = compile_file(rezipped(exported, tmp_path / "gpu.pt2", on_gpu))
    assert_matches_eager(compiled, stack, torch.randn(5, 8))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--target=cuda", "--cuda-arch=sm_75"], "sm_80"),
        (["--target=cuda", "--executors=cpu"], "cpu"),
        (["--target=cuda", "--executors=cublas"], "cuda"),
        (["--target=cuda", "--activations=int8"], "--activations"),
        (["--executors=cuda"], "--target cuda"),
        (["--cuda-arch=sm_90"], "--target cuda"),
    ],
)
def test_flags_that_do_not_go_together(tmp_path, demo_export, flags, words):
    done = run_tool("symtracec", demo_export, "-o", tmp_path / "a.so", *flags)
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr
