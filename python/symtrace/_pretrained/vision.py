"""The tasks that read an image."""

import numbers
from collections.abc import Iterator
from typing import Any

import numpy as np

from symtrace._errors import InputError
from symtrace._pretrained.base import Pretrained, as_list, by_label, runs_of_equals
from symtrace._pretrained.images import WHAT, is_image, pixels, read_image


class _Vision(Pretrained):
    def _results(self, sources: list[Any], batch_size: int) -> Iterator[tuple[Any, Any]]:
        """Each image's width and height, and its result. No image is padded."""
        steps = self.description["image"]
        prepared = ((image.size, pixels(image, steps)) for image in map(read_image, sources))
        for batch in runs_of_equals(prepared, lambda each: each[1].shape, batch_size):
            sizes, arrays = zip(*batch, strict=True)
            yield from zip(sizes, self._run("forward", np.stack(arrays)), strict=True)


class ImageEmbedder(_Vision):
    def encode(self, inputs: Any, /, *, batch_size: int = 8) -> Any:
        """The pooled features of each image."""
        sources, is_one = as_list(inputs, is_image, WHAT)
        rows = np.empty((len(sources), self.description["width"]), np.float32)
        for index, (_, row) in enumerate(self._results(sources, batch_size)):
            rows[index] = row
        return rows[0] if is_one else rows


class ImageClassifier(_Vision):
    def classify(self, inputs: Any, /, *, batch_size: int = 8, top_k: int | None = None) -> Any:
        """For each image, a dict from label to probability."""
        sources, is_one = as_list(inputs, is_image, WHAT)
        labels = self.description["labels"]
        results = [by_label(labels, row, top_k) for _, row in self._results(sources, batch_size)]
        return results[0] if is_one else results


class Detector(_Vision):
    def classify(self, inputs: Any, /, *, batch_size: int = 1, threshold: float = 0.5) -> Any:
        """For each image, a dict for each object: its label, probability and box.

        A box is left, top, right and bottom, in the image's own pixels.
        """
        sources, is_one = as_list(inputs, is_image, WHAT)
        if not (isinstance(threshold, numbers.Real) and 0 <= threshold <= 1):
            raise InputError(f"threshold: got {threshold!r}, expected a number from 0 to 1")
        results = [
            self._objects(size, rows, threshold)
            for size, rows in self._results(sources, batch_size)
        ]
        return results[0] if is_one else results

    def _objects(self, size: tuple[int, int], rows: Any, threshold: float) -> list[dict[str, Any]]:
        boxes, probabilities = rows[:, :4] * np.array(size * 2, np.float32), rows[:, 4:]
        if self.description["one_label"]:
            probabilities = probabilities * (probabilities == probabilities.max(1, keepdims=True))
        found = [
            {
                "label": self.description["labels"][label],
                "probability": float(probabilities[query, label]),
                "box": boxes[query].tolist(),
            }
            for query, label in np.argwhere(probabilities > threshold)
        ]
        found.sort(key=lambda each: -each["probability"])
        return found[: self.description.get("most_objects")]
