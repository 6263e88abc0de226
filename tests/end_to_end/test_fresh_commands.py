"""Each command of `symtrace` in a process of its own, which can import only its declared extra."""

import json
import os
import re
import signal
import subprocess
import sys
import time

import pytest
import transformers as hf

from conftest import ROOT
from support import tiny_models
from support.compiled import succeed
from support.tiny_models import picture, sound


def output_of(done):
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_an_installation_has_only_its_extra(installed):
    for extra, absent in [(None, "numpy"), ("pretrained", "torch"), ("export", "pytest")]:
        assert "No module named" in installed(extra).python("-c", f"import {absent}").stderr


# One for each way to load a model and to read its input.
@pytest.mark.parametrize(
    "name", ["sentences", "classifier", "llama", "whisper", "wav2vec2", "resnet", "detr"]
)
def test_export_and_run(installed, tmp_path, name):
    import soundfile

    source, folder = tiny_models.save(name, tmp_path / "source"), tmp_path / "out"
    done = installed("export").symtrace("export", source, "-o", folder, "--quiet")
    assert (done.returncode, done.stderr) == (0, "")
    for path in folder.iterdir():
        places = tmp_path, sys.prefix, ROOT, installed("export").environment["PYTHONPATH"]
        assert not [each for each in places if os.fsencode(each) in path.read_bytes()], path.name
    picture(60, 40).save(tmp_path / "image.png")
    soundfile.write(tmp_path / "audio.wav", sound(9000, 22050), 22050)
    description = json.loads((folder / "symtrace.json").read_text())
    files = {"image": tmp_path / "image.png", "audio": tmp_path / "audio.wav"}
    given = next((file for kind, file in files.items() if kind in description), "the storm")
    json.loads(output_of(installed("pretrained").symtrace("run", folder, given, "--json")))


def test_verify(installed, demo_export, demo_library):
    done = installed("export").symtrace("verify", demo_export, demo_library, "--count=1")
    assert " agree, 0 differ" in output_of(done)


def test_a_missing_extra_is_named(installed, tiny, tmp_path, demo_export, demo_library):
    source, folder = tiny("sentences")
    for has, words, lacks in [
        ("pretrained", ["export", source, "-o", tmp_path / "out"], "export"),
        (None, ["export", source, "-o", tmp_path / "out"], "export"),
        ("pretrained", ["verify", demo_export, demo_library], "export"),
        (None, ["run", folder, "storm"], "pretrained"),
    ]:
        done = installed(has).symtrace(*words)
        assert done.returncode == 2, done.stderr
        assert done.stderr.endswith(f"pip install 'symtrace[{lacks}]'\n")


def test_version(installed):
    [version] = re.findall(r"symtrace VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())
    assert output_of(installed(None).symtrace("--version")) == f"symtrace {version}\n"


def test_cmake_finds_the_prefix(installed, tmp_path, demo_export):
    prefix = output_of(installed(None).symtrace("prefix")).strip()
    (tmp_path / "main.c").write_text('#include "demo.h"\nint main(void) { return 0; }\n')
    (tmp_path / "CMakeLists.txt").write_text(f"""cmake_minimum_required(VERSION 3.21)
        project(user C)
        find_package(symtrace 0.1 REQUIRED)
        symtrace_add_model(demo MODEL "{demo_export}")
        add_executable(user main.c)
        target_link_libraries(user demo)""")
    succeed("cmake", "-GNinja", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    succeed("cmake", "--build", "build", cwd=tmp_path)
    succeed(tmp_path / "build" / "user")
    succeed(
        "cc",
        "-fsyntax-only",
        f"-I{prefix}/include",
        "-Ibuild/demo.symtrace",
        "main.c",
        cwd=tmp_path,
    )


def test_a_fault_in_a_library_is_one_paragraph(installed, tmp_path):
    """Its processor makes images of another size than the model takes."""
    model = hf.ViTModel(hf.ViTConfig(**tiny_models.LAYERS, image_size=32, patch_size=8))
    for part in (model, hf.ViTImageProcessorPil(size={"height": 16, "width": 16})):
        part.save_pretrained(tmp_path / "source")
    done = installed("export").symtrace("export", tmp_path / "source", "-o", tmp_path / "out", "-q")
    assert done.returncode == 3
    assert re.fullmatch(
        r"symtrace: .* at modeling_vit.py:\d+: ValueError: Input image .*\n", done.stderr
    )


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(pid):
    return os.path.exists(f"/proc/{pid}/exe")


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM], ids=lambda each: each.name)
def test_a_killed_export_leaves_nothing(installed, tiny, tmp_path, ending):
    """Its C++ compiler tells who it is and who runs it, and then never ends."""
    told, compiler = tmp_path / "pids", tmp_path / "cxx"
    compiler.write_text(f"""#!/bin/sh
        case "$*" in *.cpp*)
          echo $$ $PPID >"{told}.$$"; mv "{told}.$$" "{told}"; exec sleep 300
        esac
        exec c++ "$@"
        """)
    compiler.chmod(0o755)
    (scratch := tmp_path / "tmp").mkdir()
    words = ["export", tiny("classifier")[0], "-o", tmp_path / "a" / "b", "--cxx", compiler]
    environment = installed("export").environment | {"TMPDIR": str(scratch)}
    with subprocess.Popen(
        [sys.executable, "-S", "-m", "symtrace", *words], env=environment
    ) as export:
        wait_for(lambda: told.exists() or export.poll() is not None)
        pids = told.read_text().split()
        export.send_signal(ending)
    wait_for(lambda: not (tmp_path / "a").exists() and not any(map(is_running, pids)))
    assert not list(scratch.glob("*symtrace*"))
