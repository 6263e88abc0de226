"""Linear algebra, special functions and complex numbers."""

import pytest
import torch
from torch import linalg, randn, special
from torch.export import Dim

import symtrace
from support.compiled import (
    assert_matches_eager,
    assert_same,
    compile_file,
    compile_model,
    export,
    succeed,
    symtracec,
)


def algebra(a, b):
    """Where a factorisation is not unique, what it multiplies out to."""
    positive = a @ a.mT
    (values, vectors), (u, s, vh) = linalg.eigh(positive), linalg.svd(b, full_matrices=False)
    factors, pivots = linalg.lu_factor(a.flip(1))
    return {
        "inverse": (linalg.inv(a), linalg.matrix_power(a, -2), linalg.pinv(b)),
        "solve": (linalg.solve(a, b), linalg.solve(a[0], b.mT, left=False)),
        "triangle": linalg.solve_triangular(a, b, upper=True),
        "determinant": (linalg.det(a.flip(1) / 8), tuple(linalg.slogdet(a))),
        "cholesky": (linalg.cholesky(positive), linalg.cholesky_ex(a - 9).info),
        "lu": (tuple(linalg.lu(b)), pivots, linalg.lu_solve(factors, pivots, b, adjoint=True)),
        "qr": tuple(linalg.qr(b)),
        "eigen": (values, vectors * values[:, None] @ vectors.mT),
        "svd": (s, u * s[:, None] @ vh, linalg.matrix_rank(b @ b.mT), linalg.matrix_norm(b, "nuc")),
        "exponential": linalg.matrix_exp(a / 4),
        "vmap": torch.vmap(linalg.svdvals)(a),
    }


def test_linear_algebra_at_any_size(tmp_path):
    def call(batch, n):
        return randn(batch, n, n).double() + 8 * torch.eye(n), randn(batch, n, 2).double()

    batch, n = Dim.AUTO, Dim.AUTO
    source = export(tmp_path, algebra, call(5, 4), ({0: batch, 1: n, 2: n}, {0: batch, 1: n}))
    compiled = compile_file(source)
    for size in [(5, 4), (1, 3), (3, 20)]:
        assert_matches_eager(compiled, algebra, *call(*size))
    a, b = call(2, 3)
    with pytest.raises(symtrace.InputError, match="a matrix is"):
        compiled(a * 0, b)
    assert "libstdc++" not in succeed("readelf", "-d", source.with_suffix(".so")).stdout


def test_eigen_is_linked_only_where_it_is_used_and_traces_keep_routines(tmp_path):
    x = randn(3, 3)
    source, trace = export(tmp_path, lambda x: x.view(torch.int32), (x,)), tmp_path / "model.trace"
    symtracec(source, "--emit=trace", "-o", trace)
    assert_same(compile_file(trace)(x), x.view(torch.int32))
    assert b"Eigen" not in trace.with_suffix(".so").read_bytes()
    trace.write_text(trace.read_text().replace("scalars=[9,", "scalars=[8,"))
    with pytest.raises(symtrace.InputError, match="its sizes do not fit"):
        compile_file(trace)(x)


def test_special_functions(tmp_path):
    families = "bessel_", "chebyshev_", "hermite_", "laguerre_", "legendre_"
    names = [name for name in special.__all__ if any(word in name for word in families)]
    names += ["i0", "i0e", "i1", "i1e", "airy_ai", "erfcx", "log_ndtr", "ndtri"]

    def model(x, n):
        return {
            name: getattr(special, name)(x / 8, n) if "polyn" in name else getattr(special, name)(x)
            for name in names
        } | {
            "gamma": (special.gammainc(n, x), special.gammaincc(x, n), special.zeta(n, x.abs())),
            "polygamma": [special.polygamma(order, x + 0.25) for order in range(4)],
            "kaiser": torch.kaiser_window(9),
        }

    x = torch.cat([torch.linspace(-30, 30, 121), torch.rand(20)])
    n = torch.arange(141.0) % 9
    assert_matches_eager(compile_model(tmp_path, model, (x, n)), model, x, n)


def test_complex_functions(tmp_path):
    names = "sqrt rsqrt log log2 log1p expm1 sgn sin cos tan tanh sigmoid reciprocal isinf"

    rows = torch.tensor([2, 0])

    def model(z):
        square = z @ z.mH + torch.eye(3)
        return {name: getattr(torch, name)(z) for name in names.split()} | {
            "powers": (z**2, z**-0.5, z**1.5, 2**z, z ** (z / 4), z == z.flip(0)),
            "norms": (z.norm(dim=1), linalg.vector_norm(z, 1), linalg.matrix_norm(z), z.std(1)),
            "products": (torch.einsum("ft,gt,ht->fgh", z, z.conj(), z), torch.vdot(z[0], z[1])),
            "systems": (linalg.inv(square), linalg.solve(square, z)),
            "moved": (torch.stack([z, z.real], -1), z.cumsum(-1), z.index_put((rows,), z[:2] * 2)),
            "constant": torch.where(z.real > 0, z, complex(float("inf"), 0)),
        }

    example = randn(3, 4, dtype=torch.complex64)
    compiled = compile_model(tmp_path, model, (example,), ({1: Dim.DYNAMIC},))
    assert_matches_eager(compiled, model, randn(3, 21, dtype=torch.complex64))
