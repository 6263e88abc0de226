"""The operator of the flat step: its results, its pages, and what it refuses."""

import ctypes
import mmap

import numpy as np
import pytest
import torch

import symtrace
from support.compiled import relative_error, symtracec
from support.paged_step import HEADS, TOLERANCE, arguments, export_step, step
from symtrace._paged_attention import PAGE_TOKENS


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return export_step(tmp_path_factory.mktemp("paged"))


@pytest.fixture(scope="module", params=["cpu", "reference"])
def library(request, source):
    path = source.with_name(f"{request.param}.so")
    symtracec(source, "-o", path, f"--executors={request.param}")
    return symtrace.load(path)


@pytest.mark.parametrize("bits", TOLERANCE)
def test_it_reads_the_pages_that_eager_writes_and_eager_reads_its(library, bits):
    torch.manual_seed(0)
    cache = arguments(bits, range(1))["cache"]
    for spans in (
        [range(290), range(1)],
        [range(290, 291)],
        [range(291, 5 * PAGE_TOKENS - 1), range(1, 70)],
        [range(5 * PAGE_TOKENS - 1, 5 * PAGE_TOKENS), range(70, 71)],
    ):
        ours, theirs = ({"cache": cache.clone()} for _ in range(2))
        given = arguments(bits, *spans)
        assert relative_error(library(**given | ours), step(**given | theirs)) < TOLERANCE[bits]
        cache = (ours if len(spans[0]) > 1 else theirs)["cache"]
        assert not cache[[8, 10]].any()


def test_the_cache_is_never_copied(library):
    """Most of it cannot be read at all, and there would be no room for a copy."""
    given = arguments(8, range(70), range(3))
    wanted = library(**given)
    memory = mmap.mmap(-1, 2**27 * HEADS.page_bytes(8), mmap.MAP_PRIVATE, prot=0)
    start = np.frombuffer(memory, np.uint8).ctypes.data
    usable = ctypes.c_void_p(start), given["cache"].numel(), mmap.PROT_READ | mmap.PROT_WRITE
    assert ctypes.CDLL(None).mprotect(*usable) == 0
    writable = (ctypes.c_uint8 * len(memory)).from_address(start)
    cache = torch.frombuffer(writable, dtype=torch.uint8).view(2**27, -1)
    assert torch.equal(library(**given | {"cache": cache}), wanted)
    assert torch.equal(cache[:12], given["cache"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pages": [[7, 12], [1, 2]]}, "'pages': got the page 12, expected 0 to 11"),
        ({"pages": [[7, 2], [1, -1]]}, "'pages': got the page -1"),
        ({"positions": [126, 127, 128, 0, 1], "pages": [[7, 2], [1, 3]]}, "position 128, .* 127"),
        ({"positions": [-1, 0, 1, 0, 1]}, "'positions': got the position -1"),
        ({"positions": [0, 2, 3, 0, 1]}, "positions of a sequence are not consecutive"),
        ({"starts": [1, 3, 5]}, "'starts': got the first start 1"),
        ({"starts": [0, 3, 4]}, "'starts': got the last start 4"),
        ({"starts": [0, 2**62, 5]}, "'starts': got the start"),
        ({"starts": [0, 0, 5]}, "'starts': got a sequence of length 0"),
        ({"starts": [0, 5]}, "starts"),
        ({"bits": 12}, "bits"),
        ({"bits": 32}, "cache"),
    ],
)
def test_bad_places_are_refused_before_anything_is_written(library, change, message):
    given = arguments(16, range(3), range(2))
    given |= {name: torch.tensor(x) if isinstance(x, list) else x for name, x in change.items()}
    with pytest.raises(symtrace.InputError, match=message):
        library(**given)
    assert not given["cache"].any()


def test_its_trace_compiles_as_text(source, library, tmp_path):
    symtracec(source, "--emit=trace", "-o", tmp_path / "step.trace")
    symtracec(tmp_path / "step.trace", "-o", tmp_path / "step.so")
    given = arguments(32, range(70), range(3))
    again = symtrace.load(tmp_path / "step.so")(*given.values())
    assert relative_error(again, library(**given)) < TOLERANCE[32]
