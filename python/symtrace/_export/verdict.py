"""Runs a recipe's checks, and judges what they measure."""

from collections.abc import Callable, Sequence
from typing import Any

from symtrace._distance import Distance, distance, fault_in_scores, pooled
from symtrace._errors import CompileError
from symtrace._export.recipe import Check, Unsupported

_MOST_ERROR = 1e-3
_MOST_DIVERGENCE = 1e-4  # logits with a large common part can hide a fault from the error
# Past these a lossy build has lost the model, and not just its last digits.
_LEAST_LOSSY_COSINE = 0.8
_MOST_LOSSY_ERROR = 0.75
_MOST_LOSSY_DIVERGENCE = 1.0


class Disagreement(CompileError):
    status = 1


def _exact_fault(apart: Distance) -> str | None:
    if not apart.error <= _MOST_ERROR:
        return f"the error may be at most {_MOST_ERROR:g}"
    if (apart.divergence or 0) > _MOST_DIVERGENCE:
        return f"the KL may be at most {_MOST_DIVERGENCE:g}"
    return None


def _lossy_fault(apart: Distance) -> str | None:
    if apart.divergence is not None:
        return fault_in_scores(apart, _MOST_LOSSY_DIVERGENCE)
    if not apart.cosine >= _LEAST_LOSSY_COSINE:
        return f"the cosine must be at least {_LEAST_LOSSY_COSINE}"
    if not apart.error <= _MOST_LOSSY_ERROR:
        return f"the error may be at most {_MOST_LOSSY_ERROR}"
    return None


def _refuse_randomness(check: Check, model: Any) -> None:
    if distance(check.run(model)[1], check.run(model)[1], are_logits=False).error > _MOST_ERROR:
        raise Unsupported(
            f"the original model gives another result at each call on {check.label}, as one does "
            "that hides random parts of its input, so no library can be checked against it"
        )


def verify(
    checks: Sequence[Check],
    model: Any,
    say: Callable[[str], Any],
    advance: Callable[[float], Any] = lambda _: None,
    is_exact: bool = False,
) -> dict[str, Any]:
    """Gives what each check measured, or raises Disagreement.

    With `is_exact`, a library of narrow weights is held to the bounds of one that is not lossy.
    """
    is_lossy = not is_exact and model.library.manifest.get("lossy", False)
    found = {}
    for done, check in enumerate(checks):
        advance(done / len(checks))
        if check.suits_lossy or not is_lossy:
            found[check.label] = distance(*check.run(model), check.are_logits)
    for label, apart in found.items():
        judged = pooled(apart, list(found.values())) if is_lossy else apart
        if fault := (_lossy_fault if is_lossy else _exact_fault)(judged):
            _refuse_randomness(next(each for each in checks if each.label == label), model)
            advice = "--keep-float spares layers" if is_lossy else "please report this"
            raise Disagreement(
                f"the library and the original model differ on {label}: {judged}, where {fault}; "
                f"{advice}"
            )
        say(f"  checked  {label}: {apart}")
    return {label: apart._asdict() for label, apart in found.items()}
