"""Holds a library's results against PyTorch's."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.utils import _pytree as pytree

from symtrace._distance import Distance, distance

TOLERANCE = {
    torch.float64: 1e-9,
    torch.complex128: 1e-9,
    torch.float32: 1e-4,
    torch.complex64: 1e-4,
    torch.float16: 4e-3,
    torch.bfloat16: 3e-2,
}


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


def lossy_difference(actual: Any, expected: Any, least_cosine: float) -> tuple[bool, str]:
    """Whether they are near enough, and how near. KL takes a value's last axis for logits."""
    ours, theirs = _leaves(actual), _leaves(expected)
    if len(ours) != len(theirs):
        return False, f"got {len(ours)} values, expected {len(theirs)}"
    found: dict[int, Distance] = {}
    for index, (got, wanted) in enumerate(zip(ours, theirs, strict=True)):
        if _are_floats(got, wanted) and wanted.numel():
            are_probabilities = bool(wanted.min() >= 0 and (wanted.sum(-1) - 1).abs().max() < 1e-3)
            pair = [each.detach().cpu().double() for each in (got, wanted)]
            logits = [each.clamp_min(1e-30).log() if are_probabilities else each for each in pair]
            divergence = distance(logits[0], logits[1], are_logits=True).divergence
            found[index] = distance(pair[0], pair[1], are_logits=False)._replace(
                divergence=divergence
            )
        elif why := difference(got, wanted, 1):
            return False, why.replace("value 0", f"value {index}", 1)
    if not found:
        return True, ""
    worst = min(found, key=lambda index: (found[index].cosine, -found[index].error))
    # A cosine does not see a wrong scale. This is twice the error of a turn by that angle.
    most_error = 2 * (2 - 2 * least_cosine) ** 0.5
    is_near = all(
        each.cosine >= least_cosine and each.error <= most_error for each in found.values()
    )
    return is_near, f"value {worst}: {found[worst]}"
