"""The tasks that write text. The engine writes it; this converts its arguments and results."""

import array
import functools
import numbers
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from symtrace import _native
from symtrace._errors import InputError
from symtrace._pretrained import chat as chats
from symtrace._pretrained.base import Pretrained, as_list
from symtrace._pretrained.options import checked, is_token, unknown_option
from symtrace._pretrained.streams import Form, Piece, Requests, Stream

if TYPE_CHECKING:
    from symtrace._pretrained.grammar import Vocabulary

# A kind that the binding knows, and its data.
Prompt = tuple[str, Any]

_MOST_DECODED = 1 << 28  # bytes of images or sound, beyond those of one file


class Order(NamedTuple):
    """What a task makes of the inputs and of its own options."""

    size: int
    is_one: bool
    parts: Iterable[list[Prompt]]
    """Each becomes a request. Files are decoded a part at a time."""
    options: dict[str, Any]
    review: Callable[[Piece], Any] | None = None


class _Generator(Pretrained):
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
        seed: int | None = None,
        repetition_penalty: float | None = None,
        presence_penalty: float | None = None,
        frequency_penalty: float | None = None,
        logit_bias: Mapping[int, float] | None = None,
        stop: str | list[str] | None = None,
        num_beams: int | None = None,
        num_return_sequences: int | None = None,
        length_penalty: float | None = None,
        early_stopping: bool | str | None = None,
        logprobs: int | None = None,
        timestamps: bool | None = None,
        stream: bool = False,
        tokens: bool = False,
        details: bool = False,
        timeout: float | None = None,
        drafts: bool = True,
        writes_long: bool | None = None,
        batch_size: int = 64,
        _hooks: dict[str, Any] | None = None,
        **others: Any,
    ) -> Any:
        """The new text of each input, or with `tokens` its ids, or with `details` a Completion.

        The defaults are the model's own. With `stream` it gives a Stream of pieces; for a list of
        inputs, each with the number of its input.
        """
        options = checked(
            max_new_tokens=max_new_tokens,
            temperature=temperature,
            do_sample=do_sample,
            top_k=top_k,
            top_p=top_p,
            min_p=min_p,
            seed=seed,
            repetition_penalty=repetition_penalty,
            presence_penalty=presence_penalty,
            frequency_penalty=frequency_penalty,
            logit_bias=logit_bias,
            stop=stop,
            num_beams=num_beams,
            num_return_sequences=num_return_sequences,
            length_penalty=length_penalty,
            early_stopping=early_stopping,
            logprobs=logprobs,
            timestamps=timestamps,
            timeout=timeout,
            drafts=drafts,
            writes_long=writes_long,
            batch_size=batch_size,
        )
        checked(stream=stream, tokens=tokens, details=details, chat=others.get("chat"))
        order = self._order(inputs, options, **others)
        options |= order.options | (_hooks or {}) | {"stream": bool(stream)}
        requests = Requests(_submitted(self._handle, order.parts, options), order.review)
        has_logprobs = logprobs is not None
        form = Form(tokens, details or has_logprobs, has_logprobs, bool(timestamps))
        if stream:
            return Stream(requests, form, order.is_one)
        results = requests.results(order.size, form)
        return results[0] if order.is_one else results

    def token_bytes(self, token: int, /) -> bytes:
        """What a token adds in the middle of a text. A special token adds nothing."""
        if not is_token(token):
            raise InputError(f"got {token!r}, expected a token id")
        return _native.token_bytes(self._handle, int(token))

    def logits(self, ids: Any, /) -> Any:
        """Gives float32[tokens, vocabulary]: a language model's scores after each token id."""
        if not (_is_ids(ids) or (isinstance(ids, list | tuple) and not ids)):
            raise InputError(f"got a {type(ids).__name__}, expected a list of token ids")
        tokens = _as_tokens(ids, 0)
        if len(tokens) > (most := self.description["generation"]["context"] or len(tokens)):
            raise InputError(f"input 0: got {len(tokens)} tokens, expected at most {most}")
        scores = np.empty((len(tokens), _native.score_count(self._handle)), np.float32)
        _native.logits(self._handle, tokens, scores)
        return scores

    def _order(self, inputs: Any, options: dict[str, Any], /, **others: Any) -> Order:
        """`options` are those that every model has."""
        raise NotImplementedError


def _submitted(
    handle: _native.Pretrained, parts: Iterable[list[Prompt]], options: dict[str, Any]
) -> Iterator[_native.Request]:
    first, started, timeout = 0, time.monotonic(), options.get("timeout")
    for part in parts:
        if timeout is not None:
            options["timeout"] = max(started + timeout - time.monotonic(), 1e-9)
        number, first = first, first + len(part)
        yield _native.Request(handle, part, options | {"first_prompt": number})


def _is_ids(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return len(value) > 0 and isinstance(value[0], numbers.Integral)
    return hasattr(value, "__array__") and np.ndim(value) == 1 and _has_integers(value)


def _has_integers(values: Any) -> bool:
    return np.asarray(values).dtype.kind in "iu"


def _as_tokens(ids: Any, number: int) -> Any:
    items = ids if isinstance(ids, list | tuple) else np.asarray(ids).tolist()
    try:
        if set(map(type, items)) <= {int} or all(map(is_token, items)):
            return np.frombuffer(array.array("i", items), np.int32)
    except OverflowError:
        pass
    odd = next(item for item in items if not is_token(item))
    raise InputError(f"input {number}: got {odd!r}, expected a token id")


def _plain_prompt(one: Any, number: int) -> Prompt:
    return ("text", one) if isinstance(one, str) else ("tokens", _as_tokens(one, number))


def _is_plain(value: Any) -> bool:
    return isinstance(value, str) or _is_ids(value)


def _refuse_options(names: Iterable[str]) -> None:
    for name in names:
        raise unknown_option(name)


class Continuer(_Generator):
    @functools.cached_property
    def _chat(self) -> chats.Chat:
        if not self.description.get("chat"):
            raise InputError("this model has no chat template; give it a string to continue")
        return chats.Chat(self.description["chat"])

    @functools.cached_property
    def _vocabulary(self) -> "Vocabulary":
        from symtrace._pretrained.grammar import Vocabulary

        ids = range(_native.score_count(self._handle))
        spelled = [_native.token_bytes(self._handle, token) for token in ids]
        return Vocabulary(spelled, self.description["generation"]["end_ids"])

    def _order(
        self,
        inputs: Any,
        options: dict[str, Any],
        /,
        chat: bool = False,
        continue_final_message: bool | None = None,
        json_schema: Any = None,
        adapter: Any = None,
        images: Any = None,
        **variables: Any,
    ) -> Order:
        given, is_one = as_list(
            inputs,
            lambda each: _is_plain(each) or chats.is_conversation(each),
            "a string, token ids or a conversation",
        )
        shown = self._images_in(images, len(given))
        if chat:
            given = [_as_message(one, len(shown)) if isinstance(one, str) else one for one in given]
        if not all(map(_is_plain, given)):
            template = self._chat.template_for(variables)
        elif variables:
            self._refuse_variables(variables)

        def prompt_of(one: Any, number: int) -> Prompt:
            if _is_plain(one):
                prompt, pixels = _plain_prompt(one, number), self._decoded([], shown)[1]
            else:
                goes_on = continue_final_message
                goes_on = one[-1].get("role") == "assistant" if goes_on is None else goes_on
                messages, pixels = self._decoded(one, shown)
                prompt = "begun answer" if goes_on else "chat", template.render(messages, goes_on)
            return ("pictured", (prompt, pixels)) if pixels else prompt

        prompts = (prompt_of(one, number) for number, one in enumerate(given))
        is_whole = self.task == "generation" or not given
        parts = [list(prompts)] if is_whole else _in_parts(prompts, options.get("batch_size", 0))
        own = checked(adapter=adapter)
        if json_schema is None:
            return Order(len(given), is_one, parts, own)
        grammar = self._vocabulary.grammar_of(json_schema)
        return Order(len(given), is_one, parts, own | {"mask": grammar.mask}, grammar.review)

    def _images_in(self, images: Any, prompts: int) -> list[Any]:
        if images is None:
            return []
        if self.task != "image-chat":
            raise unknown_option("images")
        if prompts != 1:
            raise InputError("images: they go with one prompt; put those of a list in its messages")
        from symtrace._pretrained.images import WHAT, is_image

        return as_list(images, is_image, WHAT)[0]

    def _decoded(self, messages: Any, images: list[Any]) -> tuple[Any, list[Any]]:
        if not images and not any(isinstance(at.get("content"), list | tuple) for at in messages):
            return messages, []
        from symtrace._pretrained.pictures import taken_out

        return taken_out(messages, images, self.task == "image-chat")

    def _refuse_variables(self, variables: dict[str, Any]) -> None:
        """No input is a conversation."""
        if self.description.get("chat"):
            self._chat.template_for(variables)
        elif "tools" not in variables:
            _refuse_options(variables)
        for name, value in variables.items():
            if value is not None:
                raise InputError(
                    f"{name} is for the chat template, so give a conversation, or chat=True"
                )


def _as_message(text: str, images: int) -> list[dict[str, Any]]:
    parts = [*[{"type": "image"}] * images, {"type": "text", "text": text}]
    return [{"role": "user", "content": parts if images else text}]


class Transducer(_Generator):
    """An encoder reads text, speech or an image once, and the decoder attends to that."""

    def _order(
        self,
        inputs: Any,
        options: dict[str, Any],
        /,
        language: str | None = None,
        translate: bool | None = None,
        prompt: str | None = None,
        source_language: str | None = None,
        target_language: str | None = None,
        **others: Any,
    ) -> Order:
        _refuse_options(others)
        own = checked(language=language, translate=translate, prompt=prompt)
        own |= checked(source_language=source_language, target_language=target_language)
        if settings := self.description.get("audio"):
            from symtrace._pretrained import audio

            given, is_one = audio.recordings_in(inputs)
            own["rate"] = settings["rate"]
            decoded = (
                ("recording", np.ascontiguousarray(audio.read_audio(one, settings)))
                for one in given
            )
        elif "image" in self.description:
            from symtrace._pretrained import images

            given, is_one = as_list(inputs, images.is_image, images.WHAT)
            decoded = (("image", images.rgb_of(one)) for one in given)
        else:
            given, is_one = as_list(inputs, _is_plain, "a string or token ids")
            prompts = [_plain_prompt(one, number) for number, one in enumerate(given)]
            return Order(len(given), is_one, [prompts], own)
        parts = _in_parts(decoded, options.get("batch_size", len(given))) if given else [[]]
        return Order(len(given), is_one, parts, own)


def _in_parts(decoded: Iterable[Prompt], most: int) -> Iterator[list[Prompt]]:
    part: list[Prompt] = []
    size = 0
    for kind, data in decoded:
        part.append((kind, data))
        size += sum(
            getattr(each, "nbytes", 0) for each in (data[1] if kind == "pictured" else [data])
        )
        if len(part) == most or size >= _MOST_DECODED:
            yield part
            part, size = [], 0
    if part:
        yield part
