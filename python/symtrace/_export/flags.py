"""The flags that `symtrace export` passes on to symtracec."""

import argparse
from collections.abc import Sequence

from symtrace._errors import Error
from symtrace._tools import run_compiler

_NO_LIBRARY = {"--emit", "--load-weights", "--list-ops", "--list-kernels"}
_FOR_THE_MACHINE = ["--target", "--cuda-arch", "--cxx", "--sysroot", "--executors"]
_LOSSY = ["--weights", "--activations", "--keep-float", "--kernel"]


class Flags:
    def __init__(self, words: Sequence[str]) -> None:
        self.words = list(words)
        if odd := _NO_LIBRARY & {word.partition("=")[0] for word in words}:
            raise Error(
                f"{odd.pop()} makes no library; give it to symtracec, with the folder's .pt2"
            )
        # A wrong flag is found now, and not after the minutes that an export can take.
        run_compiler(["--list-kernels", *words])
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--rename", action="append", default=[])
        parser.add_argument("--weights")
        known = parser.parse_known_args(words)[0]
        self.weights: str | None = known.weights
        pairs = (pair.partition("=") for flag in known.rename for pair in flag.split(","))
        self.renames = {old.strip(): new.strip() for old, _, new in pairs}

    def for_this_machine(self) -> list[str]:
        """Without those that choose another."""
        return self._without(_FOR_THE_MACHINE)

    def exact(self) -> list[str]:
        """Also without those that lose precision."""
        return self._without(_FOR_THE_MACHINE + _LOSSY)

    def _without(self, flags: list[str]) -> list[str]:
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        for flag in flags:
            parser.add_argument(flag)
        parser.add_argument("--tf32", action="store_true")
        return parser.parse_known_args(self.words)[1]
