"""Lays out a conversation with the model's own template."""

import datetime
import json
from collections.abc import Mapping
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.sandbox

from symtrace._errors import InputError

_MARK = "THE_MESSAGE_GOES_ON_HERE"


def is_conversation(value: Any) -> bool:
    return (
        isinstance(value, list | tuple)
        and len(value) > 0
        and all(isinstance(message, Mapping) for message in value)
    )


class _GenerationTag(jinja2.ext.Extension):
    """Templates mark the assistant's words with it, for training. It changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Any) -> Any:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


class Chat:
    def __init__(self, settings: dict[str, Any]) -> None:
        # The template comes with the model, so it gets no more than a sandbox.
        environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=[_GenerationTag, "jinja2.ext.loopcontrols"],
        )
        environment.filters["tojson"] = _to_json
        environment.globals["raise_exception"] = _refuse
        environment.globals["strftime_now"] = lambda form: datetime.datetime.now().strftime(form)
        self._template = environment.from_string(settings["template"])
        self._variables = settings["special_tokens"] | {"tools": None, "documents": None}

    def render(self, messages: Any, continues: bool) -> str:
        """Ends within the last message if that `continues`, and else opens the assistant's turn."""
        for index, message in enumerate(messages):
            if "role" not in message or not message.keys() & {"content", "tool_calls"}:
                raise InputError(
                    f"message {index}: got the keys {list(message)}, expected role and content"
                )
        if not continues:
            return self._fill(messages, add_generation_prompt=True)
        *earlier, last = messages
        marked = [*earlier, {**last, "content": _marked(last.get("content"))}]
        text, mark, rest = self._fill(marked, add_generation_prompt=False).rpartition(_MARK)
        if not mark:
            raise InputError("the model's chat template drops the message that is to be continued")
        # A template that trims the space after the mark would have trimmed the message.
        return text if rest.startswith(" ") else text.rstrip()

    def _fill(self, messages: Any, **variables: Any) -> str:
        try:
            return self._template.render(self._variables, messages=messages, **variables)
        except Exception as error:  # a template is a program, and may fail in any way
            raise InputError(f"the model's chat template refuses the messages: {error}") from error


def _marked(content: Any) -> Any:
    """`content` is a string or a list of parts. The mark goes at the end of its text."""
    if isinstance(content, str):
        return f"{content}{_MARK} "
    parts = list(content) if isinstance(content, list | tuple) else []
    for index, part in reversed(list(enumerate(parts))):
        if isinstance(part, Mapping) and "text" in part:
            parts[index] = {**part, "text": _marked(part["text"])}
            return parts
    raise InputError(
        "the last message has no text to continue; continue_final_message=False opens a new turn"
    )
