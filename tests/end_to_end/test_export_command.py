"""`symtrace export` and `symtrace run`: their flags, their refusals, and the folder."""

import json
import shutil
import sys

import pytest
import torch
import transformers as hf

import symtrace
from support import tiny_models
from support.compiled import run_tool, succeed
from symtrace.__main__ import main
from symtrace._export import building, flags, janitor, recipe
from symtrace._export.progress import Progress
from symtrace._export.staging import staging
from symtrace._export.verdict import Disagreement


@pytest.fixture
def command(monkeypatch, capfd):
    """In this process, which has imported PyTorch already."""

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["symtrace", *map(str, words)])
        capfd.readouterr()
        return main(), *capfd.readouterr()

    return run


def test_running_imports_no_torch(tiny):
    script = """if True:
        import sys, symtrace
        assert "numpy" not in sys.modules
        symtrace.pretrained(sys.argv[1]).encode(["a"])
        symtrace.pretrained(sys.argv[2]).generate("a", 2)
        assert not {"torch", "transformers"} & set(sys.modules)"""
    succeed(sys.executable, "-c", script, tiny("sentences")[1], tiny("llama")[1])


def test_run(tiny, command):
    folder = tiny("llama")[1]
    wanted = symtrace.pretrained(folder).generate("the", 6, temperature=2, seed=3, chat=True)
    words = ["--max-new-tokens", 6, "the", "--temperature=2", "--seed=3", "--chat", "--json"]
    assert json.loads(command("run", folder, *words)[1]) == wanted
    status, _, said = command("run", folder, "the", "--threshold=0.5")
    assert (status, said) == (2, "symtrace: --threshold does not apply to a model for generation\n")
    assert "make one with: symtrace export" in command("run", folder.parent, "the")[2]

    folder = tiny("sentences")[1]
    piped = run_tool("symtrace", "run", folder, input="\ufeffthe storm\r\nradio\r\n").stdout
    rows = symtrace.pretrained(folder).encode(["the storm", "radio"])
    assert (
        rows == [list(map(rows.dtype.type, json.loads(each))) for each in piped.splitlines()]
    ).all()


def test_flags_reach_the_compiler_and_other_files_stay(tiny, command, tmp_path):
    source, earlier = tiny("classifier")
    folder = shutil.copytree(earlier, tmp_path / "my model")
    (folder / "notes.txt").write_text("mine")
    lossy = ["--weights", "bf16", "--weights-file", "--rename", "seq=tokens"]
    status, _, said = command("export", source, "-o", folder, *lossy)
    assert status == 0, said
    assert all(words in said for words in ("tokens <= 64", "cosine", "KL")), said
    assert symtrace.pretrained(folder).library.manifest["lossy"]
    files = {"notes.txt", "model.so", "model.so.weights", "symtrace.json", "tokenizer.json"}
    assert {each.name for each in folder.iterdir()} == files


def test_quiet_keeps_the_warnings(tiny, command, tmp_path):
    status, _, said = command(
        "export", tiny("classifier")[0], "-o", tmp_path, "-q", "--keep-float=x"
    )
    assert status == 0, said
    assert said.startswith("warning: --keep-float") and said.count("\n") == 1


def test_what_is_wrong_is_named_and_nothing_is_lost(tiny, command, tmp_path):
    source, earlier = tiny("tagger")
    hf.BertConfig(architectures=["BertForMultipleChoice"]).save_pretrained(tmp_path / "choices")
    rwkv = hf.RwkvConfig(vocab_size=400, hidden_size=16, num_hidden_layers=2)
    for part in (hf.RwkvForCausalLM(rwkv), tiny_models.byte_pairs()):
        part.save_pretrained(tmp_path / "rwkv")
    shutil.copytree(source, tmp_path / "mute", ignore=shutil.ignore_patterns("tok*", "vocab*"))
    before = {each.name: each.stat().st_mtime_ns for each in earlier.iterdir()}
    for words, code, message in [
        ([tmp_path / "choices"], 3, "there is no task for a BertForMultipleChoice"),
        ([tmp_path / "rwkv"], 3, "keeps no cache, or its own kind"),
        ([tmp_path / "mute"], 3, "its tokenizer has no vocabulary"),
        ([source, "--task", "masked-words"], 3, "of the weights of a BertForMaskedLM"),
        ([tmp_path / "absent"], 2, "there is no folder"),
        ([source / "config.json"], 2, "is a file; name the folder"),
        ([source, "--weights", "int3"], 2, "int3"),
        ([source, "--emit=plan"], 2, "--emit makes no library"),
    ]:
        for output in (
            tmp_path / "new",
            shutil.copytree(earlier, tmp_path / "old", dirs_exist_ok=True),
        ):
            status, _, said = command("export", *words, "-o", output)
            assert (status, message in said) == (code, True), said
        assert not (tmp_path / "new").exists()
        assert {each.name: each.stat().st_mtime_ns for each in output.iterdir()} == before
    assert "is not an earlier export" in command("export", source, "-o", tmp_path)[2]


def test_what_a_killed_export_left_is_finished_or_removed(tmp_path):
    with staging(tmp_path) as stage:
        (tmp_path / ".export-dead").mkdir()
        with staging(tmp_path) as second:
            assert set(tmp_path.iterdir()) == {stage.folder.parent, second.folder.parent}
    # This one was killed between two of its moves.
    staged = tmp_path / ".export-whole"
    (files := staged / janitor.FILES).mkdir(parents=True)
    for path in (tmp_path / "moved", files / "waiting", tmp_path / "waiting", tmp_path / "stale"):
        path.write_text(path.parent.name)
    (staged / janitor.MOVES).write_text(json.dumps([["moved", "waiting"], ["stale"]]))
    succeed(sys.executable, janitor.__file__, staged, input="")
    assert {each.name for each in tmp_path.iterdir()} == {"moved", "waiting"}
    assert (tmp_path / "waiting").read_text() == files.name


def build(folder, function, checks=()):
    sizes = [{"n": n} for n in (3, 9, 2, 1)]
    program = recipe.Program(
        torch.nn.Identity(), function, {"x": recipe.floats("n")}, {"n": 4}, sizes
    )
    about = {"version": 3, "task": "ctc", "source": "a function"}
    parts = recipe.Recipe(
        {"forward": program},
        {"audio": {"rate": 1, "most_samples": None}, "letters": [""]},
        list(checks),
    )
    with staging(folder) as stage:
        return building.build_and_verify(parts, about, stage, flags.Flags([]), Progress(False))


def test_a_size_that_a_guard_refuses_gets_its_own_export(tmp_path):
    def branching(x):
        return x * 2 if x.shape[0] < 8 else x + 1

    def check(n):
        x = torch.randn(n)
        return recipe.Check(f"n={n}", lambda ours: (ours._run("forward", x), branching(x)))

    description = build(tmp_path, branching, map(check, (1, 7, 8, 30)))
    assert description["programs"] == {"forward": ["forward", "forward_2"]}
    assert len(description["checked"]) == 4


def test_strides_alone_need_no_other_export(tmp_path):
    def shifted(x):
        rows = x[None, :, None].repeat(2, 1, 3)
        return (rows[:, 1:] * rows[:, :-1] + 1).softmax(-1).sum(1)

    def check(n):
        x = torch.randn(n)
        return recipe.Check(f"n={n}", lambda ours: (ours._run("forward", x), shifted(x)))

    description = build(tmp_path, shifted, map(check, (2, 3, 8)))
    assert description["programs"] == {"forward": ["forward"]}


def test_a_branch_on_what_strides_also_ask_keeps_its_guard(tmp_path):
    def branching(x):
        rest = x[None, :, None].repeat(2, 1, 3)[:, 1:] * 2
        return x + rest.sum() + (7 if rest.shape[1] == 1 else 0)

    def check(n):
        x = torch.randn(n)
        return recipe.Check(f"n={n}", lambda ours: (ours._run("forward", x), branching(x)))

    assert len(build(tmp_path, branching, map(check, (2, 3, 8)))["programs"]["forward"]) > 1


def test_a_library_that_differs_from_the_original_is_refused(tmp_path):
    x = torch.ones(3)
    check = recipe.Check("ones", lambda ours: (ours._run("forward", x), x * 2.01))
    with pytest.raises(Disagreement, match=r"differ on ones: error 5\.0e-03"):
        build(tmp_path, lambda x: x * 2, [check])
