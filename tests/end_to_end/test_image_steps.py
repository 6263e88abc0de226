"""The engine prepares an image exactly as Pillow and NumPy do."""

import random

import numpy as np
import pytest
from PIL import Image

import symtrace
from symtrace._export.images import pixels

PLAIN = {"black": [0, 0, 0], "colors": np.eye(3).tolist(), "rounds_crop": False}
GREY = {"black": [0], "colors": [[1]], "rounds_crop": False}


def noise(width, height):
    """Of black and white too, which a filter overshoots."""
    values = np.random.default_rng(width).integers(-99, 355, (height, width, 3))
    return Image.fromarray(values.clip(0, 255).astype(np.uint8))


def planes(image):
    return np.atleast_3d(np.asarray(image, np.float32)).transpose(2, 0, 1)


@pytest.mark.parametrize("resample", range(6))
def test_each_filter_gives_pillows_levels(resample):
    generator, orders = random.Random(resample), {False, True}
    for _ in range(120):
        old, (width, height), (columns, rows) = (
            [generator.choice([1, 32, generator.randint(1, 90)]) for _ in "xy"] for _ in range(3)
        )
        image, steps = noise(*old), generator.choice([PLAIN, GREY])
        wanted = image.convert("L" if steps is GREY else "RGB").resize((width, height), resample)
        steps = steps | {"size": [height, width], "resample": resample}
        if generator.random() < 0.5:
            left, top = (width - columns) // 2, (height - rows) // 2
            wanted = wanted.crop((left, top, left + columns, top + rows))
            steps["crop"] = [rows, columns]
        # Which order of the passes is right depends on the version of Pillow.
        orders = {
            order
            for order in orders
            if np.array_equal(pixels(image, steps | {"width_first": order}), planes(wanted))
        }
        assert orders, (old, steps)


def test_the_width_may_always_come_first():
    image = noise(40, 300)
    steps = PLAIN | {"size": [20, 30], "resample": 3, "width_first": True}
    assert (pixels(image, steps) == planes(image.resize((30, 300)).resize((30, 20)))).all()


def test_colors_are_mapped_and_an_odd_margin_may_be_rounded():
    image, colors = noise(11, 9), np.array([[0, 0, 0.5], [0, 2, 0], [-1, 0, 0.25]])
    steps = {"black": [1, 2, 3], "colors": colors.tolist(), "resample": 2, "crop": [4, 4]}
    for rounds, (left, top) in [(False, (3, 2)), (True, (4, 2))]:
        wanted = np.asarray(image.crop((left, top, left + 4, top + 4))) @ colors + [1, 2, 3]
        assert (pixels(image, steps | {"rounds_crop": rounds}) == planes(wanted)).all()


def test_an_image_that_would_become_huge_is_refused():
    with pytest.raises(symtrace.InputError, match="an image of 9000 by 1 pixels is too narrow"):
        pixels(noise(9000, 1), PLAIN | {"shortest": 224, "resample": 2})
