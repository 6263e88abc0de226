"""The rules that a model's authors set for its text, which change the scores of the next token."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

# The settings of a generation_config.json that `Sequel` follows.
RULES = (
    "bad_words_ids",
    "begin_suppress_tokens",
    "encoder_no_repeat_ngram_size",
    "encoder_repetition_penalty",
    "exponential_decay_length_penalty",
    "forced_bos_token_id",
    "forced_eos_token_id",
    "min_length",
    "min_new_tokens",
    "no_repeat_ngram_size",
    "remove_invalid_values",
    "repetition_penalty",
    "sequence_bias",
    "suppress_tokens",
)


class _Ngrams:
    """The runs of `size` tokens that a text has had."""

    def __init__(self, size: int, ids: Sequence[int]) -> None:
        self._size = size
        self._followers: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for end in range(size, len(ids) + 1) if size else ():
            self.add_last(ids[end - size : end])

    def add_last(self, ids: Sequence[int]) -> None:
        if 0 < self._size <= len(ids):
            self._followers[_tail(ids, self._size)[:-1]].append(ids[-1])

    def completing(self, ids: Sequence[int]) -> list[int]:
        return self._followers.get(_tail(ids, self._size - 1), []) if self._size else []


class Sequel:
    """One text as it grows. `source` is what the encoder read, or else the prompt."""

    def __init__(
        self,
        prompt: Sequence[int],
        source: Sequence[int],
        most_new: int,
        rules: dict[str, Any],
        ends: Sequence[int],
    ) -> None:
        self.ids, self.start = list(prompt), len(prompt)
        self._source, self._rules, self._ends = list(source), rules, list(ends)
        self._stop = self.start + most_new
        self._own_ngrams = _Ngrams(rules.get("no_repeat_ngram_size", 0), prompt)
        self._source_ngrams = _Ngrams(rules.get("encoder_no_repeat_ngram_size", 0), source)

    @property
    def has_ended(self) -> bool:
        return len(self.ids) > self.start and self.ids[-1] in self._ends

    @property
    def is_long_enough(self) -> bool:
        return len(self.ids) >= self._stop

    def append(self, token: int) -> None:
        self.ids.append(token)
        self._own_ngrams.add_last(self.ids)

    def constrain(self, scores: Any) -> Any:
        """Changes `scores`, in the order in which transformers applies these rules."""
        rules, length = self._rules, len(self.ids)
        for tokens, bias in rules.get("sequence_bias", ()):
            if self._is_one_short_of(tokens):
                scores[tokens[-1]] += bias
        _penalize(scores, self._source, 1 / rules.get("encoder_repetition_penalty", 1))
        _penalize(scores, self.ids, rules.get("repetition_penalty", 1))
        _ban(scores, self._banned())
        first = rules.get("forced_bos_token_id")
        for forced, place in [(first, 1), (rules.get("forced_eos_token_id"), self._stop - 1)]:
            if forced is not None and length == place:
                scores[:] = -np.inf
                scores[forced] = 0
        if rules.get("remove_invalid_values"):
            np.nan_to_num(scores, copy=False)
        if decay := rules.get("exponential_decay_length_penalty"):
            self._hasten_end(scores, *decay)
        _ban(scores, rules.get("suppress_tokens", ()))
        if length == self.start + (self.start == 1 and first is not None):
            _ban(scores, rules.get("begin_suppress_tokens", ()))
        return scores

    def _banned(self) -> list[int]:
        rules = self._rules
        banned = self._own_ngrams.completing(self.ids) + self._source_ngrams.completing(self.ids)
        for word in rules.get("bad_words_ids", ()):
            if self._is_one_short_of(word) and (len(word) > 1 or word[0] not in self._ends):
                banned.append(word[-1])
        least = rules.get("min_length", 0)
        if "min_new_tokens" in rules:
            least = self.start + rules["min_new_tokens"]
        return banned + self._ends if len(self.ids) < least else banned

    def _is_one_short_of(self, tokens: Sequence[int]) -> bool:
        """transformers passes over a run that is longer than the text so far."""
        *head, _ = tokens
        return len(tokens) <= len(self.ids) and _tail(self.ids, len(head)) == tuple(head)

    def _hasten_end(self, scores: Any, after: int, factor: float) -> None:
        if (excess := len(self.ids) - self.start - after) > 0:
            ends = [end for end in self._ends if np.isfinite(scores[end])]
            scores[ends] += np.abs(scores[ends]) * (factor**excess - 1)


def _tail(ids: Sequence[int], count: int) -> tuple[int, ...]:
    return tuple(ids[-count:]) if count else ()


def _penalize(scores: Any, tokens: list[int], penalty: float) -> None:
    if penalty != 1:
        seen = scores[tokens]
        scores[tokens] = np.where(seen < 0, seen * penalty, seen / penalty)


def _ban(scores: Any, tokens: Sequence[int]) -> None:
    scores[[token for token in tokens if 0 <= token < scores.size]] = -np.inf
