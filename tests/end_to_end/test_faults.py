"""Limits, full disks, interrupts and forks."""

import json
import os
import resource
import signal
import subprocess
import threading
import time
import zipfile
from pathlib import Path

import pytest
import torch
from torch.export import Dim

import symtrace
from support.compiled import (
    assert_same,
    compile_file,
    export,
    refusal,
    rezipped,
    symtracec,
)
from support.inputs import padded_text


@pytest.fixture
def output(tmp_path):
    """An older output, alone in its folder, which must stay so."""
    (tmp_path / "out").mkdir()
    (path := tmp_path / "out" / "model.so").write_text("old")
    yield path
    assert (path.read_text(), os.listdir(path.parent)) == ("old", ["model.so"])


def capped(kind, most):
    return {"preexec_fn": lambda: resource.setrlimit(kind, (most, most)), "timeout": 60}


@pytest.mark.parametrize("room", [100, 60_000, 200_000])
def test_a_full_disk(tmp_path, demo_export, demo_library, output, room, monkeypatch):
    monkeypatch.setenv("SYMTRACE_CACHE", str(tmp_path / "cache"))
    said = refusal(1, demo_export, "-o", output, **capped(resource.RLIMIT_FSIZE, room))
    assert "File too large" in said or "raise that with ulimit -f" in said
    symtracec(demo_export, "-o", tmp_path / "later.so")
    assert (tmp_path / "later.so").read_bytes() == demo_library.read_bytes()


def compiler_that(folder, step, does):
    """It misbehaves at a command that mentions `step`, for as long as the file `armed` exists."""
    (folder / "armed").touch()
    (path := folder / "c++").write_text(
        f'#!/bin/sh\ncd "{folder}"\n[ -e armed ] && case "$*" in *{step}*) {does};; esac\n'
        'cd "$OLDPWD"\nexec g++ "$@"\n'
    )
    path.chmod(0o755)
    return path


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


def interrupt(folder, which, *arguments):
    """Gives the number of a process that the C++ compiler had started."""
    slow = compiler_that(
        folder, ".cpp", "sleep 100 & echo $! > pid.new; mv pid.new pid; wait; exit 1"
    )
    with subprocess.Popen(
        ["symtracec", *arguments, "--cxx", slow],
        preexec_fn=lambda: which == signal.SIGKILL or signal.signal(which, signal.SIG_DFL),
    ) as child:
        while not (folder / "pid").exists() and child.poll() is None:
            time.sleep(0.01)
        child.send_signal(which)
    assert child.returncode == -which
    return int((folder / "pid").read_text())


@pytest.mark.parametrize("which", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupt_leaves_no_files_and_no_processes(tmp_path, demo_export, output, which):
    pid = interrupt(tmp_path, which, demo_export, "-o", output)
    for _ in range(1000):
        time.sleep(0.01 if is_running(pid) else 0)
    assert not is_running(pid)


def test_a_killed_compile(tmp_path, demo_export, demo_library, monkeypatch):
    monkeypatch.setenv("SYMTRACE_CACHE", str(tmp_path / "cache"))
    (library := tmp_path / "a.so").write_text("old")
    os.kill(interrupt(tmp_path, signal.SIGKILL, demo_export, "-o", library), signal.SIGTERM)
    assert library.read_text() == "old"
    (tmp_path / "armed").unlink()
    symtracec(demo_export, "-o", library, "--cxx", tmp_path / "c++")
    assert library.read_bytes() == demo_library.read_bytes()


@pytest.mark.parametrize("step", [".o.cpp", "-shared"])
def test_a_failing_compiler(tmp_path, demo_export, demo_library, output, step):
    failing = compiler_that(tmp_path, step, "echo out of luck; exit 1")
    others = ["--weights-file", "--name=a", "--header", output.with_suffix(".h")]
    assert "out of luck" in refusal(1, demo_export, "-o", output, "--cxx", failing, *others)
    (tmp_path / "armed").unlink()
    symtracec(demo_export, "-o", tmp_path / "later.so", "--cxx", failing)
    assert (tmp_path / "later.so").read_bytes() == demo_library.read_bytes()


def test_a_full_disk_at_link_time(tmp_path, demo_export, output):
    linker = compiler_that(tmp_path, "-shared", 'cd "$OLDPWD"; exec g++ "$@" -o /dev/full')
    said = refusal(1, demo_export, "-o", output, "--cxx", linker)
    assert f"the disk that holds '{output.parent}' is full" in said


@pytest.mark.parametrize("megabytes", [30, 50])
def test_too_little_address_space(demo_export, output, megabytes):
    said = refusal(
        1, demo_export, "-o", output, "--no-cache", **capped(resource.RLIMIT_AS, megabytes << 20)
    )
    assert f"out of memory: the address space is limited to {megabytes} MB" in said


def test_too_many_nodes_are_refused_before_they_are_read(tmp_path, demo_export, output):
    node = b'{"target": "a\\"],", "inputs": [{}, {}, {}], "outputs": [{}], "metadata": {}},'

    def change(name, data):
        return data.replace(b'"nodes": [', b'"nodes": [' + node * 10**6)

    rezipped(demo_export, tmp_path / "a.pt2", change)
    lines = "".join(f"y{index}: f32[n] = exp(x)\n" for index in range(10**6))
    (tmp_path / "a.trace").write_text(
        f"symtrace trace 2\nprologue(x: f32[n]):\ncomputation:\n{lines}"
    )
    for name in ("a.pt2", "a.trace"):
        said = refusal(3, tmp_path / name, "-o", output, **capped(resource.RLIMIT_AS, 300 << 20))
        assert "the limit is 1000000" in said


def test_past_a_limit_the_refusal_is_cheap(tmp_path, demo_export, output):
    def refused(code, edit):
        change = lambda name, data: edit(data) if name.endswith("models/model.json") else data  # noqa: E731
        path = rezipped(demo_export, tmp_path / "a.pt2", change, zipfile.ZIP_DEFLATED)
        return refusal(code, path, "-o", output, **capped(resource.RLIMIT_AS, 1 << 30))

    def with_guard(text):
        return lambda data: json.dumps(json.loads(data) | {"guards_code": [text]})

    assert "nested more than 400 deep" in refused(2, lambda _: b"[" * 10**6)
    assert "nested" in refused(3, with_guard("(" * 10**5))
    sizes = "(L['ids'].size()[0] + L['ids'].size()[1] + L['ids'].size()[0] // 3 + 1)"
    assert "guard 1 of the export cannot be checked" in refused(3, with_guard(f"{sizes}**60 > 0"))

    with zipfile.ZipFile(tmp_path / "bomb.pt2", "w", zipfile.ZIP_DEFLATED) as bomb:
        bomb.writestr("a/models/model.json", b"{}")
        bomb.filelist[0].file_size = 2_000_000_000
    assert "would inflate to more than" in refusal(2, tmp_path / "bomb.pt2", "-o", output)


def test_the_workspace_limit(tmp_path):
    def model(x):
        return x[x > 0].cumsum(0).sum() + x.sort()[0].sum()

    compile_file(export(tmp_path, model, (torch.randn(5),), ({0: Dim("n")},)))
    compiled = symtrace.load(tmp_path / "model.so", 1, workspace_limit=1_700_000)
    for x in (torch.ones(10**6), torch.ones(10**5)):  # in the arena, and with what depends on data
        with pytest.raises(symtrace.Error, match="of workspace, and the limit is 1700000"):
            compiled(x)
    assert_same(compiled(torch.ones(100)), model(torch.ones(100)))


def test_a_fork_while_another_thread_is_in_a_call(demo_library):
    model, call = (
        symtrace.load(demo_library),
        [x.numpy() for x in padded_text(9, 400, 100).values()],
    )
    expected, done = model(*call)["scores"], threading.Event()

    def keep_calling():
        while not done.is_set():
            model(*call)

    (thread := threading.Thread(target=keep_calling)).start()
    try:
        for _ in range(5):
            if (child := os.fork()) == 0:
                signal.alarm(20)
                os._exit(int((model(*call)["scores"] != expected).any()))
            assert os.waitpid(child, 0)[1] == 0
    finally:
        done.set()
        thread.join()
