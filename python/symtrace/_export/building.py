"""Turns a recipe into a library that takes every size that its task needs, and verifies that."""

import re
import sys
from pathlib import Path
from typing import Any

from symtrace._errors import Error
from symtrace._export import calibration, programs
from symtrace._export.calibration import Inputs
from symtrace._export.flags import Flags
from symtrace._export.needs import Weights
from symtrace._export.progress import Progress
from symtrace._export.recipe import Call, Recipe, Sampler, Sizes, Unsupported
from symtrace._export.staging import Stage
from symtrace._export.verdict import Disagreement, verify
from symtrace._model import Model
from symtrace._pretrained import open_folder
from symtrace._pretrained.base import LIBRARY, Opening, Pretrained
from symtrace._tools import warnings_in

_MOST_EXPORTS = 5  # of one program
_LEAST_CACHE_BYTES = 256 << 20  # for sampling


class _Build:
    def __init__(
        self, recipe: Recipe, about: dict[str, Any], stage: Stage, flags: Flags, progress: Progress
    ) -> None:
        self.recipe, self.stage, self.flags, self.progress = recipe, stage, flags, progress
        self.weights = Weights.of(next(iter(recipe.programs.values())).model)
        self.entries: dict[str, list[str]] = {name: [] for name in recipe.programs}
        self.description = about | {"programs": self.entries} | recipe.description
        self.exports: dict[str, Path] = {}
        self.checkpoint: set[Path] = set()

    def export(self, name: str, sizes: Sizes) -> None:
        entries = self.entries[name]
        entry = f"{name}_{len(entries) + 1}" if entries else name
        file = "model.pt2" if self.entries == {name: []} else f"{entry}.pt2"
        entries.append(entry)
        is_kept = self.flags.keeps_exports
        self.exports[entry] = (self.stage.folder if is_kept else self.stage.scratch) / file
        program = self.recipe.programs[name]
        self.checkpoint |= programs.export(program, sizes, self.exports[entry], is_whole=is_kept)

    def compile(self, library: Path, flags: list[str]) -> str:
        models = [f"{entry}={file}" for entry, file in self.exports.items()]
        models += [f"--checkpoint={file}" for file in sorted(self.checkpoint)]
        variants = [
            f"--specialize={name}/{self.flags.renames.get(size, size)}={value}"
            for name, program in self.recipe.programs.items()
            for size, value in program.specialized.items()
        ]
        arguments = [*models, "-o", str(library), *variants, *flags]
        return self.stage.compile(arguments, self.progress.advance)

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
            self.progress.say(f"{sizes} needs an export of its own: {refused[1]}")
            self.export(name, refused[0])
            found = True
        return found

    def open(self, library: Path, **options: Any) -> Pretrained:
        return open_folder(Opening(self.stage.folder, **options), self.description, library)

    def check_exactly(self, library: Path, kind: str) -> None:
        """The wide bounds of a lossy build could hide a fault. `kind` is the weights' format."""
        self.progress.begin("compiling exactly", "compiling an exact build, to check that first")
        flags = [*self.flags.exact(), f"--weights={kind}"]
        self.compile(library, flags)
        while self.export_what_is_refused(library):
            self.compile(library, flags)
        self.progress.begin("checking exactly", "checking it")
        try:
            model = self.open(library, check=False)
            verify(self.recipe.checks, model, lambda _: 0, self.progress.advance, is_exact=True)
        except Disagreement:
            if kind == "f32":
                raise
            self.check_exactly(library, "f32")  # a weight that was computed may need more bits

    def write_calls(self, inputs: Inputs, library: Path) -> list[str]:
        """Gives the flags that calibrate on them. `library` is the exact build."""

        def sampler() -> Sampler:
            self.progress.begin("sampling", "sampling text to calibrate on")
            if self.weights.are_many:  # the exact build would take several times as long
                _empty(library.parent)
                self.compile(library, self.flags.for_sampling())
            most = max(_LEAST_CACHE_BYTES, self.weights.number // 4)
            model = self.open(library, check=False, cache_bytes=most)
            return Sampler(model, most, self.progress.advance)

        def entry_for(call: Call) -> str | None:
            names = self.entries[call.program]
            if len(names) == 1:
                return names[0]
            entry = Model(library, check=False).entry
            return next(
                (at for at in names if not programs.refusal(entry(at), call.arguments)), None
            )

        return calibration.write_calls(self.recipe, inputs, sampler, entry_for, self.stage.scratch)

    def finish(self, library: Path, more: list[str]) -> tuple[str, Path]:
        """Gives the summary, and a library like it that runs here."""
        while True:
            summary, runnable = self.compile(library, [*self.flags.words, *more]), library
            try:
                Model(library, check=False)
            except Error as error:
                self.progress.say(
                    f"it cannot run here ({error}), so a build for this machine is checked instead"
                )
                runnable = self.stage.scratch / LIBRARY
                self.compile(runnable, [*self.flags.for_this_machine(), *more])
            if not self.export_what_is_refused(runnable):
                return summary, runnable


def _empty(folder: Path) -> None:
    for file in folder.iterdir():
        file.unlink()


def _abridged(summary: str) -> str:
    """A decoder has two arrays for each layer, of which the first will do. The task keeps within
    the guards, so they are no concern of its user."""
    idle = re.compile(
        r"warning: |  (static |note +(guard|if a guard|traced with) |(in|out)put +\w*\.?[1-9]\d*:)"
    )
    return "\n".join(line for line in summary.splitlines()[1:] if not idle.match(line))


def build_and_verify(
    recipe: Recipe, about: dict[str, Any], stage: Stage, flags: Flags, progress: Progress
) -> dict[str, Any]:
    """Fills the stage, and gives its description."""
    build = _Build(recipe, about, stage, flags, progress)
    inputs = calibration.inputs_for(recipe, flags) if flags.calibrates else None
    checks = (
        recipe.checks + recipe.lossy_checks * flags.is_lossy + (inputs.checks if inputs else [])
    )
    for file, contents in recipe.files.items():
        (stage.folder / file).write_text(contents, encoding="utf-8")
    progress.begin("exporting", "exporting")
    for name, program in recipe.programs.items():
        build.export(name, program.example)
    progress.begin("rehearsing", "running the original")
    for done, check in enumerate(checks):
        progress.advance(done / len(checks))
        check.rehearse()
    calibrating: list[str] = []
    if flags.is_lossy:
        changes = recipe.when_lossy(flags)
        (exact := stage.scratch / "exact" / LIBRARY).parent.mkdir()
        build.check_exactly(exact, build.weights.exact_format)
        build.description |= changes
        calibrating = build.write_calls(inputs, exact) if inputs else []
        _empty(exact.parent)
    progress.begin("compiling", "calibrating and compiling" if calibrating else "compiling")
    summary, library = build.finish(stage.folder / LIBRARY, calibrating)
    progress.say("\n".join([_abridged(summary), *(f"  note     {each}" for each in recipe.notes)]))
    for warning in warnings_in(summary):  # even with --quiet
        print(f"warning: {warning}", file=sys.stderr)
    progress.begin("checking", "checking against the original")
    checked = verify(checks, build.open(library), progress.say, progress.advance)
    kept = {entry: file.name for entry, file in build.exports.items()}
    return (
        build.description
        | ({"exports": kept} if flags.keeps_exports else {})
        | {"checked": checked}
    )
