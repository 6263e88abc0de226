"""A loaded library with its context, which a model's entry points share, and its pickled form."""

import json
import mmap
import os
import tempfile
from pathlib import Path
from typing import Any

from symtrace._errors import Error
from symtrace._native import Session

_SUFFIXES = "", ".weights"


class Library:
    def __init__(self, session: Session, options: tuple[int, int, int]) -> None:
        """`options` are the session's threads, device and limit on the workspace."""
        self.session, self._options = session, options
        self.timeout: float | None = None
        self.manifest: dict[str, Any] = json.loads(self.session.manifest())
        ports = [port for entry in self.manifest["entries"] for port in entry["inputs"]]
        if not self.manifest["state"] and not any(port.get("mutated") for port in ports):
            self.session.set_repeatable()

    def __reduce__(self) -> tuple[Any, ...]:
        """By value, so that it opens on a machine that shares no disk with this one."""
        on_gpu = "cuda" in self.manifest["targets"]
        if on_gpu and self.manifest["state"]:
            raise Error("a model whose state is on a GPU cannot be pickled; load it again instead")
        # Those that were loaded, though others may have taken their names since.
        files = dict(zip(_SUFFIXES, map(_contents, self.session.files()), strict=False))
        return restore, (files, self._options, b"" if on_gpu else self.session.state())


def load_library(
    path: str | os.PathLike[str], options: tuple[int, int, int], check: bool = True
) -> Library:
    return Library(Session(os.fsencode(path), *options, check), options)


def _contents(descriptor: int) -> bytes:
    with mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ) as mapping:
        return mapping[:]


def restore(files: dict[str, bytes], options: tuple[int, int, int], state: bytes) -> Library:
    """Pickles name this function, so it keeps its name and its arguments."""
    with tempfile.TemporaryDirectory(prefix="symtrace-") as folder:
        for suffix, contents in files.items():
            Path(folder, "model.so" + suffix).write_bytes(contents)
        library = load_library(Path(folder, "model.so"), options)
    if state:
        library.session.set_state(state)
    return library
