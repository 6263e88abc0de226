"""Uses a folder that `symtrace export` wrote. Nothing here needs PyTorch."""

import importlib
import json
import os
from pathlib import Path
from typing import Any

from symtrace import _native
from symtrace._errors import Error
from symtrace._model import check_limit
from symtrace._pretrained.base import Opening, Pretrained

DESCRIPTION = "symtrace.json"
VERSION = 4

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
    "question-answering": "encoders.Answerer",
    "image-text": "vision.Matcher",
    "image-chat": "generation.Continuer",
    "depth": "vision.DepthEstimator",
    "segmentation": "vision.Segmenter",
}


def read_description(folder: Path) -> dict[str, Any]:
    description: dict[str, Any] = json.loads(_native.describe_folder(os.fsencode(folder)))
    return description


def open_folder(
    opening: Opening, description: dict[str, Any] | None = None, library: Path | None = None
) -> Pretrained:
    """An export is checked before it is whole, so it gives its `description` and `library`."""
    check_limit("threads", opening.threads, bits=32)
    check_limit("cache_bytes", opening.cache_bytes, bits=64)
    handle = _native.Pretrained(
        os.fsencode(opening.folder),
        opening.threads or 0,
        bool(opening.check),
        opening.cache_bytes or 0,
        os.fsencode(library or ""),
        json.dumps(description).encode() if description else b"",
    )
    module, _, name = TASKS[handle.task()].partition(".")
    try:
        kind = getattr(importlib.import_module(f"{__name__}.{module}"), name)
        model: Pretrained = kind(handle, opening)
    except ModuleNotFoundError as error:
        raise Error(
            f"this model needs the package {error.name}: pip install 'symtrace[pretrained]'"
        ) from error
    except KeyError as error:
        path = opening.folder / DESCRIPTION
        raise Error(f"'{path}' lacks {error}; export the model again") from error
    return model


def pretrained(
    path: str | os.PathLike[str],
    threads: int | None = None,
    check: bool = True,
    cache_bytes: int | None = None,
) -> Pretrained:
    """Opens a folder that `symtrace export` wrote. By default it uses every CPU.

    It reads all the weights, and raises Error if they are damaged. `check=False` skips that.
    `cache_bytes` is the most memory for a decoder's keys and values.
    """
    return open_folder(Opening(Path(path).expanduser().absolute(), threads, check, cache_bytes))
