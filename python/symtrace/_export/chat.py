"""Stores a model's chat templates, and for callers without Jinja a layout that gives the same text.

The layout is the text between each two roles. It is read off a few renderings, and then held
against the template on every short order of roles and on awkward contents.
"""

import datetime
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import jinja2.nodes

from symtrace._errors import InputError
from symtrace._pretrained.chat import Chat

# "continued" is a last message of the assistant that goes on. Only "end" follows it.
_ROLES = ("system", "user", "assistant", "continued")
_USUAL = {
    *(("start", "system"), ("start", "user"), ("system", "user")),
    *(("user", "assistant"), ("assistant", "user"), ("user", "answer")),
    *(("user", "continued"), ("continued", "end")),
}
_DATE = "\ue000"  # stands before and after the format of a date
_STRIPS = {None: "", "newlines": "\n", "spaces": None}
_AWKWARD = [
    *(" a ", "\na\n", "\n\n a \n\n", " \na\n ", "\ta\t", "\r\na\r\n", "\xa0a\u3000", "\x1fa\x85"),
    *("a\nb", "a\n\nb", "a\r\nb", "a  b", "UPPER lower", "<b>&\"'\\", "{{ a }}%s", "é東京🙂"),
    *('{"a": [1]}', "0", "a.", "long " * 2000),
]
_BLANK = ["", " ", "\n"]

Talk = Sequence[tuple[str, str]]


class _NoLayout(Exception):
    pass


def describe(tokenizer: Any, of_processor: Any = None) -> dict[str, Any] | None:
    """The templates of a processor take each message as a list of parts."""
    templates = of_processor or tokenizer.chat_template
    if not templates or (isinstance(templates, dict) and "default" not in templates):
        return None
    special = {name: str(token) for name, token in tokenizer.special_tokens_map.items()}
    default = templates["default"] if isinstance(templates, dict) else templates
    settings = {"template": default, "special_tokens": special}
    settings |= {"takes_parts": True} if of_processor else {}
    if isinstance(templates, dict):
        settings["templates"] = {name: at for name, at in templates.items() if name != "default"}
    try:
        return settings | {"layout": _Layout(settings).proved()}
    except (_NoLayout, InputError) as refusal:
        return settings | {"layout_refusal": str(refusal)}


def _orders(longest: int) -> Iterator[tuple[str, ...]]:
    for count in range(1, longest + 1):
        for earlier in itertools.product(_ROLES[:-1], repeat=count - 1):
            yield from ((*earlier, last) for last in _ROLES)


def _pairs(roles: Sequence[str]) -> list[tuple[str, str]]:
    last = "end" if roles[-1] == "continued" else "answer"
    return list(itertools.pairwise(["start", *roles, last]))


def _marked(roles: Sequence[str], around: str = "") -> Talk:
    return [(role, f"{around}Mark{at}kraM{around}") for at, role in enumerate(roles)]


class _Layout:
    def __init__(self, settings: dict[str, Any]) -> None:
        self._chat = Chat(settings, now=lambda form: f"{_DATE}{form}{_DATE}")
        self._template = self._chat.template_for({})
        self._on_one_day = Chat(settings, now=_one_day).template_for({})
        self._joints: dict[tuple[str, str], dict[str, Any]] = {}

    def proved(self) -> dict[str, Any]:
        for roles in sorted(_orders(4), key=lambda each: not set(_pairs(each)) <= _USUAL):
            if not set(_pairs(roles)) <= self._joints.keys():
                self._learn(roles)
        if not {("start", "user"), ("user", "answer")} <= self._joints.keys():
            raise _NoLayout("it does not show a user's message once, as it is")
        # What a template does with two users in a row, or a late system message, is often odd.
        learnt = self._joints
        for dropped in [None, set(), {"continued"}, {"system"}, {"continued", "system"}]:
            self._joints = {
                pair: joint
                for pair, joint in learnt.items()
                if dropped is None or (pair in _USUAL and dropped.isdisjoint(pair))
            }
            if (fault := self._fault()) is None:
                break
        else:
            raise _NoLayout(f"it does more than put a text around each message, as for {fault}")
        joints = [{"before": a, "after": b} | joint for (a, b), joint in self._joints.items()]
        return {"joints": joints, "roles": {role: self._limits_of(role) for role in _ROLES}}

    def _by_jinja(self, talk: Talk, template: Any) -> str | None:
        messages = [
            {"role": "assistant" if role == "continued" else role, "content": content}
            for role, content in talk
        ]
        try:
            return str(template.render(messages, continues=talk[-1][0] == "continued"))
        except InputError:
            return None

    def _by_layout(self, talk: Talk) -> str:
        """As the engine does it."""
        joints = [self._joints[pair] for pair in _pairs([role for role, _ in talk])]
        text = _dated(joints[0]["parts"])
        for (_, content), (before, after) in zip(talk, itertools.pairwise(joints), strict=True):
            content = content.lstrip(_STRIPS[before["trims_after"]])
            text += content.rstrip(_STRIPS[after["trims_before"]]) + _dated(after["parts"])
        return text

    def _learn(self, roles: Sequence[str]) -> None:
        talk = _marked(roles)
        rest, texts = self._by_jinja(talk, self._template) or "", []
        for _, mark in talk:
            if rest.count(mark) != 1:
                return
            text, _, rest = rest.partition(mark)
            texts.append(text)
        for at, (pair, text) in enumerate(zip(_pairs(roles), [*texts, rest], strict=True)):
            if pair not in self._joints:
                self._joints[pair] = {
                    "parts": text.split(_DATE),
                    "trims_before": self._trimming(talk, at - 1, "{content}{space}"),
                    "trims_after": self._trimming(talk, at, "{space}{content}"),
                }

    def _trimming(self, talk: Talk, at: int, padded: str) -> str | None:
        """What the template takes from one end of a message."""
        if at not in range(len(talk)):
            return None
        role, content = talk[at]
        for kind, space in [("spaces", "\t"), ("newlines", "\n")]:
            other = [
                *talk[:at],
                (role, padded.format(content=content, space=space)),
                *talk[at + 1 :],
            ]
            if self._by_jinja(other, self._template) == self._by_jinja(talk, self._template):
                return kind
        return None

    def _holds(self, talk: Talk) -> bool:
        return self._by_layout(talk) == self._by_jinja(talk, self._on_one_day)

    def _known(self, longest: int) -> Iterator[tuple[str, ...]]:
        turns = ("user", "assistant") * 9
        long = [(*first, *turns, "user") for first in [(), ("system",)]]
        orders = itertools.chain(_orders(longest), long)
        return (roles for roles in orders if set(_pairs(roles)) <= self._joints.keys())

    def _places_of(self, role: str, content: str) -> Iterator[Talk]:
        """Usual conversations, in which one message of that role has the content."""
        usual = [roles for roles in self._known(4) if set(_pairs(roles)) <= _USUAL]
        for roles in [each for each in usual if len(each) <= 4]:
            for at in (at for at, each in enumerate(roles) if each == role):
                talk = list(_marked(roles))
                talk[at] = role, content
                yield talk

    def _fault(self) -> str | None:
        for roles in self._known(5):
            if not all(self._holds(_marked(roles, around)) for around in ("", "\n \n")):
                return "the roles " + ", ".join(roles).replace("continued", "assistant")
        for role, content in itertools.product(_ROLES, _AWKWARD):
            if not all(map(self._holds, self._places_of(role, content))):
                return f"the content {content[:20]!r}"
        return None

    def _limits_of(self, role: str) -> dict[str, Any]:
        """A template can look in a message only for the strings that it holds itself."""

        def takes(*contents: str) -> bool:
            talks = (talk for content in contents for talk in self._places_of(role, content))
            return all(map(self._holds, talks))

        tree = self._chat.parse("default")
        texts = sorted(_strings_in(tree), key=lambda text: (len(text), text))
        ends = _strings_given_to("endswith", tree)
        starts = _strings_given_to("startswith", tree)
        reserved: list[str] = []
        for text in texts:
            tried = [text, f"a{text}b", *(f"{text}a{end}" for end in ends if text in starts)]
            if not any(each in text for each in reserved) and not takes(*tried):
                reserved.append(text)
        return {"takes_blank": takes(*_BLANK), "reserved": reserved}


def _strings_in(node: jinja2.nodes.Node) -> set[str]:
    values = (each.value for each in node.find_all(jinja2.nodes.Const))
    return {value for value in values if isinstance(value, str) and value.strip()}


def _strings_given_to(method: str, tree: jinja2.nodes.Node) -> set[str]:
    calls = (
        at for at in tree.find_all(jinja2.nodes.Call) if getattr(at.node, "attr", "") == method
    )
    return {text for call in calls for text in _strings_in(call)}


def _one_day(form: str) -> str:
    return datetime.datetime(2031, 11, 27, 13, 45, 56).strftime(form)


def _dated(parts: list[str]) -> str:
    return "".join(_one_day(part) if at % 2 else part for at, part in enumerate(parts))
