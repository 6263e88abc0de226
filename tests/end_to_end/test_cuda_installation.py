"""Finding NVIDIA's libraries, and what their versions allow."""

import os
import re
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch

import symtrace
from support.compiled import BUILD, export, run_tool, succeed, symtracec
from support.emulator import FOLDER
from support.small_models import export_text_model, llama

HEADERS = BUILD / "lib" / "symtrace" / "include"
SITE = "lib/python3.12/site-packages"


@pytest.fixture
def exported(tmp_path):
    return export(tmp_path, torch.nn.Linear(8, 8), (torch.randn(3, 8),))


@pytest.fixture
def library(tmp_path, exported, emulator):
    symtracec(exported, "-o", tmp_path / "a.so", "--target=cuda", "--cuda-arch=sm_80")
    return tmp_path / "a.so"


@pytest.fixture
def without_driver():
    if "libcuda.so.1" in run_tool("/sbin/ldconfig", "-p").stdout:
        pytest.skip("this machine has a driver")
    return {"SYMTRACE_CUDA_PATH": "", "PATH": f"{BUILD / 'bin'}:/usr/bin:/bin"}


@pytest.fixture
def real_nvrtc():
    found = re.search(r"libnvrtc\.so\.1[23] .*=> (.*)", run_tool("/sbin/ldconfig", "-p").stdout)
    if not found:
        pytest.skip("NVRTC is not installed")
    return Path(found[1])


def test_a_missing_driver_is_named(library, without_driver):
    done = run_tool("symtrace-run", library, "--random", "", env=without_driver)
    assert (done.returncode, "libcuda.so.1" in done.stderr) == (2, True)
    assert run_tool("symtrace-run", library, "--info", env=without_driver).returncode == 0


@pytest.mark.parametrize(
    ("variable", "value", "folder"),
    [
        ("PATH", "bin", f"{SITE}/nvidia/cu13/lib"),
        ("PATH", "bin", "lib"),
        ("PYTHONPATH", "target", "target/nvidia/cuda_nvrtc/lib"),
        ("HOME", "", f".local/{SITE}/nvidia/cudnn/lib"),
    ],
)
def test_libraries_are_found_where_pip_and_conda_put_them(
    tmp_path, exported, emulator, without_driver, variable, value, folder
):
    """The driver stands for them all, since the system may have the others."""
    root = tmp_path / "my [env] {1,2}*"
    (root / folder).mkdir(parents=True)
    (root / value).mkdir(exist_ok=True)
    (root / folder / "libcuda.so.1").symlink_to(FOLDER / "libcuda.so.1")
    symtracec(exported, "-o", tmp_path / "a.so", "--target=cuda", "--executors=cuda")
    command = [BUILD / "bin" / "symtrace-run", tmp_path / "a.so", "--random", ""]
    succeed(*command, env=without_driver | {variable: str(root / value)})
    if variable != "HOME":
        relative = without_driver | {variable: os.path.relpath(root / value, tmp_path)}
        assert run_tool(*command, env=relative, cwd=tmp_path).returncode == 2


def test_nvrtc_gets_the_builtins_that_lie_beside_it(tmp_path, exported, real_nvrtc):
    (folder := tmp_path / "nvidia").mkdir()
    for file in [real_nvrtc, *real_nvrtc.parent.glob("libnvrtc-builtins.so.*")]:
        (folder / file.name).symlink_to(file)
    environment = os.environ | {"SYMTRACE_CUDA_PATH": str(folder), "LD_DEBUG": "libs"}
    environment["LD_DEBUG_OUTPUT"] = str(tmp_path / "log")
    flags = ["--target=cuda", "--cuda-arch=sm_80"]
    symtracec(exported, "-o", tmp_path / "a.so", *flags, env=environment)
    log = "".join(file.read_text() for file in tmp_path.glob("log.*"))
    assert re.findall(r"calling init: (.*)/libnvrtc-builtins", log) == [str(folder)]


def test_kernels_use_no_builtin_that_an_older_nvrtc_lacks(tmp_path, exported):
    source = symtracec(exported, "--target=cuda", "--emit=source").stdout
    kernels = source[source.index("// The kernels") :]
    macros = ["-D__CUDACC_RTC__", "-D__CUDA_ARCH__=800"]
    folders = [f"-I{HEADERS}", f"-I{HEADERS}/runtime/device/standard"]
    text = succeed("g++", "-E", "-nostdinc", *macros, *folders, "-xc++", "-", input=kernels).stdout
    assert "copy_bytes" in text
    assert re.findall(r"__builtin_\w+", text) == []


@pytest.mark.slow
def test_the_oldest_nvrtc_compiles_a_model(tmp_path):
    wheel = "nvidia-cuda-nvrtc-cu12==12.0.*"
    succeed(sys.executable, "-m", "pip", "install", "--target", tmp_path, wheel)
    environment = os.environ | {"SYMTRACE_CUDA_PATH": str(tmp_path / "nvidia/cuda_nvrtc/lib")}
    path = export_text_model(tmp_path, llama().bfloat16())
    symtracec(path, "-o", tmp_path / "a.so", "--target=cuda", "--weights=int8", env=environment)
    assert b"release 12.0," in (tmp_path / "a.so").read_bytes()


def test_the_driver_must_be_new_enough_for_the_image(library, emulator):
    """The emulated NVRTC is 12.4, and sm_90 has only the PTX."""
    for architecture, driver, complaint in [
        (80, 11080, r"supports CUDA 11\.8, .* need 12\.0; update the driver"),
        (80, 12000, None),
        (90, 12030, r"supports CUDA 12\.3, .* need 12\.4; .* add this GPU to --cuda-arch"),
        (90, 12040, None),
    ]:
        with (
            emulator.setting("architecture", architecture),
            emulator.setting("driver_version", driver),
            pytest.raises(symtrace.Error, match=complaint) if complaint else nullcontext(),
        ):
            symtrace.load(library)


def test_the_release_is_read_from_what_a_real_nvrtc_writes(
    tmp_path, exported, emulator, real_nvrtc
):
    environment = os.environ | {"SYMTRACE_CUDA_PATH": ""}
    flags = ["--target=cuda", "--cuda-arch=sm_80"]
    symtracec(exported, "-o", tmp_path / "a.so", *flags, env=environment)
    needed = rf"need {real_nvrtc.name.split('.')[2]}\.0"
    with emulator.setting("driver_version", 11080), pytest.raises(symtrace.Error, match=needed):
        symtrace.load(tmp_path / "a.so")
