"""The route that answers a conversation."""

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from symtrace._errors import InputError
from symtrace._pretrained.chat import Chat
from symtrace._pretrained.streams import Completion
from symtrace._serve.calls import Call, Events, Json
from symtrace._serve.fields import Fields, Lacked, Name, items, read
from symtrace._serve.messages import Function, Message, Tool, conversation_of
from symtrace._serve.refusals import blaming, invalid, unsupported
from symtrace._serve.tool_calls import CallReader
from symtrace._serve.tool_format import PROBE_TOOLS, ToolFormat, format_of
from symtrace._serve.writing import Length, Spelled, Writer, Writing, finish_of

_NO_PARAMETERS = {"properties": {}, "additionalProperties": False}
_Count = Annotated[int, Field(ge=1)]


class _Schema(Fields):
    INERT = frozenset({"strict", "description"})  # every schema is kept strictly

    name: Name
    json_schema: Json = Field({"type": "object"}, alias="schema")


class _Format(Fields):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _Schema | None = None


class _Named(Fields):
    name: str


class _ToolChoice(Fields):
    type: Literal["none", "auto", "required", "function"]
    function: _Named | None = None


def _as_choice(value: Any) -> Any:
    return {"type": value} if isinstance(value, str) else value


class _Chatting(Writing):
    INERT = frozenset({"user", "safety_identifier", "metadata", "service_tier", "prediction"})
    INERT |= {"prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"}

    messages: Annotated[list[Message], items(1, 16384)]
    max_tokens: _Count | None = None
    max_completion_tokens: _Count | None = None
    logprobs: bool = False
    top_logprobs: Annotated[int, Field(ge=0, le=20)] | None = None
    response_format: _Format = _Format(type="text")
    tools: Annotated[list[Tool], items(0, 128)] = Field(default=[])
    tool_choice: Annotated[_ToolChoice, BeforeValidator(_as_choice)] = _ToolChoice(type="auto")
    parallel_tool_calls: bool = True
    reasoning_effort: str | None = None
    store: Literal[False] = False
    modalities: list[Literal["text"]] | None = None
    verbosity: Literal["medium"] = "medium"
    audio: Lacked = None
    function_call: Lacked = None
    functions: Lacked = None
    moderation: Lacked = None
    web_search_options: Lacked = None
    # OpenAI has neither of these.
    chat_template_kwargs: Json = Field(default={})
    continue_final_message: bool = False

    def length(self) -> Length:
        if self.max_completion_tokens is None:
            return Length(self.max_tokens, "max_tokens" if self.max_tokens else None)
        if self.max_tokens not in (None, self.max_completion_tokens):
            raise invalid("max_tokens", "it differs from max_completion_tokens; give one of them")
        return Length(self.max_completion_tokens, "max_completion_tokens")

    def top_count(self) -> int | None:
        if self.top_logprobs is not None and not self.logprobs:
            raise invalid("top_logprobs", "it is allowed only with logprobs")
        return (self.top_logprobs or 0) if self.logprobs else None

    def content_schema(self) -> Json | None:
        kind, given = self.response_format.type, self.response_format.json_schema
        if (kind == "json_schema") != (given is not None):
            raise invalid(
                "response_format.json_schema",
                "it is needed for the type json_schema, and only for that",
            )
        return given.json_schema if given else {"type": "object"} if kind != "text" else None

    def functions_to_call(self) -> list[Function]:
        functions, choice = [tool.function for tool in self.tools], self.tool_choice
        if len({function.name for function in functions}) < len(functions):
            raise invalid("tools", "two of them have one name")
        if (choice.type == "function") != (choice.function is not None):
            raise invalid("tool_choice.function", "it goes with the type function")
        if choice.function is not None:
            functions = [each for each in functions if each.name == choice.function.name]
        if not functions and choice.type not in ("none", "auto"):
            raise invalid("tool_choice", "it asks for a function that is not in tools")
        return [] if choice.type == "none" else functions


class Chatter:
    def __init__(self, writer: Writer) -> None:
        self._writer, self._model = writer, writer.model
        settings = self._model.description["chat"]
        self._templates = Chat(settings)
        self._source = "".join([settings["template"], *settings.get("templates", {}).values()])
        self._options = {*inspect.signature(self._model.generate).parameters, "tools", "chat"}
        self._options |= {
            "json_schema",
            "continue_final_message",
            "chat_template",
            "adapter",
            "images",
        }

    def chat(self, fields: Json, call: Call) -> Json | Events:
        asked = read(_Chatting, fields)
        conversation = conversation_of(
            asked.messages, self._source, self._model.task == "image-chat"
        )
        own = self._variables_of(asked) | {"logprobs": asked.top_count()}
        own["continue_final_message"] = asked.continue_final_message
        new_reader = None
        if functions := asked.functions_to_call():
            own["tools"] = [tool.for_template() for tool in asked.tools]
            own["_hooks"], new_reader = self._calling(asked, functions)
        else:
            own["json_schema"] = asked.content_schema()
        texts = self._writer.write([conversation], "messages", asked, asked.length(), call, **own)
        choices = [_Choice(at, self._writer, new_reader and new_reader()) for at in range(asked.n)]

        def chunks() -> Iterator[Json]:
            yield from (choice.first_chunk() for choice in choices)
            for index, piece in texts:
                yield from choices[index].chunks_of(piece)

        if asked.stream:
            return texts.events("chatcmpl", "chat.completion.chunk", chunks())
        for index, piece in texts:
            choices[index].gather(piece)
        return texts.answer("chatcmpl", "chat.completion", [each.whole() for each in choices])

    def _variables_of(self, asked: _Chatting) -> Json:
        """They travel among the options of `generate`, and must not pass for one of those."""
        variables = {}
        for prefix, given in [
            ("chat_template_kwargs.", asked.chat_template_kwargs),
            ("", {"reasoning_effort": asked.reasoning_effort}),
        ]:
            for name, value in given.items():
                if value is not None and not self._has_variable(name):
                    reason = "the model's chat template has no such variable"
                    raise invalid(prefix + name[:100], reason, "unsupported_parameter")
                if value is not None:
                    variables[name] = value
        return variables

    def _has_variable(self, name: str) -> bool:
        try:
            self._templates.template_for({name: [{}]})
        except InputError:
            return False
        return name not in self._options

    @functools.cached_property
    def _tool_format(self) -> ToolFormat | None:
        with blaming("tools", {"tools": "tools"}):
            template = self._templates.template_for({"tools": PROBE_TOOLS})
        return format_of(self._model, template)

    def _calling(
        self, asked: _Chatting, functions: list[Function]
    ) -> tuple[Json, Callable[[], CallReader]]:
        """The hooks that hold calls to the template's format, and what reads those calls."""
        from symtrace._pretrained.grammar import as_json

        if (form := self._tool_format) is None:
            reason = "the model's chat template does not write a call as a name and then JSON"
            raise unsupported("tools", reason)
        if asked.continue_final_message:
            raise unsupported("continue_final_message", "it cannot go with tools")
        otherwise = "" if asked.tool_choice.type == "auto" else None
        if (schema := asked.content_schema()) is not None and otherwise is not None:
            if not form.is_tag:
                reason = "this model's calls are plain JSON too, so it cannot go with tools"
                raise unsupported("response_format", reason)
            with blaming("response_format", {"json_schema": "response_format"}):
                self._model._vocabulary.grammar_of(schema)
                otherwise = f"%json {as_json(schema)}"
        with blaming("tools", {"json_schema": "tools"}):
            schemas = {each.name: as_json(_arguments_of(each)) for each in functions}
            is_parallel = asked.parallel_tool_calls and asked.tool_choice.function is None
            rules = form.rules(schemas, otherwise, is_parallel)
            grammar = self._model._vocabulary.grammar_of_rules(rules)
        follows_text = form.is_tag and otherwise == ""
        return {"mask": grammar.mask}, lambda: CallReader(form, schemas, follows_text)


def _arguments_of(function: Function) -> Json:
    """Only a strict schema is refused for a keyword that llguidance cannot keep."""
    schema = function.parameters or _NO_PARAMETERS
    if schema.get("type", "object") != "object":
        raise invalid("tools", f"the parameters of {function.name} must have the type object")
    return schema | {"type": "object", "x-guidance": {"lenient": not function.strict}}


def _entry_of(token: Spelled) -> Json:
    data = None if token.data is None else list(token.data)
    return {"token": token.text, "logprob": token.logprob, "bytes": data}


class _Choice:
    def __init__(self, index: int, writer: Writer, reader: CallReader | None) -> None:
        self._index, self._writer, self._reader = index, writer, reader
        self._chunks: list[Json] = []

    def first_chunk(self) -> Json:
        return self._chunk({"role": "assistant", "content": "", "refusal": None})

    def chunks_of(self, piece: Completion) -> Iterator[Json]:
        deltas = [{"content": piece.text}] if piece.text else []
        if self._reader is not None:
            deltas = list(self._reader.deltas_of(piece))
        scored = [
            _entry_of(own) | {"top_logprobs": list(map(_entry_of, top))}
            for own, top in self._writer.scored(piece)
        ]
        logprobs = None if piece.logprobs is None else {"content": scored, "refusal": None}
        for delta in deltas or ([{}] if scored else []):
            yield self._chunk(delta, logprobs)
            logprobs = None
        if reason := finish_of(piece):
            has_called = self._reader and self._reader.count and piece.finish_reason == "end"
            yield self._chunk({}, logprobs, "tool_calls" if has_called else reason)

    def _chunk(self, delta: Json, logprobs: Json | None = None, reason: str | None = None) -> Json:
        return {"index": self._index, "delta": delta, "logprobs": logprobs, "finish_reason": reason}

    def gather(self, piece: Completion) -> None:
        self._chunks += self.chunks_of(piece)

    def whole(self) -> Json:
        """What a client would make of the chunks."""
        deltas = [chunk["delta"] for chunk in self._chunks]
        content = "".join(delta.get("content", "") for delta in deltas)
        message: Json = {"role": "assistant", "content": content, "refusal": None}
        calls: list[Json] = []
        for part in (part for delta in deltas for part in delta.get("tool_calls", ())):
            if "id" in part:
                calls.append({name: part[name] for name in ("id", "type", "function")})
            else:
                calls[-1]["function"]["arguments"] += part["function"]["arguments"]
        if calls:
            message |= {"content": content or None, "tool_calls": calls}
        scored = [chunk["logprobs"]["content"] for chunk in self._chunks if chunk["logprobs"]]
        logprobs = {"content": [entry for each in scored for entry in each], "refusal": None}
        return {
            "index": self._index,
            "message": message,
            "logprobs": logprobs if scored else None,
            "finish_reason": self._chunks[-1]["finish_reason"],
        }
