"""Puts what a folder and its original give into rows that can be compared."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from symtrace._export.recipe import Check, logarithms

_LEAST_COMPLEMENT = 1e-3  # 1 - p has lost its digits in f32 below this


def probabilities(logits: torch.Tensor, config: Any) -> torch.Tensor:
    """As transformers' pipelines give them."""
    if config.problem_type == "regression":
        return logits
    return logits.sigmoid() if _are_independent(config) else logits.softmax(-1)


def _are_independent(config: Any) -> bool:
    return bool(config.problem_type == "multi_label_classification" or config.num_labels == 1)


def log_odds(chances: Any) -> Any:
    complement = 1 - torch.as_tensor(chances, dtype=torch.float64)
    return logarithms(chances) - complement.clamp_min(_LEAST_COMPLEMENT).log()


def independent_scores(logits: Any) -> Any:
    """Logits that each have a sigmoid, as rows for a softmax: against "none", and one another."""
    rows = torch.as_tensor(logits, dtype=torch.float64)
    nones = [0.0] if rows.shape[1] == 1 else [0.0, -np.inf]
    padded = [torch.nn.functional.pad(rows, (1, 0), value=none) for none in nones]
    return torch.cat(padded).log_softmax(-1)


def by_name(found: Mapping[str, float], wanted: Sequence[tuple[str, float]]) -> Any:
    """Two rows, of our values and theirs. `wanted` has the best first, which a name stands for."""
    best = dict(reversed(wanted))
    return np.array([[found.get(name, np.nan) for name in best], list(best.values())])


def label_check(label: str, given: list[Any], config: Any, original: Any) -> Check:
    """`original` gives the whole result of a classification pipeline for one of `given`."""
    are_scores = config.problem_type != "regression"

    def run(ours: Any) -> tuple[Any, Any]:
        pairs = [
            by_name(found, [(str(each["label"]), each["score"]) for each in original(one)])
            for found, one in zip(ours.classify(given), given, strict=True)
        ]
        mine, theirs = np.stack(pairs, axis=1)
        if not are_scores:
            return mine, theirs
        if _are_independent(config):
            return independent_scores(log_odds(mine)), independent_scores(log_odds(theirs))
        return logarithms(mine), logarithms(theirs)

    return Check(label, run, are_scores)
