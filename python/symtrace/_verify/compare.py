"""Holds a library's results against those of its original."""

from typing import Any

import numpy as np

from symtrace._distance import Distance, distance, fault_in_scores
from symtrace._verify.values import as_numpy, is_array, is_real, leaves, type_name

TOLERANCE = {
    "float64": 1e-9,
    "complex128": 1e-9,
    "float32": 1e-4,
    "complex64": 1e-4,
    "float16": 4e-3,
    "bfloat16": 3e-2,
}
_OF_NUMBERS = 1e-7
_WIDEST_LEAD = 20  # of the best logit over the next: a probability of 1 - 2e-9


def _kind(value: Any) -> str:
    if is_array(value):
        return f"{type_name(value)} of shape {list(value.shape)}"
    return type(value).__name__


def _array_fault(got: Any, wanted: Any, relative: float) -> str | None:
    """The absolute tolerance follows the typical size of the expected elements."""
    if relative:
        got, wanted = (each.astype(np.result_type(each, np.float64)) for each in (got, wanted))
        sizes = np.abs(wanted[np.isfinite(wanted)])
        typical = max(np.median(sizes), sizes.mean() / 10) if sizes.size else 0
        is_near = np.isclose(got, wanted, relative, relative * (typical + 0.01), equal_nan=True)
    else:
        is_near = np.asarray(got == wanted)
    if is_near.all():
        return None
    with np.errstate(invalid="ignore"):
        gaps = np.where(is_near, -1, np.abs(got * 1.0 - wanted))
    worst = np.unravel_index(gaps.argmax(), gaps.shape)
    return (
        f"{np.count_nonzero(~is_near)} of {is_near.size} elements differ; "
        f"at {list(map(int, worst))} it is {got[worst]:.7g}, not {wanted[worst]:.7g}"
    )


def _fault(got: Any, wanted: Any, slack: float) -> str | None:
    if _kind(got) != _kind(wanted):
        return f"got {_kind(got)}, expected {_kind(wanted)}"
    if is_array(wanted):
        relative = TOLERANCE.get(type_name(wanted), 0) * slack
        return _array_fault(as_numpy(got), as_numpy(wanted), relative)
    if isinstance(wanted, float):
        is_same = bool(np.isclose(got, wanted, _OF_NUMBERS, _OF_NUMBERS, equal_nan=True))
    else:
        is_same = got == wanted
    return None if is_same else f"got {got!r}, expected {wanted!r}"


def difference(actual: Any, expected: Any, slack: float) -> str | None:
    ours, theirs = leaves(actual), leaves(expected)
    if len(ours) != len(theirs):
        return f"got {len(ours)} values, expected {len(theirs)}"
    for index, (got, wanted) in enumerate(zip(ours, theirs, strict=True)):
        if fault := _fault(got, wanted, slack):
            return f"value {index}: {fault}"
    return None


def _as_logits(got: Any, wanted: Any) -> list[Any]:
    """Nothing says which values are scores, so the last axis of each is read as scores would be."""
    if wanted.ndim == 0 or wanted.shape[-1] == 1:
        return [got, wanted]
    if wanted.min() >= 0 and np.abs(wanted.sum(-1) - 1).max() < 1e-3:
        return [np.log(np.maximum(each, 1e-30)) for each in (got, wanted)]
    # Values in the thousands are no logits, and a softmax would magnify their rounding.
    best = np.partition(wanted, -2)
    with np.errstate(invalid="ignore"):
        lead = np.median(np.nan_to_num(best[..., -1] - best[..., -2], posinf=0))
    return [each / max(1, lead / _WIDEST_LEAD) for each in (got, wanted)]


def _lossy_fault(apart: Distance, least_cosine: float, most_divergence: float) -> str | None:
    # A cosine does not see a wrong scale. This is twice the error of a turn by that angle.
    most_error = 2 * (2 - 2 * least_cosine) ** 0.5
    if not apart.cosine >= least_cosine:
        return f"the cosine must be at least {least_cosine}"
    if not apart.error <= most_error:
        return f"the error may be at most {most_error:.2g}"
    return fault_in_scores(apart, most_divergence)


def lossy_difference(
    actual: Any, expected: Any, least_cosine: float, most_divergence: float
) -> tuple[bool, str]:
    """Whether they are near enough, and how near."""
    ours, theirs = leaves(actual), leaves(expected)
    if len(ours) != len(theirs):
        return False, f"got {len(ours)} values, expected {len(theirs)}"
    found: dict[int, Distance] = {}
    for index, (got, wanted) in enumerate(zip(ours, theirs, strict=True)):
        if is_real(got) and is_real(wanted) and got.shape == wanted.shape and 0 not in got.shape:
            got, wanted = (as_numpy(each).astype(np.float64) for each in (got, wanted))
            plain = distance(got, wanted, are_logits=False)
            logits = _as_logits(got, wanted)
            scores = distance(logits[0], logits[1], are_logits=True)
            found[index] = scores._replace(error=plain.error, cosine=plain.cosine)
            if fault := _lossy_fault(found[index], least_cosine, most_divergence):
                return False, f"value {index}: {found[index]}, where {fault}"
        elif why := difference(got, wanted, 1):
            return False, why.replace("value 0", f"value {index}", 1)
    if not found:
        return True, ""
    worst = min(found, key=lambda index: (found[index].cosine, -found[index].error))
    return True, f"value {worst}: {found[worst]}"
