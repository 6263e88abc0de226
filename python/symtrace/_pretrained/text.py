"""Between text and tokens."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Encoding, Tokenizer

from symtrace._errors import Error, InputError
from symtrace._pretrained.base import check_count, runs_of_equals
from symtrace._pretrained.cutting import Cutter

TOKENIZER = "tokenizer.json"
_GROUP = 1 << 18  # characters that are tokenised at once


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
        self._truncates = truncates
        self._cutter = None
        if self.limit is not None:
            self._cutter = Cutter(self.tokenizer, self.limit, settings["truncation_side"])

    def tokenize(self, texts: Sequence[Any], special: bool = True) -> list[Encoding]:
        """Each of `texts` is a string or a pair of them."""
        return self._tokenize(texts, range(len(texts)), special)

    def batches(
        self, texts: Sequence[Any], size: int, prompt: str = ""
    ) -> Iterator[tuple[list[int], list[Encoding]]]:
        """The numbers and tokens of texts of like length. The first batch sizes the workspace."""
        check_count("batch_size", size)
        pads = self.settings.get("pads", True)
        for numbers in self._groups(texts, size):
            group = [prompt + texts[at] if prompt else texts[at] for at in numbers]
            found = zip(numbers, self._tokenize(group, numbers, special=True), strict=True)
            ordered = sorted(found, key=lambda each: -len(each[1]))
            for batch in runs_of_equals(ordered, lambda each: pads or len(each[1]), size):
                yield [number for number, _ in batch], [encoding for _, encoding in batch]

    def _groups(self, texts: Sequence[Any], size: int) -> Iterator[list[int]]:
        """Whole batches, the longest first, and no more of them than take little memory."""
        lengths = [len(each) if is_text(each) else sum(map(len, each)) for each in texts]
        group: list[int] = []
        characters = 0
        for number in sorted(range(len(texts)), key=lambda at: -lengths[at]):
            group.append(number)
            characters += lengths[number] + 1
            if characters >= _GROUP and len(group) % size == 0:
                yield group
                group, characters = [], 0
        if group:
            yield group

    def _tokenize(
        self, texts: Sequence[Any], numbers: Sequence[int], special: bool
    ) -> list[Encoding]:
        try:
            if self._cutter is None:
                return list(self.tokenizer.encode_batch(texts, add_special_tokens=special))
            if self._truncates:
                return self._cutter.encode(texts)
            for number, text in zip(numbers, texts, strict=True):
                if len(text) > self._cutter.longest_whole:
                    self._check_length(number, self._cutter.read(text), "at least ")
            encodings = list(self.tokenizer.encode_batch(texts, add_special_tokens=special))
        except TypeError as error:
            raise InputError("a text has a lone surrogate, so it is not valid Unicode") from error
        for number, encoding in zip(numbers, encodings, strict=True):
            self._check_length(number, encoding)
        return encodings

    def _check_length(self, number: int, encoding: Encoding, bound: str = "") -> None:
        if self.limit is not None and len(encoding) > self.limit:
            raise InputError(
                f"input {number}: got {bound}{len(encoding)} tokens, expected at most {self.limit}"
            )

    def special_ids(self) -> list[int]:
        """transformers' own list, which a folder of version 1 lacks."""
        if "special_ids" in self.settings:
            return list(self.settings["special_ids"])
        added = self.tokenizer.get_added_tokens_decoder()
        return [token for token, about in added.items() if about.special]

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
