"""The names of sizes: those that `symtrace.save` keeps, and --rename."""

import json

import pytest
import torch
from torch.export import Dim

import symtrace
from support.compiled import as_module, refusal, symtracec


@pytest.fixture(scope="module")
def program():
    rows = Dim("rows", max=9)
    sizes = {0: rows, 1: 2 * Dim("pairs", min=2, max=40)}, {0: rows + 1}, {0: Dim.DYNAMIC}
    example = torch.ones(3, 8), torch.ones(4), torch.ones(5)
    module = as_module(lambda x, y, z: x.sum() + y.sum() * z)
    return torch.export.export(module, example, dynamic_shapes=sizes)


@pytest.fixture(scope="module")
def plain(program, tmp_path_factory):
    torch.export.save(program, path := tmp_path_factory.mktemp("names") / "plain.pt2")
    return path


def names(*arguments):
    entries = json.loads(symtracec(*arguments, "--emit=manifest").stdout)["entries"]
    return [symbol["name"] for entry in entries for symbol in entry["symbols"]]


def test_the_names_of_dims_are_kept(program, tmp_path):
    symtrace.save(program, tmp_path / "named.pt2")
    assert names(tmp_path / "named.pt2") == ["rows", "z_0", "pairs"]
    assert names(tmp_path / "named.pt2", "--rename=rows=n") == ["n", "z_0", "pairs"]
    assert torch.export.load(tmp_path / "named.pt2").range_constraints
    model = symtrace.load(symtrace.compile(program, tmp_path / "model.so"))
    with pytest.raises(symtrace.InputError, match=r"got 10, expected at most 9 \(rows,"):
        model(torch.ones(10, 8), torch.ones(11), torch.ones(1))


def test_rename(program, plain):
    symbol = next(iter(program.graph.nodes)).meta["val"].shape[0]
    assert names(plain) == ["x_0", "z_0", "x_1_steps"]
    assert names(plain, "--rename", f"{symbol} = batch") == ["batch", "z_0", "x_1_steps"]
    assert names(plain, "--rename=x_0=z_0,z_0=x_0") == ["z_0", "x_0", "x_1_steps"]
    assert names(f"a={plain}", f"b={plain}", "--rename=b/z_0=n")[1::3] == ["z_0", "n"]


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("s1000=n", "there is no size 's1000'; the sizes are x_0 (s"),
        ("x_0", "expected OLD=NEW"),
        ("x_0=a*/", "cannot be the name of a size"),
        ("x_0=n,z_0=n", "another size has that name"),
        ("x_0=n,x_0=m", "already renamed to 'n'"),
    ],
)
def test_a_wrong_rename_is_refused(plain, flag, message):
    assert message in refusal(2, plain, "--emit=trace", "--rename", flag)
