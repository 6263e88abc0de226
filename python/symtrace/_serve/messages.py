"""OpenAI's messages and tools, and what a chat template gets for them."""

from typing import Annotated, Any, Literal

import pydantic_core
from pydantic import BeforeValidator

from symtrace._serve.calls import Json
from symtrace._serve.fields import Fields, Lacked, Name, items
from symtrace._serve.refusals import invalid, unsupported


class _Part(Fields):
    INERT = frozenset({"prompt_cache_breakpoint", "cache_control"})

    type: Literal["text"]
    text: str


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


def conversation_of(messages: list[Message], template: str) -> list[Json]:
    """`template` is the source. It cannot treat a role or a key that it does not name."""
    return [_turn_of(each, f"messages[{at}]", template) for at, each in enumerate(messages)]


def _turn_of(message: Message, param: str, template: str) -> Json:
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
    content = "".join(part.text for part in message.content or ()) + (message.refusal or "")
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
