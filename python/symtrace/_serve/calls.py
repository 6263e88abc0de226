"""What a route is. It runs on a thread of its own, and may wait there."""

import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from symtrace._errors import Cancelled

Json = dict[str, Any]


class Document(NamedTuple):
    text: str
    media_type: str = "text/plain"


class Events(NamedTuple):
    """Server-sent events."""

    items: Iterator[Json]


class Call:
    """One request, which its client may give up at any time."""

    def __init__(self, model_name: str) -> None:
        self.model_name = model_name
        self.adapter: str | None = None
        self._lock, self._is_over = threading.Lock(), False
        self._stop: Callable[[], Any] = lambda: None

    def on_end(self, stop: Callable[[], Any]) -> None:
        """Says how to stop the work that the route is about to wait for."""
        with self._lock:
            self._stop = stop
        if self._is_over:
            stop()
        self.check()

    def end(self) -> None:
        """For any thread. It does not wait."""
        with self._lock:
            self._is_over, stop = True, self._stop
        stop()

    def check(self) -> None:
        if self._is_over:
            raise Cancelled("the client has hung up")

    def pieces_of(self, stream: Any) -> Iterator[Any]:
        """A stream that is closed just ends, and what it gave must not pass for a whole text."""
        self.on_end(stream.close)

        def pieces() -> Iterator[Any]:
            yield from stream
            self.check()

        return pieces()


class Route(NamedTuple):
    answer: Callable[[Json, Call], Json | Document | Events]
    takes_form: bool = False
