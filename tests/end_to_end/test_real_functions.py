"""The real functions in generated code, element by element, at every size of number."""

import math

import mpmath
import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

from support.compiled import assert_same, compile_model

UNARY = (
    "exp expm1 exp2 log log1p log2 log10 sqrt sin cos tan asin acos atan sinh cosh tanh asinh "
    "acosh atanh erf erfc lgamma floor ceil trunc round"
)
BINARY = "pow atan2 hypot fmod copysign nextafter"
EXPONENTS = [-2, -1, 0, 2, 3, 4, 5, 6, 7, 1.7]
EDGES = [0, 1e-30, 0.5, 1, 2, 3, 19.5, 20.5, 50, 80, 1e4, 1e30, math.inf, math.nan]


def functions(x, y):
    return {
        **{name: getattr(torch, name)(x) for name in UNARY.split()},
        **{name: getattr(torch, name)(x.clamp(-1e4, 1e4), y) for name in BINARY.split()},
        **{f"power {exponent}": x**exponent for exponent in EXPONENTS},
        "mish": F.mish(x),
    }


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_each_element_is_accurate(tmp_path, dtype):
    edges = torch.tensor(EDGES, dtype=dtype)
    edges = torch.cat([edges, -edges])
    pairs = torch.cat([torch.cartesian_prod(edges, edges), 3 * torch.randn(999, 2, dtype=dtype)])
    x, y = pairs.T.contiguous()
    size = Dim("n")
    found = compile_model(tmp_path, functions, (x.clone(), y.clone()), ({0: size}, {0: size}))(x, y)
    limits = torch.finfo(dtype)
    expected = functions(x.double(), y.double())
    expected["nextafter"] = functions(x, y)["nextafter"]
    for name, values in expected.items():
        torch.testing.assert_close(
            found[name],
            values.to(dtype),
            rtol=8 * limits.eps,
            atol=limits.tiny,
            equal_nan=True,
            msg=lambda text, name=name: f"{name}: {text}",
        )


FITTED = (
    "i0 i1 i0e i1e erfinv ndtri modified_bessel_k0 modified_bessel_k1 scaled_modified_bessel_k0 "
    "scaled_modified_bessel_k1 bessel_j0 bessel_j1 bessel_y0 bessel_y1"
)


def fitted(x):
    return {name: getattr(torch.special, name)(x) for name in FITTED.split()}


def exact_bessel(name, x):
    """Eager's J and Y are good only to 1e-7, even in f64."""
    function = mpmath.besselj if name[-2] == "j" else mpmath.bessely
    return torch.tensor([float(function(int(name[-1]), each)) for each in x.tolist()])


def test_fitted_functions_are_accurate(tmp_path):
    edges = torch.tensor([*EDGES, 4, 1e-38, 1 - 2**-24, 88, 90])
    tails = torch.logspace(-44, 0, 199)
    x = torch.cat([edges, -edges, tails, 1 - tails[-40:], torch.rand(999), 9 * torch.randn(999)])
    found = compile_model(tmp_path, fitted, (x,), ({0: Dim.DYNAMIC},))(x)
    limits = torch.finfo(x.dtype)
    for name, values in fitted(x.double()).items():
        wanted, least = values.float(), limits.tiny
        if name.startswith("bessel"):  # near a zero, only the absolute error is small
            some = ((x > 0) & (x < 1e5)).nonzero()[::9, 0]
            torch.testing.assert_close(
                found[name][some], exact_bessel(name, x[some]), rtol=limits.eps, atol=1e-8
            )
            least = 1e-6
        torch.testing.assert_close(
            found[name],
            wanted,
            rtol=6 * limits.eps,
            atol=least,
            equal_nan=True,
            msg=lambda text, name=name: f"{name}: {text}",
        )


def test_formulas_of_f64(tmp_path):
    def model(x):
        families = [name for name in torch.special.__all__ if "polynomial" in name]
        return {
            "erfinv": x.erfinv(),
            "trigamma": (x * 7.3).polygamma(1),
            **{name: [getattr(torch.special, name)(x, n) for n in (0, 1, 5)] for name in families},
        }

    ends = 1 - torch.logspace(-16, 0, 99, dtype=torch.float64)
    x = torch.cat([ends, -ends, ends * 1e-20, torch.tensor([1, -1, 1.5])])
    found = compile_model(tmp_path, model, (x,))(x)
    assert_same(found, model(x))
    torch.testing.assert_close(found["erfinv"], x.erfinv(), rtol=1e-14, atol=0, equal_nan=True)
