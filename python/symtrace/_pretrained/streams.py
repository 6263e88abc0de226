"""What `generate` gives: whole texts, or a stream of their pieces."""

import collections
import dataclasses
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from symtrace import _native
from symtrace._errors import Error

_FINISH_REASONS = (None, "end", "stop", "length")


class Logprob(NamedTuple):
    """By the model's own scores, before any rule or temperature."""

    token: int
    logprob: float
    top: dict[int, float]
    """The most probable tokens in its place, the best first."""


Logprob.__module__ = "symtrace"


@dataclasses.dataclass(slots=True)
class Completion:
    """A new text, or in a stream a piece of one."""

    __module__ = "symtrace"

    text: str
    tokens: list[int]
    """With the end token."""
    logprobs: list[Logprob] | None
    prompt_tokens: int
    cached_tokens: int
    """Those of the prompt that were not computed again."""
    finish_reason: str | None
    """One of "end", "stop" and "length". In a stream, only a text's last piece has one."""
    segments: list[dict[str, Any]] | None = None
    """With timestamps: the "start", "end" and "text" of each stretch of the recording."""
    segment_tokens: list[range] | None = None
    """The place of each segment among the tokens of the whole text."""
    language: str | None = None
    """The code of the language that Whisper was told, or has detected."""


class Piece(NamedTuple):
    """As the engine gives it."""

    prompt: int
    sequence: int
    text: str
    tokens: list[int]
    logprobs: list[tuple[int, float, dict[int, float]]]
    segments: list[tuple[float, float, str, int, int]]
    language: str | None
    prompt_tokens: int
    cached_tokens: int
    warnings: list[str]
    finish: int

    @property
    def finish_reason(self) -> str | None:
        return _FINISH_REASONS[self.finish]


class Form(NamedTuple):
    """What the caller wants of a piece."""

    tokens: bool
    details: bool
    logprobs: bool
    timestamps: bool

    def whole(self, piece: Piece) -> Any:
        if self.details:
            return Completion(
                piece.text,
                piece.tokens,
                list(map(Logprob._make, piece.logprobs)) if self.logprobs else None,
                piece.prompt_tokens,
                piece.cached_tokens,
                piece.finish_reason,
                _segments_of(piece) if self.timestamps else None,
                _ranges_of(piece) if self.timestamps else None,
                piece.language,
            )
        if self.tokens:
            return piece.tokens
        return _segments_of(piece) if self.timestamps else piece.text

    def parts(self, piece: Piece) -> Iterable[Any]:
        """What a stream yields for it."""
        whole = self.whole(piece)
        return whole if isinstance(whole, list) else [whole] if whole else []


def _segments_of(piece: Piece) -> list[dict[str, Any]]:
    return [{"start": start, "end": end, "text": text} for start, end, text, *_ in piece.segments]


def _ranges_of(piece: Piece) -> list[range]:
    return [range(first, first + count) for *_, first, count in piece.segments]


class Requests:
    """The pieces of some requests, of which each is submitted when the last is over."""

    def __init__(
        self, requests: Iterator[_native.Request], review: Callable[[Piece], Any] | None
    ) -> None:
        """`review` may add to the warnings of a piece."""
        self._later, self._review, self.is_closed = requests, review, False
        self._request = next(requests)
        self.sequences = self._request.sequences()

    def next(self, stacklevel: int) -> Piece | None:
        """`stacklevel` is for the warnings."""
        while (fields := self._request.next()) is None:
            if self.is_closed or (request := next(self._later, None)) is None:
                return None
            self._request = request
            if self.is_closed:  # by another thread, meanwhile
                request.close()
        piece = Piece._make(fields)
        if self._review is not None:
            self._review(piece)
        for message in piece.warnings:
            warnings.warn(message, stacklevel=stacklevel)
        return piece

    def close(self) -> None:
        self.is_closed = True
        self._request.close()
        self._later = iter(())

    def results(self, count: int, form: Form) -> list[Any]:
        """One for each of `count` prompts, which is a list if each has several texts."""
        rows: list[list[Any]] = [[None] * self.sequences for _ in range(count)]
        try:
            while piece := self.next(stacklevel=4):
                rows[piece.prompt][piece.sequence] = form.whole(piece)
        finally:
            self.close()
        return rows if self.sequences > 1 else [row[0] for row in rows]


class Stream(Iterator[Any]):
    """The pieces of texts that are being written. To drop it closes it."""

    __module__ = "symtrace"

    def __init__(self, requests: Requests, form: Form, is_one: bool) -> None:
        self._requests, self._form, self._is_one = requests, form, is_one
        self._ready: collections.deque[Any] = collections.deque()
        self._reader = threading.Lock()

    def __next__(self) -> Any:
        if self._reader.locked():  # the stream stays open for that thread
            raise Error("another thread is reading this stream")
        with self._reader:
            return self._next()

    def _next(self) -> Any:
        try:
            while not self._ready and (piece := self._requests.next(stacklevel=4)):
                self._ready.extend(self._numbered(piece))
        except BaseException:
            self.close()
            raise
        if self._requests.is_closed or not self._ready:
            self.close()
            raise StopIteration
        return self._ready.popleft()

    def _numbered(self, piece: Piece) -> Iterable[Any]:
        parts, has_several = self._form.parts(piece), self._requests.sequences > 1
        if self._is_one:
            return ((piece.sequence, part) for part in parts) if has_several else parts
        number = (piece.prompt, piece.sequence) if has_several else piece.prompt
        return ((number, part) for part in parts)

    def close(self) -> None:
        """Stops the texts, and ends the stream. Any thread may do this."""
        self._requests.close()

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
