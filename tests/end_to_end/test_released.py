"""What a released symtracec wrote still works: traces, libraries, weights, pickles and folders.

The slow tests build each release from the history, in SYMTRACE_RELEASES if that names a folder.
"""

import copy
import gzip
import os
import pickle
import re
import shutil
import sys
from pathlib import Path

import pytest
import soundfile
import torch
from safetensors.torch import save_file
from torch import nn
from torch.export import Dim

import symtrace
from conftest import ROOT
from support import folders, tiny_models
from support.compiled import (
    BUILD,
    assert_matches_eager,
    assert_same,
    compile_file,
    compile_trace,
    export,
    run_tool,
    succeed,
    symtracec,
)
from support.kernel_samples import ONLY_FOR_TRACES

RELEASES = {1: "dfeaae6", 2: "d3ffc27"}  # by the version of their formats
FOLDERS = {1: "d3ffc27", 2: "750c03a"}  # what writes each version of an exported folder
TARGETS = {"x86_64": 0, "aarch64": 3}  # the least of each family, as module 1 numbers them
TRACES = Path(__file__).parent / "released"


class Mixture(nn.Module):
    """Has packed and transformed weights, state, and the primitives that have no loop form."""

    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv2d(32, 32, 3, padding=1)
        self.linear = nn.Linear(32, 12)
        self.total = nn.Buffer(torch.zeros(12))

    def forward(self, image, slots):
        features = self.linear(self.convolution(image).relu().mean((2, 3)))
        self.total.add_(features.sum(0))
        return (
            features.softmax(1).cumsum(1) + self.total,
            slots.argsort(dim=1, stable=True),
            torch.zeros_like(features).scatter_add(1, slots, features),
            torch.view_as_real(torch.fft.rfft(features)),
        )


def call(batch, width):
    return torch.randn(batch, 32, 6, width), torch.randint(12, (batch, 12))


def assert_runs_as(compiled, model):
    model = copy.deepcopy(model)
    for batch, width in [(3, 9), (1, 4)]:
        assert_matches_eager(compiled, model, *call(batch, width))


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    torch.manual_seed(0)
    model, batch = Mixture(), Dim("batch")
    dynamic = ({0: batch, 3: Dim("width", min=2)}, {0: batch})
    return model, export(tmp_path_factory.mktemp("released"), model, call(2, 8), dynamic)


@pytest.fixture
def model(tmp_path, exported):
    """Its export is model.pt2, where the traces look for their weights."""
    shutil.copy(exported[1], tmp_path)
    return exported[0]


@pytest.mark.parametrize(
    ("name", "primitives"),
    [
        ("imported", {"convolution", "write", "argsort", "fourier", "scatter"}),
        ("lowered", {"unpack", "winograd", "argsort", "fourier", "scatter", "scan"}),
    ],
)
def test_a_released_trace_compiles(tmp_path, model, name, primitives):
    trace = Path(shutil.copy(TRACES / f"{name}.trace", tmp_path))
    assert primitives <= set(re.findall(r"(\w+)\(", trace.read_text()))
    assert_runs_as(compile_file(trace), model)


INT8_PANELS = """symtrace trace 1
prologue(x: f32[n, 40], panels: i8[2, 40, 16]):
computation:
  whole: i8[40, 20] = unpack(panels, columns=20)
  real: f32[40, 20] = convert(whole)
  y: f32[n, 20] = matmul(x, real)
epilogue:
  return y: f32[n, 20]
"""


def test_the_kernels_that_only_a_trace_reaches(tmp_path, model):
    panels = torch.randint(-128, 128, (2, 40, 16), dtype=torch.int8)
    compiled = compile_trace(tmp_path, INT8_PANELS)
    for x in (torch.randn(1, 40), torch.randn(17, 40)):
        assert_same(compiled(x, panels), x @ panels.transpose(0, 1).flatten(1)[:, :20].float())
    traces = tmp_path / "model.trace", shutil.copy(TRACES / "lowered.trace", tmp_path)
    plans = "".join(symtracec(trace, "--emit=plan").stdout for trace in traces)
    assert set(re.findall(r"= ([\w.]+)", plans)) >= ONLY_FOR_TRACES


class Accumulator(nn.Module):
    """The model of module_1.c and of accumulator.weights.gz, a weights file of version 1."""

    def __init__(self):
        super().__init__()
        self.total = nn.Buffer(torch.full([4], 10.0))
        self.gain = nn.Parameter(torch.tensor([1.0, 2, 3, 4]))

    def forward(self, x):
        return self.total.add_(x * self.gain) * 1


def test_a_released_client_module_and_weights_file(tmp_path):
    library, weights, client = tmp_path / "a.so", tmp_path / "a.so.weights", tmp_path / "client"
    weights.write_bytes(gzip.decompress((TRACES / "accumulator.weights.gz").read_bytes()))
    layout, target = weights.read_bytes()[24:56].decode(), TARGETS[os.uname().machine]
    source, lib = TRACES / "module_1.c", BUILD / "lib"
    succeed(
        "cc",
        "-shared",
        "-fPIC",
        source,
        f'-DLAYOUT="{layout}"',
        f"-DTARGET={target}",
        "-o",
        library,
    )
    succeed("cc", source, lib / "libsymtrace.so.1", f"-Wl,-rpath,{lib}", "-o", client)
    assert succeed(client, library).stdout == "11 12 13 18 "
    assert "have no checksum" in run_tool("symtrace-run", library, "--check").stderr

    save_file({"gain": torch.full([4], 5.0)}, tmp_path / "tuned.safetensors")
    symtracec(weights, "--load-weights", tmp_path / "tuned.safetensors", "-o", weights)
    assert succeed(client, library).stdout == "15 15 15 20 "


@pytest.fixture(scope="module")
def build_of(tmp_path_factory):
    """Gives the build folder of a commit."""
    root = Path(os.environ.get("SYMTRACE_RELEASES") or tmp_path_factory.mktemp("releases"))

    def get(commit):
        (source := root / commit).mkdir(parents=True, exist_ok=True)
        archive, build = source / "source.tar", source / "build"
        command = ["git", "-C", ROOT, "archive", "-o", archive, source.name]
        if not shutil.which("git") or run_tool(*command).returncode:
            pytest.skip(f"the history does not reach {source.name}")
        succeed("tar", "-xf", archive, "-C", source)
        python = ["-DSYMTRACE_PYTHON=ON", f"-DPython_EXECUTABLE={sys.executable}"]
        succeed("cmake", "-S", source, "-B", build, "-G", "Ninja", *python)
        succeed("cmake", "--build", build)
        return build

    return get


def run_python_of(build, *words):
    return succeed(sys.executable, *words, env=os.environ | {"PYTHONPATH": str(build / "python")})


@pytest.mark.slow
def test_the_release_writes_those_traces(tmp_path, model, build_of):
    released = build_of(RELEASES[1]) / "bin" / "symtracec"
    command = [released, "model.pt2", "--emit=trace", "-o", "lowered.trace", "--print-stages"]
    stages = succeed(*command, cwd=tmp_path).stderr.split("symtrace trace")
    written = {
        "imported": "symtrace trace" + stages[1],
        "lowered": (tmp_path / "lowered.trace").read_text(),
    }
    line_numbers = re.compile(r"(?<=\.py):\d+")
    for name, text in written.items():
        kept = (TRACES / f"{name}.trace").read_text()
        assert line_numbers.sub("", kept).rstrip() == line_numbers.sub("", text).rstrip()


@pytest.mark.slow
@pytest.mark.parametrize("version", RELEASES)
def test_a_released_library_and_its_weights_file(tmp_path, model, build_of, version):
    released = build_of(RELEASES[version]) / "bin" / "symtracec"
    path, whole, apart = tmp_path / "model.pt2", tmp_path / "whole.so", tmp_path / "apart.so"
    succeed(released, path, "-o", whole)
    assert_runs_as(symtrace.load(whole), model)
    succeed(released, path, "-o", apart, "--weights-file")
    assert_runs_as(symtrace.load(apart), model)

    tuned, weights = Mixture(), tmp_path / "apart.so.weights"
    save_file(tuned.state_dict(), tmp_path / "tuned.safetensors")
    symtracec(weights, "--load-weights", tmp_path / "tuned.safetensors", "-o", weights)
    assert_runs_as(symtrace.load(apart), tuned)


@pytest.mark.slow
@pytest.mark.parametrize("version", RELEASES)
def test_a_released_trace_and_pickle(tmp_path, model, build_of, version):
    build, trace, library = build_of(RELEASES[version]), tmp_path / "old.trace", tmp_path / "a.so"
    released = build / "bin" / "symtracec"
    succeed(released, "model.pt2", "--emit=trace", "-o", trace, cwd=tmp_path)
    assert_runs_as(compile_file(trace), model)
    succeed(released, tmp_path / "model.pt2", "-o", library, "--weights-file")
    dump = "import pickle, sys, symtrace; print(pickle.dumps(symtrace.load(sys.argv[1])).hex())"
    pickled = bytes.fromhex(run_python_of(build, "-c", dump, library).stdout)
    assert_runs_as(pickle.loads(pickled), model)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sentences", "reranker", "masked", "wav2vec2", "llama", "t5"])
@pytest.mark.parametrize("version", FOLDERS)
def test_a_released_folder(tmp_path, build_of, name, version):
    build, source, folder = build_of(FOLDERS[version]), tmp_path / "source", tmp_path / "folder"
    tiny_models.save(name, source)
    run_python_of(build, "-m", "symtrace", "export", source, "-o", folder)
    assert folders.description_of(folder)["version"] == version
    folders.validate(folders.description_of(folder), is_closed=True)
    soundfile.write(tmp_path / "a.wav", tiny_models.sound(3000), 16000)
    given = [tmp_path / "a.wav"] if name == "wav2vec2" else ["the [MASK] runs", "a [MASK] hill"]
    words = ["-m", "symtrace", "run", folder, *given]
    then = run_python_of(build, *words).stdout
    assert then.strip() and succeed(sys.executable, *words).stdout == then


@pytest.mark.slow
@pytest.mark.parametrize("version", RELEASES)
def test_a_release_refuses_a_newer_library(tmp_path, build_of, version):
    path = export(tmp_path, Accumulator(), (torch.ones(4),))
    symtracec(path, "-o", tmp_path / "new.so")
    done = run_tool(
        build_of(RELEASES[version]) / "bin" / "symtrace-run", tmp_path / "new.so", "--info"
    )
    assert f"this runtime reads up to {version}; upgrade symtrace" in done.stderr
