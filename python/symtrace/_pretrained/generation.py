"""The tasks that write text, a token at a time."""

import dataclasses
import functools
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from symtrace._errors import InputError
from symtrace._pretrained import chat as chats
from symtrace._pretrained import whisper
from symtrace._pretrained.base import Pretrained, as_list, check_count, runs_of_equals
from symtrace._pretrained.decoding import Decoder
from symtrace._pretrained.pieces import Pieces, Speller, Watch
from symtrace._pretrained.rules import Sequel
from symtrace._pretrained.sampling import Sampler, check_number, sampler_of
from symtrace._pretrained.text import Text, is_text

# What a model may ask for and generate lacks, by the option and the value that do without it.
WAIVERS = {"num_beams": 1, "num_return_sequences": 1, "timestamps": False}

_USUAL_NEW_TOKENS = 20  # of transformers, for a model that sets no length
# For a model whose positions have no end. An encoder's memory grows with the square of its text.
_MOST_PROMPT, _MOST_SOURCE = 1 << 17, 1 << 13
# What a folder of version 1 does not say.
_UNSAID: dict[str, Any] = {
    "max_length": None,
    "sampling": {},
    "stop_strings": [],
    "asks": {},
    "pads": True,
}


class Prompt(NamedTuple):
    number: int
    """Its place among the inputs."""
    ids: list[int]
    source: list[int]
    """The tokens that the encoder read, or else the prompt's."""
    is_continued: bool = False
    """Whether the new text goes on from the text of `ids`."""


class Begun(NamedTuple):
    """A batch that a decoder has read, and the scores of each row's next token."""

    prompts: list[Prompt]
    decoder: Decoder
    scores: Any


class _Options(NamedTuple):
    most_new: int | None
    sampler: Sampler
    seed: int | None
    rules: dict[str, Any]
    stop: list[str] | None
    as_tokens: bool


@dataclasses.dataclass
class Draft:
    """A text that is being written."""

    number: int
    sequel: Sequel
    sampler: Sampler
    generator: Any
    watch: Watch
    pieces: Pieces


class _Generator(Pretrained):
    def _prepare(self) -> None:
        text = self.description["text"]
        self._settings = _UNSAID | self.description["generation"]
        self._text = Text(self._folder, text | {"max_length": self._most_tokens()})
        timestamps = range(*self._settings.get("timestamp_ids", [0]))
        self._speller = Speller(self._text.tokenizer, text["cleans_up_spaces"], timestamps)

    def generate(
        self,
        inputs: Any,
        /,
        max_new_tokens: int | None = None,
        *,
        temperature: float | None = None,
        do_sample: bool | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        repetition_penalty: float | None = None,
        stop: str | list[str] | None = None,
        seed: int | None = None,
        stream: bool = False,
        tokens: bool = False,
        batch_size: int = 8,
        **options: Any,
    ) -> Any:
        """The new text of each input, or with `tokens` its ids. The defaults are the model's own.

        With `stream` it yields pieces; for a list of inputs, each with the number of its input.
        """
        check_count("batch_size", batch_size)
        for name, value in [("max_new_tokens", max_new_tokens), ("seed", seed)]:
            if value is not None:
                check_count(name, value, least=0)
        self._take_waivers(options)
        sampler = sampler_of(
            self._settings["sampling"],
            do_sample=do_sample,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            min_p=min_p,
        )
        rules = self._rules_with(repetition_penalty)
        chosen = _Options(max_new_tokens, sampler, seed, rules, _stops_in(stop), tokens)
        count, is_one, batches = self._begin(inputs, batch_size, max_new_tokens, **options)
        pieces = (piece for batch in batches for piece in self._write(batch, chosen))
        if stream:
            return (piece for _, piece in pieces) if is_one else pieces
        gathered: list[list[Any]] = [[] for _ in range(count)]
        for index, piece in pieces:
            gathered[index].append(piece)
        results = gathered if tokens else ["".join(each) for each in gathered]
        return results[0] if is_one else results

    def _take_waivers(self, options: dict[str, Any]) -> None:
        for name, plain in WAIVERS.items():
            given, asked = options.pop(name, None), self._settings["asks"].get(name)
            if given is not None and given != plain:
                raise InputError(f"{name}: got {given!r}, but only {plain} is supported")
            if given is None and asked is not None:
                raise InputError(
                    f"the model's generation_config.json asks for {asked}, which is not "
                    f"supported; give {name}={plain} to generate without that"
                )

    def _rules_with(self, repetition_penalty: float | None) -> dict[str, Any]:
        rules: dict[str, Any] = self._settings["rules"]
        if repetition_penalty is None:
            return rules
        check_number("repetition_penalty", repetition_penalty)
        if repetition_penalty == 0:
            raise InputError("repetition_penalty: got 0, expected more; 1 is no penalty")
        return rules | {"repetition_penalty": repetition_penalty}

    def _begin(
        self, inputs: Any, batch_size: int, most_new: int | None, **options: Any
    ) -> tuple[int, bool, Iterator[Begun]]:
        """Checks the inputs now, and reads them a batch at a time."""
        raise NotImplementedError

    def _most_tokens(self) -> int:
        """Of an input."""
        raise NotImplementedError

    def _decoder(self, rows: list[Any]) -> Decoder:
        return Decoder(functools.partial(self._run, "step"), self._settings["cache"], rows)

    def _stated_length(self, most_new: int | None, start: int) -> int | None:
        """How many new tokens the caller, or else the model, allows after `start` tokens."""
        most_new = self._settings["max_new_tokens"] if most_new is None else most_new
        total = self._settings["max_length"]
        if most_new is not None or total is None:
            return most_new
        if start >= total:
            raise InputError(
                f"a prompt of {start} tokens fills the max_length of {total} in the model's "
                "generation_config.json; give max_new_tokens"
            )
        return int(total - start)

    def _draft(self, prompt: Prompt, options: _Options) -> Draft:
        settings, start = self._settings, len(prompt.ids)
        most_new = self._stated_length(options.most_new, start)
        if most_new is None:
            room: int = settings["context"] - start if settings["context"] else _USUAL_NEW_TOKENS
            most_new = min(_USUAL_NEW_TOKENS, room)
        sequel = Sequel(prompt.ids, prompt.source, most_new, options.rules, settings["end_ids"])
        # Each prompt has its own numbers, so that its text does not depend on the batches.
        seed = None if options.seed is None else [options.seed, prompt.number]
        if options.stop is None:
            watch = Watch(self._speller, settings["stop_strings"], prompt.ids)
        else:
            watch = Watch(self._speller, options.stop, [])
        pieces = Pieces(self._speller, prompt.ids * prompt.is_continued, options.stop or ())
        generator = np.random.default_rng(seed)
        return Draft(prompt.number, sequel, options.sampler, generator, watch, pieces)

    def _choose(self, draft: Draft, scores: Any) -> int:
        return draft.sampler.choose(draft.sequel.constrain(scores), draft.generator)

    def _write(self, begun: Begun, options: _Options) -> Iterator[tuple[int, Any]]:
        prompts, decoder, scores = begun
        live = [self._draft(prompt, options) for prompt in prompts]
        while options.most_new != 0:
            kept = []
            for row, draft in enumerate(live):
                token = self._choose(draft, scores[row])
                draft.sequel.append(token)
                piece = "" if draft.sequel.has_ended else draft.pieces.add(token)
                if self._is_done(draft, options):
                    piece += draft.pieces.finish()
                else:
                    kept.append(row)
                if piece or options.as_tokens:
                    yield draft.number, token if options.as_tokens else piece
            if not kept:
                return
            if len(kept) < len(live):
                decoder.keep(kept)
                live = [live[row] for row in kept]
            scores = decoder.feed(np.array([draft.sequel.ids[-1:] for draft in live], np.int64))

    def _is_done(self, draft: Draft, options: _Options) -> bool:
        """It warns where neither the caller nor the model has asked for the text to stop."""
        sequel, context = draft.sequel, self._settings["context"]
        if sequel.has_ended or draft.pieces.has_stopped or draft.watch.is_stop(sequel.ids[-1]):
            return True
        if sequel.is_long_enough:
            if self._stated_length(options.most_new, sequel.start) is not None:
                return True
            count = len(sequel.ids) - sequel.start
            reason = f"after {count} tokens, since the model sets no length; give max_new_tokens"
        elif context is not None and len(sequel.ids) > context:
            reason = f"at the model's limit of {context} tokens"
        else:
            return False
        warnings.warn(f"text {draft.number} stops {reason}", stacklevel=5)
        return True


def _stops_in(stop: Any) -> list[str] | None:
    if stop is None:
        return None
    stops = [stop] if is_text(stop) else stop
    if not (isinstance(stops, list | tuple) and all(is_text(each) and each for each in stops)):
        raise InputError(f"stop: got {stop!r}, expected a list of strings that are not empty")
    return list(stops)


def _refuse_options(options: dict[str, Any]) -> None:
    if options:
        raise InputError(f"generate has no option {next(iter(options))!r} for this model")


def _batches(lengths: list[int], pads: bool, size: int) -> Iterator[list[int]]:
    """Texts share a batch if neither is padded to more than twice its length.

    For a model that would hear the padding, they must have one length.
    """

    def group(index: int) -> int:
        return max(lengths[index], 64).bit_length() if pads else lengths[index]

    return runs_of_equals(sorted(range(len(lengths)), key=lengths.__getitem__), group, size)


class Continuer(_Generator):
    def _prepare(self) -> None:
        super()._prepare()
        self._chat = self.description["chat"] and chats.Chat(self.description["chat"])

    def _most_tokens(self) -> int:
        return self._settings["context"] or _MOST_PROMPT

    def _begin(
        self,
        inputs: Any,
        batch_size: int,
        most_new: int | None,
        chat: bool = False,
        continue_final_message: bool | None = None,
        **options: Any,
    ) -> tuple[int, bool, Iterator[Begun]]:
        _refuse_options(options)
        given, is_one = as_list(
            inputs,
            lambda each: is_text(each) or chats.is_conversation(each),
            "a string or a conversation",
        )
        if chat:
            given = [[{"role": "user", "content": one}] if is_text(one) else one for one in given]
        prompts = list(self._prompts(given, continue_final_message))
        for prompt in prompts:
            self._stated_length(most_new, len(prompt.ids))
        batches = _batches([len(each.ids) for each in prompts], self._settings["pads"], batch_size)
        return len(given), is_one, (self._read([prompts[at] for at in each]) for each in batches)

    def _prompts(self, given: list[Any], continues: bool | None) -> Iterator[Prompt]:
        def goes_on(one: Any) -> bool:
            if is_text(one):
                return True
            return one[-1].get("role") == "assistant" if continues is None else continues

        if not self._chat and not all(map(is_text, given)):
            raise InputError("this model has no chat template; give it a string to continue")
        # A template writes the special tokens itself.
        talks = ["" if is_text(one) else self._chat.render(one, goes_on(one)) for one in given]
        laid_out = self._text.tokenize(talks, special=False)
        plain = self._text.tokenize([one if is_text(one) else "" for one in given])
        for number, one in enumerate(given):
            ids = list((plain if is_text(one) else laid_out)[number].ids or self._settings["start"])
            if not ids:
                raise InputError(f"input {number} is empty, and the model has no first token")
            yield Prompt(number, ids, ids, goes_on(one))

    def _read(self, batch: list[Prompt]) -> Begun:
        ids = np.full((len(batch), len(batch[-1].ids)), self._text.settings["pad_id"], np.int64)
        padding = np.array([ids.shape[1] - len(prompt.ids) for prompt in batch], np.int64)
        for row, prompt in enumerate(batch):
            ids[row, padding[row] :] = prompt.ids
        decoder = self._decoder([padding])
        return Begun(batch, decoder, decoder.feed(ids))


class Transducer(_Generator):
    """An encoder reads text, speech or an image once, and the decoder attends to that."""

    def _begin(
        self, inputs: Any, batch_size: int, most_new: int | None, **options: Any
    ) -> tuple[int, bool, Iterator[Begun]]:
        start = whisper.first_tokens(self._settings, options)
        _refuse_options(options)
        self._stated_length(most_new, len(start))
        if "audio" in self.description:
            from symtrace._pretrained import audio

            given, is_one = audio.recordings_in(inputs)
        elif "image" in self.description:
            from symtrace._pretrained import images

            given, is_one = as_list(inputs, images.is_image, images.WHAT)
        else:
            texts, is_one = as_list(inputs, is_text, "a string")
            given = self._text.tokenize(texts)
            if empty := [number for number, tokens in enumerate(given) if not len(tokens)]:
                raise InputError(f"input {empty[0]} is empty")
        lengths = [len(each) if self._reads_text else 0 for each in given]
        batches = _batches(lengths, self._settings["pads"], batch_size)
        return len(given), is_one, (self._read(given, numbers, start) for numbers in batches)

    @property
    def _reads_text(self) -> bool:
        return not self.description.keys() & {"audio", "image"}

    def _most_tokens(self) -> int:
        return self.description["text"]["max_length"] or _MOST_SOURCE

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

    def _read(self, given: list[Any], numbers: list[int], start: list[int | None]) -> Begun:
        decoder = self._decoder(self._run("encode", *self._arrays([given[at] for at in numbers])))
        ids = np.array([[token or 0 for token in start]] * len(numbers), np.int64)
        known = start.index(None) if None in start else 0
        if known:
            languages = np.array(sorted(self._settings["languages"].values()))
            ids[:, known] = languages[decoder.feed(ids[:, :known])[:, languages].argmax(axis=1)]
        prompts = [
            Prompt(number, row, given[number].ids if self._reads_text else [])
            for number, row in zip(numbers, ids.tolist(), strict=True)
        ]
        return Begun(prompts, decoder, decoder.feed(ids[:, known:]))
