"""Holds each case's result against eager's, and times the two."""

import functools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch.utils._pytree import tree_leaves

import symtrace
from bench.engines import THREADS
from bench.operators.cases import Case
from bench.operators.inputs import LARGE, SMALL, Size

# Of the difference from eager, over eager's norm. A sum that cancels loses digits in eager too.
ERROR = {torch.float64: 1e-9, torch.float32: 1e-3, torch.float16: 4e-3, torch.bfloat16: 3e-2}
LONG_SECONDS = 0.2  # beside which allocating is little


@dataclass
class Timing:
    case: Case
    fault: str = ""
    # The best seconds so far.
    ours: dict[Size, float] = field(default_factory=dict)
    eager: dict[Size, float] = field(default_factory=dict)

    def ratio(self, size: Size = LARGE) -> float:
        return 0 if self.fault else self.eager[size] / self.ours[size]


@functools.lru_cache(maxsize=2)
def library_at(path: Path) -> symtrace.Model:
    return symtrace.load(path, THREADS)


def compiled(case: Case) -> Callable[..., object]:
    library = library_at(case.stem.with_suffix(".so").resolve())
    return library.entry(case.stem.name)


def is_close(family: str, ours: torch.Tensor, theirs: torch.Tensor) -> bool:
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return False
    if family == "random":
        (a, b), (c, d) = (torch.std_mean(each.double()) for each in (ours, theirs))
        return bool(max(abs(a - c), abs(b - d)) <= 6 * c / math.sqrt(ours.numel()))
    if theirs.is_complex():
        ours, theirs = (torch.view_as_real(each.resolve_conj()) for each in (ours, theirs))
    if not theirs.is_floating_point():
        return torch.equal(ours, theirs)
    if family == "decompositions":  # a vector may have either sign
        ours, theirs = ours.abs(), theirs.abs()
    if not math.isfinite(theirs.sum()):
        odd = ~theirs.isfinite()
        if not torch.allclose(ours[odd], theirs[odd], equal_nan=True):
            return False
        ours, theirs = ours[~odd], theirs[~odd]
    return bool((ours.double() - theirs).norm() <= ERROR[theirs.dtype] * theirs.double().norm())


def fault_of(case: Case) -> str:
    if not case.stem.with_suffix(".so").exists():
        return "not compiled"
    for size in case.sizes:
        try:
            results = [
                tree_leaves(run(*case.inputs(size))) for run in (compiled(case), case.module())
            ]
        except symtrace.Error as error:
            return f"refused: {error}"
        if not all(is_close(case.family, *pair) for pair in zip(*results, strict=True)):
            return f"wrong result on the {'small' if size == SMALL else 'large'} input"
    return ""


def best_seconds(call: Callable[..., object], arguments: tuple, budget: float) -> float:
    """The first call allocates, and the second may grow the workspace."""
    samples: list[float] = []
    while sum(samples) < (budget if len(samples) >= 3 else LONG_SECONDS):
        start = time.perf_counter()
        call(*arguments)
        samples.append(time.perf_counter() - start)
    return min(samples)


def measure(timings: list[Timing], budget: float) -> None:
    """One engine runs them all before the other, whose idle threads would spin against it."""
    for engine, load in (("ours", compiled), ("eager", lambda case: case.module().forward)):
        time.sleep(0.25)  # OpenMP's spin for 0.2 s
        for timing in timings:
            call, best = load(timing.case), getattr(timing, engine)
            for size in timing.case.sizes:
                share = 1 if size == LARGE else 1 / 8
                seconds = best_seconds(call, timing.case.inputs(size), budget * share)
                best[size] = min(best.get(size, math.inf), seconds)
