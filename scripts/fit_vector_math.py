"""Fits the coefficients in runtime/simd/vector_math.h, by Lawson's reweighted least squares."""

import math
from collections.abc import Callable

import numpy as np


def fit(
    name: str, function: Callable[[float], float], low: float, high: float, top: int, bottom: int
) -> None:
    """Prints P and Q, highest power first, with P/Q closest to `function` in relative error."""
    x = low + (high - low) * (1 - np.cos(np.pi * (np.arange(4000) + 0.5) / 4000)) / 2
    y = np.array([function(value) for value in x])
    powers = np.vander(x / high, max(top, bottom) + 1, increasing=True)
    system = np.hstack([powers[:, : top + 1], -y[:, None] * powers[:, 1 : bottom + 1]])
    weights, denominator = np.ones_like(x), np.ones_like(x)
    for _ in range(300):
        scale = np.sqrt(weights) / (y * denominator)
        solution = np.linalg.lstsq(system * scale[:, None], y * scale, rcond=None)[0]
        p, q = solution[: top + 1], np.r_[1, solution[top + 1 :]]
        denominator = powers[:, : bottom + 1] @ q
        error = np.abs(powers[:, : top + 1] @ p / denominator / y - 1)
        weights *= error / error.mean() + 1e-3
        weights /= weights.mean()
    print(f"{name}: relative error {error.max():.2g}")
    for polynomial in (p, q):
        unscaled = polynomial / high ** np.arange(len(polynomial))
        print("  " + ", ".join(f"{value:.8e}F" for value in unscaled[::-1]))


def odd(function: Callable[[float], float]) -> Callable[[float], float]:
    """For an odd f, the g with f(x) = x * g(x * x)."""
    return lambda square: function(math.sqrt(square)) / math.sqrt(square)


if __name__ == "__main__":
    fit("(exp(x) - 1 - x) / x^2", lambda x: (math.expm1(x) - x) / x**2, -0.3466, 0.3466, 4, 0)
    fit("erf(x) / x, in x^2", odd(math.erf), 0, 3.92**2, 5, 5)
    fit("tanh(x) / x, in x^2", odd(math.tanh), 0, 9.02**2, 4, 4)
