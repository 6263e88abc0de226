"""Chooses the next token from its scores."""

import dataclasses
import numbers
import warnings
from typing import Any

import numpy as np

from symtrace._errors import Error, InputError
from symtrace._pretrained.base import check_count

_TOP_H_AMONG = 100  # transformers takes the entropy of so many tokens


@dataclasses.dataclass(frozen=True)
class Sampler:
    """The fields are those of a generation_config.json. A temperature of 0 is greedy."""

    temperature: float = 0
    top_h: float | None = None
    top_k: int = 0
    top_p: float = 1
    min_p: float = 0
    typical_p: float = 1
    epsilon_cutoff: float = 0
    eta_cutoff: float = 0

    def __post_init__(self) -> None:
        check_number("temperature", self.temperature)
        check_count("top_k", self.top_k, least=0)
        check_number("top_p", self.top_p, most=1)
        check_number("min_p", self.min_p, most=1)

    def choose(self, scores: Any, generator: Any) -> int:
        best = int(scores.argmax())
        if not np.isfinite(scores[best]):
            raise Error(f"the best score of the next token is {scores[best]}")
        if not self.temperature:
            return best
        tokens, chances = self.candidates(scores)
        return int(generator.choice(tokens, p=chances))

    def candidates(self, scores: Any) -> tuple[Any, Any]:
        """The tokens that may be drawn, and their probabilities. The order is transformers'."""
        tokens = np.arange(scores.size)
        # The order of scores needs no temperature, and the rest then has few tokens to work on.
        count = self.top_k if self.top_h is None else _TOP_H_AMONG
        if 0 < count < scores.size:
            tokens = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
        with np.errstate(over="ignore"):
            chances = np.exp((scores[tokens].astype(np.float64) - scores.max()) / self.temperature)

        def keep(which: Any) -> None:
            nonlocal tokens, chances
            tokens, chances = tokens[which], chances[which] / chances[which].sum()

        keep(chances > 0)
        if self.top_h is not None:
            keep(np.argsort(-chances))
            entropies = np.cumsum(-chances * np.log(chances))
            keep(slice(max(1, (entropies <= self.top_h * entropies[-1]).sum())))
            keep(slice(self.top_k or None))
        if self.top_p < 1:
            keep(np.argsort(-chances))
            keep(slice(np.searchsorted(np.cumsum(chances), self.top_p) + 1))
        if self.min_p:
            keep(chances >= self.min_p * chances.max())
        if self.typical_p < 1:
            keep(np.argsort(np.abs(np.log(chances) + _entropy(chances))))
            keep(slice(np.searchsorted(np.cumsum(chances), self.typical_p) + 1))
        if 0 < self.epsilon_cutoff < 1:
            keep(chances >= min(self.epsilon_cutoff, chances.max()))
        if 0 < (eta := self.eta_cutoff) < 1:
            keep(chances >= min(eta, eta**0.5 * np.exp(-_entropy(chances)), chances.max()))
        return tokens, chances


# The settings of a generation_config.json that `sampler_of` follows.
SAMPLING = ("do_sample", *(field.name for field in dataclasses.fields(Sampler)))


def sampler_of(own: dict[str, Any], **options: Any) -> Sampler:
    """The caller's options take the place of the model's own. A temperature asks for sampling."""
    given = {name: value for name, value in options.items() if value is not None}
    settings = {"do_sample": False, "temperature": 1} | own
    settings |= ({"do_sample": True} if "temperature" in given else {}) | given
    samples = settings.pop("do_sample")
    sampler = Sampler(**settings)
    if samples and sampler.temperature:
        return sampler
    if idle := [name for name in ("top_k", "top_p", "min_p") if given.get(name)]:
        warnings.warn(f"{idle[0]} acts only with a temperature above 0", stacklevel=3)
    return Sampler()


def check_number(name: str, value: Any, most: float = 1e30) -> None:
    if not (isinstance(value, numbers.Real) and 0 <= float(value) <= most):
        expected = "from 0 to 1" if most == 1 else "that is not negative"
        raise InputError(f"{name}: got {value!r}, expected a number {expected}")


def _entropy(chances: Any) -> float:
    return float(-(chances * np.log(chances)).sum())
