"""Reads an image, and prepares it as the model's own processor does."""

import io
import os
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from symtrace._errors import InputError

WHAT = "a path, the bytes of a file, a PIL image or an array of height, width and channels"


def is_image(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim in (2, 3)
    return isinstance(value, str | bytes | os.PathLike | Image.Image)


def read_image(source: Any) -> Image.Image:
    """Upright, and in RGB."""
    try:
        if isinstance(source, np.ndarray):
            if source.dtype != np.uint8 or source.shape[2:] not in [(), (3,), (4,)]:
                raise ValueError(
                    f"got {source.dtype}{list(source.shape)}, expected uint8[height, width, 3]"
                )
            image = Image.fromarray(source)
        elif isinstance(source, Image.Image):
            image = ImageOps.exif_transpose(source)
        else:
            with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source) as file:
                image = ImageOps.exif_transpose(file)
        if 0 in image.size:
            raise ValueError("it has no pixels")
        if image.mode.startswith("I;16"):  # Pillow would clip it at 255
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        return image.convert("RGB")
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        name = f" '{source}'" if isinstance(source, str | os.PathLike) else ""
        raise InputError(f"cannot read the image{name}: {error}") from error


def _resized_shape(height: int, width: int, steps: dict[str, Any]) -> tuple[int, int]:
    if "size" in steps:
        return steps["size"][0], steps["size"][1]
    if "shortest" not in steps:
        return height, width
    short, long = sorted((height, width))
    exact = steps["shortest"]
    if "longest" in steps and long / short * exact > steps["longest"]:
        exact = steps["longest"] * short / long
    if round(exact) != short:
        short, long = max(1, round(exact)), int(exact * long / short)
    return (short, long) if height <= width else (long, short)


def pixels(image: Image.Image, steps: dict[str, Any]) -> Any:
    """Gives f32[channels, height, width]."""
    height, width = _resized_shape(image.height, image.width, steps)
    if height * width > (Image.MAX_IMAGE_PIXELS or np.inf):
        raise InputError(f"an image of {image.width} by {image.height} pixels is too narrow")
    image = image.resize((width, height), steps["resample"])
    if "crop" in steps:
        rows, columns = steps["crop"]
        gaps = height - rows, width - columns
        top, left = (round(gap / 2) if steps["rounds_crop"] else gap // 2 for gap in gaps)
        image = image.crop((left, top, left + columns, top + rows))
    # One affine map covers rescaling, normalising and the order of the channels.
    mapped = np.asarray(image, np.float32) @ np.array(steps["colors"], np.float32)
    mapped += np.array(steps["black"], np.float32)
    return np.ascontiguousarray(mapped.transpose(2, 0, 1))
