"""Weights in a file beside the library, and rebuilding that from a checkpoint."""

import copy
import pickle
import shutil
from collections import OrderedDict

import pytest
import torch
from safetensors.torch import save_file, save_model
from torch import nn

import symtrace
from support.compiled import (
    BUILD,
    assert_matches_eager,
    compile_file,
    export,
    refusal,
    symtracec,
)
from support.small_models import export_image_model, export_text_model, llama, resnet, text

NO_COMPILER = {"PATH": "/nowhere"}


def rebuild(folder, *checkpoints):
    weights = folder / "model.so.weights"
    flags = [word for each in checkpoints for word in ("--load-weights", each)]
    return symtracec(
        weights, *flags, "-o", weights, env=NO_COMPILER, executable=BUILD / "bin" / "symtracec"
    ).stderr


@pytest.mark.parametrize("kind", ["tied, in bf16", "folded batch norm"])
def test_a_checkpoint_replaces_the_weights(tmp_path, kind):
    is_text = kind.startswith("tied")
    model, tuned = (llama(), llama().bfloat16()) if is_text else (resnet(), resnet())
    call = text(2, 7) if is_text else {"pixel_values": torch.randn(2, 3, 64, 48)}
    old = compile_file(
        (export_text_model if is_text else export_image_model)(tmp_path, model), "--weights-file"
    )
    save_model(tuned, tmp_path / "tuned.safetensors")  # which keeps one of each pair that is tied
    rebuild(tmp_path, tmp_path / "tuned.safetensors")

    assert_matches_eager(old, model, **call)
    assert_matches_eager(pickle.loads(pickle.dumps(old)), model, **call)
    model.load_state_dict(tuned.state_dict())
    assert_matches_eager(symtrace.load(tmp_path / "model.so"), model, **call)


class Wrapper(nn.Module):
    def __init__(self, width=4):
        super().__init__()
        self.inner = nn.Linear(3, width)
        self.total = nn.Buffer(torch.randn(width))
        self.gain = nn.Buffer(torch.randn(width), persistent=False)

    def forward(self, x):
        return self.total.add_((self.inner(x) * self.gain).sum(0)) * 1


@pytest.fixture
def model(tmp_path):
    model = Wrapper()
    compile_file(export(tmp_path, model, (torch.randn(2, 3),)), "--weights-file")
    return model


def test_shards_without_the_prefix_keep_the_state_and_the_constants(tmp_path, model):
    model.inner = nn.Linear(3, 4)
    save_file({"weight": model.inner.weight, "unused": torch.ones(1)}, tmp_path / "a")
    foreign = {"u": torch.ones(2, dtype=torch.uint32), "f": torch.ones(2).to(torch.float8_e4m3fn)}
    save_file({"bias": model.inner.bias} | foreign, tmp_path / "b")
    assert "took 2 weights from the checkpoint and left 3 unused; kept 2" in rebuild(
        tmp_path, tmp_path / "a", tmp_path / "b"
    )
    assert_matches_eager(symtrace.load(tmp_path / "model.so"), model, torch.randn(2, 3))


@pytest.mark.parametrize(
    ("tensors", "words"),
    [
        ({"weight": torch.ones(4, 3)}, "lacks 1 weight of the model: inner.bias"),
        ({"weight": torch.ones(3, 4), "bias": torch.ones(4)}, "got f32[3, 4], expected f32[4, 3]"),
        ({"weight": torch.ones(4, 3), "bias": torch.ones(4).long()}, "got i64[4], expected f32[4]"),
        (
            {"weight": torch.ones(4, 3), "bias": torch.ones(4, dtype=torch.uint32)},
            "'bias' has elements of type U32, which no model takes",
        ),
    ],
)
def test_a_mismatched_checkpoint_is_refused(tmp_path, model, tensors, words):
    weights = tmp_path / "model.so.weights"
    before = weights.read_bytes()
    save_file(tensors, tmp_path / "a")
    assert words in refusal(2, weights, "--load-weights", tmp_path / "a", "-o", weights)
    assert weights.read_bytes() == before


class Layers(nn.Module):
    def __init__(self, count, bias=False):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(3, 3, bias=bias) for _ in range(count))

    def forward(self, x):
        return self.layers[1](self.layers[0](x))


def test_a_checkpoint_of_a_model_with_more_parts_is_refused(tmp_path):
    weights, x, tuned = tmp_path / "model.so.weights", torch.randn(2, 3), Layers(3)
    compile_file(export(tmp_path, Layers(3), (x,)), "--weights-file")
    for name in ["layers.3.weight", "layers.0.bias", "layers.1.weight_scale", "q.lora_A.weight"]:
        save_file(tuned.state_dict() | {name: torch.ones(3)}, tmp_path / "a")
        said = refusal(2, weights, "--load-weights", tmp_path / "a", "-o", weights)
        assert f"'{name}' is of a layer, an adapter or a scale that the model lacks" in said
    # The third layer was exported and is not read, and another head has no bearing.
    save_file(tuned.state_dict() | {"head.bias": torch.ones(3)}, tmp_path / "a")
    assert "left 2 unused" in rebuild(tmp_path, tmp_path / "a")
    assert_matches_eager(symtrace.load(tmp_path / "model.so"), tuned, x)


def test_weights_that_were_equal_by_chance_do_not_change_together(tmp_path):
    x, weights = torch.randn(2, 96), tmp_path / "model.so.weights"
    parts = {name: nn.Sequential(OrderedDict({name: nn.Linear(96, 96, False)})) for name in "ab"}
    parts["b"].b.weight.data.copy_(parts["a"].a.weight)
    programs = {name: torch.export.export(part, (x,)) for name, part in parts.items()}
    symtrace.compile(programs, tmp_path / "model.so", "--weights-file")
    tuned = torch.randn(96, 96)
    save_file({"a.weight": tuned}, tmp_path / "a")
    said = refusal(2, weights, "--load-weights", tmp_path / "a", "-o", weights)
    assert "has 'a.weight' and lacks 'b.weight'" in said
    save_file({"b.weight": tuned}, tmp_path / "b")
    rebuild(tmp_path, tmp_path / "a", tmp_path / "b")
    assert_matches_eager(symtrace.load(tmp_path / "model.so").entry("b"), lambda x: x @ tuned.T, x)


def test_a_mismatched_file_is_refused(tmp_path, model):
    weights, other = tmp_path / "model.so.weights", tmp_path / "other"
    whole = weights.read_bytes()
    other.mkdir()
    compile_file(export(other, Wrapper(5), (torch.randn(2, 3),)), "--weights-file")
    for contents, words in [
        ((other / "model.so.weights").read_bytes(), "was made for another model"),
        (whole[:-1], "is truncated"),
        (whole[:100], "is truncated"),
        (whole[:16] + b"\x09" + whole[17:], "has a newer format"),
        (b"", "is not a file of symtrace's weights"),
    ]:
        weights.write_bytes(contents)
        with pytest.raises(symtrace.Error, match=words):
            symtrace.load(tmp_path / "model.so")
    weights.unlink()
    with pytest.raises(symtrace.Error, match="cannot be opened: No such file"):
        symtrace.load(tmp_path / "model.so")


class Cache(nn.Module):
    def __init__(self):
        super().__init__()
        self.keys = nn.Buffer(torch.zeros(1 << 18))
        self.count = nn.Buffer(torch.ones(4))
        self.values = nn.Buffer(torch.zeros(1 << 18), persistent=False)
        self.gain = nn.Parameter(torch.randn(4))

    def forward(self, x):
        self.keys[:4] += x * self.gain
        self.values[-4:] += self.count.add_(1)
        return self.keys[:6] + self.values[-6:]


@pytest.mark.parametrize("flags", [[], ["--weights-file"]])
@pytest.mark.parametrize("back_end", ["cpu", "cuda"], indirect=True)
def test_state_that_starts_as_zeros_is_not_stored(tmp_path, back_end, flags):
    model, x, weights = Cache(), torch.randn(4), tmp_path / "model.so.weights"
    compiled = compile_file(export(tmp_path, model, (x,)), *back_end, *flags)

    def assert_runs(compiled):
        for _ in range(2):
            eager = copy.deepcopy(model)
            assert_matches_eager(compiled, eager, x)
            assert_matches_eager(compiled, eager, x)
            compiled.reset()

    assert_runs(compiled)
    assert compiled.manifest["weight_bytes"] == 128
    assert (tmp_path / "model.so").stat().st_size < 1 << 20
    if not flags:
        return
    # A checkpoint may still give it values, which a later one keeps or takes away.
    for keys, is_stored in [
        (torch.randn(1 << 18), True),
        (None, True),
        (torch.zeros(1 << 18), False),
    ]:
        model.keys = model.keys if keys is None else keys
        save_file({"gain": model.gain} | ({} if keys is None else {"keys": keys}), tmp_path / "a")
        rebuild(tmp_path, tmp_path / "a")
        assert (weights.stat().st_size > 1 << 20) == is_stored
        assert_runs(symtrace.load(tmp_path / "model.so"))


def test_a_library_has_its_own_weights_wherever_it_lies(tmp_path, model):
    x, newer, folder = torch.randn(2, 3), Wrapper(), tmp_path / "$LIB" / "${ORIGIN}"
    (tmp_path / "new").mkdir()
    compile_file(export(tmp_path / "new", newer, (x,)), "--weights-file")
    folder.parent.mkdir()
    (tmp_path / "new").rename(folder)
    (tmp_path / "model.so").rename(tmp_path / "old.so")
    (tmp_path / "model.so").symlink_to(folder / "model.so")
    linked = symtrace.load(tmp_path / "model.so")
    for loaded in (pickle.loads(pickle.dumps(linked)), linked, symtrace.load(folder / "model.so")):
        assert_matches_eager(loaded, copy.deepcopy(newer), x)

    shutil.copy(folder / "model.so.weights", tmp_path / "old.so.weights")
    with pytest.raises(symtrace.Error, match="belongs to a library that was compiled with other"):
        symtrace.load(tmp_path / "old.so")
    # Two links into a store.
    (tmp_path / "old.so").rename(tmp_path / "blob")
    (tmp_path / "model.so").unlink()
    (tmp_path / "model.so").symlink_to("blob")
    assert_matches_eager(symtrace.load(tmp_path / "model.so"), model, x)
