"""Uses a folder that `symtrace export` wrote. Nothing here needs PyTorch."""

import importlib
import json
import os
from pathlib import Path
from typing import Any

from symtrace._errors import Error
from symtrace._pretrained.base import LIBRARY, Pretrained

DESCRIPTION = "symtrace.json"
VERSION = 2

# Each task's module and class. A module is imported only if its task is used.
TASKS = {
    "embedding": "encoders.Embedder",
    "reranking": "encoders.Reranker",
    "text-classification": "encoders.TextClassifier",
    "token-classification": "encoders.TokenClassifier",
    "masked-words": "encoders.MaskFiller",
    "generation": "generation.Continuer",
    "encoder-decoder": "generation.Transducer",
    "image-classification": "vision.ImageClassifier",
    "image-features": "vision.ImageEmbedder",
    "detection": "vision.Detector",
    "ctc": "audio.Transcriber",
}


def read_description(folder: Path) -> dict[str, Any]:
    path = folder / DESCRIPTION
    try:
        description = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        raise Error(
            f"'{folder}' is not a folder with a {DESCRIPTION}; "
            "make one with: symtrace export MODEL -o FOLDER"
        ) from None
    except (OSError, ValueError) as error:
        raise Error(f"cannot read '{path}': {error}") from error
    if not isinstance(description, dict) or not isinstance(description.get("version"), int):
        raise Error(f"'{path}' is not what symtrace export writes")
    if description["version"] > VERSION or str(description.get("task")) not in TASKS:
        raise Error(
            f"'{path}' has version {description['version']} and the task "
            f"{description.get('task')!r}; it needs a newer symtrace"
        )
    return description


def open_folder(
    folder: Path, description: dict[str, Any], library: Path, threads: int | None, check: bool
) -> Pretrained:
    module, _, name = TASKS[description["task"]].partition(".")
    try:
        kind = getattr(importlib.import_module(f"{__name__}.{module}"), name)
        model: Pretrained = kind(folder, description, library, threads, check)
    except ModuleNotFoundError as error:
        raise Error(
            f"this model needs the package {error.name}: pip install 'symtrace[pretrained]'"
        ) from error
    except KeyError as error:
        raise Error(f"'{folder / DESCRIPTION}' lacks {error}; export the model again") from error
    return model


def pretrained(
    path: str | os.PathLike[str], threads: int | None = None, check: bool = True
) -> Pretrained:
    """Opens a folder that `symtrace export` wrote. By default it uses every CPU.

    It reads all the weights, and raises Error if they are damaged. `check=False` skips that.
    """
    folder = Path(path).expanduser().absolute()
    return open_folder(folder, read_description(folder), folder / LIBRARY, threads, check)
