"""A tiny model with other settings. Its library is that of the usual export, so it costs little."""

import json
import shutil
from pathlib import Path
from typing import NamedTuple

import torch

import symtrace
from symtrace._export import audio, encoder_decoder, generation
from symtrace._export.source import Source
from symtrace._export.verdict import verify

RECIPES = {
    "generation": generation.generation,
    "encoder-decoder": encoder_decoder.encoder_decoder,
    "ctc": audio.ctc,
}


class Variant(NamedTuple):
    source: Path
    folder: Path
    checks: list

    def open(self):
        return symtrace.pretrained(self.folder)

    def check(self, model=None):
        with torch.no_grad():
            return verify(self.checks, model or self.open(), print)


def edit(path, change):
    settings = json.loads(path.read_text())
    change(settings)
    path.write_text(json.dumps(settings))


def variant(exported, place, file="generation_config.json", **fields):
    """`exported` is what the fixture `tiny` gives. `fields` are set in `file` of the source."""
    source, folder = (shutil.copytree(each, place / each.name) for each in exported)
    edit(source / file, lambda settings: settings.update(fields))
    with torch.no_grad():
        recipe = RECIPES[Source(str(source)).task()](Source(str(source)))
    edit(folder / "symtrace.json", lambda description: description.update(recipe.description))
    return Variant(source, folder, recipe.checks)


def copy_of(exported, place, **settings):
    """A copy of the exported folder, with other `settings` in the "generation" of symtrace.json."""
    folder = shutil.copytree(exported[1], place / "copy")
    edit(folder / "symtrace.json", lambda description: description["generation"].update(settings))
    return folder
