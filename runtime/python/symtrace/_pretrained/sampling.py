"""Chooses the next token from its scores."""

import dataclasses
import numbers
import warnings
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from symtrace._errors import Error, InputError
from symtrace._pretrained.base import check_count

# The settings of a generation_config.json that `Sequel` follows.
RULES = (
    "bad_words_ids",
    "begin_suppress_tokens",
    "forced_bos_token_id",
    "forced_eos_token_id",
    "min_length",
    "min_new_tokens",
    "no_repeat_ngram_size",
    "repetition_penalty",
    "suppress_tokens",
)


@dataclasses.dataclass(frozen=True)
class Sampler:
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        for name, value, most in [
            ("temperature", self.temperature, 1e30),
            ("top_p", self.top_p, 1),
        ]:
            if value is not None and not (isinstance(value, numbers.Real) and 0 <= value <= most):
                expected = "from 0 to 1" if most == 1 else "that is not negative"
                raise InputError(f"{name}: got {value!r}, expected a number {expected}")
        for name, count in [("top_k", self.top_k), ("seed", self.seed)]:
            if count is not None:
                check_count(name, count, least=0)
        if not self.temperature and (self.top_k or self.top_p is not None):
            warnings.warn("top_k and top_p act only with a temperature above 0", stacklevel=5)

    def generator(self, index: int) -> Any:
        """Each prompt has its own numbers, so that its text does not depend on the batches."""
        return np.random.default_rng(None if self.seed is None else [self.seed, index])

    def choose(self, scores: Any, generator: Any) -> int:
        best = int(scores.argmax())
        if not np.isfinite(scores[best]):
            raise Error(f"the best score of the next token is {scores[best]}")
        if not self.temperature:
            return best
        tokens = np.arange(scores.size)
        if self.top_k and self.top_k < scores.size:
            tokens = np.flatnonzero(scores >= np.partition(scores, -self.top_k)[-self.top_k])
        with np.errstate(over="ignore"):
            weights = np.exp((scores[tokens].astype(np.float64) - scores[best]) / self.temperature)
        if self.top_p is not None and self.top_p < 1:
            order = np.argsort(-weights)
            reach = np.cumsum(weights[order])
            order = order[: np.searchsorted(reach, self.top_p * reach[-1]) + 1]
            tokens, weights = tokens[order], weights[order]
        return int(generator.choice(tokens, p=weights / weights.sum()))


class Sequel:
    """One text as it grows, with the rules that the model's authors set for it."""

    def __init__(
        self, prompt: Sequence[int], most_new: int, rules: dict[str, Any], ends: Sequence[int]
    ) -> None:
        self.ids: list[int] = []
        self._rules, self._ends = rules, list(ends)
        self._start, self._stop = len(prompt), len(prompt) + most_new
        self._ngram = rules.get("no_repeat_ngram_size", 0)
        self._followers: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for token in prompt:
            self.append(token)

    @property
    def has_ended(self) -> bool:
        return len(self.ids) > self._start and self.ids[-1] in self._ends

    @property
    def is_done(self) -> bool:
        return self.has_ended or len(self.ids) >= self._stop

    def append(self, token: int) -> None:
        if 0 < self._ngram <= len(self.ids) + 1:
            self._followers[self._tail(self._ngram - 1)].append(token)
        self.ids.append(token)

    def constrain(self, scores: Any) -> Any:
        """Changes `scores`, in the order in which transformers applies these rules."""
        rules, length = self._rules, len(self.ids)
        if (penalty := rules.get("repetition_penalty", 1)) != 1:
            seen = scores[self.ids]
            scores[self.ids] = np.where(seen < 0, seen * penalty, seen / penalty)
        banned = list(self._followers.get(self._tail(self._ngram - 1), ())) if self._ngram else []
        for *head, last in rules.get("bad_words_ids", ()):
            if self._tail(len(head)) == tuple(head) and (head or last not in self._ends):
                banned.append(last)
        if length < max(rules.get("min_length", 0), self._start + rules.get("min_new_tokens", 0)):
            banned += self._ends
        _ban(scores, banned)
        first = rules.get("forced_bos_token_id")
        last = rules.get("forced_eos_token_id")
        for forced, place in [(first, 1), (last, self._stop - 1)]:
            if forced is not None and length == place:
                scores[:] = -np.inf
                scores[forced] = 0
        _ban(scores, rules.get("suppress_tokens", ()))
        if length == self._start + (self._start == 1 and first is not None):
            _ban(scores, rules.get("begin_suppress_tokens", ()))
        return scores

    def _tail(self, count: int) -> tuple[int, ...]:
        return tuple(self.ids[-count:]) if count else ()


def _ban(scores: Any, tokens: Sequence[int]) -> None:
    scores[[token for token in tokens if token < scores.size]] = -np.inf
