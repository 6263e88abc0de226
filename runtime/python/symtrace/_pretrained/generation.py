"""The tasks that write text, a token at a time."""

import functools
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from symtrace._errors import InputError
from symtrace._pretrained import chat as chats
from symtrace._pretrained.base import Pretrained, as_list, check_count, runs_of_equals
from symtrace._pretrained.decoding import Decoder
from symtrace._pretrained.sampling import Sampler, Sequel
from symtrace._pretrained.text import Pieces, Text, is_text

# The numbers of some inputs, a decoder that has read them, their tokens so far, and the scores.
Begun = tuple[list[int], Decoder, list[list[int]], Any]


class _Generator(Pretrained):
    _continues_text = False

    def _prepare(self) -> None:
        self._text = Text(self._folder, self.description["text"])
        self._settings = self.description["generation"]

    def generate(
        self,
        inputs: Any,
        /,
        max_new_tokens: int | None = None,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stream: bool = False,
        tokens: bool = False,
        batch_size: int = 8,
        **options: Any,
    ) -> Any:
        """The new text of each input, or with `tokens` its ids. It is greedy by default.

        With `stream` it yields pieces; for a list of inputs, each with the number of its input.
        """
        sampler = Sampler(temperature, top_k, top_p, seed)
        check_count("batch_size", batch_size)
        if max_new_tokens is not None:
            check_count("max_new_tokens", max_new_tokens, least=0)
        count, is_one, begun = self._begin(inputs, batch_size, **options)
        pieces = (
            piece
            for batch in begun
            for piece in self._write(batch, max_new_tokens, sampler, tokens)
        )
        if stream:
            return (piece for _, piece in pieces) if is_one else pieces
        gathered: list[list[Any]] = [[] for _ in range(count)]
        for index, piece in pieces:
            gathered[index].append(piece)
        results = gathered if tokens else ["".join(each) for each in gathered]
        return results[0] if is_one else results

    def _begin(
        self, inputs: Any, batch_size: int, **options: Any
    ) -> tuple[int, bool, Iterator[Begun]]:
        """Checks the inputs now, and reads them a batch at a time."""
        raise NotImplementedError

    def _decoder(self, rows: list[Any]) -> Decoder:
        return Decoder(functools.partial(self._run, "step"), self._settings["cache"], rows)

    def _sequel(self, prompt: list[int], most_new: int | None) -> Sequel:
        most_new = self._settings["max_new_tokens"] if most_new is None else most_new
        return Sequel(prompt, most_new, self._settings["rules"], self._settings["end_ids"])

    def _write(
        self, begun: Begun, most_new: int | None, sampler: Sampler, as_tokens: bool
    ) -> Iterator[tuple[int, Any]]:
        indices, decoder, prompts, scores = begun
        live = [
            (
                index,
                self._sequel(prompt, most_new),
                Pieces(self._text, prompt if self._continues_text else []),
                sampler.generator(index),
            )
            for index, prompt in zip(indices, prompts, strict=True)
        ]
        while most_new != 0:
            kept = []
            for row, (index, sequel, pieces, generator) in enumerate(live):
                token = sampler.choose(sequel.constrain(scores[row]), generator)
                sequel.append(token)
                is_done = sequel.is_done or self._is_full(sequel, index)
                kept += [] if is_done else [row]
                if as_tokens:
                    yield index, token
                    continue
                piece = "" if sequel.has_ended else pieces.add(token)
                if piece := piece + (pieces.finish() if is_done else ""):
                    yield index, piece
            if not kept:
                return
            if len(kept) < len(live):
                decoder.keep(kept)
                live = [live[row] for row in kept]
            scores = decoder.feed(np.array([sequel.ids[-1:] for _, sequel, _, _ in live], np.int64))

    def _is_full(self, sequel: Sequel, index: int) -> bool:
        context = self._settings["context"]
        if context is None or len(sequel.ids) <= context:
            return False
        warnings.warn(f"text {index} stops at the model's limit of {context} tokens", stacklevel=2)
        return True


def _refuse_options(options: dict[str, Any]) -> None:
    if options:
        raise InputError(f"generate has no option {next(iter(options))!r} for this model")


class Continuer(_Generator):
    _continues_text = True

    def _prepare(self) -> None:
        super()._prepare()
        self._chat = self.description["chat"] and chats.Chat(self.description["chat"])

    def _begin(
        self, inputs: Any, batch_size: int, chat: bool = False, **options: Any
    ) -> tuple[int, bool, Iterator[Begun]]:
        _refuse_options(options)
        given, is_one = as_list(
            inputs,
            lambda each: is_text(each) or chats.is_conversation(each),
            "a string or a conversation",
        )
        prompts = [self._tokens(each, chat, index) for index, each in enumerate(given)]
        return len(given), is_one, self._read(prompts, batch_size)

    def _tokens(self, prompt: Any, is_chat: bool, index: int) -> list[int]:
        if is_chat and is_text(prompt):
            prompt = [{"role": "user", "content": prompt}]
        if not is_text(prompt) and not self._chat:
            raise InputError("this model has no chat template; give it a string to continue")
        text = prompt if is_text(prompt) else self._chat.render(prompt)
        ids = self._text.tokenize([text], special=is_text(prompt))[0].ids or self._settings["start"]
        context = self._settings["context"]
        if not ids:
            raise InputError(f"input {index} is empty, and the model has no token to start from")
        if context is not None and len(ids) > context:
            raise InputError(f"input {index}: got {len(ids)} tokens, expected at most {context}")
        return list(ids)

    def _read(self, prompts: list[list[int]], batch_size: int) -> Iterator[Begun]:
        def group(index: int) -> int:
            """Prompts share a batch if neither is padded to more than twice its length."""
            length = len(prompts[index])
            return max(length, 64).bit_length() if self._settings["pads"] else length

        order = sorted(range(len(prompts)), key=lambda index: len(prompts[index]))
        for indices in runs_of_equals(order, group, batch_size):
            batch = [prompts[index] for index in indices]
            ids = np.full((len(batch), len(batch[-1])), self._text.settings["pad_id"], np.int64)
            padding = np.array([ids.shape[1] - len(prompt) for prompt in batch], np.int64)
            for row, prompt in enumerate(batch):
                ids[row, padding[row] :] = prompt
            decoder = self._decoder([padding])
            yield indices, decoder, batch, decoder.feed(ids)


class Transducer(_Generator):
    """An encoder reads text, speech or an image once, and the decoder attends to that."""

    def _begin(
        self, inputs: Any, batch_size: int, **options: Any
    ) -> tuple[int, bool, Iterator[Begun]]:
        start = self._start(options)
        _refuse_options(options)
        if "audio" in self.description:
            from symtrace._pretrained import audio

            given, is_one = as_list(inputs, audio.is_audio, audio.WHAT)
        elif "image" in self.description:
            from symtrace._pretrained import images

            given, is_one = as_list(inputs, images.is_image, images.WHAT)
        else:
            given, is_one = as_list(inputs, is_text, "a string")
            given = self._text.tokenize(given)
        groups = runs_of_equals(range(len(given)), lambda _: 0, batch_size)
        return len(given), is_one, (self._read(given, indices, start) for indices in groups)

    def _start(self, options: dict[str, Any]) -> list[int | None]:
        """The decoder's first tokens. None stands for a language that is yet to be detected."""
        start = list(self._settings["start"])
        if languages := self._settings.get("languages"):
            language = options.pop("language", None)
            if language is not None and language not in languages:
                raise InputError(f"language: got {language!r}, expected one of {sorted(languages)}")
            task = "translate" if options.pop("translate", False) else "transcribe"
            start[1:1] = [languages.get(language), self._settings["tasks"][task]]
        return start

    def _arrays(self, batch: list[Any]) -> list[Any]:
        if settings := self.description.get("audio"):
            from symtrace._pretrained.audio import read_audio

            window = np.zeros((len(batch), settings["most_samples"]), np.float32)
            for row, source in zip(window, batch, strict=True):
                samples = read_audio(source, settings)
                row[: samples.size] = samples
            return [window]
        if settings := self.description.get("image"):
            from symtrace._pretrained.images import pixels, read_image

            return [np.stack([pixels(read_image(source), settings) for source in batch])]
        return self._text.arrays(batch)

    def _read(self, given: list[Any], indices: list[int], start: list[int | None]) -> Begun:
        decoder = self._decoder(self._run("encode", *self._arrays([given[at] for at in indices])))
        ids = np.array([[token or 0 for token in start]] * len(indices), np.int64)
        known = start.index(None) if None in start else 0
        if known:
            languages = np.array(sorted(self._settings["languages"].values()))
            ids[:, known] = languages[decoder.feed(ids[:, :known])[:, languages].argmax(axis=1)]
        return indices, decoder, ids.tolist(), decoder.feed(ids[:, known:])
