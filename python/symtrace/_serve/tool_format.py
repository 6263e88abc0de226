"""How a model writes calls of tools, as read off its chat template, and a grammar for that."""

import json
import re
from typing import Any, NamedTuple

from symtrace._errors import InputError
from symtrace._pretrained.chat import Template
from symtrace._serve.calls import Json

PROBE_TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "probe_name",
            "description": "A tool.",
            "parameters": {
                "type": "object",
                "properties": {"probe_key": {"type": "string", "description": "A value."}},
                "required": ["probe_key"],
            },
        },
    }
]
_MARKS = re.compile(r'(probe_name|\{\s*"probe_key"\s*:\s*"probe_value"\s*\})')
_ANY = "/(?s:.*)/"

# Texts, and the ids of special tokens, which add nothing to a text.
Phrase = list[str | int]


class ToolFormat(NamedTuple):
    """Calls are: trigger, opening, NAME, middle, JSON, (between, NAME, middle, JSON)*, closing."""

    trigger: str | int
    is_tag: bool
    """Otherwise the trigger is the start of some JSON, and means a call only at a text's start."""
    opening: Phrase
    middle: Phrase
    between: Phrase | None
    """None if the template takes one call at a time."""
    closing: Phrase

    def rules(self, schemas: dict[str, str], otherwise: str | None, is_parallel: bool) -> str:
        """In llguidance's Lark. `otherwise` may come instead: a rule, or "" for any text."""
        trigger = _terms([self.trigger])
        is_token = isinstance(self.trigger, int)
        begun = f"/[ \\n]{{0,2}}/ {trigger}"
        rules = [f"begun: /[ \\n]{{1,2}}/? {trigger}" if is_token else f"begun: GO\nGO: {begun}"]
        if otherwise is None:
            rules += ["start: begun calls"]
        elif otherwise:
            rules += ["start: begun calls | other", f"other: {otherwise}"]
        elif is_token:
            rules = [f"start: TEXT | TEXT {trigger} calls", f"TEXT: {_ANY}"]
        elif self.is_tag:
            rules = ["start: TEXT | begun calls", f"begun[lazy]: TEXT {trigger}", f"TEXT: {_ANY}"]
        else:
            rules += ["start: TEXT | begun calls", f"TEXT: {_ANY} & ~(/[ \\n]*/ {trigger} {_ANY})"]
        more = f"({_terms(self.between)} call)*" if is_parallel and self.between is not None else ""
        rules += [f"calls: {_terms(self.opening)} call {more} {_terms(self.closing)}"]
        rules += ["call: " + " | ".join(f"call{at}" for at in range(len(schemas)))]
        for at, (name, schema) in enumerate(schemas.items()):
            rules += [f"call{at}: {_terms([name, *self.middle])} %json {schema}"]
        return "\n".join(rules)


def text_of(phrase: Phrase) -> str:
    return "".join(part for part in phrase if isinstance(part, str))


def _terms(phrase: Phrase) -> str:
    """Texts that adjoin are one term, since the lexer takes the longest and never goes back."""
    merged: Phrase = []
    for part in phrase:
        if isinstance(part, str) and merged and isinstance(merged[-1], str):
            merged[-1] += part
        elif part != "":
            merged.append(part)
    return " ".join(f"<[{at}]>" if isinstance(at, int) else json.dumps(at) for at in merged)


def format_of(model: Any, template: Template) -> ToolFormat | None:
    """`template` has the PROBE_TOOLS. None if it shows no call as a name and then JSON."""
    if (one := _texts_around(template, 1)) is None:
        return None
    opening, middle, closing = one
    two = _texts_around(template, 2)
    between = two[2] if two and two[:2] == one[:2] and two[3] == middle else None
    phrases = [
        _phrase_of(model, text) for text in (opening.lstrip(), middle, between or "", closing)
    ]
    ends = model.description["generation"]["end_ids"]
    if not phrases[0] or any(part in ends for phrase in phrases for part in phrase):
        return None
    first, *rest = phrases[0]
    tag = first if isinstance(first, int) else first.partition("{")[0].rstrip()
    is_tag = isinstance(tag, int) or any(map(str.isalpha, tag))
    if isinstance(first, str) and isinstance(tag, str) and is_tag:
        first, rest = tag, [first.removeprefix(tag), *rest]
    return ToolFormat(
        first, is_tag, rest, phrases[1], None if between is None else phrases[2], phrases[3]
    )


def _texts_around(template: Template, count: int) -> list[str] | None:
    """Those around the names and arguments of so many calls, in the place of an answer."""

    def rendered(answer: Json) -> str:
        question = {"role": "user", "content": "A question."}
        return template.render([question, {"role": "assistant"} | answer], continues=False)

    function = {"name": "probe_name", "arguments": {"probe_key": "probe_value"}}
    calls = [
        {"type": "function", "id": f"callid00{at}", "function": function} for at in range(count)
    ]
    try:
        before, _, after = rendered({"content": "probe_answer"}).partition("probe_answer")
        whole = rendered({"content": "", "tool_calls": calls})
    except InputError:
        return None
    before, after = before.rstrip(), after.lstrip()
    if not (whole.startswith(before) and whole.endswith(after)):
        return None
    parts = _MARKS.split(whole[len(before) : len(whole) - len(after)])
    are_names = [mark == "probe_name" for mark in parts[1::2]]
    return parts[::2] if are_names == [True, False] * count else None


def _phrase_of(model: Any, text: str) -> Phrase:
    phrase: Phrase = []
    for token in model.tokenize(text, special_tokens=False):
        spelled = "" if model.token_bytes(token) else model.detokenize([token], special_tokens=True)
        if spelled and spelled in text:
            before, _, text = text.partition(spelled)
            phrase += [before, token]
    return [part for part in [*phrase, text] if part != ""]
