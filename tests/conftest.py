import functools
import os
from pathlib import Path

import pytest
import torch
from filelock import FileLock

from support.compiled import BUILD, succeed, symtracec
from support.emulator import FOLDER, Emulator
from support.extras import Installation

ROOT = Path(__file__).parents[1]


def pytest_addoption(parser):
    parser.addoption("--programs", type=int, default=40, help="how many random programs to try")
    parser.addoption("--gpu", action="store_true", help="run the CUDA tests on a GPU, not emulated")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def demo_export():
    return ROOT / "samples" / "demo" / "classifier.pt2"


@pytest.fixture(scope="session")
def demo_library(demo_export, tmp_path_factory):
    library = tmp_path_factory.mktemp("demo") / "classifier.so"
    symtracec(demo_export, "-o", library)
    return library


@pytest.fixture
def cuda(request, monkeypatch):
    """The flags that compile for the GPU. Without --gpu, that is the emulator."""
    if request.config.getoption("gpu"):
        yield ["--target=cuda", "--cuda-arch=sm_{}{}".format(*torch.cuda.get_device_capability())]
        return
    if not (FOLDER / "libcuda.so.1").exists():
        pytest.skip("the emulator is not built, since the headers of CUDA and cuDNN are missing")
    monkeypatch.setenv("SYMTRACE_CUDA_PATH", str(FOLDER))
    Emulator()["violations"] = 0
    yield ["--target=cuda", "--cuda-arch=sm_80"]
    assert Emulator()["violations"] == 0


@pytest.fixture
def emulator(request, cuda):
    if request.config.getoption("gpu"):
        pytest.skip("it looks inside the emulator")
    return Emulator()


@pytest.fixture(params=["cpu", "reference", "cuda"])
def back_end(request):
    """The flags that choose each back end."""
    if request.param == "cuda":
        return request.getfixturevalue("cuda")
    return ["--executors", request.param]


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SYMTRACE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """An install tree that has been moved."""
    folder = tmp_path_factory.mktemp("installed")
    succeed("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """Gives an installation of the package with one extra, or with none."""
    return functools.cache(lambda extra: Installation(tmp_path_factory.mktemp("site"), extra))


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Gives a tiny model's folder and its export. Each is made once, by the first worker to ask."""
    from support import folders, tiny_models
    from symtrace._export.command import export_model

    own = tmp_path_factory.getbasetemp()
    shared = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "tiny"

    def get(name):
        source, output = shared / name / "source", shared / name / "export"
        with FileLock(shared / f"{name}.lock"):
            if not source.exists():
                tiny_models.save(name, source)
            if not output.exists():
                export_model(str(source), str(output))
        folders.validate(folders.description_of(output))
        return source, output

    return get
