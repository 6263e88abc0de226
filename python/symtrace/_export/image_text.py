"""The recipe for a model that puts images and texts in one space, as CLIP and SigLIP do."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from symtrace._export import feeders, images, scores, sentence_pieces, text
from symtrace._export.recipe import Call, Check, Recipe, Unsupported, logarithms
from symtrace._export.source import Source

_CLASS = "AutoModelForZeroShotImageClassification"
_PADDED_LENGTH = 64  # to which transformers' pipeline pads for a model that judges each label alone
_LABELS = ["a ferry", "the old radio", "winter"]


def _match(model: Any) -> dict[str, Any]:
    """How the cosine of an image and a text becomes their logit."""
    if hasattr(model, "logit_scale"):
        scale = model.logit_scale.exp()
    elif hasattr(model, "temperature"):
        scale = 1 / model.temperature
    else:
        raise Unsupported(f"a {type(model).__name__} does not match a text by one scaled cosine")
    bias = getattr(model, "logit_bias", None)
    return {"scale": float(scale), "bias": None if bias is None else float(bias)}


def _label_check(source: Source, picture: Any, are_independent: bool) -> Check:
    def run(ours: Any) -> tuple[Any, Any]:
        pipeline = transformers.ZeroShotImageClassificationPipeline(
            model=source.reference(_CLASS),
            tokenizer=source.processor("AutoTokenizer"),
            image_processor=source.processor("AutoImageProcessor", backend="pil"),
            device="cpu",
        )
        wanted = [(at["label"], at["score"]) for at in pipeline(picture, candidate_labels=_LABELS)]
        rows = scores.by_name(ours.classify(picture, labels=_LABELS), wanted)[:, None]
        mine, theirs = map(scores.log_odds if are_independent else logarithms, rows)
        return mine, theirs

    return Check("labels for an image", run, suits_lossy=False)


def image_text(source: Source) -> Recipe:
    model, theirs = source.model(_CLASS), source.processor("AutoTokenizer")
    tokenizer = sentence_pieces.as_backend(source.processor("AutoTokenizer"))
    match, reader = _match(model), images.reader(source, model)
    is_padded, limit = match["bias"] is not None, text.limit_of(model, tokenizer)
    limit = min(limit or _PADDED_LENGTH, _PADDED_LENGTH) if is_padded else limit
    settings = text.describe(tokenizer, limit)

    def of_texts(**features: Tensor) -> Any:
        if is_padded:
            gap = 0, (limit or 0) - features["input_ids"].shape[1]
            fills = {"input_ids": settings["pad_id"], "attention_mask": 0}
            pad = torch.nn.functional.pad
            features = {name: pad(features[name], gap, value=fills[name]) for name in fills}
        given = {name: at for name, at in features.items() if name in theirs.model_input_names}
        return model.get_text_features(**given, return_dict=True).pooler_output

    def of_images(pixels: Tensor) -> Any:
        return model.get_image_features(pixel_values=pixels, return_dict=True).pooler_output

    def text_check(label: str, texts: list[str]) -> Check:
        def wanted(one: str) -> Any:
            padding = "max_length" if is_padded else False
            given = theirs(
                one, padding=padding, max_length=limit, truncation=True, return_tensors="pt"
            )
            return source.reference(_CLASS).get_text_features(**given).pooler_output

        return Check(label, lambda ours: (ours.encode(texts), np.vstack(list(map(wanted, texts)))))

    def image_check(label: str, given: list[Any]) -> Check:
        def wanted(one: Any) -> Any:
            return source.reference(_CLASS).get_image_features(**reader.original(one)).pooler_output

        return Check(label, lambda ours: (ours.encode(given), np.vstack(list(map(wanted, given)))))

    settings["pads"] = not text.hears_padding(of_texts, tokenizer, settings)
    reading = text.text_program(model, of_texts, limit, has_types=False)
    picture = next(iter(reader.samples.values()))[0]
    width = of_images(reader.original(picture)["pixel_values"]).shape[1]
    checks = [image_check(*sample) for sample in reader.samples.items()]
    checks += [text_check(*sample) for sample in text.cut_samples(model, tokenizer, limit).items()]
    seeing = feeders.of_images(reader, image_check)

    def calls(given: list[Any], sampler: Any) -> Iterator[Call]:
        lines = feeders.of_texts(reading, model, tokenizer, limit, text_check).calls([], sampler)
        renamed = (call._replace(program="text") for call in lines)
        return itertools.chain(seeing.calls(given, sampler), renamed)

    return Recipe(
        {"forward": dataclasses.replace(reader.program, function=of_images), "text": reading},
        reader.description | {"text": settings, "width": width, "match": match},
        [*checks, _label_check(source, picture, is_padded)],
        text.files_of(tokenizer),
        feeder=seeing._replace(calls=calls),
    )
