"""Loads, exports, compiles and verifies a model. The folder changes only once all has gone well."""

import contextlib
import importlib
import json
import logging
import os
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from symtrace._errors import Error
from symtrace._export.flags import Flags
from symtrace._pretrained import DESCRIPTION, TASKS, VERSION, read_description

_STAGED = ".export-"  # a process that is killed leaves such a folder
_RECIPES = {
    "embedding": "encoders",
    "reranking": "encoders",
    "text-classification": "encoders",
    "token-classification": "encoders",
    "masked-words": "encoders",
    "generation": "generation",
    "encoder-decoder": "encoder_decoder",
    "image-classification": "vision",
    "image-features": "vision",
    "detection": "vision",
    "ctc": "audio",
}


def _earlier_files(output: Path) -> list[str]:
    """Those of an export that is to be replaced. Any other file is somebody's own."""
    if output.exists() and not output.is_dir():
        raise Error(f"'{output}' is a file; -o names the folder to write")
    if (output / DESCRIPTION).exists():
        return [Path(name).name for name in read_description(output).get("files", ())]
    if output.exists() and any(not name.startswith(_STAGED) for name in os.listdir(output)):
        raise Error(f"'{output}' has files, and is not an earlier export; name a new folder")
    return []


@contextlib.contextmanager
def _staging(output: Path) -> Iterator[Path]:
    """A folder on the same disk, whose files then take their places by renaming."""
    earlier, is_new = _earlier_files(output), not output.exists()
    try:
        output.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=_STAGED, dir=output) as name:
            yield Path(name)
            made = sorted(os.listdir(name), key=lambda file: file == DESCRIPTION)
            for file in made:
                os.replace(Path(name, file), output / file)
        for file in set(earlier) - set(made):
            (output / file).unlink(missing_ok=True)
    except OSError as error:
        raise Error(f"cannot write '{output}': {error}") from error
    finally:
        if is_new:
            with contextlib.suppress(OSError):
                output.rmdir()  # it is empty only after a failure


@contextlib.contextmanager
def _hushed() -> Iterator[None]:
    """What the libraries warn of is either checked here, or about inputs that are made up here."""
    from transformers.utils import logging as theirs

    had_bars = theirs.is_progress_bar_enabled()
    if not sys.stderr.isatty():
        theirs.disable_progress_bar()
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(logging.NOTSET)
        if had_bars:
            theirs.enable_progress_bar()


def export_model(
    name: str, output: str, task: str | None = None, flags: Sequence[str] = (), quiet: bool = False
) -> None:
    started = time.monotonic()
    say: Callable[[str], Any] = (
        (lambda _: None) if quiet else lambda line: print(line, file=sys.stderr)
    )
    if task is not None and task not in TASKS:
        raise Error(f"--task {task}: expected one of {', '.join(TASKS)}")
    chosen, folder = Flags(flags), Path(output).expanduser()
    with _staging(folder) as staged:
        try:
            import torch

            from symtrace._export.building import build_and_verify
            from symtrace._export.source import Source
        except ModuleNotFoundError as error:
            raise Error(
                f"exporting needs the package {error.name}: pip install 'symtrace[export]'"
            ) from error
        with _hushed(), torch.no_grad():
            source = Source(name)
            task = task or source.task()
            say(f"loading {name}, for {task}")
            module = importlib.import_module(f"symtrace._export.{_RECIPES[task]}")
            recipe = getattr(module, task.replace("-", "_"))(source)
            about = {"version": VERSION, "task": task, "source": name}
            description = build_and_verify(recipe, about, staged, chosen, say)
        description["files"] = sorted(os.listdir(staged))
        (staged / DESCRIPTION).write_text(json.dumps(description, indent=1) + "\n")
    say(f"wrote {output} in {time.monotonic() - started:.0f} s")
