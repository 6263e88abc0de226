"""Times embedding through `pretrained`, beside its library alone.

    python bench/encoders.py FOLDER [--threads N] [--cpu-time]

FOLDER is an exported embedder. For one query it shows what the engine adds to a call of the
library, and for a corpus what its own batches gain over those of 32 texts.
"""

import argparse
import pydoc_data.topics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import symtrace

QUERY = "How do I catch an exception and raise another?"


def corpus(count: int) -> list[str]:
    pages = (page for _, page in sorted(pydoc_data.topics.topics.items()))
    parts = (" ".join(part.split()) for page in pages for part in page.split("\n\n"))
    return [part for part in parts if 40 < len(part) < 900][-count:]


def arrays(model: Any, texts: list[str]) -> list[Any]:
    settings = model.description["text"]
    rows = [ids[: settings["max_length"]] for ids in model.tokenize(texts)]
    mask = np.arange(max(map(len, rows))) < np.array([[len(ids)] for ids in rows])
    ids = np.full(mask.shape, settings["pad_id"])
    ids[mask] = np.concatenate(rows)
    types = [np.zeros_like(ids)] * settings["has_token_types"]
    return [ids, mask.astype(np.int64), *types, *[np.array(0)] * model.description["skips_prompt"]]


def best(calls: list[Callable[[], Any]], rounds: int, clock: Callable[[], float]) -> list[float]:
    """They take turns."""
    times = np.empty((rounds, len(calls)))
    for turn, at in np.ndindex(times.shape):
        start = clock()
        calls[at]()
        times[turn, at] = clock() - start
    return list(times.min(0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is busy")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    model = symtrace.pretrained(options.folder, options.threads)

    one = arrays(model, [QUERY])
    whole, bare = best([lambda: model.encode(QUERY), lambda: model.library(*one)], 300, clock)
    print(f"one query: {whole * 1e6:.1f} us; the library alone: {bare * 1e6:.1f} us")

    texts = corpus(160)
    ordered = sorted(texts, key=lambda text: -len(model.tokenize(text)))
    batches = [arrays(model, ordered[at : at + 32]) for at in range(0, len(texts), 32)]
    calls = [lambda: model.encode(texts), lambda: [model.library(*each) for each in batches]]
    whole, bare = best(calls, 4, clock)
    print(f"{len(texts)} texts: {whole * 1e3:.1f} ms; the library by 32s: {bare * 1e3:.1f} ms")


if __name__ == "__main__":
    main()
