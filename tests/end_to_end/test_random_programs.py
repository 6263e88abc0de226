"""Random programs agree with eager at ten sizes, 0 and 1 among them. `--programs` sets how many."""

import copy
import json

import pytest
import torch
from torch._dynamo.exc import UserError
from torch.export import Dim

from support.awkward_values import KINDS
from support.compiled import assert_same, compile_file, export, rezipped
from support.random_programs import EXAMPLE, SIZES, compile_source, make_inputs, random_program

BATCH = 10  # programs that share one export and one compile


def pytest_generate_tests(metafunc):
    metafunc.parametrize("first_seed", range(0, metafunc.config.getoption("programs"), BATCH))


def without_assumptions(name, data):
    """The graph holds at every size. Its guards and ranges only say that no slice was clamped."""
    if not name.endswith("model.json"):
        return data
    return json.dumps(json.loads(data) | {"guards_code": [], "range_constraints": {}})


def check(folder, sources, back_ends):
    programs = [compile_source(source) for source in sources]

    def model(inputs):
        return [program(*own) for program, own in zip(programs, inputs, strict=True)]

    example = [make_inputs(*EXAMPLE) for _ in programs]
    dynamic = [
        [{0: Dim.DYNAMIC, 1: Dim.DYNAMIC}, {0: Dim.DYNAMIC, 2: Dim.DYNAMIC}, {0: Dim.DYNAMIC}]
    ] * len(programs)
    path = rezipped(
        export(folder, model, (example,), (dynamic,)), folder / "any.pt2", without_assumptions
    )
    for flags in back_ends:
        compiled = compile_file(path, *flags)
        cases = [(size, "small numbers") for size in SIZES] + [(EXAMPLE, kind) for kind in KINDS]
        for size, kind in cases:
            ours = [[*map(KINDS.get(kind, torch.clone), make_inputs(*size))] for _ in programs]
            theirs = copy.deepcopy(ours)
            where = f"{flags} at n, m = {size}, with {kind}: (results, inputs)"
            assert_same((compiled(ours), ours), (model(theirs), theirs), where)


def check_alone(folder, seed, back_ends):
    """False if PyTorch cannot export the program with varying sizes. Another is then tried."""
    try:
        check(folder, [random_program(seed)], back_ends)
    except UserError:
        check_alone(folder, seed + 10**6, back_ends)
        return False
    except Exception as error:
        shapes = "a is [n, m], b is [m, 4, n], and c is [n]"
        pytest.fail(f"seed {seed}, where {shapes}:\n{random_program(seed)}{error}", pytrace=False)
    return True


def check_seeds(tmp_path, first_seed, *back_ends):
    seeds = range(first_seed, first_seed + BATCH)
    try:
        check(tmp_path, [random_program(seed) for seed in seeds], back_ends)
    except Exception:
        exported = [check_alone(tmp_path, seed, back_ends) for seed in seeds]  # find the fault
        if all(exported):
            raise


def test_random_programs(tmp_path, first_seed):
    check_seeds(tmp_path, first_seed, ["--executors=cpu,reference"], ["--executors=reference"])


def test_random_programs_with_cuda(tmp_path, first_seed, cuda):
    check_seeds(tmp_path, first_seed, cuda)
