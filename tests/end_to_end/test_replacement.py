"""A library and its weights file are replaced as one."""

import os
import pickle
import shutil
import signal
import subprocess

import pytest
import torch
from safetensors.torch import save_model
from torch import nn

import symtrace
from support.compiled import assert_matches_eager, export, refusal, run_tool, succeed, symtracec

X = torch.ones(2, 8)
FLAGS = ["-o", "model.so", "--weights-file", "--quiet"]

# Ends symtracec, or fails, at the rename of that number among those of the model's files.
SABOTAGE = r"""
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
int rename(const char* from, const char* to) {
  static int count;
  const int is_ours = strstr(to, "model.so") != NULL;
  if (is_ours && getenv("FAIL_AT") && ++count == atoi(getenv("FAIL_AT"))) return errno = EIO, -1;
  const int status = renameat(AT_FDCWD, from, AT_FDCWD, to);
  if (is_ours && getenv("KILL_AT") && ++count == atoi(getenv("KILL_AT"))) raise(SIGKILL);
  return status;
}"""


@pytest.fixture
def models(tmp_path, monkeypatch):
    """Three exports, of which the first is compiled."""
    monkeypatch.chdir(tmp_path)
    made = {name: nn.Linear(8, width) for name, width in [("a", 4), ("b", 4), ("c", 5)]}
    for name, model in made.items():
        export(tmp_path, model, (X,)).rename(f"{name}.pt2")
    symtracec("a.pt2", *FLAGS)
    return made


def which(models, compiled):
    found = compiled(X)
    (name,) = (
        name
        for name, model in models.items()
        if model(X).shape == found.shape and torch.allclose(model(X), found, atol=1e-5)
    )
    return name


def model_files():
    return sorted(name for name in os.listdir() if name.startswith("model.so"))


def test_a_loader_gets_a_pair_while_compiles_race(models):
    line = f"symtracec {{}}.pt2 {' '.join(FLAGS)}"
    compiles = [
        subprocess.Popen(["sh", "-ec", "; ".join(map(line.format, names))])
        for names in ("bca" * 3, "cab" * 3)
    ]
    seen = set()
    while any(each.poll() is None for each in compiles):
        compiled = symtrace.load("model.so")
        seen.add(name := which(models, compiled))
        assert which(models, pickle.loads(pickle.dumps(compiled))) == name
    assert [each.returncode for each in compiles] == [0, 0]
    assert len(seen) > 1
    assert which(models, symtrace.load("model.so")) in "ab"
    assert model_files() == ["model.so", "model.so.weights"]


@pytest.fixture
def sabotaged(tmp_path):
    (tmp_path / "sabotage.c").write_text(SABOTAGE)
    succeed("cc", "-shared", "-fPIC", "sabotage.c", "-o", "sabotage.so", cwd=tmp_path)

    def run(name, **settings):
        preloaded = os.environ | settings | {"LD_PRELOAD": str(tmp_path / "sabotage.so")}
        return run_tool("symtracec", f"{name}.pt2", *FLAGS, env=preloaded).returncode

    return run


@pytest.mark.parametrize(("step", "left"), [("1", "a"), ("2", "a"), ("3", "b")])
def test_a_kill_at_any_step_leaves_a_pair(tmp_path, models, sabotaged, step, left):
    assert sabotaged("b", KILL_AT=step) == -signal.SIGKILL
    assert which(models, symtrace.load("model.so")) == left
    shutil.copytree(tmp_path, tmp_path / "copy", ignore=shutil.ignore_patterns("copy"))
    assert which(models, symtrace.load("copy/model.so")) == left
    assert sabotaged("c", KILL_AT="1") == -signal.SIGKILL
    assert which(models, symtrace.load("model.so")) == left
    symtracec("c.pt2", *FLAGS)
    assert which(models, symtrace.load("model.so")) == "c"
    assert model_files() == ["model.so", "model.so.weights"]


@pytest.mark.parametrize("step", "123")
def test_a_rename_that_fails_leaves_the_old_pair(models, sabotaged, step):
    assert sabotaged("b", FAIL_AT=step) == 1
    assert which(models, symtrace.load("model.so")) == "a"
    assert model_files() == ["model.so", "model.so.weights"]


def test_new_weights_are_not_passed_over_after_a_kill(models, sabotaged):
    tuned = nn.Linear(8, 4)
    save_model(tuned, "tuned.safetensors")
    rebuild = ["model.so.weights", "--load-weights", "tuned.safetensors", "-o", "model.so.weights"]
    assert sabotaged("b", KILL_AT="2") == -signal.SIGKILL
    assert "a compile was killed" in refusal(2, *rebuild)
    symtracec("b.pt2", *FLAGS)
    symtracec(*rebuild)
    assert_matches_eager(symtrace.load("model.so"), tuned, X)
