"""Turns a recipe into a library that takes every size that its task needs, and verifies that."""

import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from symtrace._distance import distance
from symtrace._errors import CompileError, Error
from symtrace._export import programs
from symtrace._export.flags import Flags
from symtrace._export.recipe import Recipe, Sizes, Unsupported
from symtrace._model import Model
from symtrace._pretrained import open_folder
from symtrace._pretrained.base import LIBRARY
from symtrace._tools import run_compiler

Say = Callable[[str], Any]

_MOST_EXPORTS = 5  # of one program
_MOST_ERROR = 1e-3
# Below this a lossy build has lost the model, and not just its last digits.
_LEAST_COSINE = 0.5


class Disagreement(CompileError):
    status = 1


class _Build:
    def __init__(self, recipe: Recipe, folder: Path, flags: Flags, say: Say) -> None:
        self.recipe, self.folder, self.flags, self.say = recipe, folder, flags, say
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
        return run_compiler([*models, "-o", str(library), *variants, *flags], echoes=True)

    def export_what_is_refused(self, library: Path) -> bool:
        """A guard may stand for a branch in the model's Python, so it is never dropped."""
        model, found = Model(library), False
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


def _verify(recipe: Recipe, model: Any, say: Say) -> dict[str, Any]:
    found, is_lossy = {}, model.library.manifest.get("lossy", False)
    for check in recipe.checks:
        apart = found[check.label] = distance(*check.run(model), check.are_logits)
        agrees = apart.cosine >= _LEAST_COSINE if is_lossy else apart.error <= _MOST_ERROR
        if not agrees:
            advice = "--keep-float spares layers" if is_lossy else "please report this"
            raise Disagreement(
                f"the library and the original model differ on {check.label}: {apart}; {advice}"
            )
        say(f"  checked  {check.label}: {apart}")
    return {label: apart._asdict() for label, apart in found.items()}


def _abridged(summary: str) -> str:
    """A decoder has two arrays for each layer, of which the first will do. The task keeps within
    the guards, so they are no concern of its user."""
    idle = re.compile(
        r"  (static |note +(guard|if a guard|traced with) |(in|out)put +\w*\.?[1-9]\d*:)"
    )
    return "\n".join(line for line in summary.splitlines()[1:] if not idle.match(line))


def build_and_verify(
    recipe: Recipe, about: dict[str, Any], folder: Path, flags: Flags, say: Say
) -> dict[str, Any]:
    """Fills `folder`, and gives its description."""
    build = _Build(recipe, folder, flags, say)
    for file, contents in recipe.files.items():
        (folder / file).write_text(contents, encoding="utf-8")
    for name, program in recipe.programs.items():
        build.export(name, program.example)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        for attempt in range(len(recipe.programs) * _MOST_EXPORTS):
            say("compiling")
            summary, library = build.compile(folder / LIBRARY, flags.words), folder / LIBRARY
            try:
                Model(library)
            except Error as error:
                say(f"it cannot run here ({error}), so a build for this machine is checked instead")
                library = Path(scratch, f"{attempt}.so")
                build.compile(library, flags.for_this_machine())
            if not build.export_what_is_refused(library):
                break
        say("\n".join([_abridged(summary), *(f"  note     {each}" for each in recipe.notes)]))
        description = (
            about | {"programs": build.entries, "exports": build.files} | recipe.description
        )
        model = open_folder(folder, description, library, None)
        return description | {"checked": _verify(recipe, model, say)}
