"""What chats and completions share: the options of sampling, the limits, and the usage."""

import bisect
import time
import uuid
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from symtrace._errors import InputError
from symtrace._pretrained.streams import Completion, Logprob
from symtrace._serve.calls import Call, Events, Json
from symtrace._serve.fields import ONE_OR_MORE, Fields, Text, items
from symtrace._serve.refusals import blaming, invalid, too_long

_ENDLESS_CONTEXT = 1 << 17  # for a model whose positions have no end
_LEAST_LOGPROB = -9999.0  # OpenAI's, since JSON has no infinity
_PASSED_ON = ("temperature", "presence_penalty", "frequency_penalty", "repetition_penalty")
_NARROWING = ("top_p", "top_k", "min_p")
_BLAMED = {name: name for name in (*_PASSED_ON, *_NARROWING, "stop", "logit_bias", "logprobs")}
_BLAMED |= {"json_schema": "response_format", "tools": "tools"}

_Penalty = Annotated[float, Field(ge=-2.0, le=2.0)]
_Share = Annotated[float, Field(ge=0.0, le=1.0)]
_TokenId = Annotated[str, Field(pattern=r"^[0-9]{1,9}$")]


class _StreamOptions(Fields):
    INERT = frozenset({"include_obfuscation"})

    include_usage: bool = False


class Writing(Fields):
    n: Annotated[int, Field(ge=1, le=128)] = 1
    temperature: Annotated[float, Field(ge=0.0, le=2.0)] | None = None
    top_p: _Share | None = None
    seed: Annotated[int, Field(ge=-(2**63), le=2**64 - 1)] | None = None
    stop: Annotated[list[Text], items(0, 64), ONE_OR_MORE] | None = None
    presence_penalty: _Penalty | None = None
    frequency_penalty: _Penalty | None = None
    logit_bias: dict[_TokenId, Annotated[float, Field(ge=-100.0, le=100.0)]] | None = None
    stream: bool = False
    stream_options: _StreamOptions | None = None
    # OpenAI has none of these.
    top_k: Annotated[int, Field(ge=0)] | None = None
    min_p: _Share | None = None
    repetition_penalty: float | None = None
    num_beams: Annotated[int, Field(ge=1, le=16)] | None = None

    def options(self) -> Json:
        """For `generate`. What is absent is the model's own."""
        if self.stream_options is not None and not self.stream:
            raise invalid("stream_options", "it is allowed only with stream")
        options = {name: getattr(self, name) for name in (*_PASSED_ON, "num_beams")}
        options |= {"stop": self.stop or None, "num_return_sequences": 1}
        if self.seed is not None:
            options["seed"] = self.seed % 2**64
        if self.logit_bias:
            options["logit_bias"] = {int(token): bias for token, bias in self.logit_bias.items()}
        narrowing = {name: at for name in _NARROWING if (at := getattr(self, name)) is not None}
        # These would do nothing in a model that is greedy by default.
        if self.temperature or (self.temperature is None and (narrowing or self.n > 1)):
            options |= narrowing | {"do_sample": True, "num_beams": self.num_beams or 1}
        return options


class Length(NamedTuple):
    """The most new tokens. If `param` names no field, they are cut to what the context allows."""

    most: int | None
    param: str | None


class Spelled(NamedTuple):
    text: str
    data: bytes | None
    """A special token has none."""
    logprob: float


class Writer:
    def __init__(self, model: Any) -> None:
        self.model = model
        generation = model.description["generation"]
        self._ends = set(generation["end_ids"])
        self._context = None
        if model.task != "encoder-decoder":
            self._positions = generation["context"] or _ENDLESS_CONTEXT
            self._context = self._room_in(self._positions)

    def _room_in(self, context: int) -> int:
        """With cache_bytes a text may have fewer tokens than that. No step runs to find out."""

        def refusal_of(tokens: int) -> InputError | None:
            try:
                self._stream([[0]], tokens - 1, num_beams=1, num_return_sequences=1).close()
            except InputError as refusal:
                return refusal
            return None

        if refusal := refusal_of(2):
            raise refusal
        return bisect.bisect(range(context + 1), False, 2, key=lambda at: bool(refusal_of(at))) - 1

    def _stream(self, prompts: list[Any], most: int | None, /, **options: Any) -> Any:
        """Even a whole text is read as a stream, since another thread can close that."""
        return self.model.generate(prompts, most, stream=True, details=True, **options)

    def write(
        self,
        prompts: list[Any],
        param: str,
        asked: Writing,
        length: Length,
        call: Call,
        /,
        **own: Any,
    ) -> "Texts":
        """`own` is for `generate`: the template's variables, a grammar, and logprobs."""
        options = asked.options() | ({"adapter": call.adapter} if call.adapter else {})
        with blaming(param, _BLAMED):
            most = self._most_new(prompts, param, length, own)
            repeated = [prompt for prompt in prompts for _ in range(asked.n)]
            stream = self._stream(repeated, most, **options, **own)
        return Texts(call.pieces_of(stream), asked, param, call.model_name)

    def _most_new(self, prompts: list[Any], param: str, length: Length, own: Json) -> int | None:
        if (context := self._context) is None:
            return length.most
        plain = own | {"json_schema": None, "_hooks": None, "num_return_sequences": 1}
        counted = self.model.generate(prompts, 0, details=True, num_beams=1, **plain)
        longest: int = max(each.prompt_tokens for each in counted)
        wanted = length.most if length.param and length.most is not None else 1
        if longest + wanted > context:
            more = f"{length.param} is {wanted}" if length.param else "the answer needs one more"
            why = " with the server's --cache-bytes" * (context < self._positions)
            raise too_long(
                param,
                f"this model's maximum context length is {context} tokens{why}, "
                f"but the prompt has {longest} and {more}",
            )
        return min(context - longest, context if length.most is None else length.most)

    def scored(self, piece: Completion) -> Iterator[tuple[Spelled, list[Spelled]]]:
        """Each token of the piece but an end token, with the most probable ones in its place."""
        entry: Logprob
        for entry in piece.logprobs or ():
            if entry.token not in self._ends:
                top = [self._spelled(*other) for other in entry.top.items()]
                yield self._spelled(entry.token, entry.logprob), top

    def _spelled(self, token: int, logprob: float) -> Spelled:
        logprob = logprob if logprob > _LEAST_LOGPROB else _LEAST_LOGPROB
        if not (data := self.model.token_bytes(token)):
            return Spelled(self.model.detokenize([token], special_tokens=True), None, logprob)
        try:
            return Spelled(data.decode(), data, logprob)
        except UnicodeDecodeError:
            return Spelled("bytes:" + "".join(f"\\x{byte:02x}" for byte in data), data, logprob)


class Texts:
    """The pieces of a request's choices, each with its index. It counts their tokens."""

    def __init__(self, pieces: Iterator[Any], asked: Writing, param: str, model: str) -> None:
        self._pieces, self._asked, self._param = pieces, asked, param
        self._head = {"created": int(time.time()), "model": model}
        self._id = uuid.uuid4().hex
        self._read = self._cached = self._written = 0

    def __iter__(self) -> Iterator[tuple[int, Completion]]:
        with blaming(self._param, _BLAMED):
            for index, piece in self._pieces:
                self._written += len(piece.tokens)
                if piece.finish_reason and index % self._asked.n == 0:  # a prompt counts once
                    self._read += piece.prompt_tokens
                    self._cached += piece.cached_tokens
                yield index, piece

    def whole(self) -> list[tuple[int, Completion]]:
        """One piece for each choice."""
        choices: dict[int, list[Completion]] = {}
        for index, piece in self:
            choices.setdefault(index, []).append(piece)
        return [(index, joined(choices[index])) for index in sorted(choices)]

    def answer(self, prefix: str, kind: str, choices: list[Json]) -> Json:
        return self._chunk(prefix, kind, choices) | {"usage": self._usage()}

    def events(self, prefix: str, kind: str, choices: Iterable[Json]) -> Events:
        options = self._asked.stream_options
        has_usage = options is not None and options.include_usage

        def chunks() -> Iterator[Json]:
            for choice in choices:
                yield self._chunk(prefix, kind, [choice]) | ({"usage": None} if has_usage else {})
            if has_usage:
                yield self.answer(prefix, kind, [])

        return Events(chunks())

    def _chunk(self, prefix: str, kind: str, choices: list[Json]) -> Json:
        return {"id": f"{prefix}-{self._id}", "object": kind, **self._head, "choices": choices}

    def _usage(self) -> Json:
        return {
            "prompt_tokens": self._read,
            "completion_tokens": self._written,
            "total_tokens": self._read + self._written,
            "prompt_tokens_details": {"cached_tokens": self._cached},
        }


def joined(pieces: list[Completion]) -> Completion:
    last = pieces[-1]
    last.text = "".join(piece.text for piece in pieces)
    last.tokens = [token for piece in pieces for token in piece.tokens]
    if last.logprobs is not None:
        last.logprobs = [entry for piece in pieces for entry in piece.logprobs or ()]
    if last.segments is not None:
        last.segments = [segment for piece in pieces for segment in piece.segments or ()]
        last.segment_tokens = [at for piece in pieces for at in piece.segment_tokens or ()]
    return last


def finish_of(piece: Completion) -> str | None:
    return "stop" if piece.finish_reason == "end" else piece.finish_reason
