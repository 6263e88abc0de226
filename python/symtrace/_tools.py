"""Finds and runs the programs that come with the package."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from symtrace._errors import CompileError
from symtrace._names import save


def find_tool(name: str) -> Path:
    """A wheel holds the programs; a build folder has them beside python/."""
    package = Path(__file__).parent
    for folder in (package / "bin", package.parents[1] / "bin"):
        if (folder.parent / "lib" / "symtrace").is_dir():
            return folder / name
    if found := shutil.which(name):
        return Path(found)
    raise CompileError(f"{name} is neither in the package nor on PATH")


def run_compiler(
    arguments: list[str],
    on_start: Callable[[int], Any] = lambda _: None,
    echoes: bool = False,
    on_progress: Callable[[float], Any] = lambda _: None,
    scratch: Path | None = None,
) -> str:
    """Gives its summary. `on_start` gets its process id. With `echoes`, its output is shown.

    `on_progress` gets the share of its calibration that is done. `scratch` is for its own files.
    """
    printed = ""
    with subprocess.Popen(
        [str(find_tool("symtracec")), *arguments],
        stdout=None if echoes else subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
        env=os.environ | ({"TMPDIR": str(scratch)} if scratch else {}),
    ) as compiler:
        try:
            on_start(compiler.pid)
            for line in compiler.stderr or ():
                if progress := re.match(r"calibrating: (\d+)%", line):
                    on_progress(int(progress[1]) / 100)
                else:
                    printed += line
        except BaseException:
            compiler.terminate()  # a kill would leave its files and its g++ behind
            compiler.wait()
            raise
    if compiler.returncode != 0:
        error = CompileError(
            printed.strip() or f"symtracec ended with status {compiler.returncode}"
        )
        error.status = max(compiler.returncode, 1)
        raise error
    return printed


def warnings_in(summary: str) -> list[str]:
    """symtracec prints them even with --quiet."""
    prefix = "warning: "
    return [line.removeprefix(prefix) for line in summary.split("\n") if line.startswith(prefix)]


def compile(program: Any, path: str | os.PathLike[str], *flags: str) -> Path:
    """Compiles an ExportedProgram, or a dict of them by entry point, with flags of symtracec.

    Each warning of the compiler becomes a UserWarning.
    """
    with tempfile.TemporaryDirectory(prefix="symtrace-") as folder:
        models: list[str] = []
        for name, each in (program if isinstance(program, dict) else {"forward": program}).items():
            saved = Path(folder, f"{len(models)}.pt2")
            save(each, saved)
            models.append(f"{name}={saved}")
        printed = run_compiler([*models, "-o", os.path.abspath(path), "-q", *flags])
    for warning in warnings_in(printed):
        warnings.warn(warning, stacklevel=2)
    return Path(path)


def _become(name: str) -> NoReturn:
    os.execv(find_tool(name), [name, *sys.argv[1:]])


def symtracec() -> NoReturn:
    _become("symtracec")


def symtrace_run() -> NoReturn:
    _become("symtrace-run")
