"""Packages, and machines other than this one. Hiding the checkout and chroot need `unshare`."""

import io
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import symtrace
from conftest import ROOT
from samples.demo import export as demo
from support import minilm
from support.compiled import (
    BUILD,
    assert_matches_eager,
    assert_same,
    compile_model,
    succeed,
    symtracec,
)
from support.inputs import padded_text
from support.kernel_samples import SAMPLES, Problems, cpu_rows
from symtrace._serve.local_ray import local_ray

pytestmark = pytest.mark.ship
RUNNER = Path(__file__).with_name("plain_runner.c")
TEXT = "Größe, 東京 and 🙂"
DLPACK_CODES = {torch.float16: 2, torch.float32: 2, torch.float64: 2, torch.bfloat16: 4}
UNSHARE = ["unshare", "--mount", *([] if os.geteuid() == 0 else ["--map-root-user"])]


@pytest.fixture
def exported(tiny):
    return tiny("sentences")[1]


def run_main_job(folder, programs, demo_export, exported, more=""):
    """With the checkout and the build out of reach, and nothing of theirs in the environment."""
    shutil.copytree(ROOT / "samples", folder / "samples")
    prefix = "$(symtrace prefix)" if more else programs.parent
    script = f"""set -e
        mount -t tmpfs none '{BUILD}'; mount -t tmpfs none '{ROOT}'
        symtracec --version
        symtracec samples/demo/{demo_export.name} -o model.so
        symtrace-run model.so --input call.npz --output results.npz
        cmake -S samples/linking -B out -DCMAKE_PREFIX_PATH="{prefix}"
        cmake --build out; out/classify; out/score
        symtrace-run '{exported}' '{TEXT}' > row.json
        cmake -S samples/question_answering -B asking -DCMAKE_PREFIX_PATH="{prefix}"
        cmake --build asking; asking/answer || test $? = 2
        {more}"""
    ids, mask = padded_text(3, 21, 100).values()
    np.savez(folder / "call.npz", ids=ids, mask=mask)
    succeed(
        *UNSHARE,
        "bash",
        "-c",
        script,
        cwd=folder,
        env={"PATH": f"{programs}:/usr/bin:/bin", "HOME": folder},
    )
    assert_same(
        torch.tensor(np.load(folder / "results.npz")["scores"]),
        demo.build()(ids, mask)["scores"].detach(),
    )
    row = np.float32(json.loads((folder / "row.json").read_text()))
    assert (row == symtrace.pretrained(exported).encode(TEXT)).all()


def test_a_moved_install_tree(tmp_path, prefix, demo_export, exported):
    run_main_job(tmp_path, prefix / "bin", demo_export, exported)


@pytest.mark.parametrize("kind", ["TGZ", "DEB"])
def test_cpack(tmp_path, demo_export, exported, kind):
    succeed("cpack", "-G", kind, "-B", tmp_path, cwd=BUILD)
    (tmp_path / "root").mkdir()
    if kind == "DEB":
        succeed("dpkg", "--extract", *tmp_path.glob("*.deb"), tmp_path / "root")
    else:
        succeed("tar", "-xf", *tmp_path.glob("*.tar.gz"), "-C", tmp_path / "root")
    run_main_job(tmp_path, next(tmp_path.glob("root/*/bin")), demo_export, exported)


@pytest.mark.parametrize("source", ["a wheel", "a git URL"])
def test_pip(tmp_path, demo_export, exported, source, monkeypatch):
    """This builds what is committed. The settings let the second build come from ccache."""
    monkeypatch.delenv("PYTHONPATH")
    monkeypatch.setenv("CCACHE_BASEDIR", "/")
    monkeypatch.setenv("SKBUILD_BUILD_DIR", "build")
    succeed(sys.executable, "-m", "venv", tmp_path / "env")
    pip, wanted = tmp_path / "env" / "bin" / "pip", f"git+file://{ROOT}"
    if source == "a wheel":
        succeed(pip, "wheel", wanted, "-w", tmp_path)
        wanted = next(tmp_path.glob("*.whl"))
    succeed(pip, "install", wanted, "numpy")
    call = "import numpy, symtrace; symtrace.load('model.so')(**numpy.load('call.npz'))"
    run_main_job(tmp_path, pip.parent, demo_export, exported, f'python -c "{call}"')


def run_plain(command, library, model, batch, length, words):
    """Holds what plain_runner gives against eager. Gives the instruction set that it ran."""
    call = list(padded_text(batch, length, words).values())
    done = subprocess.run(
        [*command, library, str(batch), str(length)],
        input=torch.stack(call).numpy().tobytes(),
        capture_output=True,
        check=False,
    )
    if done.returncode == 0:
        expected = next(iter(model(*call).values())).detach()
        assert_same(
            torch.frombuffer(bytearray(done.stdout), dtype=torch.float32).view_as(expected),
            expected,
        )
    assert done.returncode in (0, 1), done.stderr
    return done.stderr.decode().splitlines()[-1]


@pytest.fixture(scope="module")
def old_system(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sysroot") / "env"
    conda = shutil.which("micromamba") or shutil.which("conda") or pytest.skip("no conda client")
    succeed(
        conda,
        "create",
        "-y",
        "-p",
        folder,
        "--override-channels",
        "-c",
        "conda-forge",
        "sysroot_linux-64=2.28",
    )
    return folder / "x86_64-conda-linux-gnu" / "sysroot"


def test_a_sysroot_bounds_the_version_of_glibc(tmp_path, old_system):
    model, call = (
        (lambda x: (x.double().pow(x).exp(), x.fmod(0.3), x.hypot(x), x.lgamma())),
        torch.rand(5),
    )
    plain = "--executors=reference"  # it calls the C library's exp and pow, which are newer
    compiled = compile_model(tmp_path, model, (call,), None, plain, "--sysroot", old_system)
    assert_matches_eager(compiled, model, call)

    def newest():
        versions = re.findall(
            r"GLIBC_2\.(\d+)", succeed("objdump", "-T", tmp_path / "model.so").stdout
        )
        return max(map(int, versions))

    assert newest() <= 28
    compile_model(tmp_path, model, (call,), None, plain)
    assert newest() > 28


def copy_the_c_library(root):
    needed = succeed("ldd", BUILD / "bin" / "symtracec").stdout
    for path in re.findall(r"/\S+(?:libc|libm|ld-linux\S*)\.so\.\d", needed):
        (root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, root / path[1:])


def test_a_folder_runs_in_a_root_with_no_python(tmp_path, prefix, exported):
    """The root has the package's libraries, and of the system's only the C library."""
    (tmp_path / "lib").mkdir()
    copy_the_c_library(tmp_path)
    for library in [*prefix.glob("lib/*.so.1"), *prefix.glob("lib/symtrace/libonig*")]:
        shutil.copy(library, tmp_path / "lib")
    shutil.copytree(exported, tmp_path / "folder")
    program = re.findall(r"```c\n(.*?)```", (ROOT / "docs" / "tasks-in-c.md").read_text(), re.S)[0]
    flags = ["-I", prefix / "include", "-L", prefix / "lib", "-lsymtrace_tasks", "-lsymtrace"]
    succeed("gcc", "-xc", "-", *flags, "-o", tmp_path / "embed", input=program)
    printed = succeed(*UNSHARE, "chroot", tmp_path, "/embed", "/folder", TEXT).stdout
    wanted = symtrace.pretrained(exported).encode(TEXT)
    np.testing.assert_allclose(np.float32(printed.split()), wanted, rtol=1e-5)  # six digits


def test_a_bare_root(tmp_path, prefix, demo_export):
    root = tmp_path / "root"
    (root / "lib").mkdir(parents=True)
    copy_the_c_library(root)
    shutil.copy(prefix / "lib" / "libsymtrace.so.1", root / "lib")
    symtracec(demo_export, "-o", root / "model.so")
    include = ["-I", prefix / "include", "-I", tmp_path]
    succeed("gcc", RUNNER, *include, root / "lib" / "libsymtrace.so.1", "-o", root / "runner")
    assert run_plain(
        [*UNSHARE, "chroot", root, "/runner"], "/model.so", demo.build(), 2, 9, 100
    ).startswith("x86-64")

    (tmp_path / "empty").mkdir()
    symtracec(
        demo_export,
        "--emit=object",
        "--name=scorer",
        "--header=scorer.h",
        "-o",
        "scorer.o",
        cwd=tmp_path,
    )
    sources = [
        ROOT / "samples" / "linking" / "score.c",
        "scorer.o",
        prefix / "lib" / "libsymtrace.a",
    ]
    succeed(
        "gcc", "-static", *include, *sources, "-lstdc++", "-lm", "-o", "empty/score", cwd=tmp_path
    )
    assert (
        succeed(*UNSHARE, "chroot", tmp_path / "empty", "/score").stdout
        == succeed(BUILD / "samples" / "score").stdout
    )


def test_older_processors_get_their_own_code_or_an_error(tmp_path, demo_export):
    library, runner = tmp_path / "a.so", BUILD / "tests" / "plain_runner"

    def chosen(cpu):
        return run_plain(["qemu-x86_64", "-cpu", cpu, runner], library, demo.build(), 2, 9, 100)

    symtracec(demo_export, "-o", library, "--target=x86-64-v2,x86-64-v3,x86-64-v4")
    assert [chosen("Nehalem"), chosen("IvyBridge"), chosen("Haswell")] == [
        "x86-64-v2",
        "x86-64-v2",
        "x86-64-v3",
    ]
    assert "it needs x86-64-v2, which this CPU lacks" in chosen("core2duo")


@pytest.fixture(scope="module")
def on_aarch64(tmp_path_factory):
    """The commands that start the two runners under qemu."""
    folder = tmp_path_factory.mktemp("aarch64")
    cross = [
        "-DCMAKE_SYSTEM_NAME=Linux",
        "-DCMAKE_SYSTEM_PROCESSOR=aarch64",
        "-DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc",
        "-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++",
    ]
    succeed("cmake", ROOT, "-Bbuild", "-GNinja", "-DSYMTRACE_COMPILER=OFF", *cross, cwd=folder)
    succeed("cmake", "--build", "build", cwd=folder)
    succeed("cmake", "--install", "build", "--prefix", folder, cwd=folder)
    flags = ["-Iinclude", "-Llib", "-lsymtrace", "-Wl,-rpath,$ORIGIN/lib"]
    commands = {}
    for name in ("plain_runner", "tensor_runner"):
        succeed("aarch64-linux-gnu-gcc", RUNNER.with_stem(name), "-o", name, *flags, cwd=folder)
        commands[name] = [
            "qemu-aarch64",
            "-cpu",
            "max",
            "-L",
            "/usr/aarch64-linux-gnu",
            folder / name,
        ]
    return commands


@pytest.mark.parametrize(
    "row", cpu_rows(("neon", "asimddp", "i8mm", "bf16")), ids=lambda row: row.name
)
def test_every_kernel_on_aarch64(on_aarch64, tmp_path, row):
    model, library = Problems(SAMPLES[row.pattern], row.dtype), tmp_path / "row.so"
    flags = ("--target=aarch64", "--drop-guard=all", *row.flags)
    summary = symtracec(model.export(tmp_path), "-o", library, *flags).stderr
    assert "applies to no layer" not in summary
    for size in (1, 7, 19):
        inputs = model.inputs(size)
        request = b"".join(
            np.array([DLPACK_CODES[x.dtype], 8 * x.itemsize, x.ndim, *x.shape]).tobytes()
            + x.view(torch.uint8).numpy().tobytes()
            for x in inputs
        )
        command = [*on_aarch64["tensor_runner"], library]
        reply = io.BytesIO(subprocess.check_output(command, input=request))
        with torch.no_grad():
            expected = model(inputs)
        results = [
            torch.frombuffer(bytearray(reply.read(x.nbytes)), dtype=x.dtype).view(x.shape)
            for x in expected
        ]
        row.assert_right(results, expected, f"at {size}, result")


def test_minilm_on_aarch64(on_aarch64, tmp_path):
    model, command = minilm.load(), on_aarch64["plain_runner"]
    library = symtrace.compile(minilm.export(model), tmp_path / "a.so", "--target=aarch64")
    for size in [(1, 1), (2, 19)]:
        assert run_plain(command, library, model, *size, 30522) == "aarch64"
    with pytest.raises(symtrace.Error, match="built for another processor"):
        symtrace.load(library)


def test_three_gigabytes_of_weights(tmp_path):
    model = nn.Sequential(nn.Embedding(560_000, 1024), nn.Linear(1024, 200_000)).eval()
    ids = torch.tensor([0, 559_999, 530_000])
    program = torch.export.export(model, (ids,))
    for flags in ([], ["--weights-file"]):
        compiled = symtrace.load(symtrace.compile(program, tmp_path / "a.so", *flags))
        assert compiled.manifest["weight_bytes"] > 3e9
        assert_matches_eager(compiled, model, ids)
    shutil.rmtree(tmp_path)


def test_batch_inference_with_ray(demo_library, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"{ROOT}:{BUILD / 'python'}")
    ids = torch.randint(100, (200, 20))
    with local_ray(cpus=2):
        from samples.batch_inference.score_with_ray import score

        scores = score(str(demo_library), ids.numpy())
    assert_same(torch.tensor(scores), demo.build()(ids, torch.ones_like(ids))["scores"].detach())
