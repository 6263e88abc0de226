"""Lets the texts of several requests share a call of an encoder."""

import threading
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from symtrace._errors import InputError
from symtrace._serve.calls import Call

# Enough to fill the products' tiles, and few enough that a query does not wait long for a corpus.
_MOST_TOKENS = 4096


class _Part(NamedTuple):
    key: Hashable
    texts: list[str]
    tokens: int
    rows: "Future[Any]"


class Batcher:
    """What arrives during one call makes up the next, so nothing waits for a batch to fill."""

    def __init__(self, run: Callable[[Any, list[str]], Any]) -> None:
        """`run` takes a key and some texts, and gives a row for each."""
        self._run, self._thread = run, ThreadPoolExecutor(1, "batches")
        self._lock = threading.Lock()
        self._waiting: list[_Part] = []

    def rows_of(self, key: Hashable, texts: list[str], counts: list[int], call: Call) -> Any:
        """Only texts of one key share a call. A request has one part in the queue at a time."""
        order = sorted(range(len(texts)), key=counts.__getitem__)  # for less padding
        found = []
        for places, tokens in _cut(order, counts):
            part = _Part(key, [texts[at] for at in places], tokens, Future())
            call.on_end(part.rows.cancel)
            with self._lock:
                self._waiting.append(part)
            self._thread.submit(self._run_next)
            found.append(part.rows.result())
        return np.concatenate(found)[np.argsort(order)]

    def _run_next(self) -> None:
        batch: list[_Part] = []
        with self._lock:
            room, left = _MOST_TOKENS, []
            for part in self._waiting:
                if batch and (part.key != batch[0].key or part.tokens > room):
                    left.append(part)
                elif part.rows.set_running_or_notify_cancel():
                    batch.append(part)
                    room -= part.tokens
            self._waiting = left
        if batch:
            self._answer(batch)

    def _answer(self, batch: list[_Part]) -> None:
        try:
            rows = self._run(batch[0].key, [text for part in batch for text in part.texts])
        except Exception as error:
            for part in batch:
                if isinstance(error, InputError) and len(batch) > 1:
                    self._answer([part])  # so that only the request at fault is refused
                else:
                    part.rows.set_exception(error)
            return
        for part in batch:
            part.rows.set_result(rows[: len(part.texts)])
            rows = rows[len(part.texts) :]


def _cut(order: list[int], counts: list[int]) -> Iterator[tuple[list[int], int]]:
    places: list[int] = []
    tokens = 0
    for place in order:
        if places and tokens + counts[place] > _MOST_TOKENS:
            yield places, tokens
            places, tokens = [], 0
        places.append(place)
        tokens += counts[place]
    yield places, tokens
