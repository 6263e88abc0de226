"""The images in a conversation."""

import base64
import binascii
from collections.abc import Mapping
from typing import Any

from symtrace._errors import InputError
from symtrace._pretrained.images import WHAT, is_image, rgb_of


def from_url(url: str) -> bytes:
    """Nothing is fetched, so it must hold the file itself."""
    head, _, data = url.partition(",")
    if not (head.startswith("data:") and head.endswith(";base64")):
        raise InputError(
            f"got the URL {url[:60]!r}, and symtrace fetches none; give the file, as in "
            "'data:image/png;base64,...'"
        )
    try:
        return base64.b64decode("".join(data.split()), validate=True)
    except (binascii.Error, ValueError) as error:
        raise InputError(f"the image's data is not base64: {error}") from error


def _source_of(part: Mapping[str, Any]) -> Any:
    """transformers takes any of these keys, and OpenAI's form too."""
    keys = "image", "url", "path", "base64", "image_url"
    key = next((each for each in keys if part.get(each) is not None), None)
    source = part[key] if key else None
    source = source.get("url") if isinstance(source, Mapping) else source
    if isinstance(source, str) and key == "base64" and not source.startswith("data:"):
        source = f"data:;base64,{source}"
    if isinstance(source, str) and source.startswith(("data:", "http://", "https://")):
        return from_url(source)
    if source is not None and not is_image(source):
        raise InputError(f"got a {type(source).__name__} for an image, expected {WHAT}")
    return source


def taken_out(messages: Any, given: list[Any], takes_images: bool) -> tuple[list[Any], list[Any]]:
    """Gives the messages with bare parts for their images, and the pixels of those.

    A part that has no image of its own takes the next of `given`.
    """
    bare, sources, left = [], [], list(given)
    for index, message in enumerate(messages):
        if not isinstance(parts := message.get("content"), list | tuple):
            bare.append(message)
            continue
        shown = []
        for part in parts:
            kind = part.get("type") if isinstance(part, Mapping) else None
            if kind in ("video", "audio", "input_audio") or (
                kind in ("image", "image_url") and not takes_images
            ):
                raise InputError(f"message {index}: this model takes no part of the type {kind}")
            if kind in ("image", "image_url"):
                if (source := _source_of(part)) is None and not left:
                    raise InputError(f"message {index}: a part of the type {kind} has no image")
                sources.append(left.pop(0) if source is None else source)
                part = {"type": "image"}
            shown.append(part)
        bare.append({**message, "content": shown})
    return bare, list(map(rgb_of, sources + left))
