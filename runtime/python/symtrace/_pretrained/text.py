"""Between text and tokens."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Encoding, Tokenizer
from tokenizers.decoders import DecodeStream

from symtrace._errors import Error, InputError

TOKENIZER = "tokenizer.json"

# The spaces that transformers takes out of the text of a tokenizer that splits words.
_STRAY_SPACE = re.compile(r" (?=[.?!,]|n't|'(?:m|s|ve|re))")
_LONGEST_STRAY = len(" n't")


def is_text(value: Any) -> bool:
    return isinstance(value, str)


class Text:
    def __init__(self, folder: Path, settings: dict[str, Any], truncates: bool = False) -> None:
        try:
            self.tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
        except Exception as error:  # it raises no narrower class
            raise Error(f"cannot read '{folder / TOKENIZER}': {error}") from error
        self.settings = settings
        self.limit: int | None = settings["max_length"]
        self.tokenizer.encode_special_tokens = settings["splits_special_tokens"]
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        if truncates and self.limit is not None:
            self.tokenizer.enable_truncation(self.limit, direction=settings["truncation_side"])

    def tokenize(self, texts: Sequence[Any], special: bool = True) -> list[Encoding]:
        """Each of `texts` is a string or a pair of them."""
        try:
            encodings: list[Encoding] = self.tokenizer.encode_batch(
                texts, add_special_tokens=special
            )
        except TypeError as error:
            raise InputError("a text has a lone surrogate, so it is not valid Unicode") from error
        for index, encoding in enumerate(encodings):
            if self.limit is not None and len(encoding) > self.limit:
                raise InputError(
                    f"input {index}: got {len(encoding)} tokens, expected at most {self.limit}"
                )
        return encodings

    def arrays(self, encodings: Sequence[Encoding]) -> list[Any]:
        """The library's inputs. Padding is on the right, so that no text's positions move."""
        shape = len(encodings), max(1, *map(len, encodings))
        ids = np.full(shape, self.settings["pad_id"], np.int64)
        mask, types = np.zeros_like(ids), np.zeros_like(ids)
        for row, encoding in enumerate(encodings):
            ids[row, : len(encoding)] = encoding.ids
            mask[row, : len(encoding)] = 1
            types[row, : len(encoding)] = encoding.type_ids
        return [ids, mask, types] if self.settings["has_token_types"] else [ids, mask]


class Pieces:
    """Turns tokens into text as they come. A piece never splits a character, or is taken back."""

    def __init__(self, text: Text, prompt: Sequence[int]) -> None:
        self._tokenizer = text.tokenizer
        self._cleans_up = text.settings["cleans_up_spaces"]
        # Whether the first word starts with a space depends on what comes before it.
        self._context = list(prompt[-8:])
        if self._tokenizer.decode(self._context).endswith("\ufffd"):
            self._context = []  # the stream would take that for half a character
        self._stream = DecodeStream(self._context or None, skip_special_tokens=True)
        self._ids: list[int] = []
        self._decoded = 0
        self._held = ""

    def add(self, token: int) -> str:
        self._ids.append(token)
        piece = self._stream.step(self._tokenizer, token) or ""
        self._decoded += len(piece)
        if not self._cleans_up:
            return piece
        self._held = _cleaned(self._held + piece)
        space = self._held.find(" ", max(0, len(self._held) - _LONGEST_STRAY + 1))
        cut = len(self._held) if space < 0 else space
        piece, self._held = self._held[:cut], self._held[cut:]
        return piece

    def finish(self) -> str:
        """What was held back, such as the start of a character that never ended."""
        before = len(self._tokenizer.decode(self._context))
        rest: str = self._tokenizer.decode(self._context + self._ids)[before + self._decoded :]
        return _cleaned(self._held + rest) if self._cleans_up else rest


def _cleaned(text: str) -> str:
    return _STRAY_SPACE.sub("", text.replace(" ' ", "'"))
