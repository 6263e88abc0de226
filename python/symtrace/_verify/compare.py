"""Holds a library's results against PyTorch's."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.utils import _pytree as pytree

from symtrace._distance import Distance, distance, fault_in_scores

TOLERANCE = {
    torch.float64: 1e-9,
    torch.complex128: 1e-9,
    torch.float32: 1e-4,
    torch.complex64: 1e-4,
    torch.float16: 4e-3,
    torch.bfloat16: 3e-2,
}
_WIDEST_LEAD = 20  # of the best logit over the next: a probability of 1 - 2e-9


def _leaves(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        value = list(value.values())
    elif not isinstance(value, tuple | list):
        return list(pytree.tree_leaves(value))
    return [leaf for item in value for leaf in _leaves(item)]


def difference(actual: Any, expected: Any, slack: float) -> str | None:
    """The absolute tolerance follows the typical size of the expected elements."""
    ours, theirs = _leaves(actual), _leaves(expected)
    if len(ours) != len(theirs):
        return f"got {len(ours)} values, expected {len(theirs)}"
    for index, (got, wanted) in enumerate(zip(ours, theirs, strict=True)):
        limits: dict[str, Any] = {}
        if isinstance(wanted, torch.Tensor) and wanted.dtype in TOLERANCE:
            sizes = wanted[wanted.isfinite()].abs().double()
            typical = max(sizes.median().item(), sizes.mean().item() / 10) if sizes.numel() else 0
            relative = TOLERANCE[wanted.dtype] * slack
            limits = {"rtol": relative, "atol": relative * (typical + 0.01)}
        try:
            if not (isinstance(wanted, str) and got == wanted):
                torch.testing.assert_close(
                    got, wanted, equal_nan=True, check_device=False, **limits
                )
        except (AssertionError, TypeError) as error:
            return f"value {index}: {' '.join(str(error).split())}"
    return None


def _are_floats(got: Any, wanted: Any) -> bool:
    return all(
        isinstance(each, torch.Tensor) and each.is_floating_point() for each in (got, wanted)
    )


def _as_logits(got: torch.Tensor, wanted: torch.Tensor) -> list[torch.Tensor]:
    """Nothing says which values are scores, so the last axis of each is read as scores would be."""
    if wanted.ndim == 0 or wanted.shape[-1] == 1:
        return [got, wanted]
    if wanted.min() >= 0 and (wanted.sum(-1) - 1).abs().max() < 1e-3:
        return [each.clamp_min(1e-30).log() for each in (got, wanted)]
    # Values in the thousands are no logits, and a softmax would magnify their rounding.
    best = wanted.topk(2).values
    lead = (best[..., 0] - best[..., 1]).nan_to_num(0, 0).median().item()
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
    ours, theirs = _leaves(actual), _leaves(expected)
    if len(ours) != len(theirs):
        return False, f"got {len(ours)} values, expected {len(theirs)}"
    found: dict[int, Distance] = {}
    for index, (got, wanted) in enumerate(zip(ours, theirs, strict=True)):
        if _are_floats(got, wanted) and wanted.numel() and got.shape == wanted.shape:
            got, wanted = (each.detach().cpu().double() for each in (got, wanted))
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
