"""Lays out a conversation with the model's own template."""

import datetime
import inspect
import json
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.meta
import jinja2.nodes
import jinja2.sandbox

from symtrace._errors import InputError
from symtrace._pretrained.options import unknown_option

_MARK = "THE_MESSAGE_GOES_ON_HERE"
_LISTS = ("tools", "documents")  # transformers passes these two to every template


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


def _environment(now: Callable[[str], str]) -> jinja2.Environment:
    """The template comes with the model, so it gets no more than a sandbox."""
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True,
        lstrip_blocks=True,
        extensions=[_GenerationTag, "jinja2.ext.loopcontrols"],
    )
    environment.filters["tojson"] = _to_json
    environment.globals["raise_exception"] = _refuse
    environment.globals["strftime_now"] = now
    return environment


def _now(form: str) -> str:
    return datetime.datetime.now().strftime(form)


class Chat:
    """A model's templates. Most have one."""

    def __init__(self, settings: dict[str, Any], now: Callable[[str], str] = _now) -> None:
        self._environment, self._special_tokens = _environment(now), settings["special_tokens"]
        self._sources = settings.get("templates", {}) | {"default": settings["template"]}
        self._takes_parts = settings.get("takes_parts", False)
        self._compiled: dict[str, tuple[jinja2.Template, set[str]]] = {}

    def template_for(self, variables: dict[str, Any]) -> "Template":
        """Chooses as transformers does. It refuses a variable that the template would not read."""
        variables = {"tools": None, "documents": None} | variables
        name = variables.pop("chat_template", None)
        if name is None:
            has_own = variables["tools"] is not None and "tool_use" in self._sources
            name = "tool_use" if has_own else "default"
        if not isinstance(name, str) or name not in self._sources:
            raise InputError(
                f"chat_template: got {name!r}, expected one of {sorted(self._sources)}"
            )
        compiled, known = self._compile(name)
        for key in variables.keys() - known:
            if key not in _LISTS:
                own = known - self._special_tokens.keys() - {"add_generation_prompt"}
                its = f"; its chat template has {', '.join(sorted(own))}" if own else ""
                raise unknown_option(key, its)
            if variables[key]:
                raise InputError(f"{key}: the model's chat template has no place for {key}")
        for key in _LISTS:
            variables[key] = _as_dicts(key, variables[key])
        return Template(compiled, self._special_tokens | variables, self._takes_parts)

    def _compile(self, name: str) -> tuple[jinja2.Template, set[str]]:
        if name not in self._compiled:
            try:
                known = jinja2.meta.find_undeclared_variables(self.parse(name))
                compiled = self._environment.from_string(self._sources[name])
            except jinja2.TemplateError as error:
                raise InputError(f"the model's chat template is damaged: {error}") from error
            self._compiled[name] = compiled, known - {"messages"}
        return self._compiled[name]

    def parse(self, name: str) -> jinja2.nodes.Template:
        return self._environment.parse(self._sources[name])


def _as_dicts(name: str, items: Any) -> list[Any] | None:
    if items is None:
        return None
    if name == "tools" and isinstance(items, list | tuple):
        items = [_schema_of(item) if inspect.isroutine(item) else item for item in items]
    if not (isinstance(items, list | tuple) and all(isinstance(at, Mapping) for at in items)):
        raise InputError(f"{name}: got {items!r:.80}, expected a list of dicts")
    return list(items)


def _schema_of(function: Any) -> Any:
    try:
        from transformers.utils import get_json_schema

        return get_json_schema(function)
    except Exception as error:  # its own errors have no common class
        raise InputError(
            f"tools: transformers cannot describe {function.__name__}, so give a dict: {error}"
        ) from error


class Template:
    """With the values of its variables."""

    def __init__(
        self, compiled: jinja2.Template, variables: dict[str, Any], takes_parts: bool
    ) -> None:
        self._compiled, self._variables, self._takes_parts = compiled, variables, takes_parts

    def render(self, messages: Any, continues: bool) -> str:
        """Ends within the last message if that `continues`, and else opens the assistant's turn."""
        for index, message in enumerate(messages):
            if "role" not in message or not message.keys() & {"content", "tool_calls"}:
                raise InputError(
                    f"message {index}: got the keys {list(message)}, expected role and content"
                )
        messages = list(map(_with_parts, messages)) if self._takes_parts else messages
        if not continues:
            return self._fill(messages, add_generation_prompt=True)
        *earlier, last = messages
        marked = [*earlier, {**last, "content": _marked(last.get("content"))}]
        text, mark, rest = self._fill(marked, add_generation_prompt=False).rpartition(_MARK)
        if not mark:
            raise InputError("the model's chat template drops the message that is to be continued")
        # A template that trims the space after the mark would have trimmed the message.
        return text if rest.startswith(" ") else text.rstrip()

    def _fill(self, messages: Any, **defaults: Any) -> str:
        try:
            return self._compiled.render(defaults | self._variables, messages=messages)
        except Exception as error:  # a template is a program, and may fail in any way
            raise InputError(f"the model's chat template refuses the messages: {error}") from error


def _with_parts(message: Mapping[str, Any]) -> Mapping[str, Any]:
    if not isinstance(content := message.get("content"), str):
        return message
    return {**message, "content": [{"type": "text", "text": content}]}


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
