"""The flags of `symtrace export`: its own, and those that it passes on to symtracec."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path

from symtrace._errors import Error
from symtrace._tools import run_compiler

_NO_LIBRARY = {"--emit", "--load-weights", "--list-ops", "--list-kernels"}
_FOR_THE_MACHINE = ["--target", "--cuda-arch", "--cxx", "--sysroot", "--executors"]
_LOSSY = ["--weights", "--activations", "--keep-float", "--kernel"]


def _format(word: str) -> str:
    """As symtracec reads it, which also takes i8 for int8."""
    return re.sub(r"^i(?=\d)", "int", word.strip().lower())


class Flags:
    def __init__(
        self,
        words: Sequence[str],
        keeps_exports: bool = False,
        calibration_files: Sequence[str] | None = (),
    ) -> None:
        """`calibration_files` is None for no calibration at all."""
        self.words, self.keeps_exports = list(words), keeps_exports
        self.calibration_files = [Path(each).expanduser() for each in calibration_files or ()]
        if odd := _NO_LIBRARY & {word.partition("=")[0] for word in words}:
            raise Error(
                f"{odd.pop()} makes no library; give it to symtracec, with the .pt2 that "
                "--keep-exports leaves in the folder"
            )
        # A wrong flag is found now, and not after the minutes that an export can take.
        run_compiler(["--list-kernels", *words])
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--rename", action="append", default=[])
        parser.add_argument("--weights", type=_format)
        parser.add_argument("--activations", type=_format, default="f32")
        parser.add_argument("--tf32", action="store_true")
        known = parser.parse_known_args(words)[0]
        self.weights: str = known.weights or known.activations
        self.is_lossy: bool = self.weights != "f32" or known.tf32
        has_integers = "int" in self.weights + known.activations
        self.calibrates = has_integers and calibration_files is not None
        if self.calibration_files and not has_integers:
            raise Error("--calibrate fits integers, so it needs a flag such as --weights int8")
        for path in self.calibration_files:
            if not path.exists():
                raise Error(f"--calibrate: there is no file or folder '{path}'")
        pairs = (pair.partition("=") for flag in known.rename for pair in flag.split(","))
        self.renames = {old.strip(): new.strip() for old, _, new in pairs}

    def for_this_machine(self) -> list[str]:
        """Without those that choose another."""
        return self._without(_FOR_THE_MACHINE)

    def exact(self) -> list[str]:
        """Also without those that lose precision."""
        return self._without(_FOR_THE_MACHINE + _LOSSY)

    def for_sampling(self) -> list[str]:
        """A quick build for this machine, no larger than the one that was asked for."""
        weights = self.weights if "int" in self.weights else "int8"
        return [*self.exact(), f"--weights={weights}", "--activations=int8"]

    def _without(self, flags: list[str]) -> list[str]:
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        for flag in flags:
            parser.add_argument(flag)
        parser.add_argument("--tf32", action="store_true")
        return parser.parse_known_args(self.words)[1]
