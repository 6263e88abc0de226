"""Pictures to calibrate on, with the statistics of photographs.

They are heaps of "dead leaves": shapes of all sizes that hide one another, which gives the
spectrum and the edges of a photograph. They differ in colour, grain, focus and contrast, and some
go further in each than most photographs do, so that the ranges which they set hold those.
"""

from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

_SIDE = 384


def _clouds(random: Any, slope: float) -> Any:
    """Pixels of unit variance, whose amplitude falls with that power of the frequency."""
    frequency = np.hypot(np.fft.fftfreq(_SIDE)[:, None], np.fft.rfftfreq(_SIDE))
    frequency[0, 0] = np.inf
    spectrum = np.fft.rfft2(random.normal(size=(4, _SIDE, _SIDE))) / frequency**slope
    grey, *colors = np.fft.irfft2(spectrum)
    clouds = grey[..., None] + random.uniform(0, 0.6) * np.stack(colors, -1)
    return clouds / clouds.std()


def _palette(random: Any) -> Any:
    count, saturation = random.integers(4, 24), random.choice([0, 15, 30, 50, 90])
    tint = random.normal(0, saturation / 2, 3)
    return random.uniform(-20, 275, (count, 1)) + tint + random.normal(0, saturation, (count, 3))


def _draw_leaf(pen: ImageDraw.ImageDraw, random: Any, radius: float, color: Any) -> None:
    middle, kind = random.uniform(0, _SIDE, 2), random.integers(5)
    reach = radius * random.uniform(0.3, 1, 2)
    if kind < 2:
        (pen.ellipse if kind else pen.rectangle)([*middle - reach, *middle + reach], color)
    elif kind < 4:
        corners = middle + random.normal(0, radius, (random.integers(3, 7), 2))
        pen.polygon(corners.ravel().tolist(), color)
    else:  # stripes, as of fences, fur and print
        along, step = random.normal(0, 1.5 * radius, 2), random.normal(0, 4, 2)
        for line in range(random.integers(1, 12)):
            start = middle + line * step
            pen.line([*start, *start + along], color, int(random.integers(1, 4)))


def picture(seed: int) -> Image.Image:
    random = np.random.default_rng([seed, _SIDE])
    palette = _palette(random)

    def color() -> tuple[int, ...]:
        return tuple((random.choice(palette) + random.normal(0, 12)).clip(0, 255).astype(int))

    image = Image.new("RGB", (_SIDE, _SIDE), color())
    pen, count = ImageDraw.Draw(image), int(2 ** random.uniform(5, 10.5))
    for radius in sorted(random.uniform(0, 1, count) ** -0.6, reverse=True):
        _draw_leaf(pen, random, min(radius * 200 / count**0.5, _SIDE / 2), color())
    image = image.filter(ImageFilter.GaussianBlur(float(random.choice([0, 0.5, 0.8, 1.5]))))
    shading = random.uniform(0, 40) * _clouds(random, 1.6)
    grain = random.uniform(0, 25) * _clouds(random, random.uniform(0.3, 1))
    return Image.fromarray((np.asarray(image) + shading + grain).clip(0, 255).astype(np.uint8))
