"""The kernels of linear algebra, on sizes that fit no block and on matrices that are hard."""

import pytest
import torch
from torch import linalg, randn
from torch.export import Dim

from support.compiled import assert_matches_eager, compile_file, export

AUTO = Dim.AUTO


def factors(a):
    return {
        "lu": tuple(linalg.lu(a)),
        "qr": tuple(linalg.qr(a, "complete")),
        "svd": tuple(linalg.svd(a)),
        "values": linalg.svdvals(a),
    }


def systems(a, b):
    positive = a @ a.mT
    return {
        "solve": linalg.solve(a, b),
        "triangles": [
            linalg.solve_triangular(a, b, upper=True),
            linalg.solve_triangular(a, b, upper=False),
            linalg.solve_triangular(a / a.shape[-1], b, upper=True, unitriangular=True),
        ],
        "cholesky": linalg.cholesky(positive),
        "failed": linalg.cholesky_ex(positive - positive[:, -2:-1, -2:-1] * last_but_one(a)).info,
    }


def last_but_one(a):
    place = torch.arange(a.shape[-1]) == a.shape[-1] - 2
    return place & place[:, None]


def hard_matrices(rows, columns):
    """Of low rank, with equal or graded singular values, and near the ends of the range."""
    plain = randn(rows, columns, dtype=torch.float64)
    u, values, vh = linalg.svd(plain, full_matrices=False)
    graded = torch.logspace(0, -30, len(values), dtype=torch.float64)
    return torch.stack(
        [
            plain,
            plain * 0,
            plain * 0 + 1,
            plain[:, :1] @ plain[:1],
            u @ vh,
            u * graded @ vh,
            plain * torch.logspace(-100, 0, columns, dtype=torch.float64),
            plain.triu(1).tril(1),
            plain.triu().tril(1) * (torch.arange(columns) % 3),
            plain * 1e200,
            plain * 1e-200,
        ]
    )


def assert_near(found, wanted):
    """Each matrix, beside its own greatest element."""
    scale = wanted.abs().amax((-2, -1), keepdim=True)
    assert ((found - wanted).abs() <= 1e-13 * scale).all()


def assert_orthogonal(q):
    assert_near(q.mT @ q, torch.eye(q.shape[-1], dtype=q.dtype).expand(len(q), -1, -1))


def compiled_twice(folder, model, example):
    dynamic = tuple(dict.fromkeys(range(x.dim()), AUTO) for x in example)
    source = export(folder, model, example, dynamic)
    return compile_file(source, threads=3), compile_file(source, threads=1)


def same_bits(first, second):
    leaves = map(torch.utils._pytree.tree_leaves, (first, second))
    return all(map(torch.equal, *leaves))


@pytest.mark.parametrize("is_tall", [False, True])
def test_factors_multiply_out(tmp_path, is_tall):
    order = (lambda x: x.mT.contiguous()) if is_tall else (lambda x: x)
    compiled, alone = compiled_twice(tmp_path, factors, (order(hard_matrices(5, 9)),))
    for rows, columns in [(2, 3), (7, 9), (9, 34), (41, 43), (131, 203)]:
        a = order(hard_matrices(rows, columns))
        found = compiled(a)
        (p, lower, upper), (q, r), (u, s, vh) = found["lu"], found["qr"], found["svd"]
        assert_near(p @ lower @ upper, a)
        assert lower.abs().max() <= 1
        assert_near(q @ r, a)
        assert_near(r[:1], linalg.qr(a[:1], "complete").R)
        assert_near(u[..., :rows] * s[:, None] @ vh[:, :rows], a)
        for vectors in (q, u, vh):
            assert_orthogonal(vectors)
        for values in (s, found["values"]):
            assert_near(values[:, None], linalg.svdvals(a)[:, None])
        assert same_bits(found, alone(a))


def test_eigenvalues(tmp_path):
    def model(a):
        return tuple(linalg.eigh(a)), linalg.eigvalsh(a, "U")

    compiled, alone = compiled_twice(tmp_path, model, (hard_matrices(5, 5),))
    for order in (2, 3, 9, 33, 150):
        a = hard_matrices(order, order)
        (values, vectors), from_above = found = compiled(a)
        assert_near(vectors * values[:, None] @ vectors.mT, a.tril() + a.tril(-1).mT)
        assert_orthogonal(vectors)
        assert_near(values[:, None], linalg.eigvalsh(a)[:, None])
        assert_near(from_above[:, None], linalg.eigvalsh(a, "U")[:, None])
        assert same_bits(found, alone(a))
    a[3, 7, 2] = torch.nan
    assert compiled(a)[0][0].isnan().any(1).tolist() == [index == 3 for index in range(len(a))]


def test_clustered_values_converge(tmp_path):
    def model(a):
        return linalg.svdvals(a), linalg.eigvalsh(a)

    def clustered(order):
        """Near the identity by every small distance, with some values negated or made zero."""
        spread = torch.logspace(-18, -10, 600, dtype=torch.float64)[:, None]
        values = 1 + spread * randn(600, order)
        values[::3] *= torch.randint(-1, 2, (200, order))
        vectors = linalg.qr(randn(600, order, order).double()).Q
        return vectors * values[:, None] @ vectors.mT

    compiled, _ = compiled_twice(tmp_path, model, (clustered(5),))
    for order in (2, 3, 8, 50):
        a = clustered(order)
        torch.testing.assert_close(compiled(a), model(a), rtol=0, atol=1e-13)


def test_systems(tmp_path):
    def call(batch, order, columns):
        a = randn(batch, order, order).double() + order * torch.eye(order)
        return a, randn(batch, order, columns).double()

    compiled, alone = compiled_twice(tmp_path, systems, call(3, 7, 5))
    for size in [
        (2, 2, 3),
        (9, 3, 7),
        (2, 4, 1),
        (3, 4, 9),
        (5, 9, 3),
        (2, 25, 17),
        (1, 141, 99),
        (4, 200, 2),
    ]:
        a, b = call(*size)
        assert_matches_eager(compiled, systems, a, b)
        assert same_bits(compiled(a, b), alone(a, b))
