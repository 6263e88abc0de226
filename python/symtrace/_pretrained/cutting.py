"""Cuts texts to the tokens that a model keeps, without tokenising the rest.

The tokenizers package takes some 150 bytes for each character, and cuts only afterwards.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from tokenizers import Encoding, Tokenizer
from tokenizers.processors import TemplateProcessing

from symtrace._errors import InputError

_CHARACTERS_PER_TOKEN = 8  # twice those of prose, so that one look is mostly enough
# A cut spoils the tokens next to it: it may halve a word, or the name of a special token.
_SPARE_TOKENS, _SPARE_WORDS, _SPARE_CHARACTERS = 64, 16, 128
_CHUNK = 1 << 16  # characters
_MOST_READ = 1 << 20  # beyond what the tokens that are kept would take


class Cutter:
    def __init__(self, tokenizer: Tokenizer, limit: int, side: str) -> None:
        """`side` is the end that is dropped."""
        self._tokenizer, self._limit, self._side = tokenizer, limit, side
        self._wanted = limit + 1  # one more shows that something was dropped
        self._step = _CHARACTERS_PER_TOKEN * (limit + _SPARE_TOKENS)
        self.longest_whole = 2 * self._step
        """A text of up to so many characters is simply tokenised."""
        if tokenizer.post_processor is None:  # it gives the second of a pair its type
            tokenizer.post_processor = TemplateProcessing(single="$A", pair="$A:0 $B:1")

    def encode(self, inputs: Sequence[Any]) -> list[Encoding]:
        """As the tokenizer's own "longest_first". One that was cut has some `overflowing`."""
        parts = [[each] if isinstance(each, str) else list(each) for each in inputs]
        short = [text for texts in parts for text in texts if len(text) <= self.longest_whole]
        ready = iter(self._tokenizer.encode_batch(short, add_special_tokens=False))
        return [
            self._joined(
                texts,
                [
                    next(ready) if len(each) <= self.longest_whole else self.read(each)
                    for each in texts
                ],
            )
            for texts in parts
        ]

    def read(self, text: str) -> Encoding:
        """All the tokens of `text`, or else more than the limit, from the end that is kept."""
        window, taken, step = "", 0, self._step
        while True:
            if self._side == "right":
                window += text[taken : taken + step]
            else:
                window = text[max(0, len(text) - taken - step) : len(text) - taken] + window
            taken += step
            encoding = self._tokens(window)
            if taken >= len(text) or self._is_settled(window, encoding):
                return encoding
            window = self._condensed(window, encoding)
            if len(window) > _MOST_READ + 4 * self._step:
                raise InputError(
                    f"the {self._limit} tokens that are kept of a text of {len(text)} characters "
                    f"depend on over {len(window)} of them, as in a word of that length; shorten it"
                )
            step = max(min(2 * step, _CHUNK), len(window) // 2)

    def _tokens(self, text: str) -> Encoding:
        return self._tokenizer.encode_batch([text], add_special_tokens=False)[0]

    def _kept(self, encoding: Encoding) -> list[int]:
        ids: list[int] = encoding.ids
        return ids[: self._wanted] if self._side == "right" else ids[-self._wanted :]

    def _is_settled(self, window: str, encoding: Encoding) -> bool:
        """Whether the tokens that are kept would be the same with more of the text."""
        if len(encoding) < self._wanted + _SPARE_TOKENS:
            return False
        words = encoding.word_ids
        if self._side == "right" and words[-1] - words[self._wanted] >= _SPARE_WORDS:
            return True
        # The cut may lie within a kept word, so it is moved to see whether that matters.
        others = (window[:-by] if self._side == "right" else window[by:] for by in (1, 2, 5, 16))
        return all(self._kept(self._tokens(other)) == self._kept(encoding) for other in others)

    def _condensed(self, window: str, encoding: Encoding) -> str:
        """Without the middle of each long stretch that makes one token or none, such as blanks."""
        edges = sorted({0, len(window), *itertools.chain.from_iterable(encoding.offsets)})
        pieces = (window[start:end] for start, end in itertools.pairwise(edges))
        spare = _SPARE_CHARACTERS
        shorter = "".join(
            piece[:spare] + piece[-spare:] if len(piece) > 2 * spare else piece for piece in pieces
        )
        if len(shorter) == len(window):
            return window
        # The letters stand for the text that is still to come.
        is_same = self._tokens(f"a{shorter}a").ids == self._tokens(f"a{window}a").ids
        return shorter if is_same else window

    def _joined(self, texts: list[str], encodings: list[Encoding]) -> Encoding:
        room = max(0, self._limit - self._tokenizer.num_special_tokens_to_add(len(texts) == 2))
        if sum(map(len, encodings)) > room:
            shares = [room] if len(texts) == 1 else self._shares(texts, encodings, room)
            for encoding, share in zip(encodings, shares, strict=True):
                # The last cut keeps what it drops, and a pair keeps each pairing of those pieces.
                encoding.truncate(share + 1, direction=self._side)
                encoding.truncate(share, direction=self._side)
        return self._tokenizer.post_process(*encodings)

    def _shares(self, texts: list[str], encodings: list[Encoding], room: int) -> list[int]:
        """The shorter of a pair keeps up to half of the room, and the longer has the rest."""
        first, second = map(len, encodings)
        are_partial = min(first, second) > self._limit and room % 2 == 1
        is_first_longer = self._is_longer(*texts) if are_partial else first > second
        least = min(first, second, room // 2)
        return [room - least, least] if is_first_longer else [least, room - least]

    def _is_longer(self, first: str, second: str) -> bool:
        """Counts no further than the shorter one goes."""
        counts, lead = (self._counts(first), self._counts(second)), 0
        while (count := next(counts[lead > 0], None)) is not None:
            lead += -count if lead > 0 else count
        return lead > 0

    def _counts(self, text: str) -> Iterator[int]:
        """How many tokens start in each chunk."""
        for start in range(0, len(text), _CHUNK):
            before = min(start, _SPARE_CHARACTERS)
            offsets = self._tokens(
                text[start - before : start + _CHUNK + _SPARE_CHARACTERS]
            ).offsets
            yield sum(before <= first < before + _CHUNK for first, _ in offsets)
