"""Turns tokens into text as they come, and finds the strings that stop it."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

_BYTE = re.compile(r"<0x[0-9A-Fa-f]{2}>")
_STRAY_SPACES = (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")
# No stray space reaches past three characters that are no spaces.
_SETTLED = re.compile(r".*[^ ]{3}", re.DOTALL)


def cleaned(text: str) -> str:
    """What transformers does for clean_up_tokenization_spaces."""
    for stray in _STRAY_SPACES:
        text = text.replace(stray, stray.strip())
    return text


class Speller:
    """What decoding needs of a tokenizer."""

    def __init__(self, tokenizer: Any, cleans_up: bool, timestamps: Sequence[int] = ()) -> None:
        self._tokenizer, self.cleans_up = tokenizer, cleans_up
        added = tokenizer.get_added_tokens_decoder()
        self._silent = {token for token, about in added.items() if about.special} | {*timestamps}
        self._any_word = list(itertools.islice(filter(self._is_word, range(1 << 16)), 1))

    def is_silent(self, token: int) -> bool:
        return token in self._silent or self._tokenizer.id_to_token(token) is None

    def is_byte(self, token: int) -> bool:
        return _BYTE.fullmatch(self._tokenizer.id_to_token(token) or "") is not None

    def _is_word(self, token: int) -> bool:
        is_plain = not self.is_silent(token) and not self.is_byte(token)
        return is_plain and "\ufffd" not in self.after([], [token])

    def context_of(self, prompt: Sequence[int]) -> list[int]:
        """A token that stands for `prompt`, on which the space before the next word depends.

        It is no byte, since a broken byte after it would spoil it too.
        """
        last = next(itertools.filterfalse(self.is_silent, reversed(prompt)), None)
        if last is None:
            return []
        return self._any_word if self.is_byte(last) else [last]

    def after(self, context: list[int], tokens: list[int]) -> str:
        before = self._tokenizer.decode(context, skip_special_tokens=False)
        whole: str = self._tokenizer.decode(context + tokens, skip_special_tokens=False)
        return whole[len(before) :]

    def alone(self, token: int) -> str:
        """As in the middle of a text."""
        return self.after(self._any_word, [token])


class Watch:
    """Finds stop strings as transformers does: in the tokens' own texts, special ones too."""

    def __init__(self, speller: Speller, stops: Sequence[str], prompt: Sequence[int]) -> None:
        self._speller, self._stops = speller, stops
        self._longest = max(map(len, stops), default=0)
        self._last = "".join(map(speller.alone, prompt[-self._longest :])) if stops else ""

    def is_stop(self, token: int) -> bool:
        if not self._stops:
            return False
        before = self._last[-self._longest :]
        self._last = before + self._speller.alone(token)
        return any(
            stop in self._last[max(0, len(before) - len(stop) + 1) :] for stop in self._stops
        )


class Pieces:
    """The pieces add up to the text of all the tokens, up to the first of `stops`.

    What a later token could still change is held back.
    """

    def __init__(self, speller: Speller, prompt: Sequence[int], stops: Sequence[str] = ()) -> None:
        self._speller, self._stops = speller, stops
        self._context = speller.context_of(prompt)
        self._undecoded: list[int] = []
        self._uncleaned = self._unsent = ""
        self.has_stopped = False

    def add(self, token: int) -> str:
        if self._speller.is_silent(token):
            return ""
        self._undecoded.append(token)
        # A run of bytes is decoded as one: if any of it is broken, all of it is.
        if self._speller.is_byte(token):
            return ""
        text = self._speller.after(self._context, self._undecoded)
        if text.endswith("\ufffd"):  # it may be the start of a character
            return ""
        self._context, self._undecoded = [token], []
        return self._cut(self._clean(text, is_last=False), is_last=False)

    def finish(self) -> str:
        text = self._speller.after(self._context, self._undecoded)
        return "" if self.has_stopped else self._cut(self._clean(text, is_last=True), is_last=True)

    def _clean(self, text: str, is_last: bool) -> str:
        if not self._speller.cleans_up:
            return text
        text = self._uncleaned + text
        settled = _SETTLED.match(text)
        end = len(text) if is_last else settled.end() if settled else 0
        self._uncleaned = text[end:]
        return cleaned(text[:end])

    def _cut(self, text: str, is_last: bool) -> str:
        text = self._unsent + text
        ends = [text.index(stop) for stop in self._stops if stop in text]
        self.has_stopped = bool(ends)
        if not ends and not is_last:
            ends = [
                len(text) - size
                for stop in self._stops
                for size in range(1, min(len(stop), len(text) + 1))
                if text.endswith(stop[:size])
            ]
        end = min(ends, default=len(text))
        self._unsent = text[end:]
        return text[:end]
