"""How far one array is from another, and how far a lossy build may be."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

_NEAR_TIE = np.log(2)
_NO_DIVERGENCE = 1e-4  # no probability has moved by as much as 0.01


class Distance(NamedTuple):
    error: float
    """The norm of the difference, over that of the expected array."""
    cosine: float
    """The least over the rows."""
    divergence: float | None = None
    """The mean Kullback-Leibler divergence of the rows, in nats. It and the rest are for scores."""
    agreement: float = 1
    """The share of rows whose best class is at least half as probable as the expected best."""
    spread: float = 0
    """The divergence that scores would have which were all equal, and so said nothing."""
    rows: int = 0

    def __str__(self) -> str:
        plain = f"error {self.error:.1e}, cosine {self.cosine:.6f}"
        if self.divergence is None:
            return plain
        return f"{plain}, KL {self.divergence:.2g}, agreement {self.agreement:.0%}"


def _log_softmax(rows: Any) -> Any:
    shifted = rows - rows.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def _of_scores(ours: Any, theirs: Any, odd: Any) -> tuple[float, float, float, int]:
    mine, wanted = (_log_softmax(np.where(odd, -1e30, each)) for each in (ours, theirs))
    chances = np.exp(wanted)
    divergence = (chances * (wanted - mine)).sum(axis=1).mean()
    of_our_best = np.take_along_axis(wanted, mine.argmax(axis=1)[:, None], axis=1)[:, 0]
    agreement = (wanted.max(axis=1) - of_our_best <= _NEAR_TIE).mean()
    classes = np.maximum((~odd).sum(axis=1), 1)
    spread = ((chances * wanted).sum(axis=1) + np.log(classes)).mean()
    return max(0.0, float(divergence)), float(agreement), max(0.0, float(spread)), len(ours)


def distance(actual: Any, expected: Any, are_logits: bool) -> Distance:
    """Rows lie along the last axis. Where both have the same infinity, or NaN, they agree."""
    ours, theirs = (np.array(np.asarray(each), np.float64, ndmin=1) for each in (actual, expected))
    if ours.shape != theirs.shape:
        return Distance(np.inf, 0)
    if not ours.size:
        return Distance(0, 1)
    ours, theirs = (each.reshape(-1, each.shape[-1]) for each in (ours, theirs))
    odd = ~(np.isfinite(ours) & np.isfinite(theirs))
    if not np.array_equal(ours[odd], theirs[odd], equal_nan=True):
        return Distance(np.inf, 0)
    scores = _of_scores(ours, theirs, odd) if are_logits and ours.shape[1] > 1 else ()
    ours[odd] = theirs[odd] = 0
    tiny = np.finfo(np.float64).tiny
    error = np.linalg.norm(ours - theirs) / max(np.linalg.norm(theirs), 1e-30)
    if ours.shape[1] == 1:  # a row of one number has no direction
        ours, theirs = ours.T, theirs.T
    lengths = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
    cosines = np.where((ours == theirs).all(axis=1), 1, (ours * theirs).sum(1) / (lengths + tiny))
    return Distance(float(error), float(cosines.min()), *scores)


def pooled(apart: Distance, among: Sequence[Distance]) -> Distance:
    """With the agreement and spread of all the scores, which a few rows tell only by chance."""
    if not apart.rows:
        return apart
    rows = [each.rows for each in among]
    return apart._replace(
        agreement=float(np.average([each.agreement for each in among], weights=rows)),
        spread=float(np.average([each.spread for each in among], weights=rows)),
    )


def fault_in_scores(apart: Distance, most_divergence: float) -> str | None:
    """A cosine cannot judge scores: what all classes share, which means nothing, outweighs them.

    Scores that are nearly equal stay near in KL even when shuffled, so their spread bounds it too.
    """
    if apart.divergence is None:
        return None
    share = min(most_divergence, 0.5)
    most = min(most_divergence, share * apart.spread + _NO_DIVERGENCE)
    if apart.divergence > most:
        return f"the KL may be at most {most:.2g}"
    if apart.agreement < 1 - share:
        return f"the agreement must be at least {1 - share:.0%}"
    return None
