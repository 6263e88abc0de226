"""Times every operator of `symtracec --list-ops` beside eager, on small and large inputs.

It fails if a result is wrong, or a large case is too slow. Exports are kept between runs.
"""

import argparse
import itertools
import multiprocessing
import re
import sys
import warnings
from statistics import geometric_mean

import torch

from bench.engines import THREADS
from bench.operators import coverage
from bench.operators.cases import Case, prepare, read_cases
from bench.operators.inputs import LARGE, SMALL
from bench.operators.timing import Timing, fault_of, measure

CASES_IN_A_LIBRARY = 24
BUDGET = 2e-3  # seconds, for one engine on one large case


def in_batches(cases: list[Case]) -> list[list[Case]]:
    """Within families, so that a new case leaves the others' code in the compiler's cache."""
    families = [list(group) for _, group in itertools.groupby(cases, lambda case: case.family)]
    return [
        family[first : first + CASES_IN_A_LIBRARY]
        for family in families
        for first in range(0, len(family), CASES_IN_A_LIBRARY)
    ]


def timed(cases: list[Case], least: float) -> list[Timing]:
    timings = [Timing(case, fault_of(case)) for case in cases]
    measure([timing for timing in timings if not timing.fault], BUDGET)
    # That can be over before the system has given each thread a core, so doubtful cases get longer.
    for budget in (5 * BUDGET, 15 * BUDGET):
        measure([each for each in timings if least / 8 < each.ratio() < least * 1.2], budget)
    return timings


def print_row(timing: Timing) -> None:
    cells = [
        f"{timing.eager[size] * 1e6:.0f} | {timing.ours[size] * 1e6:.0f} | {timing.ratio(size):.2f}"
        if size in timing.ours
        else "- | - | -"
        for size in (SMALL, LARGE)
    ]
    print(f"| {timing.case.family} | `{timing.case.text}` | {timing.fault or ' | '.join(cells)} |")


def print_summary(timings: list[Timing]) -> None:
    print("\n| family | cases | small: mean speed-up | large: mean speed-up | least |")
    print("| --- " * 5 + "|")
    families = itertools.groupby(timings, lambda timing: timing.case.family)
    for family, group in [*((name, list(each)) for name, each in families), ("all", timings)]:
        small, large = ([t.ratio(size) for t in group if size in t.ours] for size in (SMALL, LARGE))
        means = [f"{geometric_mean(ratios):.2f}" if ratios else "-" for ratios in (small, large)]
        print(f"| {family} | {len(large)} | {' | '.join(means)} | {min(large):.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.operators", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regex for 'FAMILY: CASE'")
    parser.add_argument("--only", choices=["prepare", "time"], help="export and compile, or time")
    parser.add_argument("--least", type=float, default=0.7, help="of eager's speed; default 0.7")
    options = parser.parse_args()
    cases = [c for c in read_cases() if re.search(options.pattern, f"{c.family}: {c.text}")]
    if not cases:
        parser.error(f"no case matches {options.pattern!r}")
    if options.only != "time":
        with multiprocessing.get_context("fork").Pool(THREADS) as pool:
            for faults in pool.imap_unordered(prepare, in_batches(cases)):
                for text, message in faults.items():
                    print(f"{text}: {message}", file=sys.stderr)
    if options.only == "prepare":
        return

    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    torch.set_num_threads(THREADS)
    print("| family | case | small: eager µs | symtrace | speed-up ", end="")
    print("| large: eager µs | symtrace | speed-up |\n" + "| --- " * 8 + "|")
    timings = timed(cases, options.least)
    for timing in timings:
        print_row(timing)
    right = [timing for timing in timings if not timing.fault]
    if right:
        print_summary(right)
    if not options.pattern:
        coverage.report([timing.case for timing in right])
    failed = [each for each in timings if each.fault or each.ratio() < options.least]
    print(f"\n{len(failed)} of {len(timings)} cases are wrong or under {options.least} of eager.")
    for timing in sorted(failed, key=Timing.ratio):
        print_row(timing)
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    main()
