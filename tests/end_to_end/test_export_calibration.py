"""What `symtrace export` calibrates a lossy build on: the user's files, or inputs of its own."""

import codecs
import json

import numpy as np
import pytest
import soundfile
import torch

import symtrace
from support import folders
from support.compiled import run_tool
from support.tiny_models import picture, sound
from symtrace._export import calibration, feeders, made_texts, sampling, user_files
from symtrace._export.command import export_model, recipe_for
from symtrace._export.flags import Flags
from symtrace._export.recipe import Sampler
from symtrace._export.source import Source
from symtrace._export.verdict import verify

LINES = ["The old radio played, “all winter”.", "Marta left; 東京 stayed", 'a "storm"', "an hour"]
TASKS = ["sentences", "reranker", "classifier", "tagger", "masked", "llama", "gptj", "t5"]
TASKS += ["whisper", "wav2vec2", "resnet", "detr"]
HELD = "inputs of yours that were not calibrated on"


def save_inputs(folder, medium):
    """Among other files, as a user's folder has them."""
    (inner := folder / "in a folder").mkdir(parents=True)
    for junk in (".DS_Store", "Thumbs.db", "._0.png", "._0.wav", "._0.txt"):
        (inner / junk).write_bytes(b"\0\xff")
    for at in range(8):
        if medium == "images":
            picture(40 + 9 * at, 60).save(inner / f"{at}.{['JPG', 'png'][at % 2]}")
        elif medium == "recordings":
            soundfile.write(inner / f"{at}.wav", sound(5000 + 900 * at, 22050), 22050)
        else:
            (inner / f"{at}.txt").write_text(made_texts.REQUESTS[at] * (1 + 9 * (at % 2)))
    return str(folder)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", TASKS)
def test_each_task_makes_calls_that_its_library_takes(tiny, tmp_path, monkeypatch, name):
    for module in (feeders, sampling):
        monkeypatch.setattr(module, "TOKENS", 900)
    monkeypatch.setattr(feeders, "_MADE_IMAGES", 2)
    monkeypatch.setattr(sampling, "_MOST_SOURCES", 9)
    source, model = Source(str(tiny(name)[0])), symtrace.pretrained(tiny(name)[1])
    with torch.no_grad():
        recipe = recipe_for(source, source.task())
        files = [save_inputs(tmp_path, recipe.feeder.medium)]
        inputs = calibration.inputs_for(recipe, Flags(["--weights=int8"], False, files))
        assert len(inputs.given) == 6
        assert HELD in verify(inputs.checks + recipe.lossy_checks, model, print)
        calls = list(recipe.feeder.calls(inputs.given, lambda: Sampler(model, 1 << 28, print)))
    assert {call.program for call in calls} == recipe.programs.keys() - {"features"}
    for call in calls:
        results = model._run(call.program, *call.arguments)
        assert np.isfinite(results[0]).all()


def test_a_generator_is_calibrated_by_default_and_gives_the_same_bytes(tiny, tmp_path):
    def export(name, **options):
        export_model(str(tiny("llama")[0]), str(tmp_path / name), None, flags, **options)
        checked = folders.description_of(tmp_path / name)["checked"]
        return checked["each token of a passage"]["error"], (
            tmp_path / name / "model.so"
        ).read_bytes()

    flags = ["--weights", " Int4"]
    calibrated = export("first")
    assert export("second") == calibrated
    assert calibrated[0] < export("plain", calibrate=None)[0]


def test_the_command_calibrates_on_files(tiny, tmp_path):
    (first := tmp_path / "a b=c.txt").write_text("\n".join(LINES[:2]))
    (second := tmp_path / "more.jsonl").write_text("\n".join(map(json.dumps, LINES[2:])))
    words = ["-o", tmp_path / "x=y", "--calibrate", first, second, "--weights", "int8"]
    done = run_tool("symtrace", "export", tiny("sentences")[0], *words)
    assert done.returncode == 0, done.stderr
    assert "calibrating and compiling" in done.stderr and f"checked  {HELD}" in done.stderr


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("unix.txt", "\n".join(LINES).encode()),
        ("notepad.txt", codecs.BOM_UTF8 + "\r\n".join([*LINES, "", LINES[0], ""]).encode()),
        ("powershell", "\r\n\r\n".join(LINES).encode("utf-16")),
        ("list.json", json.dumps(LINES, indent=1).encode()),
        ("lines.json", "\n".join(json.dumps({"id": 1, "text": each}) for each in LINES).encode()),
        ("chat.jsonl", json.dumps([{"role": "user", "content": each} for each in LINES]).encode()),
        ("table.tsv", "\n".join(f"1\t{each}" for each in ["Sentence", *LINES]).encode()),
        (
            "excel.CSV",
            "".join('1;"{}"\r\n'.format(at.replace('"', '""')) for at in ["Text ", *LINES])
            .replace('"Text "', "Text ")
            .encode("utf-8-sig"),
        ),
    ],
)
def test_texts_as_users_save_them(tmp_path, name, contents):
    (tmp_path / name).write_bytes(contents)
    assert user_files.read([tmp_path / name], "lines", {}) == LINES


def test_a_generator_gets_whole_passages_and_conversations(tmp_path):
    talk = [{"role": "user", "content": "Where?"}, {"role": "assistant", "content": "Here."}]
    (tmp_path / "a.jsonl").write_text(json.dumps({"messages": talk}))
    (tmp_path / "b.md").write_text("one\n  two\n\nthree\n")
    assert user_files.read([tmp_path], "passages", {}) == [talk, "one\n  two\n\nthree"]


@pytest.mark.parametrize(
    ("name", "contents", "medium", "message"),
    [
        ("a.txt", "crème".encode("cp1252") * 2, "lines", r"a.txt.*byte 2 is not of UTF-8"),
        ("a.txt", "storm".encode("utf-16-le"), "lines", "it has zero bytes"),
        ("a.txt", b" \n\n", "lines", "has no text"),
        ("a.jsonl", b'"a"\n{"text": }', "lines", "line 2 is not JSON"),
        ("a.jsonl", b"[1, 2]", "lines", "expected a text or a list of messages"),
        (
            "a.csv",
            b"id,review\n1,good",
            "lines",
            "its fields are id, review; call one of them text",
        ),
        ("a.txt", b"storm", "images", "cannot read the image .*a.txt"),
        ("a.txt", b"storm", "recordings", "cannot read the audio .*a.txt"),
    ],
)
def test_a_file_that_does_not_suit_is_named(tmp_path, name, contents, medium, message):
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(symtrace.Error, match=message):
        user_files.read([tmp_path / name], medium, {"audio": {"rate": 8000, "most_samples": None}})


def test_wrong_flags_are_refused_before_the_model_is_read(tmp_path):
    for flags, file, message in [
        (["--weights=int8"], "absent.txt", "there is no file or folder"),
        (["--weights=bf16"], ".", "needs a flag such as --weights int8"),
    ]:
        with pytest.raises(symtrace.Error, match=message):
            export_model("./none", str(tmp_path / "out"), None, flags, calibrate=[tmp_path / file])
    with pytest.raises(symtrace.Error, match="has no images"):
        user_files.read([tmp_path], "images", {})
