"""The real functions in generated code, element by element, at every size of number."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

from support.compiled import compile_model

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
