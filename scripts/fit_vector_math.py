"""Prints the coefficients and split constants of runtime/simd/math, by the Remez exchange."""

import itertools
from collections.abc import Callable, Iterator

import mpmath as mp
import numpy as np

Function = Callable[[mp.mpf], mp.mpf]
POINTS = 500
EXCHANGES = 8


def level(
    points: list[tuple[mp.mpf, mp.mpf]], top: int, bottom: int, q: list[mp.mpf]
) -> tuple[list[mp.mpf], list[mp.mpf]]:
    """P and Q whose relative errors at `points` are equal and alternate, given an estimate of Q."""
    for _ in range(4 if bottom else 1):
        rows = [
            [x**power for power in range(top, -1, -1)]
            + [-y * x**power for power in range(bottom, 0, -1)]
            + [(-1) ** index * y * mp.polyval(q, x)]
            for index, (x, y) in enumerate(points)
        ]
        solution = list(mp.lu_solve(rows, [y for _, y in points]))
        p, q = solution[: top + 1], [*solution[top + 1 : -1], mp.mpf(1)]
    return p, q


def fit(
    function: Function, low: float, high: float, top: int, bottom: int = 0
) -> tuple[list[mp.mpf], list[mp.mpf], mp.mpf]:
    """P and Q, highest power first, with P/Q closest to `function`, and the relative error."""
    grid = [
        low + (high - low) * mp.sin(mp.pi * (index + 0.5) / (2 * POINTS)) ** 2
        for index in range(POINTS)
    ]
    points = [(x, function(x)) for x in grid]
    count = top + bottom + 2
    chosen = [index * (POINTS - 1) // (count - 1) for index in range(count)]
    q = [mp.mpf(1)]
    for _ in range(EXCHANGES):
        p, q = level([points[index] for index in chosen], top, bottom, q)
        errors = [mp.polyval(p, x) / mp.polyval(q, x) / y - 1 for x, y in points]
        runs = itertools.groupby(enumerate(errors), lambda pair: pair[1] > 0)
        peaks = [max(run, key=lambda pair: abs(pair[1]))[0] for _, run in runs]
        if peaks == chosen or len(peaks) != count:
            break
        chosen = peaks
    return p, q, max(map(abs, errors))


def in_square(function: Function, terms: list[float]) -> Function:
    """The g with function(x) = terms[0] + terms[1] x^2 + ... + x^(2 len(terms)) g(x^2)."""
    return lambda z: (function(mp.sqrt(z)) - mp.polyval(terms[::-1], z)) / z ** len(terms)


def odd(function: Function, *terms: float) -> Function:
    """As `in_square`, of function(x) / x."""
    return in_square(lambda x: function(x) / x, list(terms))


def scaled_erfc(t: mp.mpf) -> mp.mpf:
    x = 2 * (1 + t) / (1 - t)
    return (x + 2) * mp.erfc(x) * mp.exp(x * x)


def stirling_rest(x: mp.mpf) -> mp.mpf:
    return mp.loggamma(1 / x) - (1 / x - 0.5) * mp.log(1 / x) + 1 / x - mp.log(2 * mp.pi) / 2


def parts(value: mp.mpf, widths: list[int]) -> Iterator[mp.mpf]:
    """Positive numbers with so many significant bits each, whose sum is nearly `value`."""
    for width in widths:
        unit = mp.ldexp(1, mp.frexp(value)[1] - width)
        part = mp.floor(value / unit) * unit
        value -= part
        yield part


def show(name: str, kind: type, values: list[mp.mpf]) -> None:
    suffix = "F" if kind is np.float32 else ""
    print(f"{name}: " + ", ".join(f"{kind(float(value))!s}{suffix}" for value in values))


def main() -> None:
    mp.mp.dps = 60
    # The function, its interval, and the degrees of P and Q for f32 and for f64.
    table = {
        "exp": (lambda x: (mp.expm1(x) - x) / x**2, -0.3467, 0.3467, (4,), (10,)),
        "log": (lambda x: (mp.log1p(x) - x) / x**2, -0.25, 0.5, (8,), None),
        "atanh": (odd(lambda x: 2 * mp.atanh(x), 2), 0, 0.04, None, (7,)),
        "long atanh": (odd(lambda x: 2 * mp.atanh(x), 2, mp.mpf(2) / 3), 0, 0.04, None, (8,)),
        "short log2": (odd(lambda x: 2 * mp.atanh(x) / mp.ln2), 0, 0.04, None, (4,)),
        "short exp2": (lambda x: mp.expm1(x * mp.ln2) / x, -0.5, 0.5, None, (5,)),
        "tanh": (odd(mp.tanh), 0, 9.02**2, (4, 4), None),
        "sin": (odd(mp.sin, 1), 0, 0.82**2, (2,), (5,)),
        "cos": (in_square(mp.cos, [1, -0.5]), 0, 0.82**2, (2,), (5,)),
        "atan": (odd(mp.atan, 1), 0, 1, (8,), (20,)),
        "asin": (odd(mp.asin, 1), 0, 0.25, (4,), (12,)),
        "erf": (odd(mp.erf), 0, 3.92**2, (5, 5), None),
        "small erf": (odd(lambda x: mp.erf(x) - x), 0, 0.25, (4,), (9,)),
        "erfc": (scaled_erfc, -0.6, 0.87, (9,), (22,)),
        "lgamma": (lambda x: mp.loggamma(1 + x) / (x * (x - 1)), 0, 2, None, (7, 7)),
        "stirling": (odd(stirling_rest), 0, 1 / 64, None, (5,)),
    }
    for name, (function, low, high, *both) in table.items():
        for kind, degrees in zip((np.float32, np.float64), both, strict=True):
            if degrees:
                p, q, error = fit(function, low, high, *degrees)
                print(f"# relative error {float(error):.1e}")
                show(f"{name} {kind.__name__}", kind, p)
                if len(q) > 1:
                    show(f"{name} {kind.__name__} divisor", kind, q)
    for name, value, kind, widths in [
        ("ln 2", mp.ln2, np.float32, [15, 24]),
        ("ln 2", mp.ln2, np.float64, [41, 53]),
        ("pi/2 fused", mp.pi / 2, np.float32, [24, 24, 24]),
        ("pi/2 fused", mp.pi / 2, np.float64, [53, 53, 53]),
        ("pi/2", mp.pi / 2, np.float32, [11, 11, 11, 24]),
        ("pi/2", mp.pi / 2, np.float64, [31, 31, 31, 53]),
        ("1 / ln 10", 1 / mp.ln10, np.float64, [53, 53]),
        ("2/3", mp.mpf(2) / 3, np.float64, [53, 53]),
    ]:
        show(f"{name} {kind.__name__}", kind, list(parts(+value, widths)))


if __name__ == "__main__":
    main()
