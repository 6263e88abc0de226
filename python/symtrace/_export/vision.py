"""Recipes for the tasks that read an image."""

import dataclasses
import functools
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import transformers

from symtrace._export import backbones, feeders, images, scores
from symtrace._export.recipe import Check, Reader, Recipe, Unsupported
from symtrace._export.source import Source, labels_of

_CLASS_TOKEN = re.compile(r"cls_token|class_token|class_embedding")


def _recipe(
    reader: Reader,
    function: Callable[[torch.Tensor], Any],
    description: dict[str, Any],
    check: Callable[[str, list[Any]], Check],
    *more: Check,
) -> Recipe:
    """`check` makes one for any images."""
    return Recipe(
        {"forward": dataclasses.replace(reader.program, function=function)},
        reader.description | description,
        [*(check(*sample) for sample in reader.samples.items()), *more],
        feeder=feeders.of_images(reader, check),
    )


def image_classification(source: Source) -> Recipe:
    kind = "AutoModelForImageClassification"
    model = source.model(kind)
    reader, config = images.reader(source, model), model.config

    def labels(image: Any) -> Any:
        pipeline = transformers.ImageClassificationPipeline(source.reference(kind), device="cpu")
        # Unlike that for text, this pipeline must be told that a regression has no softmax.
        plain = transformers.pipelines.image_classification.ClassificationFunction.NONE
        return pipeline.postprocess(
            pipeline.forward(reader.original(image)),
            plain if config.problem_type == "regression" else None,
            top_k=config.num_labels,
        )

    return _recipe(
        reader,
        lambda values: scores.probabilities(model(values).logits, config),
        {"labels": labels_of(config)},
        lambda label, given: scores.label_check(label, given, config, labels),
    )


def _features(model: Any, result: Any, has_pooler: bool) -> Any:
    """The model's projection, or its pooling, or its class token, or the mean of its patches."""
    for name in ("image_embeds", *["pooler_output"] * has_pooler, "cls_token_value"):
        if getattr(result, name, None) is not None:
            return getattr(result, name).flatten(1)
    hidden = result.last_hidden_state
    if hidden.ndim == 4:
        return hidden.mean((2, 3))
    has_class_token = any(_CLASS_TOKEN.search(name) for name, _ in model.named_parameters())
    return hidden[:, 0] if has_class_token else hidden.mean(1)


def image_features(source: Source) -> Recipe:
    own = (source.config().architectures or ["AutoModel"])[0]
    kind = own if own.endswith("VisionModelWithProjection") else "AutoModel"
    model = source.model(kind, may_lack="pooler")
    has_pooler = not any("pooler" in name for name in source.lacking)
    reader = images.reader(source, model)

    def features(values: torch.Tensor) -> Any:
        return _features(model, model(values), has_pooler)

    def check(label: str, given: list[Any]) -> Check:
        def run(ours: Any) -> tuple[Any, Any]:
            original = source.reference(kind)
            results = [original(**reader.original(each)) for each in given]
            wanted = [_features(original, each, has_pooler) for each in results]
            return ours.encode(given), torch.cat(wanted)

        return Check(label, run)

    example = reader.original(next(iter(reader.samples.values()))[0])["pixel_values"]
    return _recipe(reader, features, {"width": features(example).shape[1]}, check)


def _queries(result: Any, labels: int) -> Any:
    """For each query: its box's corners, from 0 to 1, and then each label's probability."""
    middle, extent = result.pred_boxes[..., :2], result.pred_boxes[..., 2:]
    if result.logits.shape[2] == labels:
        chances = result.logits.sigmoid()
    elif result.logits.shape[2] == labels + 1:  # the last is "no object"
        chances = result.logits.softmax(-1)[..., :-1]
    else:
        raise Unsupported(f"it scores {result.logits.shape[2]} classes of {labels} labels")
    return torch.cat([middle - extent / 2, middle + extent / 2, chances], -1)


def _nearest_objects(found: list[dict[str, Any]], wanted: list[dict[str, Any]], side: int) -> Any:
    """Pairs each wanted object with the nearest of its label, since near ties have no order."""

    def row(one: dict[str, Any]) -> Any:
        return np.array([one["probability"], *np.divide(one["box"], side)])

    def nearest(one: dict[str, Any]) -> Any:
        rows = [row(each) for each in found if each["label"] == one["label"]]
        return min(rows, key=lambda each: np.abs(each - row(one)).sum(), default=np.zeros(5))

    return list(map(nearest, wanted)), list(map(row, wanted))


def detection(source: Source) -> Recipe:
    load = functools.partial(backbones.load, source, "AutoModelForObjectDetection")
    model, reference = load(), functools.cache(load)
    labels, reader = labels_of(model.config), images.reader(source, model)
    processor = source.processor("AutoImageProcessor", backend="pil")
    picture = next(iter(reader.samples.values()))[0]

    def objects(detector: Any) -> list[dict[str, Any]]:
        result = detector(**reader.original(picture))
        [found] = processor.post_process_object_detection(result, -1, [picture.size[::-1]])
        columns = (found[name].tolist() for name in ("labels", "scores", "boxes"))
        return [
            {"label": str(detector.config.id2label[label]), "probability": score, "box": box}
            for label, score, box in zip(*columns, strict=True)
        ]

    def check_objects(ours: Any) -> Any:
        wanted = sorted(objects(reference()), key=lambda each: -each["probability"])
        found = ours.classify(picture, threshold=0)
        # The last ones may tie with those that were left out.
        return _nearest_objects(found, wanted[: (len(wanted) + 1) // 2], max(picture.size))

    def check(label: str, given: list[Any]) -> Check:
        def run(ours: Any) -> tuple[Any, Any]:
            rows = np.stack(ours._queries(given))
            wanted = [_queries(reference()(**reader.original(each)), len(labels)) for each in given]
            return rows.reshape(len(given), -1), torch.cat(wanted).flatten(1)

        return Check(label, run)

    classes = model(**reader.original(picture)).logits.shape[2]
    return _recipe(
        reader,
        lambda values: _queries(model(values), len(labels)),
        {"labels": labels, "one_label": classes > len(labels), "most_objects": len(objects(model))},
        check,
        Check("the objects", check_objects, suits_lossy=False),
    )
