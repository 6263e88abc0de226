"""Loads, exports, compiles and verifies a model. The folder changes only once all has gone well."""

import contextlib
import importlib
import json
import logging
import os
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from symtrace._errors import CompileError, Error
from symtrace._export.flags import Flags
from symtrace._export.progress import Progress
from symtrace._export.staging import staging
from symtrace._pretrained import DESCRIPTION, TASKS, VERSION

_RECIPES = {
    "embedding": "sentences",
    "reranking": "sentences",
    "text-classification": "encoders",
    "token-classification": "encoders",
    "masked-words": "encoders",
    "generation": "generation",
    "encoder-decoder": "encoder_decoder",
    "image-classification": "vision",
    "image-features": "vision",
    "detection": "vision",
    "ctc": "audio",
    "question-answering": "encoders",
    "image-text": "image_text",
    "image-chat": "image_chat",
    "depth": "maps",
    "segmentation": "maps",
}


@contextlib.contextmanager
def _explained(name: str) -> Iterator[None]:
    """A model's own code raises what it likes when it is called as it was not made to be."""
    from symtrace._export.recipe import Unsupported, cause_of

    try:
        yield
    except (Error, OSError):
        raise
    except MemoryError as error:
        shortage = CompileError(f"there is too little memory to export {name}")
        shortage.status = 1
        raise shortage from error
    except Exception as error:
        raise Unsupported(
            f"{name} cannot be exported, since it does not run as its task calls it, "
            f"{cause_of(error)}"
        ) from error


@contextlib.contextmanager
def _libraries() -> Iterator[None]:
    """Imports them. What they warn of is checked here, or is about inputs that are made up here."""
    logging.disable(logging.WARNING)
    with contextlib.ExitStack() as stack:
        stack.callback(logging.disable, logging.NOTSET)
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        try:
            import torch
            from transformers.utils import logging as theirs
        except ModuleNotFoundError as error:
            raise Error(
                f"exporting needs the package {error.name}: pip install 'symtrace[export]'"
            ) from error
        if theirs.is_progress_bar_enabled() and not sys.stderr.isatty():
            theirs.disable_progress_bar()
            stack.callback(theirs.enable_progress_bar)
        with torch.no_grad():
            yield


def recipe_for(source: Any, task: str) -> Any:
    module = importlib.import_module(f"symtrace._export.{_RECIPES[task]}")
    return getattr(module, task.replace("-", "_"))(source)


def export_model(
    name: str,
    output: str,
    task: str | None = None,
    flags: Sequence[str] = (),
    quiet: bool = False,
    keep_exports: bool = False,
    calibrate: Sequence[str] | None = (),
    adapters: bool = False,
) -> None:
    """`calibrate` has the user's files and folders, or is None for no calibration."""
    started, progress = time.monotonic(), Progress(quiet)
    if task is not None and task not in TASKS:
        raise Error(f"--task {task}: expected one of {', '.join(TASKS)}")
    chosen, folder = Flags(flags, keep_exports, calibrate), Path(output).expanduser()
    with staging(folder) as stage:
        with _libraries(), _explained(name):
            from symtrace._export import needs
            from symtrace._export.building import build_and_verify
            from symtrace._export.recipe import Unsupported
            from symtrace._export.source import Source

            def plan(model: Any) -> None:
                """Its weights are only mapped so far, so nothing slow has happened."""
                weights = needs.Weights.of(model)
                needs.insist_on_room(weights, chosen, folder)
                progress.expect(needs.seconds(weights, chosen, hasattr(model, "generate")))
                progress.begin("trying", f"trying it in PyTorch, with {weights.number:,} weights")

            source = Source(name, stage.scratch, plan, adapters)
            task = task or source.task()
            if adapters and task not in ("generation", "image-chat"):
                raise Unsupported(
                    f"--adapters is for generation and image-chat, not for {task}; "
                    "export the adapter's own folder, which merges it"
                )
            source.insist_on_both_halves(task)
            progress.say(f"loading {name}, for {task}")
            recipe = recipe_for(source, task)
            recipe.notes += source.notes()
            about = {"version": VERSION, "task": task, "source": source.title}
            description = build_and_verify(recipe, about, stage, chosen, progress)
        description["files"] = sorted(os.listdir(stage.folder))
        (stage.folder / DESCRIPTION).write_text(json.dumps(description, indent=1) + "\n")
    progress.say(f"wrote {output} in {time.monotonic() - started:.0f} s")
