"""Where an export is made: a hidden folder inside its own, whose files then take their places."""

import contextlib
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from symtrace._errors import Error
from symtrace._export import janitor
from symtrace._pretrained import DESCRIPTION, read_description
from symtrace._tools import run_compiler

_STAGED = ".export-"


class Stage:
    def __init__(self, staged: Path, to_janitor: IO[bytes]) -> None:
        self.folder, self._to_janitor = staged / janitor.FILES, to_janitor
        self.scratch = staged / "scratch"
        """For what the folder does not keep. It is on the same disk, since /tmp may be memory."""
        self.folder.mkdir()
        self.scratch.mkdir()

    def compile(self, arguments: list[str], on_progress: Callable[[float], Any]) -> str:
        """Runs symtracec, which does not outlive this process. Gives its summary."""
        try:
            return run_compiler(arguments, self._watch, True, on_progress, self.scratch)
        finally:
            self._watch(0)

    def _watch(self, process: int) -> None:
        self._to_janitor.write(b"%d\n" % process)


def _earlier_files(output: Path) -> set[str]:
    """Those of an export that is to be replaced. Any other file is somebody's own."""
    if output.exists() and not output.is_dir():
        raise Error(f"'{output}' is a file; -o names the folder to write")
    if (output / DESCRIPTION).exists():
        return {Path(name).name for name in read_description(output).get("files", ())}
    if output.exists() and any(not name.startswith(_STAGED) for name in os.listdir(output)):
        raise Error(f"'{output}' has files, and is not an earlier export; name a new folder")
    return set()


def _sweep(output: Path) -> None:
    """Removes what is left of exports that died together with their janitors."""
    for folder in output.glob(f"{_STAGED}*/"):
        with contextlib.suppress(FileNotFoundError), janitor.locked(folder, waits=False) as is_idle:
            if is_idle:
                shutil.rmtree(folder, ignore_errors=True)


def _mark_whole(staged: Path, earlier: set[str]) -> None:
    made = sorted(os.listdir(staged / janitor.FILES), key=lambda file: file == DESCRIPTION)
    draft = staged / f"{janitor.MOVES}.draft"
    draft.write_text(json.dumps([made, sorted(earlier - set(made))]))
    draft.rename(staged / janitor.MOVES)


@contextlib.contextmanager
def staging(output: Path) -> Iterator[Stage]:
    """`output` changes only if the block succeeds. Nothing else is left, even after a kill."""
    try:
        earlier, place = _earlier_files(output), output.absolute()
        new = list(itertools.takewhile(lambda each: not each.exists(), [place, *place.parents]))
        place.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            with janitor.locked(place):
                _sweep(place)
                staged = Path(tempfile.mkdtemp(prefix=_STAGED, dir=place))
                stack.enter_context(janitor.locked(staged))
            watcher = subprocess.Popen(
                [sys.executable, "-I", "-S", janitor.__file__, staged, *new],
                bufsize=0,
                stdin=subprocess.PIPE,
                start_new_session=True,
            )
            stack.enter_context(watcher)
            stack.callback(janitor.finish, staged, new)
            assert watcher.stdin is not None
            yield Stage(staged, watcher.stdin)
            _mark_whole(staged, earlier)
    except OSError as error:
        raise Error(f"cannot write '{output}': {error}") from error
