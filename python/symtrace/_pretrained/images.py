"""Decodes an image, from a file or an array."""

from typing import Any, cast

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from symtrace._errors import InputError
from symtrace._pretrained.files import is_file, name_of, opened

WHAT = "a path, the bytes of a file, a PIL image or an array of height, width and channels"
_OVERSHOOT = 0.1  # of white: filters leave some floats outside the range


def is_image(value: Any) -> bool:
    if hasattr(value, "__array__"):
        return np.ndim(value) in (2, 3)
    return isinstance(value, Image.Image) or is_file(value)


def read_image(source: Any) -> Image.Image:
    """Upright, and in RGB of 8 bits."""
    try:
        if isinstance(source, Image.Image):
            return _in_rgb(source)
        if not is_file(source):
            return _in_rgb(_from_array(np.asarray(source)))
        with opened(source) as stream, Image.open(stream) as image:
            return _in_rgb(image)
    except UnidentifiedImageError as error:
        reason = "it is in no format that Pillow knows, such as JPEG, PNG, TIFF or WebP"
        raise InputError(f"cannot read the image{name_of(source)}: {reason}") from error
    except Exception as error:  # Pillow's decoders raise many classes
        raise InputError(f"cannot read the image{name_of(source)}: {error}") from error


def rgb_of(source: Any) -> Any:
    """Gives u8[height, width, 3], which is what the engine takes."""
    is_plain = type(source) is np.ndarray and source.dtype == np.uint8 and source.shape[2:] == (3,)
    return np.ascontiguousarray(source if is_plain and source.size else read_image(source))


def _from_array(array: Any) -> Image.Image:
    if array.ndim == 3 and array.shape[2] not in (1, 3, 4) and array.shape[0] in (1, 3):
        array = array.transpose(1, 2, 0)
    if array.dtype.kind not in "buif" or array.shape[2:] not in [(), (1,), (3,), (4,)]:
        raise ValueError(
            f"got {array.dtype}{list(array.shape)}, expected numbers of [height, width], or of "
            "[height, width, channels] with 1, 3 or 4 channels"
        )
    if not array.size:
        raise ValueError("it has no pixels")
    return Image.fromarray(_levels(array[..., 0] if array.shape[2:] == (1,) else array, 1 << 15))


def _in_rgb(source: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(source)
    if 0 in image.size:
        raise ValueError("it has no pixels")
    if image.mode[0] in "IF":  # Pillow would clip these to 0..255
        values = np.asarray(image)
        # Such a file states its white, which Pillow has made 65535.
        is_full = source.format == "PPM" and image.mode != "F"
        image = Image.fromarray(
            (values >> 8).astype(np.uint8) if is_full else _levels(values, 1 << 12)
        )
        if getattr(source, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0:
            image = ImageOps.invert(image)  # 0 is white, which Pillow heeds only up to 8 bits
    if not image.has_transparency_data:
        return image.convert("RGB")
    image = image.convert("RGBA")
    *colors, alpha = (least != most for least, most in cast(Any, image.getextrema()))
    if alpha and not any(colors):
        raise ValueError(
            "it is drawn in its transparency alone, which the model does not see; "
            "put it on a background"
        )
    return image.convert("RGB")


def _levels(values: Any, least_deep: int) -> Any:
    """As uint8. A deep or float image does not say what white is, so its range must show that.

    White is 65535 if it reaches `least_deep`. An array must show more than a file that declares 16
    bits.
    """
    if values.dtype == np.uint8:
        return values
    least, most, is_float = float(values.min()), float(values.max()), values.dtype.kind == "f"
    spare = _OVERSHOOT if is_float else 0

    def fits(white: int) -> bool:
        return -spare * white <= least <= most <= (1 + spare) * white

    # Past 1, floats may be radiances or normalised. Past 255, a sensor may have had 10 or 12 bits.
    if values.dtype.kind in "bf" and fits(1):
        levels = values.astype(np.float32) * 255
    elif fits(255) and (most >= 16 or not is_float):
        levels = values
    elif fits(65535) and most >= least_deep:
        levels = values // 256
    else:
        raise ValueError(
            f"its values of {values.dtype.name} run from {least:g} to {most:g}, so it is not clear "
            "what is black and white; scale them to 0..1, 0..255 or 0..65535"
        )
    return levels.round().clip(0, 255).astype(np.uint8)
