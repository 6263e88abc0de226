"""Exports from before PyTorch 2.9, and pickles that try to run code."""

import io
import os
import pickle

import pytest
import torch
from torch import nn
from torch.export import Dim

import symtrace
from support.compiled import as_module, assert_matches_eager, refusal, rezipped, symtracec
from support.old_exports import save_as


class Assorted(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(7, 4), nn.Linear(4, 7)
        self.head.weight = self.table.weight
        self.strided = nn.Parameter(torch.randn(9, 9)[2:, 1:8].T)
        self.strided.note = {"any": [1.5, None, 2**70, b"bytes", {3}]}
        self.low = nn.Buffer(torch.randn(7).bfloat16(), persistent=False)
        self.order = nn.Buffer(torch.randperm(7))
        self.order.note = "a plain tensor with an attribute is pickled another way"

    def forward(self, ids):
        x = (self.head(self.table(ids)) @ self.strided + self.low)[:, self.order]
        return x.masked_fill(x < 0, float("-inf")).clamp(max=float("inf"))


@pytest.fixture(scope="module")
def model():
    return Assorted()


@pytest.fixture(scope="module")
def program(model):
    return torch.export.export(model, (torch.randint(7, (3,)),), dynamic_shapes=({0: Dim("n")},))


@pytest.mark.parametrize("release", ["2.4", "2.8"])
def test_pickled_weights_and_bare_infinities(tmp_path, model, program, release):
    done = symtracec(save_as(release, program, tmp_path / "a.pt2"), "-o", tmp_path / "a.so")
    assert "warning" not in done.stderr
    assert_matches_eager(symtrace.load(tmp_path / "a.so"), model, ids=torch.randint(7, (5,)))


def test_a_size_whose_guards_may_be_lost(tmp_path):
    def saved(size):
        model = as_module(lambda x: x + 1 if x.size(0) % 3 else x - 1)
        program = torch.export.export(model, (torch.ones(7),), dynamic_shapes=({0: size},))
        return save_as("2.8", program, tmp_path / "a.pt2")

    assert "before 2.9 saves no guards" in refusal(3, saved(Dim.AUTO), "--emit=trace")
    assert symtracec(tmp_path / "a.pt2", "--emit=trace", "--drop-guard=all").stderr == ""
    bounded = symtracec(saved(Dim.AUTO(max=50)), "--emit=trace")
    assert bounded.stderr.startswith("warning: PyTorch before 2.9 saves no guards")


def with_pickle(code):
    def edit(data):
        change = lambda name, old: code(old) if name.endswith("data.pkl") else old  # noqa: E731
        return rezipped(io.BytesIO(data), io.BytesIO(), change).getvalue()

    return edit


def test_a_pickle_runs_nothing(tmp_path, program):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    code = pickle.dumps(dict.fromkeys(program.state_dict, Trap()), 2)
    path = save_as("2.8", program, tmp_path / "a.pt2", with_pickle(lambda _: code))
    assert "not a plain tensor" in refusal(3, path, "-o", tmp_path / "a.so")
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    ("code", "words"),
    [
        (lambda old: old[:-9], "is truncated"),
        (lambda old: b"\x80\x02R.", "takes more from its stack"),
        (lambda old: b"\x80\x02h\x07.", "recalls an object"),
        (lambda old: b"\x80\x02K\x01.", "holds no dict"),
        (lambda old: b"\x80\x04\x95", "has the opcode 0x95"),
    ],
)
def test_damaged_pickles(tmp_path, program, code, words):
    path = save_as("2.4", program, tmp_path / "a.pt2", with_pickle(code))
    assert words in refusal(2, path, "-o", tmp_path / "a.so")
