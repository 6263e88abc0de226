"""32 callers share a small cache, through the C interface. soak.cpp checks their tokens."""

import itertools

import pytest

from support.compiled import BUILD, succeed


@pytest.mark.parametrize("rounds", [10, pytest.param(400, marks=pytest.mark.slow)])
def test_each_caller_gets_its_own_text_and_memory_is_flat(tiny, rounds):
    printed = succeed(BUILD / "tests" / "soak", tiny("llama")[1], str(rounds)).stdout
    rows = [map(int, line.split()) for line in printed.splitlines()]
    heap, resident, finished, stopped, found_prefix = zip(*rows, strict=True)
    assert min(finished[-1], stopped[-1], found_prefix[-1]) > 10 * rounds

    warm = rounds // 3
    # The workspace grows whenever a step is the largest so far, which any round may bring. A leak
    # shows in the other rounds too.
    rises = sorted(after - before for before, after in itertools.pairwise(heap[warm:]))
    assert sum(rises[:-3]) < 32 << 10
    assert heap[-1] - heap[warm] < 1 << 20
    assert min(resident[-warm:]) - max(resident[: warm + 1]) < 4 << 20
