"""Turns inputs into calls to calibrate on, for the tasks that read an input once."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from symtrace._export import images, made_images, made_sounds, made_texts, text
from symtrace._export.recipe import Call, Check, Feeder, Program, Reader

MakeCheck = Callable[[str, list[Any]], Check]

TOKENS = 8192
"""In all. More gain little, and the time grows with them."""
LONGEST = 256
_LEAST_IMAGES, _MADE_IMAGES = 8, 24
_MOST_PIXELS = 64 * 224 * 224  # of all the images
_MOST_SECONDS, _MADE_RECORDINGS = 120, 8
_MASKED_SHARE = 7


def up_to(most: int, items: Iterable[Any], size: Callable[[Any], int]) -> Iterator[Any]:
    """The first, whose sizes add up to `most` or just past it."""
    for item in items:
        yield item
        if (most := most - size(item)) <= 0:
            return


def texts_after(given: list[str], tokenizer: Any, vocabulary: int) -> Iterator[str]:
    return itertools.chain(given, made_texts.endless(tokenizer, vocabulary))


def text_arguments(
    program: Program, tokenizer: Any, vocabulary: int, limit: int | None, *texts: str
) -> list[Any]:
    """For one text or one pair, with no padding."""
    most = min(limit or LONGEST, LONGEST)
    encoded = tokenizer(*texts, truncation=True, max_length=most, return_tensors="np")
    # A tokenizer may have tokens that the model lacks.
    ids = np.where(encoded["input_ids"] < vocabulary, encoded["input_ids"], 0).astype(np.int64)
    if "places" in program.inputs:
        ids[0, _MASKED_SHARE // 2 : -1 : _MASKED_SHARE] = tokenizer.mask_token_id
    arrays = {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "token_type_ids": np.asarray(encoded.get("token_type_ids", 0 * ids), np.int64),
        "prompt_length": np.zeros((), np.int64),
        "places": np.arange(ids.size)[None],
    }
    return [arrays[name] for name in program.inputs]


def _as_pair(one: str) -> list[str]:
    """A tab parts a query from its passage. Without one, a few of the words are the query."""
    query, _, passage = one.partition("\t")
    return [query, passage] if passage else [" ".join(one.split()[1:14:2]) or one, one]


def of_texts(
    program: Program,
    model: Any,
    tokenizer: Any,
    limit: int | None,
    check: MakeCheck,
    beside: str = "",
    as_pairs: bool = False,
) -> Feeder:
    """The model reads each text of a check with the text `beside`."""
    vocabulary = model.config.get_text_config().vocab_size

    def calls(given: list[str], _: Any) -> Iterator[Call]:
        each = (
            text_arguments(
                program, tokenizer, vocabulary, limit, *_as_pair(one) if as_pairs else [one]
            )
            for one in texts_after(given, tokenizer, vocabulary)
        )
        for arguments in up_to(TOKENS, each, lambda arguments: max(arguments[0].size, 1)):
            yield from [Call("forward", arguments)] if arguments[0].size else ()

    def fitted_check(label: str, texts: list[str]) -> Check:
        spare = len(tokenizer(beside).input_ids) + 2
        return check(label, [text.beginning(tokenizer, one, limit, spare) for one in texts])

    return Feeder("lines", calls, fitted_check)


def images_after(given: list[Any]) -> Iterator[Any]:
    """A few images of the user's would leave ranges that the next one passes."""
    made = range(_MADE_IMAGES * (len(given) < _LEAST_IMAGES))
    return itertools.chain(given, map(made_images.picture, made))


def of_images(reader: Reader, check: MakeCheck) -> Feeder:
    def calls(given: list[Any], _: Any) -> Iterator[Call]:
        each = (images.pixels(one, reader.description["image"]) for one in images_after(given))
        for pixels in up_to(_MOST_PIXELS, each, lambda planes: planes[0].size):
            yield Call("forward", [pixels[None]])

    return Feeder("images", calls, check)


def recordings_after(given: list[Any], rate: int) -> Iterable[Any]:
    """Made ones only resemble speech, so even one of the user's takes their place."""
    return given or (made_sounds.recording(seed, rate) for seed in range(_MADE_RECORDINGS))


def of_recordings(rate: int, check: MakeCheck) -> Feeder:
    def calls(given: list[Any], _: Any) -> Iterator[Call]:
        for samples in up_to(_MOST_SECONDS * rate, recordings_after(given, rate), len):
            yield Call("forward", [samples[None]])

    return Feeder("recordings", calls, check)
