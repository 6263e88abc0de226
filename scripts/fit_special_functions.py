"""Prints the tables of compiler/ops/fitted_functions.cpp, interpolated at Chebyshev's points."""

from collections.abc import Callable, Iterator

import mpmath as mp

Function = Callable[[mp.mpf], mp.mpf]
SINGLE = 4e-8  # for a table that is evaluated in f32
DOUBLE = 2e-9  # and in f64, for a result of f32 that may be near a zero


def table(name: str, function: Function, low: float, high: float, error: float) -> str:
    """The shortest polynomial within `error` of the function's least size, or of 1 near a zero."""

    def on_unit(t: mp.mpf) -> mp.mpf:
        return function(low + (high - low) * (t + 1) / 2)

    checks = [(t, on_unit(t)) for t in mp.linspace(-0.9999, 0.9999, 41)]
    for terms in range(3, 30):
        angles = [mp.pi * (index + 0.5) / terms for index in range(terms)]
        rows = [[mp.cos(angle) ** power for power in range(terms)][::-1] for angle in angles]
        powers = list(mp.lu_solve(rows, [on_unit(mp.cos(angle)) for angle in angles]))
        scale = 1 if error == DOUBLE else min(abs(y) for _, y in checks)
        if max(abs(mp.polyval(powers, t) - y) for t, y in checks) < error * scale:
            break
    listed = ", ".join(f"{float(power):.10g}" for power in powers)
    return f"const Fit k{name} = {{{low}, {high}, {{{listed}}}}};"


def inverse_erf(w: mp.mpf) -> mp.mpf:
    """erfinv(x) / x, where w = -log(1 - x^2)."""
    with mp.workdps(80):
        x = mp.sqrt(-mp.expm1(-w))
        return mp.erfinv(x) / x


def bessel_tables(n: int) -> Iterator[str]:
    """Those near 0 are in z = x^2, and those further out in u = 1 / x."""

    def scaled_i(u: mp.mpf) -> mp.mpf:
        x = 4 / u - 4
        return mp.besseli(n, x) * mp.exp(-x) * mp.sqrt(x + 4) / (1 - u) ** n

    def near(function: Function) -> Function:
        return lambda z: function(mp.sqrt(z)) / mp.sqrt(z) ** n

    def smooth_k(x: mp.mpf) -> mp.mpf:
        return mp.besselk(n, x) + (-1) ** n * mp.log(x) * mp.besseli(n, x) - n / x

    def smooth_y(x: mp.mpf) -> mp.mpf:
        return mp.bessely(n, x) - 2 / mp.pi * (mp.log(x) * mp.besselj(n, x) - n / x)

    def wave(u: mp.mpf) -> mp.mpc:
        """P + iQ, where J + iY = (P + iQ) exp(ix) / sqrt(x)."""
        return mp.hankel1(n, 1 / u) * mp.expj(-1 / u) / mp.sqrt(u)

    yield table(f"ScaledI{n}", scaled_i, 0, 1, SINGLE)
    yield table(f"NearI{n}", near(lambda x: mp.besseli(n, x)), 0, 4, DOUBLE)
    yield table(f"NearK{n}", near(smooth_k), 0, 4, DOUBLE)
    yield table(
        f"FarK{n}", lambda u: mp.besselk(n, 1 / u) * mp.exp(1 / u) / mp.sqrt(u), 0, 0.5, DOUBLE
    )
    yield table(f"NearJ{n}", near(lambda x: mp.besselj(n, x)), 0, 16, DOUBLE)
    yield table(f"NearY{n}", near(smooth_y), 0, 16, DOUBLE)
    yield table(f"FarP{n}", lambda u: wave(u).real, 0, 0.25, DOUBLE)
    yield table(f"FarQ{n}", lambda u: wave(u).imag, 0, 0.25, DOUBLE)


def main() -> None:
    mp.mp.dps = 24
    print(table("InverseErfCentre", inverse_erf, 0, 4, SINGLE))
    print(table("InverseErfTail", lambda root: inverse_erf(root**2), 2, 4, SINGLE))
    print(table("InverseErfFarTail", lambda root: inverse_erf(root**2), 4, 10.2, SINGLE))
    for order in (0, 1):
        print("\n".join(bessel_tables(order)))


if __name__ == "__main__":
    main()
