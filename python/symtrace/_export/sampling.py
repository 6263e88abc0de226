"""Calls to calibrate a decoder on. An uncalibrated build writes their text, from a fixed seed."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal

import numpy as np
import torch

from symtrace._export import feeders, made_texts
from symtrace._export.flat_step import FlatStep
from symtrace._export.recipe import Call, Reader, Sampler
from symtrace._export.step_parts import Rows
from symtrace._paged_attention import PAGE_TOKENS
from symtrace._pretrained.images import read_image

TOKENS = 6144
_LENGTH = 256  # of a sequence
_OPENING = 4  # words of a made text, from which the model goes on
_IN_A_CALL = 2  # sequences
_MOST_TARGET = 96  # tokens of an encoder's decoder
_MOST_SOURCES = 64
_MOST_DENSE_BYTES = 1 << 30  # of all the caches in calls, which symtracec holds
# The model's own distribution, whatever its generation_config.json prefers.
_PLAINLY: dict[str, Any] = {"temperature": 1, "do_sample": True, "top_k": 0, "top_p": 1, "min_p": 0}
_PLAINLY |= {"repetition_penalty": 1, "stop": [], "drafts": False}
_ONE_TEXT: dict[str, Any] = {"num_beams": 1, "num_return_sequences": 1, "tokens": True, "seed": 0}


def _dense_call(settings: dict[str, Any], ids: list[int], rows: list[Any]) -> Call:
    cache = [
        np.zeros((1, heads, len(ids) + 1, width), np.float32) for heads, width in settings["cache"]
    ]
    return Call("step", [np.array([ids], np.int64), 0, cache, rows])


def _bytes_of(call: Call) -> int:
    return sum(array.nbytes for each in call.arguments[2:] for array in each)


def _flat_call(step: FlatStep, texts: list[list[int]]) -> Call:
    lengths = list(map(len, texts))
    width = -(-max(lengths) // PAGE_TOKENS)
    pages = np.arange(len(texts) * width).reshape(-1, width)
    rows = Rows(torch.cat(list(map(torch.arange, lengths))), torch.tensor(np.cumsum([0, *lengths])))
    arguments = [
        np.concatenate(texts, dtype=np.int64),
        *rows,
        pages,
        np.arange(sum(lengths)),
        32,
        [np.empty((pages.size, size), np.uint8) for size in step.description(32)["page_bytes"]],
        *step.for_plain_texts(lengths)(rows),
    ]
    return Call("step", arguments, left_out="cache")


class Writer:
    """For a causal language model."""

    def __init__(
        self, tokenizer: Any, vocabulary: int, settings: dict[str, Any], step: FlatStep | None
    ) -> None:
        self._tokenizer, self._vocabulary, self._settings = tokenizer, vocabulary, settings
        self._step = step
        self._length = min(_LENGTH, settings["context"] or _LENGTH)

    def tokens_of(self, one: Any, asks: bool = False) -> list[int]:
        """Of a text or a conversation. With `asks`, the assistant speaks next."""
        if not isinstance(one, str):
            try:
                encoded = self._tokenizer.apply_chat_template(one, add_generation_prompt=asks)
            except Exception:  # it has no template, or one that wants other messages
                one = "\n".join(str(message.get("content", "")) for message in one) + "\n"
        if isinstance(one, str):
            encoded = self._tokenizer(one, verbose=False)
        ids = [token for token in encoded["input_ids"] if token < self._vocabulary]
        return ids[: self._length] or [0]

    def _prompts(self) -> Iterator[list[int]]:
        openings = (" ".join(each.split(" ")[:_OPENING]) for each in made_texts.TEXTS)
        requests = ([{"role": "user", "content": each}] for each in made_texts.REQUESTS)
        for pair in zip(itertools.cycle(openings), itertools.cycle(requests)):
            yield from (self.tokens_of(one, asks=True)[: self._length // 2 or 1] for one in pair)

    def _sampled(self, tokens: int, sampler: Sampler) -> list[list[int]]:
        prompts = list(itertools.islice(self._prompts(), -(-tokens // _LENGTH)))
        if paged := sampler.model.description["generation"].get("paged"):
            token_bytes = sum(paged["page_bytes"]) // PAGE_TOKENS + 1
        else:
            token_bytes = 4 * sum(heads * width for heads, width in self._settings["cache"])
        # All of a batch go on to their ends, and none waits for room in the cache.
        at_once = max(sampler.cache_bytes // (token_bytes * self._length), 1)
        new = self._length - sum(map(len, prompts)) // len(prompts)
        new = min(new, (self._settings["context"] or 2 * _LENGTH) - max(map(len, prompts)))
        endless = {token: -100 for token in self._settings["end_ids"] if token < self._vocabulary}
        options = _PLAINLY | _ONE_TEXT | {"logit_bias": endless, "batch_size": at_once}
        texts = [list(each) for each in prompts]
        with sampler.model.generate(prompts, new, stream=True, **options) as stream:
            for count, (at, token) in enumerate(stream):
                texts[at].append(token)
                sampler.advance(count / (new * len(prompts)))
        return texts

    def calls(self, given: list[Any], open_sampler: Callable[[], Sampler]) -> Iterator[Call]:
        texts = list(feeders.up_to(TOKENS, map(self.tokens_of, given), len))
        if (lacking := TOKENS - sum(map(len, texts))) > 0:
            texts += self._sampled(lacking, open_sampler())
        if self._step is None:
            calls = (_dense_call(self._settings, ids, [np.zeros(1, np.int64)]) for ids in texts)
            yield from feeders.up_to(_MOST_DENSE_BYTES, calls, _bytes_of)
            return
        # symtracec runs the smallest call again for each layer, so one is short.
        yield _flat_call(self._step, [texts[0][: _LENGTH // 2]])
        for first in range(1, len(texts), _IN_A_CALL):
            yield _flat_call(self._step, texts[first : first + _IN_A_CALL])


class Transducer:
    """For an encoder and its decoder, which reads what it writes for each input."""

    def __init__(self, tokenizer: Any, reader: Reader, settings: dict[str, Any]) -> None:
        self._tokenizer, self._reader, self._settings = tokenizer, reader, settings
        self.medium: Literal["lines", "images", "recordings"] = "lines"
        if "text" not in reader.description:
            self.medium = "images" if "image" in reader.description else "recordings"

    def _sources(self, given: list[Any]) -> Iterator[tuple[Any, list[Any]]]:
        """Each as `generate` takes it, and as the encoder does."""
        program = self._reader.program
        if self.medium == "lines":
            vocabulary = program.model.get_encoder().config.vocab_size  # type: ignore[operator]
            for one in feeders.texts_after(given, self._tokenizer, vocabulary):
                limit = program.limits["seq"]
                arguments = feeders.text_arguments(program, self._tokenizer, vocabulary, limit, one)
                if arguments[0].size:
                    yield arguments[0][0].tolist(), arguments
            return
        inputs: Iterable[Any] = map(read_image, feeders.images_after(given))
        if self.medium == "recordings":
            inputs = feeders.recordings_after(given, self._reader.description["audio"]["rate"])
        for plain in inputs:
            features, *_ = self._reader.original(plain).values()
            yield plain, [features.numpy()]

    def calls(self, given: list[Any], open_sampler: Callable[[], Sampler]) -> Iterator[Call]:
        sources = list(itertools.islice(self._sources(given), _MOST_SOURCES))
        if not sources:
            return
        sampler, start = open_sampler(), self._settings["start"]
        most = min(_MOST_TARGET, (self._settings["context"] or 2 * _MOST_TARGET) // 2)

        def both(source: tuple[Any, list[Any]]) -> tuple[Call, Call]:
            written = sampler.model.generate(source[0], most, **_ONE_TEXT)
            rows = list(sampler.model._run("encode", *source[1]))
            return Call("encode", source[1]), _dense_call(
                self._settings, start + written[:-1], rows
            )

        pairs = feeders.up_to(_MOST_DENSE_BYTES, map(both, sources), lambda at: _bytes_of(at[1]))
        for done, pair in enumerate(pairs):
            sampler.advance(done / len(sources))
            yield from pair
