"""Prints how much faster than the tokenizers package symtrace.Tokenizer is, on one thread.

Usage: python -m bench.tokenizing [MODEL or tokenizer.json ...]

The texts are Python's own manual and its library's source, and the translations that the system
has. Each is timed once, on a tokenizer that has not seen it: a second run would find every word in
the caches of both.
"""

import gettext
import os
import pydoc_data.topics
import sys
import sysconfig
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import tokenizers
from huggingface_hub import hf_hub_download

import symtrace

MODELS = [
    "google-bert/bert-base-uncased",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "FacebookAI/roberta-base",
    "google-t5/t5-small",
    "FacebookAI/xlm-roberta-base",
]
SIZE, LIMIT = 300_000, 256


def translations() -> Iterator[str]:
    for language in ("zh_CN", "ja", "ru", "fr", "ko"):
        for path in sorted(Path("/usr/share/locale", language).glob("*/*.mo"))[:4]:
            with path.open("rb") as file:
                yield from list(vars(gettext.GNUTranslations(file))["_catalog"].values())[:500]


def corpora() -> dict[str, str]:
    sources = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-c]*.py"))
    texts = {
        "prose": "".join(topic for _, topic in sorted(pydoc_data.topics.topics.items())),
        "code": "".join(path.read_text("utf-8") for path in sources),
        "languages": "\n".join(translations()),
    }
    return {name: text[:SIZE] for name, text in texts.items() if text}


def timed(call: Callable[[Any], Any], inputs: list[Any]) -> tuple[list[Any], float]:
    start = time.process_time()
    return [call(each) for each in inputs], time.process_time() - start


def compare(path: str) -> Iterator[tuple[str, float, float]]:
    """Each job's name, our seconds and theirs."""
    [ours], our_time = timed(symtrace.Tokenizer, [path])
    [theirs], their_time = timed(tokenizers.Tokenizer.from_file, [path])
    yield "load", our_time, their_time
    theirs.no_padding()
    theirs.no_truncation()

    def race(name: str, inputs: list[Any], our: Any, their: Any) -> tuple[str, float, float]:
        (found, our_time), (wanted, their_time) = timed(our, inputs), timed(their, inputs)
        if found != wanted:
            sys.exit(f"{name}: the results differ")
        return name, our_time, their_time

    def our_ids(text: str) -> list[int]:
        return ours.encode(text).ids

    def their_ids(text: str) -> Any:
        """Its quickest way, which leaves out the offsets."""
        return theirs.encode_batch_fast([text])[0].ids

    for name, text in (texts := corpora()).items():
        half = len(text) // 2
        queries = [text[at : at + 60] for at in range(0, half, 60)]
        documents = [text[at : at + 30_000] for at in range(half, len(text), 30_000)]
        yield race(f"{name}, queries", queries, our_ids, their_ids)
        yield race(f"{name}, documents", documents, our_ids, their_ids)
    documents = [texts["prose"][at : at + 30_000] for at in range(0, SIZE, 30_000)]
    yield race(
        "with offsets",
        documents,
        lambda text: ours.encode(text, offsets=True).offsets,
        lambda text: theirs.encode(text).offsets,
    )
    yield race("decode", list(map(our_ids, documents)), ours.decode, theirs.decode)
    theirs.enable_truncation(LIMIT)
    yield race(
        f"cut to {LIMIT}",
        documents,
        lambda text: ours.encode(text, max_length=LIMIT).ids,
        their_ids,
    )


def main() -> None:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    print("| tokenizer | job | symtrace, ms | tokenizers, ms | times as fast |")
    print("| --- | --- | --- | --- | --- |")
    for name in sys.argv[1:] or MODELS:
        path = name if Path(name).is_file() else hf_hub_download(name, "tokenizer.json")
        for job, ours, theirs in compare(path):
            cells = f"{1e3 * ours:.1f} | {1e3 * theirs:.1f} | {theirs / ours:.1f}"
            print(f"| {name} | {job} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
