"""Random operators, judged by their distributions."""

import pytest
import torch
import torch.nn.functional as F

import symtrace
from support.compiled import compile_file, compile_model, export, symtracec

COUNT = 200_000


def draws(x):
    return {
        "rand": torch.rand_like(x),
        "other": torch.rand_like(x),
        "half": torch.rand(COUNT, dtype=torch.bfloat16),
        "randn": torch.randn(COUNT),
        "randint": torch.randint(-2, 5, (COUNT,)),
        "dropout": F.dropout(x, 0.25),
        "bernoulli": torch.bernoulli(x * 0.3),
        "multinomial": torch.multinomial(x[:3].cumsum(0), COUNT, replacement=True),
        "randperm": torch.randperm(1000),
    }


def distance(samples, cdf):
    """Kolmogorov and Smirnov's statistic, scaled so that chance exceeds 2 once in 1,500 times."""
    gaps = cdf(samples.double().sort().values) - (torch.arange(COUNT) + 0.5) / COUNT
    return gaps.abs().max() * COUNT**0.5


def shares(samples):
    return (samples.unique(return_counts=True)[1] / COUNT).tolist()


@pytest.mark.parametrize("executors", ["cpu", "reference"])
def test_distributions(tmp_path, executors):
    x = torch.ones(COUNT)
    compiled = compile_model(tmp_path, draws, (x,), None, "--executors", executors)
    compiled.seed(1)
    drawn = compiled(x)
    assert distance(drawn["rand"], lambda value: value) < 2
    assert distance(drawn["randn"], torch.special.ndtr) < 2
    for pair in [(drawn["rand"], drawn["other"]), (drawn["randn"][1:], drawn["randn"][:-1])]:
        assert abs(torch.corrcoef(torch.stack(pair))[0, 1]) < 0.01
    assert 0 <= drawn["half"].min() <= drawn["half"].max() < 1
    assert drawn["randint"].unique().tolist() == list(range(-2, 5))
    assert shares(drawn["randint"]) == pytest.approx([1 / 7] * 7, abs=0.005)
    assert drawn["dropout"].unique().tolist() == pytest.approx([0, 4 / 3])
    assert shares(drawn["dropout"]) == pytest.approx([0.25, 0.75], abs=0.005)
    assert shares(drawn["bernoulli"]) == pytest.approx([0.7, 0.3], abs=0.005)
    assert shares(drawn["multinomial"]) == pytest.approx([1 / 6, 2 / 6, 3 / 6], abs=0.005)
    assert drawn["randperm"].sort().values.tolist() == list(range(1000))
    assert drawn["randperm"].tolist() != list(range(1000))


def test_a_seed_fixes_the_numbers_whatever_the_threads(tmp_path):
    x = torch.zeros(COUNT)
    source, library = export(tmp_path, lambda x: x + torch.randn_like(x), (x,)), tmp_path / "m.so"
    assert "results are random, through aten.randn_like" in symtracec(source, "-o", library).stderr
    one, three = symtrace.load(library, 1), symtrace.load(library, 3)
    assert not torch.equal(one(x), three(x))
    one.seed(7)
    three.seed(7)
    first = one(x)
    assert torch.equal(first, three(x))
    assert not torch.equal(first, one(x))


def test_a_random_table_is_never_stored(tmp_path):
    ids = torch.tensor([49_999, 3, 49_999])
    source = export(tmp_path, lambda ids: F.embedding(ids, torch.randn(50_000, 5120)), (ids,))
    compiled = compile_file(source)
    rows = compiled(ids)
    assert torch.equal(rows[0], rows[2])
    assert not torch.equal(rows[0], rows[1])
    assert rows.std() == pytest.approx(1, abs=0.05)
    assert compiled.query(ids).workspace_bytes < 1e6


def test_a_refused_call_draws_nothing(tmp_path):
    def model(i):
        return torch.rand(3)[i]

    compiled = compile_model(tmp_path, model, (good := torch.arange(3),))
    compiled.seed(1)
    expected = compiled(good)
    compiled.seed(1)
    with pytest.raises(symtrace.InputError):
        compiled(good + 1)
    assert torch.equal(compiled(good), expected)
