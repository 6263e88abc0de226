"""OpenAI's messages and tools, and what a chat template gets for them."""

from typing import Annotated, Any, Literal

import pydantic_core
from pydantic import BeforeValidator

from symtrace._serve.calls import Json
from symtrace._serve.fields import Fields, Lacked, Name, items
from symtrace._serve.refusals import blaming, invalid, unsupported

_MOST_IMAGES = 16  # of a request, which holds them all decoded


class _Image(Fields):
    INERT = frozenset({"detail"})  # the model's own processor chooses the size

    url: str


class _Part(Fields):
    INERT = frozenset({"prompt_cache_breakpoint", "cache_control"})

    type: Literal["text", "image_url"]
    text: str | None = None
    image_url: _Image | None = None

    def for_template(self, param: str, takes_images: bool) -> Json:
        if self.type == "image_url" and not takes_images:
            raise unsupported(f"{param}.type", "this model reads no images")
        if (self.text is None, self.image_url is None) != (
            self.type != "text",
            self.type == "text",
        ):
            raise invalid(f"{param}.{self.type}", "a part of this type has it, and nothing else")
        if self.image_url is None:
            return {"type": "text", "text": self.text}
        from symtrace._pretrained.images import rgb_of
        from symtrace._pretrained.pictures import from_url

        # Only the request's own bytes: a client must not name this machine's files, or others'.
        with blaming(f"{param}.image_url.url"):
            return {"type": "image", "image": rgb_of(from_url(self.image_url.url))}


def _as_part(part: Any) -> Any:
    if isinstance(part, dict) and part.get("type") == "refusal":
        return {"type": "text", "text": part.get("refusal")}
    return part


def _as_parts(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class _Called(Fields):
    INERT = frozenset({"parsed_arguments"})  # OpenAI's client adds it to an answer

    name: str
    arguments: str


class _ToolCall(Fields):
    INERT = frozenset({"index"})

    type: Literal["function"] = "function"
    id: str
    function: _Called


_Parts = Annotated[list[Annotated[_Part, BeforeValidator(_as_part)]], items(0)]


class Message(Fields):
    INERT = frozenset({"annotations", "parsed"})  # of an answer that is sent back as it came

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[_Parts, BeforeValidator(_as_parts)] | None = None
    name: str | None = None
    refusal: str | None = None
    tool_calls: Annotated[list[_ToolCall], items(0)] | None = None
    tool_call_id: str | None = None
    audio: Lacked = None
    function_call: Lacked = None


class Function(Fields):
    name: Name
    description: str | None = None
    parameters: Json | None = None
    strict: bool = False


class Tool(Fields):
    type: Literal["function"]
    function: Function

    def for_template(self) -> Json:
        return self.model_dump(exclude_none=True, exclude={"function": {"strict"}})


def conversation_of(messages: list[Message], template: str, takes_images: bool) -> list[Json]:
    """`template` is the source. It cannot treat a role or a key that it does not name."""
    parts = (part for message in messages for part in message.content or ())
    if (count := sum(part.type == "image_url" for part in parts)) > _MOST_IMAGES:
        raise invalid("messages", f"got {count} images, expected at most {_MOST_IMAGES}")
    return [
        _turn_of(each, f"messages[{at}]", template, takes_images)
        for at, each in enumerate(messages)
    ]


def _turn_of(message: Message, param: str, template: str, takes_images: bool) -> Json:
    role = message.role
    for name, owner in [
        ("tool_calls", "assistant"),
        ("refusal", "assistant"),
        ("tool_call_id", "tool"),
    ]:
        if getattr(message, name) and role != owner:
            raise invalid(
                f"{param}.{name}", f"it is only for the role {owner}", "unknown_parameter"
            )
    if message.content is None and not (message.tool_calls or message.refusal):
        raise invalid(f"{param}.content", "it is required", "missing_required_parameter")
    if role == "tool" and message.tool_call_id is None:
        raise invalid(f"{param}.tool_call_id", "it is required", "missing_required_parameter")
    if role == "developer" and not any(f"{mark}developer{mark}" in template for mark in "'\""):
        role = "system"
    content: Any = [
        part.for_template(f"{param}.content[{at}]", takes_images)
        for at, part in enumerate(message.content or ())
    ]
    if all(part["type"] == "text" for part in content):
        content = "".join(part["text"] for part in content) + (message.refusal or "")
    turn: Json = {"role": role, "content": content}
    turn |= message.model_dump(include={"name", "tool_call_id"}, exclude_none=True)
    if message.tool_calls:
        if "tool_calls" not in template:
            raise unsupported(f"{param}.tool_calls", "the model's chat template would drop them")
        turn["tool_calls"] = [
            _call_of(call, f"{param}.tool_calls[{at}].function.arguments")
            for at, call in enumerate(message.tool_calls)
        ]
    return turn


def _call_of(call: _ToolCall, param: str) -> Json:
    """Templates take the arguments as an object, and would quote their text."""
    try:
        arguments = pydantic_core.from_json(call.function.arguments or "{}")
    except ValueError as error:
        raise invalid(param, f"it is not JSON: {error}") from error
    function = {"name": call.function.name, "arguments": arguments}
    return {"type": "function", "id": call.id, "function": function}
