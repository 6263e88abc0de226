"""Runs each console session of the manual, and follows its links.

A command must exit with 0, or with the code in its comment, and print the lines that follow it.
"""

import os
import re
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import save_model

from conftest import ROOT
from samples.demo import export as demo
from support.compiled import run_tool, script

TUTORIAL = ROOT / "docs" / "tutorial.md"
PAGES = [ROOT / "README.md", ROOT / "samples" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WITH_SESSIONS = [page for page in PAGES if "```console" in page.read_text() and page != TUTORIAL]


def run_sessions(text, folder):
    for name, program in re.findall(r"```python\n# (\w+\.py)\n(.*?)```", text, re.S):
        (folder / name).write_text(program)
    sessions = "".join(re.findall(r"```console\n(.*?)```", text.replace("\\\n", ""), re.S))
    before, *steps = re.split(r"^\$ ", sessions, flags=re.M)
    assert steps and not before
    for command, *shown in map(str.splitlines, steps):
        if "x86-64" in command and os.uname().machine != "x86_64":
            continue
        done = run_tool("bash", "-c", f"exec 2>&1; {command}", cwd=folder)
        status = int(command.partition("# exits with ")[2] or 0)
        assert done.returncode == status, f"{command}\n{done.stdout}"
        lines = (".*".join(map(re.escape, line.split("..."))) for line in shown)
        assert re.search(r"[\s\S]*".join(lines), done.stdout), f"{command}\n{done.stdout}"


@pytest.mark.parametrize("session", ["$ echo a; false\na", "$ echo a\nb", "$ true  # exits with 2"])
def test_a_session_that_is_untrue_fails(tmp_path, session):
    with pytest.raises(AssertionError):
        run_sessions(f"```console\n{session}\n```", tmp_path)


class Sum(torch.nn.Module):
    def forward(self, a: torch.Tensor, dims: list[int]):
        return a.sum(dims)


@pytest.mark.parametrize("page", WITH_SESSIONS, ids=lambda page: page.name)
def test_sessions(tmp_path, page, demo_export, request):
    if page.name == "cuda.md":
        request.getfixturevalue("emulator")
    for name in ("model", "prefill", "decode"):
        shutil.copy(demo_export, tmp_path / f"{name}.pt2")
    script(tmp_path, Sum()).rename(tmp_path / "sum.pt")
    save_model(demo.build(), tmp_path / "tuned.safetensors")
    np.save(tmp_path / "ids.npy", np.ones((2, 128), np.int64))
    np.save(tmp_path / "short.npy", np.ones((2, 77), np.int64))
    run_sessions(page.read_text(), tmp_path)


@pytest.mark.parametrize("model", ["tiny", pytest.param("real", marks=pytest.mark.hub)])
def test_the_tutorial(tmp_path, tiny, model):
    if model == "tiny":  # a folder of that name is taken before the hub
        shutil.copytree(tiny("sentences")[0], tmp_path / "sentence-transformers/all-MiniLM-L6-v2")
    run_sessions(TUTORIAL.read_text(), tmp_path)


def test_links_lead_to_files():
    for page in PAGES:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
        for path in re.findall(r"\]\((?!http)([^)#]+)", prose):
            assert (page.parent / path).exists(), f"{page.name}: {path}"
