"""Exported folders from C and C++: the wrapper, the sample, and the examples of the manual."""

import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from tokenizers import Tokenizer

import symtrace
from conftest import ROOT
from support import plain_chat
from support.compiled import BUILD, succeed
from support.tiny_models import picture, sound

STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
QUESTION = "Quand part le ferry de 東京? 🙂"
PASSAGES = [
    "Le café ouvre à neuf heures, même l'été.",
    "渡轮中午从东京出发。",
    "The ferry leaves 東京 at noon ⛴️🙂",
    "Größe zählt: Ångström, naïve, e\u0301",
    "👨‍👩‍👧 the storm",
]
_MORE = "answerer", "entailment", "clip", "segmenter", "llava", "tiled"
PRETRAINED = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
]


@pytest.fixture(scope="module")
def models(tiny, tmp_path_factory):
    """A folder with tiny models under the names that the manual uses."""
    place = tmp_path_factory.mktemp("models")
    plain_chat.folder(tiny, place / "smol")
    (place / "minilm").symlink_to(tiny("sentences")[1])
    for name in (
        "reranker",
        "classifier",
        "tagger",
        "resnet",
        "vit",
        "whisper",
        "wav2vec2",
        *_MORE,
    ):
        (place / name).symlink_to(tiny(name)[1])
    return place


def output_of(*command, **options):
    """Text mode would change the line endings that a model writes."""
    return subprocess.check_output(command, **options).decode()


def by_python(models):
    """What tasks_wrapper.cpp expects, beside the inputs that it cannot make."""
    open_ = {path.name: symtrace.pretrained(path) for path in models.iterdir()}
    smol, image, samples = open_["smol"], np.asarray(picture(50, 37)), sound(9000)
    tokenizer = Tokenizer.from_file(str(models / "minilm" / "tokenizer.json"))
    tokenizer.no_padding()
    pair = tokenizer.encode("The storm", "old radio!")
    speech = open_["whisper"].generate(samples, 9, language="de", timestamps=True, details=True)
    return {
        "pixels": image.ravel().tolist(),
        "samples": samples.tolist(),
        "rows": open_["minilm"].encode(["Größe", "東京 🙂"], prompt_name="query").ravel().tolist(),
        "pair": open_["classifier"].classify([("the storm", "a ferry")])[0],
        "classes": open_["resnet"].classify(image),
        "features": open_["vit"].encode(image).tolist(),
        "letters": open_["wav2vec2"].generate(samples),
        "answer": open_["answerer"].answer("who?", "marta left the ferry")["text"],
        "zero-shot": open_["entailment"].classify("the storm", labels=["radio", "winter"]),
        "matches": open_["clip"].classify(image, labels=["radio", "winter"]),
        "segments": open_["segmenter"].segment(image).ravel().tolist(),
        **{
            name: open_[name].generate("what?", 6, chat=True, images=[image] * 2, tokens=True)
            for name in ("llava", "tiled")
        },
        "speech": speech.tokens,
        "ends": [segment["end"] for segment in speech.segments],
        "ids": smol.tokenize("the storm"),
        "greedy": smol.generate("the storm", 12, tokens=True),
        "logits": smol.logits(smol.tokenize("the storm")).ravel().tolist(),
        "encoding": {"ids": pair.ids, "types": pair.type_ids, "offsets": pair.offsets},
    }


def test_the_wrapper(models, tmp_path):
    (tmp_path / "expected.json").write_text(json.dumps(by_python(models)))
    environment = os.environ | {"EXPECTED": str(tmp_path / "expected.json")}
    succeed(BUILD / "tests" / "tasks_wrapper", cwd=models, env=environment, errors="replace")


@pytest.fixture(scope="module")
def answer(prefix, tmp_path_factory):
    """The sample, built against an install."""
    place = tmp_path_factory.mktemp("sample")
    shutil.copytree(ROOT / "samples" / "question_answering", place / "source")
    succeed("cmake", "-Ssource", "-Bout", "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=place)
    succeed("cmake", "--build", "out", cwd=place)
    return place / "out" / "answer"


def assert_as_python(answer, *folders):
    lines = output_of(answer, *folders, QUESTION, *PASSAGES, env={}).split("\n", len(PASSAGES) + 3)
    embedder, reranker, writer = map(symtrace.pretrained, folders)
    asked = embedder.encode(QUESTION, normalize_embeddings=True)
    cosines = embedder.encode(PASSAGES, normalize_embeddings=True) @ asked
    order = np.argsort(-cosines, kind="stable")
    shortlist = [PASSAGES[at] for at in order[:3]]
    scores = reranker.rank(QUESTION, shortlist)
    wanted = [("cosine", cosines[at], PASSAGES[at]) for at in order]
    wanted += [("score", *each) for each in zip(scores, shortlist, strict=True)]
    for line, (word, number, passage) in zip(lines[:-1], wanted, strict=True):
        found = line.split(" ", 2)
        assert (found[0], found[2]) == (word, passage)
        assert float(found[1]) == pytest.approx(number, rel=1e-5, abs=1e-6)  # six digits
    talk = [
        {"role": "system", "content": f"Answer from this text: {shortlist[scores.argmax()]}"},
        {"role": "user", "content": QUESTION},
    ]
    assert lines[-1] == writer.generate(talk, 40, temperature=0) + "\n" != "\n"


def test_the_sample_gives_pythons_results(answer, models):
    assert_as_python(answer, models / "minilm", models / "reranker", models / "smol")


@pytest.mark.hub
def test_the_sample_on_pretrained_models(answer, tmp_path):
    for name in PRETRAINED:
        succeed("symtrace", "export", name, "-o", tmp_path / name)
    assert_as_python(answer, *(tmp_path / name for name in PRETRAINED))
    for name, words in zip(PRETRAINED, [[], [QUESTION], ["--chat"]], strict=True):
        given, typed = [tmp_path / name, *words], "\r\n".join(PASSAGES).encode()
        ours = output_of("symtrace-run", *given, input=typed)
        assert ours == output_of("symtrace", "run", *given, input=typed) != ""
    shutil.rmtree(tmp_path)


def examples_in(language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / "native.md").read_text(), re.S)


def test_the_examples_in_cpp(prefix, models, tmp_path):
    """The first is a program. Each of the others becomes a block at the end of its main."""
    first, *others = examples_in("cpp")
    blocks = "".join(f"{{\n{each}}}\n" for each in others)
    (tmp_path / "app.cpp").write_text(first.removesuffix("}\n") + blocks + "}\n")
    project = "cmake_minimum_required(VERSION 3.21)\nproject(app CXX)\n"
    (tmp_path / "CMakeLists.txt").write_text(project + examples_in("cmake")[0])
    flags = " ".join([*STRICT, "-Wno-unused-variable", "-Wno-unused-but-set-variable"])
    settings = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_CXX_FLAGS={flags}"]
    succeed("cmake", "-Bout", "-GNinja", *settings, cwd=tmp_path)
    succeed("cmake", "--build", "out", cwd=tmp_path)
    printed = output_of(tmp_path / "out" / "app", cwd=models)
    wanted = symtrace.pretrained(models / "smol").generate("The tallest mountain is", 30)
    assert printed.startswith(wanted + "\n")
    assert printed.endswith("\nGröße 東京 🙂\n")


def test_the_examples_that_generate_from_c(prefix, models, tmp_path):
    """The part that streams goes into the program before it, once that has printed its text."""
    page = (ROOT / "docs" / "tasks-in-c.md").read_text()
    _, program, streaming = re.findall(r"```c\n(.*?)```", page, re.S)
    end = "  symtrace_completions_free(made);"
    (tmp_path / "app.c").write_text(program.replace(end, f"{{\n{streaming}}}\n{end}"))
    environment = os.environ | {"PKG_CONFIG_PATH": str(prefix / "lib" / "pkgconfig")}
    command = f"cc app.c $(pkg-config --cflags --libs symtrace-tasks) -std=c11 {' '.join(STRICT)}"
    succeed("sh", "-c", command, cwd=tmp_path, env=environment)
    printed = output_of(tmp_path / "a.out", cwd=models, env={"LD_LIBRARY_PATH": prefix / "lib"})
    model = symtrace.pretrained(models / "smol")
    answer = model.generate("Name three rivers.", 200, chat=True)
    assert printed == model.generate("The tallest mountain is", 30) + answer
