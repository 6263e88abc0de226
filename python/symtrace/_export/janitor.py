"""Clears up after an export that was killed. It runs as a script, in a process that outlives it.

Standard input gives the process id of each compiler as it starts, and 0 when that has ended.
The input ends when the export does, however that comes about.
"""

import contextlib
import fcntl
import json
import os
import shutil
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

FILES = "files"
"""Inside the staged folder. That is locked while it is in use, and symtracec locks this one."""
MOVES = "moves"
"""Once this file is in the staged folder, the export is whole, and takes its place."""

_PATIENCE = 5  # seconds


@contextlib.contextmanager
def locked(folder: Path, waits: bool = True) -> Iterator[bool]:
    """Says whether it got the lock. Some file systems have none."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if waits else fcntl.LOCK_NB))
            is_held = True
        except OSError:
            is_held = False
        yield is_held
    finally:
        os.close(descriptor)


def finish(staged: Path, new_folders: Sequence[Path]) -> None:
    """Moves a whole export into place, and removes any other. A second call resumes the first."""
    try:
        if (staged / MOVES).exists():
            made, outdated = json.loads((staged / MOVES).read_bytes())
            with locked(staged.parent):
                for name in made:
                    with contextlib.suppress(FileNotFoundError):
                        os.replace(staged / FILES / name, staged.parent / name)
                for name in outdated:
                    (staged.parent / name).unlink(missing_ok=True)
    finally:
        shutil.rmtree(staged, ignore_errors=True)
        with contextlib.suppress(OSError):
            for folder in new_folders:
                folder.rmdir()  # it is empty only after a failure


def _end(compiler: int) -> None:
    """On this signal symtracec ends the programs that it runs, and removes its own files."""
    with contextlib.suppress(ProcessLookupError):
        os.kill(compiler, signal.SIGTERM)
    deadline = time.monotonic() + _PATIENCE
    while os.path.exists(f"/proc/{compiler}/exe") and time.monotonic() < deadline:
        time.sleep(0.01)


def main() -> None:
    if compiler := int(["0", *sys.stdin][-1]):
        _end(compiler)
    staged, *new_folders = map(Path, sys.argv[1:])
    finish(staged, new_folders)


if __name__ == "__main__":
    main()
