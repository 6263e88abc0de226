"""The route that continues a text or, with an encoder-decoder, answers it."""

import functools
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from symtrace._pretrained.streams import Completion
from symtrace._serve.calls import Call, Events, Json
from symtrace._serve.fields import ONE_OR_MORE, Lacked, items, read
from symtrace._serve.refusals import blaming, invalid, unsupported
from symtrace._serve.writing import Length, Writer, Writing, finish_of

_USUAL_TOKENS = 16  # OpenAI's
_MOST_CHOICES = 2048


class _Completing(Writing):
    INERT = frozenset({"user"})

    max_tokens: Annotated[int, Field(ge=0)] | None = None
    logprobs: Annotated[int, Field(ge=0, le=20)] | None = None
    echo: bool = False
    best_of: int | None = None
    suffix: Lacked = None


class _OfTexts(_Completing):
    prompt: Annotated[list[str], items(1, _MOST_CHOICES), ONE_OR_MORE] = Field(default=[""])


class _OfTokens(_Completing):
    prompt: Annotated[
        list[Annotated[list[Annotated[int, Field(ge=0, le=2**31 - 1)]], items()]],
        items(1, _MOST_CHOICES),
        BeforeValidator(lambda value: value if isinstance(value[0], list) else [value]),
    ]


def _read(fields: Json) -> _OfTexts | _OfTokens:
    prompt = fields.get("prompt")
    has_tokens = isinstance(prompt, list) and prompt and isinstance(prompt[0], int | list)
    asked = read(_OfTokens, fields) if has_tokens else read(_OfTexts, fields)
    if asked.best_of not in (None, asked.n):
        raise unsupported("best_of", "it must equal n, since this server drops no text")
    if asked.echo and asked.logprobs is not None:
        raise unsupported("echo", "this server gives no logprobs of a prompt")
    if (count := len(asked.prompt) * asked.n) > _MOST_CHOICES:
        raise invalid("n", f"that makes {count} texts, expected at most {_MOST_CHOICES}")
    return asked


def complete(writer: Writer, fields: Json, call: Call) -> Json | Events:
    asked = _read(fields)
    is_given = asked.max_tokens is not None
    length = Length(asked.max_tokens, "max_tokens") if is_given else Length(_USUAL_TOKENS, None)
    texts = writer.write(asked.prompt, "prompt", asked, length, call, logprobs=asked.logprobs)
    offsets: dict[int, int] = {}  # of each choice's next token, in characters

    @functools.cache
    def prompt_text(number: int) -> Any:
        prompt = asked.prompt[number]
        with blaming("prompt"):
            return prompt if isinstance(prompt, str) else writer.model.detokenize(prompt)

    def choice_of(index: int, piece: Completion) -> Json:
        text, logprobs = piece.text, None
        if index not in offsets and (asked.echo or asked.logprobs is not None):
            prompt = prompt_text(index // asked.n)
            offsets[index], text = len(prompt), prompt + text if asked.echo else text
        if asked.logprobs is not None:
            logprobs, offsets[index] = _logprobs_of(writer, piece, offsets[index])
        return {
            "index": index,
            "text": text,
            "logprobs": logprobs,
            "finish_reason": finish_of(piece),
        }

    if asked.stream:
        return texts.events("cmpl", "text_completion", (choice_of(*each) for each in texts))
    return texts.answer("cmpl", "text_completion", [choice_of(*each) for each in texts.whole()])


def _logprobs_of(writer: Writer, piece: Completion, offset: int) -> tuple[Json, int]:
    lists: Json = {"tokens": [], "token_logprobs": [], "top_logprobs": [], "text_offset": []}
    for own, top in writer.scored(piece):
        best: dict[str, float] = {}
        for other in [*top, own]:  # two tokens may be spelled alike
            best.setdefault(other.text, other.logprob)
        lists["tokens"].append(own.text)
        lists["token_logprobs"].append(own.logprob)
        lists["top_logprobs"].append(best)
        lists["text_offset"].append(offset)
        offset += sum(byte & 0xC0 != 0x80 for byte in own.data or b"")  # each begins a character
    return lists, offset
