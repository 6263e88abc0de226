"""The tasks that read an image. Pillow decodes a few at a time, and the engine does the rest."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from PIL import Image

from symtrace import _native
from symtrace._errors import InputError
from symtrace._pretrained.base import Pretrained, as_list, checked, in_parts, is_text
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


def names_an_image(text: str) -> bool:
    suffix = os.path.splitext(text)[1].lower()
    return suffix in Image.registered_extensions() and os.path.isfile(text)


class Matcher(_Vision):
    """Images and texts in one space."""

    @property
    def methods(self) -> list[str]:
        return ["encode", "classify"]

    def encode(
        self,
        inputs: Any,
        /,
        *,
        normalize_embeddings: bool = False,
        as_text: bool = False,
        truncate: bool = True,
        batch_size: int | None = None,
        timeout: float | None = None,
    ) -> Any:
        """A row for each. A string is a text, so give the file of an image as a Path.

        One that names such a file is refused, unless `as_text` says that it is meant so.
        """
        given, is_one = as_list(inputs, is_image, f"a string, {WHAT}")
        texts = [at for at, one in enumerate(given) if is_text(one)]
        images = [at for at, one in enumerate(given) if not is_text(one)]
        for at in (at for at in texts if not as_text and names_an_image(given[at])):
            raise InputError(
                f"input {at}: '{given[at]}' is a text, and the name of a file too; give a "
                "pathlib.Path for the image, or as_text=True"
            )
        options = checked(
            normalize=bool(normalize_embeddings), batch_size=batch_size, timeout=timeout
        )
        rows = np.empty((len(given), self.description["width"]), np.float32)
        if texts:
            more = options | checked(truncate=truncate)
            rows[texts] = _native.encode_texts(
                self._handle, [given[at] for at in texts], more
            ).rows()
        if images:
            parts = self._found(_native.encode_images, [given[at] for at in images], options)
            rows[images] = np.concatenate([found.rows() for found in parts])
        return rows[0] if is_one else rows

    def classify(
        self,
        inputs: Any,
        /,
        labels: Sequence[str] | None = None,
        *,
        hypothesis_template: str | None = None,
        top_k: int | None = None,
        batch_size: int | None = None,
        timeout: float | None = None,
    ) -> Any:
        """For each image, a dict from each of your labels to its probability."""
        sources, is_one = as_list(inputs, is_image, WHAT)
        options = checked(labels=labels, hypothesis_template=hypothesis_template, top_k=top_k)
        options |= checked(batch_size=batch_size, timeout=timeout)
        parts = self._found(_native.classify_images, sources, options)
        results = [classes for found in parts for [classes] in found.classes()]
        return results[0] if is_one else results


class _Mapper(_Vision):
    def _maps(self, sources: list[Any], **options: Any) -> Iterator[Any]:
        for found in self._found(_native.map_images, sources, checked(batch_size=1, **options)):
            yield from found.values()


class DepthEstimator(_Mapper):
    def depth(self, images: Any, /, *, timeout: float | None = None) -> Any:
        """float32[height, width] for each image, in the model's own unit."""
        sources, is_one = as_list(images, is_image, WHAT)
        results = list(self._maps(sources, timeout=timeout))
        return results[0] if is_one else results


class Segmenter(_Mapper):
    @property
    def labels(self) -> list[str]:
        return list(self.description["labels"])

    def segment(self, images: Any, /, *, timeout: float | None = None) -> Any:
        """int32[height, width] for each image: the place of each pixel's class in `labels`."""
        sources, is_one = as_list(images, is_image, WHAT)
        results = [each.astype(np.int32) for each in self._maps(sources, timeout=timeout)]
        return results[0] if is_one else results

    def _grids(self, sources: list[Any]) -> list[Any]:
        """For each image, the scores at each point of the model's grid. An export checks them."""
        return list(self._maps(sources, keeps_values=True))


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
