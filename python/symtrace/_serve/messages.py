"""OpenAI's messages and tools, and what a chat template gets for them."""

import contextlib
import io
from typing import Annotated, Any, Literal

import pydantic_core
from pydantic import BeforeValidator

from symtrace._errors import InputError
from symtrace._serve.calls import Json
from symtrace._serve.fields import Fields, Lacked, Name, items
from symtrace._serve.refusals import blaming, invalid, unsupported

# Of a request, which holds them all decoded.
_MOST_IMAGES, _MOST_PIXELS = 16, 1 << 26


class _Images:
    def __init__(self) -> None:
        self._count = self._pixels = 0

    def decoded(self, url: str) -> Any:
        """Only from the request's own bytes: a client must not name files, or other machines."""
        from PIL import Image

        from symtrace._pretrained.images import rgb_of
        from symtrace._pretrained.pictures import from_url

        data = from_url(url)
        with contextlib.suppress(Exception), Image.open(io.BytesIO(data)) as header:  # named below
            self._pixels += header.width * header.height
        self._count += 1
        if self._count > _MOST_IMAGES or self._pixels > _MOST_PIXELS:
            raise InputError(
                f"a request may have {_MOST_IMAGES} images, of {_MOST_PIXELS} pixels in all"
            )
        return rgb_of(data)


class _Image(Fields):
    INERT = frozenset({"detail"})  # the model's own processor chooses the size

    url: str


class _Part(Fields):
    INERT = frozenset({"prompt_cache_breakpoint", "cache_control"})

    type: Literal["text", "image_url"]
    text: str | None = None
    image_url: _Image | None = None

    def for_template(self, param: str, images: _Images | None) -> Json:
        if self.type == "image_url" and images is None:
            raise unsupported(f"{param}.type", "this model reads no images")
        if (self.text is None, self.image_url is None) != (
            self.type != "text",
            self.type == "text",
        ):
            raise invalid(f"{param}.{self.type}", "a part of this type has it, and nothing else")
        if self.image_url is None or images is None:
            return {"type": "text", "text": self.text}
        with blaming(f"{param}.image_url.url"):
            return {"type": "image", "image": images.decoded(self.image_url.url)}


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
    images = _Images() if takes_images else None
    return [_turn_of(each, f"messages[{at}]", template, images) for at, each in enumerate(messages)]


def _turn_of(message: Message, param: str, template: str, images: _Images | None) -> Json:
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
        part.for_template(f"{param}.content[{at}]", images)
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
