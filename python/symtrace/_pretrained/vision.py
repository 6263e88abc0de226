"""The tasks that read an image. Pillow decodes a few at a time, and the engine does the rest."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from symtrace import _native
from symtrace._pretrained.base import Pretrained, as_list, checked, in_parts
from symtrace._pretrained.images import WHAT, is_image, rgb_of


class _Vision(Pretrained):
    def _found(
        self, function: Callable[..., _native.Results], sources: list[Any], options: dict[str, Any]
    ) -> Iterator[_native.Results]:
        for images, left in in_parts(map(rgb_of, sources), options):
            yield function(self._handle, images, left)


class ImageEmbedder(_Vision):
    def encode(
        self, inputs: Any, /, *, batch_size: int | None = None, timeout: float | None = None
    ) -> Any:
        """The pooled features of each image."""
        sources, is_one = as_list(inputs, is_image, WHAT)
        options = checked(batch_size=batch_size, timeout=timeout)
        parts = [found.rows() for found in self._found(_native.encode_images, sources, options)]
        return parts[0][0] if is_one else np.concatenate(parts)


class ImageClassifier(_Vision):
    def classify(
        self,
        inputs: Any,
        /,
        *,
        batch_size: int | None = None,
        top_k: int | None = None,
        timeout: float | None = None,
    ) -> Any:
        """For each image, a dict from label to probability."""
        sources, is_one = as_list(inputs, is_image, WHAT)
        options = checked(batch_size=batch_size, top_k=top_k, timeout=timeout)
        parts = self._found(_native.classify_images, sources, options)
        results = [classes for found in parts for [classes] in found.classes()]
        return results[0] if is_one else results


class Detector(_Vision):
    def classify(
        self,
        inputs: Any,
        /,
        *,
        batch_size: int | None = None,
        threshold: float = 0.5,
        timeout: float | None = None,
    ) -> Any:
        """For each image, a dict for each object: its label, probability and box.

        A box is left, top, right and bottom, in the image's own pixels.
        """
        sources, is_one = as_list(inputs, is_image, WHAT)
        options = checked(batch_size=batch_size, threshold=threshold, timeout=timeout)
        results = [
            [{"label": label, "probability": chance, "box": box} for label, chance, *box in objects]
            for found in self._found(_native.classify_images, sources, options)
            for objects in found.boxes()
        ]
        return results[0] if is_one else results

    def _queries(self, sources: list[Any]) -> list[Any]:
        """For each image, the box and probabilities of each query. An export checks them."""
        options = {"batch_size": len(sources), "keeps_values": True}
        parts = self._found(_native.classify_images, sources, options)
        return [rows for found in parts for rows in found.values()]
