"""Lays out a conversation with the model's own template."""

import datetime
import json
from collections.abc import Mapping
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.sandbox

from symtrace._errors import InputError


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

    def render(self, messages: Any) -> str:
        for index, message in enumerate(messages):
            if "role" not in message or not message.keys() & {"content", "tool_calls"}:
                raise InputError(
                    f"message {index}: got the keys {list(message)}, expected role and content"
                )
        try:
            return self._template.render(
                self._variables, messages=messages, add_generation_prompt=True
            )
        except (jinja2.TemplateError, TypeError) as error:
            raise InputError(f"the model's chat template refuses the messages: {error}") from error
