"""How far one array is from another, in the terms that suit a lossy build."""

from typing import Any, NamedTuple

import numpy as np


class Distance(NamedTuple):
    error: float
    """The norm of the difference, over that of the expected array."""
    cosine: float
    """The least over the rows."""
    divergence: float | None
    """The mean Kullback-Leibler divergence of the rows, in nats."""

    def __str__(self) -> str:
        divergence = "" if self.divergence is None else f", KL {self.divergence:.2g}"
        return f"error {self.error:.1e}, cosine {self.cosine:.6f}{divergence}"


def _log_softmax(rows: Any) -> Any:
    shifted = rows - rows.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def distance(actual: Any, expected: Any, are_logits: bool) -> Distance:
    """Rows lie along the last axis. Where both have the same infinity, or NaN, they agree."""
    ours, theirs = (np.array(each, np.float64, ndmin=1) for each in (actual, expected))
    if ours.shape != theirs.shape:
        return Distance(np.inf, 0, None)
    if not ours.size:
        return Distance(0, 1, None)
    ours, theirs = (each.reshape(-1, each.shape[-1]) for each in (ours, theirs))
    odd = ~(np.isfinite(ours) & np.isfinite(theirs))
    if not np.array_equal(ours[odd], theirs[odd], equal_nan=True):
        return Distance(np.inf, 0, None)
    divergence = None
    if are_logits and ours.shape[1] > 1:
        mine, wanted = (_log_softmax(np.where(odd, -1e30, each)) for each in (ours, theirs))
        divergence = max(0.0, float((np.exp(wanted) * (wanted - mine)).sum(axis=1).mean()))
    ours[odd] = theirs[odd] = 0
    tiny = np.finfo(np.float64).tiny
    error = np.linalg.norm(ours - theirs) / max(np.linalg.norm(theirs), 1e-30)
    if ours.shape[1] == 1:  # a row of one number has no direction
        ours, theirs = ours.T, theirs.T
    lengths = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
    cosines = np.where((ours == theirs).all(axis=1), 1, (ours * theirs).sum(1) / (lengths + tiny))
    return Distance(float(error), float(cosines.min()), divergence)
