"""Turns a recipe into a library that takes every size that its task needs, and verifies that."""

import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from symtrace._errors import Error
from symtrace._export import programs
from symtrace._export.flags import Flags
from symtrace._export.recipe import Recipe, Sizes, Unsupported
from symtrace._export.staging import Stage
from symtrace._export.verdict import verify
from symtrace._model import Model
from symtrace._pretrained import open_folder
from symtrace._pretrained.base import LIBRARY, Opening
from symtrace._tools import warnings_in

Say = Callable[[str], Any]

_MOST_EXPORTS = 5  # of one program


class _Build:
    def __init__(self, recipe: Recipe, stage: Stage, flags: Flags, say: Say) -> None:
        self.recipe, self.stage, self.flags, self.say = recipe, stage, flags, say
        self.folder = stage.folder
        self.entries: dict[str, list[str]] = {name: [] for name in recipe.programs}
        self.files: dict[str, str] = {}

    def export(self, name: str, sizes: Sizes) -> None:
        entries = self.entries[name]
        entry = f"{name}_{len(entries) + 1}" if entries else name
        self.files[entry] = "model.pt2" if self.entries == {name: []} else f"{entry}.pt2"
        entries.append(entry)
        self.say(f"exporting {self.files[entry]}")
        programs.export(self.recipe.programs[name], sizes, self.folder / self.files[entry])

    def compile(self, library: Path, flags: list[str]) -> str:
        models = [f"{entry}={self.folder / file}" for entry, file in self.files.items()]
        variants = [
            f"--specialize={name}/{self.flags.renames.get(size, size)}={value}"
            for name, program in self.recipe.programs.items()
            for size, value in program.specialized.items()
        ]
        return self.stage.compile([*models, "-o", str(library), *variants, *flags])

    def export_what_is_refused(self, library: Path) -> bool:
        """A guard may stand for a branch in the model's Python, so it is never dropped."""
        model, found = Model(library, check=False), False
        for name, program in self.recipe.programs.items():
            refused = programs.first_refused(program, list(map(model.entry, self.entries[name])))
            if refused is None:
                continue
            sizes = ", ".join(f"{size}={value}" for size, value in refused[0].items())
            if len(self.entries[name]) == _MOST_EXPORTS:
                raise Unsupported(
                    f"the model takes too many paths by its sizes: after {_MOST_EXPORTS} exports, "
                    f"{sizes} is still refused: {refused[1]}"
                )
            self.say(f"{sizes} needs an export of its own: {refused[1]}")
            self.export(name, refused[0])
            found = True
        return found


def _abridged(summary: str) -> str:
    """A decoder has two arrays for each layer, of which the first will do. The task keeps within
    the guards, so they are no concern of its user."""
    idle = re.compile(
        r"warning: |  (static |note +(guard|if a guard|traced with) |(in|out)put +\w*\.?[1-9]\d*:)"
    )
    return "\n".join(line for line in summary.splitlines()[1:] if not idle.match(line))


def build_and_verify(
    recipe: Recipe, about: dict[str, Any], stage: Stage, flags: Flags, say: Say
) -> dict[str, Any]:
    """Fills the stage, and gives its description."""
    build, folder = _Build(recipe, stage, flags, say), stage.folder
    for file, contents in recipe.files.items():
        (folder / file).write_text(contents, encoding="utf-8")
    for name, program in recipe.programs.items():
        build.export(name, program.example)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        for attempt in range(len(recipe.programs) * _MOST_EXPORTS):
            say("compiling")
            summary, library = build.compile(folder / LIBRARY, flags.words), folder / LIBRARY
            try:
                Model(library, check=False)
            except Error as error:
                say(f"it cannot run here ({error}), so a build for this machine is checked instead")
                library = Path(scratch, f"{attempt}.so")
                build.compile(library, flags.for_this_machine())
            if not build.export_what_is_refused(library):
                break
        say("\n".join([_abridged(summary), *(f"  note     {each}" for each in recipe.notes)]))
        for warning in warnings_in(summary):  # even with --quiet
            print(f"warning: {warning}", file=sys.stderr)
        description = (
            about | {"programs": build.entries, "exports": build.files} | recipe.description
        )
        if Model(library, check=False).manifest.get("lossy"):  # its wide bounds could hide a fault
            say("checking an exact build first")
            build.compile(exact := Path(scratch, "exact.so"), flags.exact())
            unchecked = Opening(folder, check=False)
            verify(recipe.checks, open_folder(unchecked, description, exact), lambda _: 0)
            description |= recipe.when_lossy(flags)
        model = open_folder(Opening(folder), description, library)
        return description | {"checked": verify(recipe.checks, model, say)}
