"""Scripted and traced files, against the modules that they were saved from."""

import copy
from typing import NamedTuple

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn, randn

import symtrace
from support.compiled import assert_matches_eager, compile_file, inputs, run_tool, script, symtracec

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")


def compile_script(folder, model, *signature):
    return compile_file(script(folder, model), *inputs(*signature))


def trace(folder, model, *example):
    torch.jit.trace(model, example).save(folder / "model.pt")
    return folder / "model.pt"


class Growing(nn.Module):
    def forward(self, x: Tensor, k: int, limit: float):
        total = 0
        for i in range(k):
            x = torch.cat([x, (x[-1:] + i).sin()])
            total += x.size(0)
        y = x
        while y.size(0) > 1:
            y = y[::2] * 2
            if float(y.abs().max()) > limit:
                break
        return x, y, total


def test_sizes_that_change_between_trips(tmp_path):
    compiled = compile_script(tmp_path, Growing(), "x: f32[n, 4]")
    for n, k, limit in [(2, 3, 1e9), (5, 0, 1e9), (1, 1, 0.0), (3, 40, 9.0), (2, -2, 1.0)]:
        assert_matches_eager(compiled, Growing(), randn(n, 4), k, limit)


class Branching(nn.Module):
    def forward(self, x: Tensor, flip: bool):
        if x.size(0) > 9:
            raise ValueError("too many rows")
        y = x.clone()
        if flip:
            y += 1
            picked = y[y > 1]
        else:
            y[0] = 7
            picked = y.flatten()
        if bool(y.sum() < 0):
            return picked[:2], y.t()
        return picked, y


def test_branches_write_return_early_and_raise(tmp_path):
    compiled = compile_script(tmp_path, Branching(), "x: f32[n, m]")
    for flip in (False, True):
        for x in (randn(3, 5), randn(1, 1), randn(9, 2) - 9):
            assert_matches_eager(compiled, Branching(), x, flip)
    with pytest.raises(symtrace.InputError, match=r"dimension 0: got 10.*too many rows"):
        compiled(randn(10, 2), True)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.Linear(8, 4)

    def forward(self, x: Tensor, h: Tensor):
        steps = x.unbind(0)
        outputs = [h]
        sums = torch.zeros(x.size(0))
        for i in range(len(steps)):
            h = self.cell(torch.cat([steps[i], h], 1))
            h.tanh_()
            sums[i] = h.sum()
            outputs += [h]
        return torch.stack(outputs, 1), torch.cat(outputs, 1), outputs[-1], sums


def test_a_loop_appends_to_a_list_and_writes_to_a_tensor(tmp_path):
    model = Recurrent()
    compiled = compile_script(tmp_path, model, "x: f32[t, b, 4]", "h: f32[b, 4]")
    for t, b in [(5, 2), (1, 1), (0, 3)]:
        assert_matches_eager(compiled, model, randn(t, b, 4), randn(b, 4))


class Broadcasts(nn.Module):
    def forward(self, a: Tensor, b: Tensor):
        return a * b, torch.where(a > 0, b, a).sum(0)


def test_a_size_that_may_be_one_broadcasts_at_run_time(tmp_path):
    compiled = compile_script(tmp_path, Broadcasts(), "a: f32[n, m]", "b: f32[p, q]")
    for a, b in [((3, 4), (3, 4)), ((1, 4), (3, 1)), ((3, 20), (1, 1)), ((0, 1), (1, 17))]:
        assert_matches_eager(compiled, Broadcasts(), randn(a), randn(b))
    with pytest.raises(symtrace.InputError, match="input 'a', dimension 0: got n = 2"):
        compiled(randn(2, 4), randn(3, 4))


class AnyAxis(nn.Module):
    def forward(self, x: Tensor, dim: int):
        return x.softmax(dim), x.size(dim), x.mean(dim, keepdim=True), x.amax(dim), x.argmax(dim)


def test_an_axis_given_at_run_time(tmp_path):
    compiled = compile_script(tmp_path, AnyAxis(), "x: f32[a, b, c]")
    for dim in range(-3, 3):
        assert_matches_eager(compiled, AnyAxis(), randn(2, 3, 5), dim)
    with pytest.raises(symtrace.InputError, match="input 'dim': got 3"):
        compiled(randn(2, 3, 5), 3)


class Pair(NamedTuple):
    low: Tensor
    high: Tensor


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))
        self.last = torch.zeros(3)

    def forward(
        self,
        pair: tuple[Tensor, Tensor],
        named: dict[str, Tensor],
        mask: Tensor | None = None,
        gain: float = 2.0,
    ):
        self.calls += 1
        before = self.last
        self.last = pair[0].sum(0)
        low, high = (pair[1] * gain + named["shift"]).chunk(2, -1)
        return {"pair": Pair(low, high), "other": Pair(before, self.calls * 1)}, mask is None


def test_nested_arguments_defaults_and_state(tmp_path):
    model = Nested()
    signature = ("pair.0: f32[n, 3]", "pair.1: f32[n, 6]", "named.shift: f32[6]", "gain: float")
    compiled = compile_script(tmp_path, model, *signature)
    for n in (2, 1, 5):
        pair, named = (randn(n, 3), randn(n, 6)), {"shift": randn(6)}
        assert_matches_eager(compiled, model, pair, named, gain=0.5)


class Image(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(True), nn.MaxPool2d(2)
        )
        self.attention = nn.MultiheadAttention(8, 2)

    def forward(self, x: Tensor):
        y = F.interpolate(self.layers(x), scale_factor=2.0)
        b, c, h, w = y.shape
        tokens = y.view(b, c, h * w).permute(2, 0, 1)[: h * w // 2]
        return self.attention(tokens, tokens, tokens)[0]


@pytest.mark.parametrize("traced", [False, True])
def test_standard_modules_at_other_sizes(tmp_path, traced):
    model = Image().eval()
    if traced:  # it knows its own types
        compiled = compile_file(trace(tmp_path, copy.deepcopy(model), randn(2, 3, 8, 8)))
    else:
        compiled = compile_script(tmp_path, model, "x: f32[b, 3, h, w]")
    for shape in [(2, 3, 8, 8), (1, 3, 5, 12)]:
        assert_matches_eager(compiled, model, randn(shape))
    with pytest.raises(symtrace.InputError, match="input 'x', dimension 1: got 4, expected 3"):
        compiled(randn(1, 4, 8, 8))


def test_its_text_trace_compiles(tmp_path):
    model = Recurrent()
    for source, signature, arguments in [
        (model, ("x: f32[t, b, 4]", "h: f32[b, 4]"), (randn(3, 2, 4), randn(2, 4))),
        (Growing(), ("x: f32[n, 4]",), (randn(2, 4), 5, 9.0)),
    ]:
        text = tmp_path / "model.trace"
        symtracec(script(tmp_path, source), *inputs(*signature), "--emit", "trace", "-o", text)
        assert_matches_eager(compile_file(text), source, *arguments)


class Ragged(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 4, 2, bidirectional=True)

    def forward(self, x: Tensor, lengths: Tensor, k: int):
        packed = nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=False)
        steps, state = self.lstm(packed)
        pieces = x.split(k)
        scaled, peaks = [], []
        for piece in pieces:
            scaled.append(piece.softmax(0))
            peaks.append(piece.amax(0))
        y = x.sum(0) if k > 2 else x
        found = dict([("last", pieces[-1]), ("peaks", torch.stack(peaks))])  # noqa: C406
        found.update({"all": torch.cat(scaled)})
        return nn.utils.rnn.pad_packed_sequence(steps), state, found, y * 2, y.mean() + y.dim()


def test_lengths_and_ranks_that_are_known_only_at_run_time(tmp_path):
    model = Ragged().eval()
    compiled = compile_script(tmp_path, model, "x: f32[t, b, 3]", "lengths: i64[b]")
    assert compiled.manifest["manifest_version"] == 2
    for steps, lengths, k in [(7, [3, 6, 1], 2), (4, [4], 9), (6, [2, 5], 3)]:
        assert_matches_eager(
            compiled, model, randn(steps, len(lengths), 3), torch.tensor(lengths), k
        )
    with pytest.raises(symtrace.InputError, match="got length 5, expected 1 to 4"):
        compiled(randn(4, 1, 3), torch.tensor([5]), 2)


class MayAlias(nn.Module):
    def forward(self, x: Tensor, on: bool):
        y = x * 2 if on else x
        y += 1
        return y


@pytest.mark.parametrize(
    ("model", "signature", "status", "words"),
    [
        (Broadcasts(), (), 2, "--input 'a: f32[b, n]' --input 'b: f32[b, n]'"),
        (Broadcasts(), ("a: f32[2]", "b: f32[3]"), 2, "always fails: aten.mul"),
        (Broadcasts(), ("a: int", "b: f32[3]"), 2, "the model takes a Tensor there"),
        (Broadcasts(), ("c: f32[3]",), 2, "its arguments are a, b"),
        (MayAlias(), ("x: f32[n]",), 3, "may or may not share memory with 'x'"),
    ],
)
def test_refusals(tmp_path, model, signature, status, words):
    done = run_tool("symtracec", script(tmp_path, model), *inputs(*signature), "--emit", "trace")
    assert done.returncode == status
    assert words in done.stderr
