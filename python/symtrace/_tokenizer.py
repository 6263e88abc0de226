"""A tokenizer.json by itself, with no model."""

import operator
import os
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from symtrace import _native
from symtrace._errors import InputError

_IDS = range(-(1 << 31), 1 << 31)


class Encoding(NamedTuple):
    ids: list[int]
    type_ids: list[int]
    offsets: list[tuple[int, int]] | None
    """If they were asked for: where each token starts and ends, in characters of its text."""
    truncated: bool


class Tokenizer:
    """Gives the tokens that the tokenizers package gives. Any number of threads may use one."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        """The file's own truncation and padding do not apply."""
        if b"\0" in (name := os.fsencode(path)):
            raise InputError("the path holds a zero byte")
        self._native = _native.Tokenizer(name, True)

    @classmethod
    def from_json(cls, text: str | bytes) -> "Tokenizer":
        tokenizer = cls.__new__(cls)
        data = text.encode(errors="surrogatepass") if isinstance(text, str) else text
        tokenizer._native = _native.Tokenizer(data, False)
        return tokenizer

    def encode(
        self,
        text: str,
        pair: str | None = None,
        *,
        add_special_tokens: bool = True,
        split_special_tokens: bool = False,
        max_length: int | None = None,
        truncation_side: Literal["left", "right"] = "right",
        offsets: bool = False,
    ) -> Encoding:
        if not isinstance(text, str) or not (pair is None or isinstance(pair, str)):
            wrong = pair if isinstance(text, str) else text
            raise InputError(f"got {type(wrong).__name__}, expected a text")
        if max_length is not None and not (hasattr(max_length, "__index__") and max_length > 0):
            raise InputError(f"max_length is {max_length!r}, expected a whole number from 1")
        if truncation_side not in ("left", "right"):
            raise InputError(f"truncation_side is {truncation_side!r}, expected 'left' or 'right'")
        return Encoding._make(
            self._native.encode(
                text,
                pair,
                bool(add_special_tokens),
                bool(split_special_tokens),
                min(max_length, _IDS.stop) if max_length else 0,
                truncation_side == "left",
                bool(offsets),
            )
        )

    def decode(self, ids: Iterable[int], *, skip_special_tokens: bool = True) -> str:
        """Bytes that form no character become U+FFFD. An id without a token is passed over."""
        listed = list(ids)
        try:
            return self._native.decode(listed, not skip_special_tokens)
        except TypeError:
            return self._native.decode(list(map(_checked, listed)), not skip_special_tokens)

    def stream(self, ids: Iterable[int], *, skip_special_tokens: bool = True) -> Iterator[str]:
        """Decodes the ids as they come. The pieces add up to the text of all of them."""
        stream = _native.TextStream(self._native, not skip_special_tokens)
        yield from filter(None, map(stream.add, map(_checked, ids)))
        if rest := stream.finish():
            yield rest


def _checked(token: int) -> int:
    if not hasattr(token, "__index__") or operator.index(token) not in _IDS:
        raise InputError(f"got the token {token!r}, expected a whole number of 32 bits")
    return operator.index(token)
