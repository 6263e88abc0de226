"""The recipe for a model whose decoder attends to a text, a recording or an image."""

import dataclasses
from typing import Any

import torch
import transformers
from transformers.cache_utils import DynamicCache, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

from symtrace._export import (
    audio,
    caches,
    decoders,
    generation_config,
    images,
    languages,
    replay,
    sampling,
    text,
)
from symtrace._export.recipe import (
    Array,
    Check,
    Feeder,
    Program,
    Reader,
    Recipe,
    floats,
    lengths,
    mask,
)
from symtrace._export.source import Source


def _load(source: Source, tokenizer: Any) -> tuple[str, Any, Reader, dict[str, Program]]:
    """The class that loads the model, the model, its reader, and what runs before that."""
    config = source.config()
    if type(config) in transformers.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING:
        model = source.model(kind := "AutoModelForSpeechSeq2Seq")
        reader, features = audio.whisper_reader(source, model)
        return kind, model, reader, {"features": features}
    if config.model_type == "vision-encoder-decoder":
        model = source.model(kind := "VisionEncoderDecoderModel", may_lack="pooler")
        return kind, model, images.reader(source, model), {}
    model = source.model(kind := "AutoModelForSeq2SeqLM")
    limit, theirs = _positions_of(model, "encoder"), source.processor("AutoTokenizer")
    reader = Reader(
        {"text": text.describe(tokenizer, limit)},
        text.text_program(model, dict, limit, has_types=False),
        decoders.text_samples(tokenizer, limit),
        lambda one: {"input_ids": theirs(one, return_tensors="pt").input_ids},
    )
    return kind, model, reader, {}


def _positions_of(model: Any, half: str) -> int | None:
    """`half` is "encoder" or "decoder". Some models are made of two, or have a limit for each."""
    if model.config.model_type.endswith("encoder-decoder"):
        return text.positions_of(getattr(model, half))
    names = [f"max_{half}_position_embeddings", *["max_target_positions"] * (half == "decoder")]
    stated = (getattr(model.config, name, None) for name in names)
    return next(filter(None, stated), None) or text.positions_of(model)


def encoder_decoder(source: Source) -> Recipe:
    tokenizer = source.processor("AutoTokenizer")
    kind, model, reader, earlier = _load(source, tokenizer)

    def decode(ids: Any, cache: Any, hidden: Any, seen: Any = None) -> Any:
        return model(
            decoder_input_ids=ids,
            encoder_outputs=BaseModelOutput(hidden),
            past_key_values=cache,
            use_cache=True,
            **({} if seen is None else {"attention_mask": seen}),
        ).logits[:, -1]

    def begin(features: dict[str, Any]) -> tuple[list[Any], list[Any]]:
        """A first step makes the decoder's keys and values of the source. They come first."""
        rows = [model.get_encoder()(**features).last_hidden_state]
        rows += [features["attention_mask"]] if "attention_mask" in features else []
        cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
        decode(torch.zeros(rows[0].shape[0], 1, dtype=torch.int64), cache, *rows)
        crossing = caches.arrays_in(cache.cross_attention_cache, model)
        return [*crossing, *rows], caches.arrays_in(cache.self_attention_cache, model)

    def step(ids: Any, start: int, cache: list[Any], rows: list[Any]) -> Any:
        crossing = caches.cache_over(rows[: len(cache)], rows[0].shape[2])
        both = EncoderDecoderCache(caches.cache_over(cache, start), crossing)
        return decode(ids, both, *rows[len(cache) :])

    reads_text = "text" in reader.description
    features = reader.original(next(iter(reader.samples.values()))[0])
    if reads_text:
        features["attention_mask"] = torch.ones_like(features["input_ids"])
    rows, own = begin(features)

    def spec(array: torch.Tensor) -> Array:
        shape: list[int | str] = ["batch", *array.shape[1:]]
        if reads_text:
            shape[2 if array.ndim == 4 else 1] = "source"
        return floats(*shape) if array.is_floating_point() else mask(*shape)

    settings = decoders.settings_of(model, own, _positions_of(model, "decoder"))
    settings |= generation_config.first_tokens(model, tokenizer)
    settings |= languages.translation_of(model, tokenizer) if reads_text else {}
    stepping = decoders.step_program(model, step, settings, list(map(spec, rows)))
    if reads_text:
        settings["pads"] = not text.hears_padding(
            lambda **given: model.get_encoder()(**given).last_hidden_state,
            tokenizer,
            reader.description["text"],
        )
        stepping.example["source"] = 21
        stepping.needed = [sizes | {"source": 5} for sizes in stepping.needed] + [
            {"batch": batch, "start": start, "seq": 1, "capacity": 64, "source": length}
            for length in lengths(reader.program.limits["seq"])
            for batch, start in [(1, 0), (2, 5)]
        ]
    read = reader.program.function
    encoding = dataclasses.replace(reader.program, function=lambda *args: begin(read(*args))[0])
    original = replay.Original(source, kind, lambda _, one: reader.original(one))
    limit = reader.program.limits.get("seq")

    def check(label: str, given: list[Any]) -> Check:
        fitted = [text.beginning(tokenizer, one, limit) if reads_text else one for one in given]
        return replay.check(label, original, fitted)

    transcriber = sampling.Transducer(tokenizer, reader, settings)
    return Recipe(
        {"encode": encoding, "step": stepping} | earlier,
        {"text": text.describe(tokenizer, None), "generation": settings} | reader.description,
        [replay.check(label, original, given) for label, given in reader.samples.items()],
        text.files_of(tokenizer),
        feeder=Feeder(transcriber.medium, transcriber.calls, check),
    )
