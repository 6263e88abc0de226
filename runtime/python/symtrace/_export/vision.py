"""Recipes for the tasks that read an image."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from symtrace._export import backbones, images
from symtrace._export.recipe import Check, Reader, Recipe, Unsupported, logarithms
from symtrace._export.source import Source, labels_of, probabilities


def _recipe(
    reader: Reader,
    function: Callable[[torch.Tensor], Any],
    description: dict[str, Any],
    are_probabilities: bool = False,
) -> Recipe:
    def check(label: str, given: list[Any]) -> Check:
        def run(ours: Any) -> tuple[Any, Any]:
            rows = np.stack([row for _, row in ours._results(given, len(given))])
            wanted = torch.cat([function(reader.original(each)["pixel_values"]) for each in given])
            return (logarithms(rows), logarithms(wanted)) if are_probabilities else (rows, wanted)

        return Check(label, run, are_probabilities)

    return Recipe(
        {"forward": dataclasses.replace(reader.program, function=function)},
        reader.description | description,
        [check(*sample) for sample in reader.samples.items()],
    )


def image_classification(source: Source) -> Recipe:
    model = source.model("AutoModelForImageClassification")
    return _recipe(
        images.reader(source, model),
        lambda values: probabilities(model(values).logits, model.config),
        {"labels": labels_of(model.config)},
        model.config.problem_type != "regression",
    )


def image_features(source: Source) -> Recipe:
    model = source.model("AutoModel", may_lack="pooler")
    has_pooler = not source.lacking
    reader = images.reader(source, model)

    def features(values: torch.Tensor) -> Any:
        """The model's own pooling, or else its class token, or else the mean of its map."""
        result = model(values)
        if has_pooler and getattr(result, "pooler_output", None) is not None:
            return result.pooler_output.flatten(1)
        hidden = result.last_hidden_state
        return hidden[:, 0] if hidden.ndim == 3 else hidden.mean((2, 3))

    example = reader.original(reader.samples["one image"][0])["pixel_values"]
    return _recipe(reader, features, {"width": features(example).shape[1]})


def detection(source: Source) -> Recipe:
    model = backbones.load(source, "AutoModelForObjectDetection")
    labels = labels_of(model.config)

    def detect(values: torch.Tensor) -> Any:
        """For each query: its box's corners, from 0 to 1, and then each label's probability."""
        result = model(values)
        middle, extent = result.pred_boxes[..., :2], result.pred_boxes[..., 2:]
        if result.logits.shape[2] == len(labels):
            chances = result.logits.sigmoid()
        elif result.logits.shape[2] == len(labels) + 1:  # the last is "no object"
            chances = result.logits.softmax(-1)[..., :-1]
        else:
            raise Unsupported(f"it scores {result.logits.shape[2]} classes of {len(labels)} labels")
        return torch.cat([middle - extent / 2, middle + extent / 2, chances], -1)

    reader = images.reader(source, model)
    classes = model(**reader.original(reader.samples["one image"][0])).logits.shape[2]
    return _recipe(reader, detect, {"labels": labels, "one_label": classes > len(labels)})
