"""symtrace.json: its schema, its older versions, and what a damaged one does."""

import functools
import math
import operator
import os
import pickle

import jsonschema
import numpy as np
import pytest

import symtrace
from support import folders
from support.tiny_models import TEXTS, picture, sound

CALLS = {
    "sentences": lambda model: model.encode(TEXTS, prompt="so[SEP]").tolist(),
    "reranker": lambda model: model.rank("old ferry", TEXTS).tolist(),
    "classifier": lambda model: model.classify(TEXTS),
    "tagger": lambda model: model.classify(TEXTS),
    "masked": lambda model: model.classify("the [MASK] left"),
    "resnet": lambda model: model.classify(picture(70, 45)),
    "vit": lambda model: model.encode(picture(70, 45)).tolist(),
    "detr": lambda model: model.classify(picture(70, 45), threshold=0.01),
    "wav2vec2": lambda model: model.generate(sound(3000)),
}
WRITERS = {
    "llama": lambda model: model.generate("the", 3, chat=True),
    "t5": lambda model: model.generate("the", 3),
    "whisper": lambda model: model.generate(sound(900), 3),
}


@pytest.mark.parametrize("name", CALLS | WRITERS)
def test_the_schema_describes_all_that_an_export_writes(tiny, name):
    description = folders.description_of(tiny(name)[1])
    folders.validate(description, is_closed=True)
    with pytest.raises(jsonschema.ValidationError, match="'new' was unexpected"):
        folders.validate(description | {"new": 1}, is_closed=True)
    with pytest.raises(jsonschema.ValidationError, match="is a required property"):
        folders.validate(
            {key: description[key] for key in ("version", "task", "source", "programs")}
        )


# What each version was the first to write. test_released.py has the folders of a real release.
ADDED = {
    2: "text.pads text.special_ids most_objects audio.normalizes lowers cleans_up_spaces",
    3: "image.width_first",
}


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", CALLS)
def test_an_older_folder_runs(tiny, tmp_path, name, version):
    def as_older(description):
        description["version"] = version
        for path in (each for since in ADDED if since > version for each in ADDED[since].split()):
            outer, _, key = path.rpartition(".")
            (description.get(outer, {}) if outer else description).pop(key, None)
        # Python wrote these as they are, though JSON has neither.
        description["source"] = os.fsdecode(b"caf\xe9")
        description["checked"]["odd"] = {"error": math.inf, "cosine": math.nan}

    old = folders.changed(tiny(name)[1], tmp_path, as_older)
    folders.validate(folders.description_of(old), is_closed=True)
    model = symtrace.pretrained(old)
    assert model.description["checked"]["odd"] == {"error": 1e308, "cosine": None}
    found = CALLS[name](model)
    assert len(found) and found == CALLS[name](symtrace.pretrained(tiny(name)[1]))


def places_in(value, path=()):
    """Of a list or a large mapping, only the first member."""
    keys = list(value) if isinstance(value, dict) else [0] * bool(isinstance(value, list) and value)
    for key in keys[: 1 if len(keys) > 30 else None]:
        yield (*path, key)
        yield from places_in(value[key], (*path, key))


ABSENT = object()
ODD = [ABSENT, None, True, -1, 0, 7, 2**31 - 1, 2**64, 0.5, "", "x", [], [[]], [7], {}, {"x": 1}]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", CALLS | WRITERS)
def test_any_value_anywhere_runs_or_is_refused(tiny, tmp_path, name):
    def put(path, value, description):
        outer = functools.reduce(operator.getitem, path[:-1], description)
        if value is ABSENT:
            del outer[path[-1]]
        else:
            outer[path[-1]] = value

    folder, refused = tiny(name)[1], 0
    shared = {"version", "task", "source", "programs", "text"}
    idle = {"checked", "files", "exports"} | (set() if name == "sentences" else shared)
    for path in places_in(folders.description_of(folder)):
        for value in ODD * (path[0] not in idle):
            folders.changed(folder, tmp_path, functools.partial(put, path, value))
            try:
                (CALLS | WRITERS)[name](symtrace.pretrained(tmp_path, threads=1, check=False))
            except symtrace.Error:
                refused += 1
            except Exception as error:
                pytest.fail(f"{value!r} for {path} raises {error!r}")
    assert refused > 10


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 5}, "has version 5 and the task 'embedding'; it needs a newer symtrace"),
        ({"text": {}}, r"symtrace\.json' lacks 'text\.pad_id'; export the model again"),
        ({"width": "24"}, "has \"24\" for 'width', expected a whole number"),
        ({"width": 25}, r"does not describe the library: it does not give .* f32\[1, 25\]"),
        ({"programs": {"forward": ["back"]}}, "it has no entry point 'back'"),
    ],
)
def test_the_damage_is_named(tiny, tmp_path, change, message):
    folders.changed(tiny("sentences")[1], tmp_path, lambda description: description.update(change))
    with pytest.raises(symtrace.Error, match=message):
        symtrace.pretrained(tmp_path).encode("storm")


@pytest.mark.parametrize("file", ["symtrace.json", "tokenizer.json"])
def test_a_file_that_cannot_be_read_is_named(tiny, tmp_path, file):
    path = folders.changed(tiny("sentences")[1], tmp_path, lambda _: None) / file
    whole = path.read_bytes()
    for make in (lambda: path.write_bytes(whole[:-9]), lambda: os.mkfifo(path), path.mkdir):
        path.unlink()
        make()
        with pytest.raises(symtrace.Error, match=f"cannot read '{path}': "):
            symtrace.pretrained(tmp_path)


def test_a_description_may_be_saved_by_an_editor_of_windows(tiny, tmp_path):
    folder = tiny("sentences")[1]
    path = folders.changed(folder, tmp_path, lambda _: None) / "symtrace.json"
    path.write_text((folder / path.name).read_text(), "utf-8-sig", newline="\r\n")
    model = symtrace.pretrained(tmp_path)
    assert model.description == folders.description_of(folder)
    assert np.array_equal(model.encode(TEXTS), symtrace.pretrained(folder).encode(TEXTS))


def test_the_options_of_opening_are_checked_and_pickled(tiny):
    folder = tiny("llama")[1]
    for name in ("threads", "cache_bytes"):
        with pytest.raises(symtrace.Error, match=f"{name}: got 0, expected a positive int"):
            symtrace.pretrained(folder, **{name: 0})
    copy = pickle.loads(pickle.dumps(symtrace.pretrained(folder, 1, False, cache_bytes=1 << 24)))
    assert copy.__reduce__()[1] == (folder, 1, False, 1 << 24)
