"""Several programs in one library, which share their weights and their state."""

import pickle

import pytest
import safetensors.torch
import torch
from torch import nn
from torch.export import Dim
from torch.export.pt2_archive._package import package_pt2

import symtrace
from support import shared_cache
from support.compiled import assert_matches_eager, assert_same, refusal, succeed, symtracec
from support.small_models import llama


class Part(nn.Module):
    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, x):
        return self.function(self, x)


def exported(model):
    return torch.export.export(model, (torch.randn(2, 96),), dynamic_shapes=({0: Dim("n")},))


@pytest.fixture
def parts():
    shared, total = nn.Linear(96, 96), nn.Buffer(torch.ones(96))
    return {
        "add": Part(
            lambda own, x: own.total.add_(own.first(x).sum(0)) + own.gain,
            first=shared,
            total=total,
            gain=nn.Buffer(torch.randn(96)),
        ),
        "read": Part(
            lambda own, x: (own.second(x) + own.total * 2, own.gain * 1),
            second=shared,
            total=total,
            gain=nn.Buffer(torch.randn(96)),
        ),
    }


@pytest.mark.parametrize("source", ["files", "one archive"])
def test_equal_weights_and_named_state_are_shared(tmp_path, parts, source, back_end):
    programs = {name: exported(part) for name, part in parts.items()}
    if source == "files":
        symtrace.compile(programs, tmp_path / "a.so", *back_end)
    else:
        package_pt2(str(tmp_path / "both.pt2"), exported_programs=programs)
        symtracec(tmp_path / "both.pt2", "-o", tmp_path / "a.so", *back_end)
    model = symtrace.load(tmp_path / "a.so")
    assert model.entries == ["add", "read"]
    assert model.manifest["weight_bytes"] < 1.5 * 96 * 96 * 4
    for name in ["read", "add", "read", "add", "add", "read"]:
        assert_matches_eager(model.entry(name), parts[name], torch.randn(3, 96))
    assert (model.variant_hits[0], model.entry("read").variant_hits[0]) == (3, 3)
    with pytest.raises(symtrace.Error, match="no entry point 'write'; it has add, read"):
        model.entry("write")


def test_a_pickle_keeps_the_state_that_entry_points_share(tmp_path, parts):
    model = symtrace.load(
        symtrace.compile({name: exported(part) for name, part in parts.items()}, tmp_path / "a.so")
    )
    assert_matches_eager(model, parts["add"], torch.randn(3, 96))
    (tmp_path / "a.so").unlink()
    add, read = pickle.loads(pickle.dumps((model, model.entry("read"))))
    assert_matches_eager(add, parts["add"], torch.randn(3, 96))
    assert_matches_eager(read, parts["read"], torch.randn(3, 96))


def test_the_commands_name_entry_points(tmp_path, parts):
    for name, part in parts.items():
        torch.export.save(exported(part), tmp_path / f"{name}.pt2")
    flags = ["-o", "a.so", "--input", "x: f32[rows, 96]", "--specialize", "peek/rows=4"]
    symtracec("add.pt2", "peek=read.pt2", *flags, cwd=tmp_path)
    assert [
        len(entry["variants"]) for entry in symtrace.load(tmp_path / "a.so").manifest["entries"]
    ] == [1, 2]
    assert "\npeek\n" in succeed("symtrace-run", tmp_path / "a.so", "--info").stdout
    assert (
        "output.0: f32[5, 96]"
        in succeed("symtrace-run", tmp_path / "a.so", "--entry=peek", "--random", "rows=5").stdout
    )
    assert "would be called 'add'" in refusal(
        2, "add.pt2", "add=read.pt2", "-o", "a.so", cwd=tmp_path
    )

    parts["read"].total.add_(1)
    torch.export.save(exported(parts["read"]), tmp_path / "read.pt2")
    assert "another type or first value for the state 'total'" in refusal(
        2, "add.pt2", "read.pt2", "-o", "a.so", cwd=tmp_path
    )


def test_flags_in_any_spacing_and_case_reach_only_their_entry_point(tmp_path):
    def guarded(own, x):
        return x + (1 if x.size(0) % 2 == 0 else 2) + (4 if x.size(0) % 3 == 0 else 8)

    program = torch.export.export(Part(guarded), (torch.ones(6),), dynamic_shapes=({0: Dim.AUTO},))
    torch.export.save(program, tmp_path / "a.pt2")

    def summaries(*flags):
        models = ["a=a.pt2", "b=a.pt2", "--EMIT", " Manifest", "--weights", "I8 ", "-o", "out"]
        return symtracec(*models, *flags, cwd=tmp_path).stderr

    assert summaries("--drop-guard", " a / 1, 2").count("dropped") == 1
    assert summaries("--Drop-Guard", " ALL").count("dropped") == 2


def test_a_checkpoint_does_not_reach_a_constant_that_equalled_a_parameter(tmp_path):
    zeros = torch.zeros(96, 96)
    parts = {
        "tuned": Part(lambda own, x: x @ own.delta, delta=nn.Parameter(zeros.clone())),
        "fixed": Part(lambda own, x: x @ own.mask, mask=nn.Buffer(zeros, persistent=False)),
    }
    programs = {name: exported(part) for name, part in parts.items()}
    symtrace.compile(programs, tmp_path / "a.so", "--weights-file")
    parts["tuned"].delta.data.fill_(5)
    safetensors.torch.save_file(parts["tuned"].state_dict(), tmp_path / "k.safetensors")
    symtracec("a.so.weights", "--load-weights", "k.safetensors", "-o", "a.so.weights", cwd=tmp_path)
    for name, part in parts.items():
        assert_matches_eager(symtrace.load(tmp_path / "a.so").entry(name), part, torch.ones(3, 96))


def test_prefill_and_decode_update_one_cache_in_place(tmp_path):
    model = llama()
    prefill = symtrace.load(
        symtrace.compile(shared_cache.export(model), tmp_path / "a.so", "--drop-guard=all")
    )
    decode, ids = prefill.entry("decode"), torch.randint(90, (1, 12))
    expected = model(ids).logits[0].detach()
    assert_same(prefill(ids[:, :5]), expected[4])
    for position in range(5, 12):
        assert_same(decode(ids[:, position, None], position), expected[position])
    needs = [decode.query(ids[:, :1], at).workspace_bytes for at in (1, shared_cache.CAPACITY - 1)]
    assert needs[1] - needs[0] < shared_cache.CAPACITY * 16 * 4 / 4
    with pytest.raises(symtrace.InputError):
        decode(ids[:, :1], shared_cache.CAPACITY)
