"""An export reads its checkpoint where it lies, and says at the start what it lacks."""

import shutil
import types
import zipfile

import pytest
import torch
import transformers as hf
from torch.export import Dim

import symtrace
from support import folders, tiny_models
from support.compiled import assert_matches_eager, compile_model, refusal, symtracec
from symtrace._export import mapped, needs, programs, progress, recipe
from symtrace._export.command import export_model
from symtrace._export.source import Source
from symtrace._export.staging import Stage

CLASS = "AutoModelForCausalLM"


def save_decoder(folder, dtype, kind="llama", **settings):
    """In shards. The tokenizer has fewer tokens than the model."""
    sizes = tiny_models.LAYERS | {"vocab_size": 403, "num_key_value_heads": 2, "hidden_size": 64}
    config = hf.AutoConfig.for_model(kind, **sizes | settings, max_position_embeddings=90)
    model = hf.AutoModelForCausalLM.from_config(config).to(dtype)
    model.save_pretrained(folder, max_shard_size="40KB")
    tiny_models.byte_pairs().save_pretrained(folder)
    assert len(list(folder.glob("*.safetensors"))) > 1
    return str(folder)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("kind", ["llama", "mixtral", "gpt2", "gemma"])
def test_a_mapped_model_is_the_one_that_transformers_loads(tmp_path, monkeypatch, kind, dtype):
    monkeypatch.setattr(mapped, "_BLOCK_ELEMENTS", 1500)
    folder = save_decoder(tmp_path / "source", dtype, kind, head_dim=32)
    (scratch := tmp_path / "scratch").mkdir()
    ours = Source(folder, scratch).reference(CLASS)
    theirs = hf.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    for (name, mine), wanted in zip(ours.named_parameters(), theirs.parameters(), strict=True):
        assert mine.dtype == torch.float32 and torch.equal(mine, wanted)
        if mine.ndim > 1 and mine.numel() >= mapped.LEAST_ELEMENTS:
            file, start = mine.place()
            stored = wanted.detach().to(dtype).flatten().view(torch.uint8).numpy().tobytes()
            assert file.read_bytes()[start:].startswith(stored), name
    assert len(list(scratch.iterdir())) == (2 if kind == "mixtral" else 0)  # its experts
    ids = torch.randint(403, (2, 9))
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            torch.testing.assert_close(ours(ids).logits, theirs(ids).logits, rtol=1e-4, atol=1e-4)


def test_a_weight_that_is_written_to_leaves_its_file(tmp_path):
    model = Source(save_decoder(tmp_path, torch.bfloat16)).model(CLASS)
    head, table = model.lm_head.weight, model.model.embed_tokens.weight
    with torch.no_grad():
        wanted, row = head.clone(), head[3]
        head[3] += 1e-4
        wanted[3] += 1e-4
        table.data = wanted * 2
    assert torch.equal(head, wanted) and torch.equal(row, wanted[3])
    assert torch.equal(table, wanted * 2)
    assert head.place() is None and table.place() is None


@pytest.mark.parametrize(("kind", "dtype"), [("llama", torch.bfloat16), ("mixtral", torch.float16)])
def test_kept_exports_give_the_same_library(tmp_path, kind, dtype):
    source = save_decoder(tmp_path / "source", dtype, kind, tie_word_embeddings=kind == "llama")
    export_model(source, str(folder := tmp_path / "out"), keep_exports=True)
    assert folders.description_of(folder)["exports"] == {"step": "model.pt2"}
    whole = (folder / "model.so").read_bytes()
    assert torch.export.load(folder / "model.pt2").example_inputs
    export_model(source, str(folder))
    assert {at.name for at in folder.iterdir()} == {"model.so", "symtrace.json", "tokenizer.json"}
    assert (folder / "model.so").read_bytes() == whole


def test_the_exact_build_of_many_weights_keeps_their_16_bits(tmp_path, monkeypatch):
    def compile(stage, arguments, *more):
        formats.extend(each for each in arguments if each.startswith("--weights"))
        return real(stage, arguments, *more)

    formats, real = [], Stage.compile
    monkeypatch.setattr(Stage, "compile", compile)
    monkeypatch.setattr(needs, "_LARGE", 0)
    source = save_decoder(tmp_path / "source", torch.bfloat16)
    export_model(source, str(tmp_path / "out"), flags=["--weights=int8"])
    assert formats == ["--weights=bf16", "--weights=int8", "--weights=int8"]  # one only samples


def test_an_export_reads_only_the_files_that_it_is_given(tmp_path):
    head = Source(save_decoder(tmp_path / "source", torch.bfloat16)).model(CLASS).lm_head
    program = recipe.Program(head, head, {"x": recipe.floats("n", 64)}, {"n": 3}, [])
    with torch.no_grad():
        [file] = programs.export(program, program.example, path := tmp_path / "a.pt2", False)
        assert (
            sum(each.file_size for each in zipfile.ZipFile(path).infolist()) < head.weight.numel()
        )
        assert f"give the file '{file.name}' with --checkpoint" in refusal(2, path, "--emit=plan")
        (short := tmp_path / file.name).write_bytes(file.read_bytes()[:-1])
        assert "does not have the weight" in refusal(2, path, "--emit=plan", "--checkpoint", short)
        symtracec(path, "-o", tmp_path / "a.so", "--checkpoint", file)
        assert_matches_eager(symtrace.load(tmp_path / "a.so"), head, torch.randn(5, 64))


class Wide(torch.nn.Module):
    """Each weight has several bands, and they end within its last panel and its pieces."""

    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(2051, 192)
        self.gate, self.up = (torch.nn.Linear(192, 1120) for _ in range(2))
        self.parts = torch.nn.ParameterList(torch.randn(rows, 1120) / 30 for rows in (171, 1, 260))
        self.turned = torch.nn.Parameter(torch.randn(700, 432).T / 20)

    def forward(self, ids):
        x = self.table(ids)
        x = torch.nn.functional.silu(self.gate(x)) * self.up(x)
        joined = torch.cat(list(self.parts))
        x = x @ (joined / joined.abs().amax(1, keepdim=True)).T
        return x @ self.turned[:, 3:], x[:, 7:] @ joined[7:, 5:-2]


@pytest.mark.parametrize(("flags", "most"), [([], 1e-5), (["--weights=int8"], 0.03)])
def test_weights_are_prepared_in_bands(tmp_path, flags, most):
    model, ids = Wide().requires_grad_(False), torch.arange(2051)
    compiled = compile_model(tmp_path, model, (ids[:9].clone(),), ({0: Dim("n")},), *flags)
    for ours, theirs in zip(compiled(ids), model(ids), strict=True):
        for axis in (0, 1):  # so that one wrong row of a weight shows
            assert ((ours - theirs).norm(dim=axis) / theirs.norm(dim=axis)).max() < most


@pytest.mark.parametrize("what", ["memory", "disk"])
def test_too_little_room_is_refused_before_the_model_runs(tiny, tmp_path, monkeypatch, what):
    source = tiny("llama")[0]
    if what == "memory":
        monkeypatch.setattr(needs, "free_memory", lambda: 10**6)
    else:
        monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=10**4))
    monkeypatch.delattr(hf.MistralModel, "forward")
    message = rf"needs at least \S+ GB of {what}.* is free; .*--no-calibrate"
    with pytest.raises(symtrace.CompileError, match=message) as caught:
        export_model(str(source), str(tmp_path / "out"), flags=["--weights=int4"])
    assert caught.value.status == 1 and not (tmp_path / "out").exists()


def test_a_container_bounds_the_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(needs, "_CGROUPS", tmp_path)
    assert needs.free_memory() > 10**6
    (tmp_path / "memory").mkdir()
    for limit in ("memory.max", "memory/memory.limit_in_bytes"):
        (tmp_path / limit).write_text("5000\n")
        (tmp_path / limit).with_name("memory.stat").write_text(
            "file 9\nanon 1000\ntotal_rss 1000\n"
        )
    assert needs.free_memory() == 4000


def test_the_time_left_follows_the_pace_of_the_machine(monkeypatch, capsys):
    now = 0
    monkeypatch.setattr(progress, "time", types.SimpleNamespace(monotonic=lambda: now))
    shown = progress.Progress(is_quiet=False)
    shown.expect({"first": 580, "second": 1200})
    shown.begin("first", "reading")
    now = 1180
    shown.begin("second", "writing")
    shown.advance(0.001)  # too soon
    now = 2380
    shown.advance(0.5)
    lines = [
        "reading; about 30 min left",
        "writing; about 40 min left",
        "writing: 50%; about 20 min left",
    ]
    assert capsys.readouterr().err.splitlines() == lines
