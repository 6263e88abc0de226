"""Every row of the CPU's kernel table gives eager's results, at awkward sizes."""

from functools import cache

import pytest
import torch

import symtrace
from support.compiled import refusal, symtracec
from support.kernel_samples import SAMPLES, Problems, all_cpu_rows, this_cpu


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    @cache
    def for_pattern(pattern, dtype):
        model = Problems(SAMPLES[pattern], dtype)
        return model, model.export(tmp_path_factory.mktemp(pattern))

    return for_pattern


@pytest.mark.parametrize("row", all_cpu_rows(), ids=lambda row: row.name)
def test_row(exported, tmp_path, row):
    if missing := row.needs - this_cpu():
        pytest.skip(f"this CPU lacks {', '.join(sorted(missing))}")
    model, source = exported(row.pattern, row.dtype)
    library = tmp_path / "row.so"
    flags = row.flags_for(model, tmp_path)
    summary = symtracec(source, "-o", library, "--drop-guard=all", *flags).stderr
    assert "applies to no layer" not in summary
    alone, together = (symtrace.load(library, threads) for threads in (1, 5))
    for size in (1, 2, 7, 17, 151):
        inputs = model.inputs(size)
        with torch.no_grad():
            row.assert_right(results := alone(inputs), model(inputs), f"at {size}, result")
        assert all(torch.equal(a, b) for a, b in zip(results, together(inputs), strict=True))


def test_a_row_that_does_not_exist_or_does_not_apply(demo_export, tmp_path):
    assert "no kernel 'gemm.f33'" in refusal(2, demo_export, "--emit=plan", "--kernel=gemm.f33")
    summary = symtracec(demo_export, "-o", tmp_path / "a.so", "--kernel=conv.direct").stderr
    assert "--kernel conv.direct applies to no layer" in summary
