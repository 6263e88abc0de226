"""Tells a text's content from its calls of tools, piece by piece. A grammar has shaped the text."""

import re
import secrets
import string
from collections.abc import Iterable, Iterator

from symtrace._pretrained.streams import Completion
from symtrace._serve.calls import Json
from symtrace._serve.tool_format import Phrase, ToolFormat, text_of

_SPACE = " \n"


def _new_id() -> str:
    """Mistral's templates refuse any other shape."""
    return "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(9))


class _JsonEnd:
    """Finds where an object ends."""

    def __init__(self) -> None:
        self._depth, self._is_quoted, self._is_escaped = 0, False, False

    def find_in(self, text: str) -> int | None:
        for at, letter in enumerate(text):
            if self._is_quoted:
                self._is_quoted = self._is_escaped or letter != '"'
                self._is_escaped = letter == "\\" and not self._is_escaped
                continue
            self._is_quoted = letter == '"'
            self._depth += (letter == "{") - (letter == "}")
            if letter == "}" and not self._depth:
                return at + 1
        return None


class CallReader:
    def __init__(self, form: ToolFormat, names: Iterable[str], follows_text: bool) -> None:
        """Unless calls may follow text, a text that begins otherwise is all content."""
        self._form, self._follows_text = form, follows_text
        self._names = "|".join(map(re.escape, names))
        self._held, self._has_content = "", False
        self._head: re.Pattern[str] | None = None  # of the next call, once calls have begun
        self._end: _JsonEnd | None = None  # within the arguments
        self.count = 0

    def deltas_of(self, piece: Completion) -> Iterator[Json]:
        """In the shape of a stream's."""
        if self._head is None and self._form.trigger in piece.tokens:
            self._held, self._head = self._held.rstrip(_SPACE), self._head_after(self._form.opening)
            yield from self._content(len(self._held))
        self._held += piece.text
        if self._head is None:
            yield from self._until_trigger(is_last=piece.finish_reason is not None)
        while self._head is not None and self._held and (delta := self._next_delta(self._head)):
            yield {"tool_calls": [{"index": self.count - 1} | delta]}

    def _head_after(self, phrase: Phrase | None) -> re.Pattern[str]:
        lead, middle = text_of(phrase or []).lstrip(), text_of(self._form.middle)
        return re.compile(rf"{re.escape(lead)}({self._names}){re.escape(middle)}(?=\{{)")

    def _content(self, length: int) -> Iterator[Json]:
        text, self._held = self._held[:length], self._held[length:]
        if text:
            self._has_content = True
            yield {"content": text}

    def _until_trigger(self, is_last: bool) -> Iterator[Json]:
        """It holds back what may begin the trigger, and the space before that."""
        if self._has_content and not self._follows_text:
            yield from self._content(len(self._held))
            return
        trigger = self._form.trigger if isinstance(self._form.trigger, str) else ""
        held = self._held
        first = len(held) - len(held.lstrip(_SPACE))
        places = range(first, len(held) + 1) if self._follows_text else [first]
        begun = (
            at for at in places if trigger and trigger.startswith(held[at : at + len(trigger)])
        )
        start = next(begun, len(held))
        if trigger and held.startswith(trigger, start):
            yield from self._content(len(held[:start].rstrip(_SPACE)))
            self._held = held[start + len(trigger) :]
            self._head = self._head_after(self._form.opening)
        else:
            yield from self._content(len(held if is_last else held[:start].rstrip(_SPACE)))

    def _next_delta(self, head: re.Pattern[str]) -> Json | None:
        if self._end is None:
            if not (found := head.search(self._held)):
                return None
            self._held, self._end = self._held[found.end() :], _JsonEnd()
            self.count += 1
            function = {"name": found[1], "arguments": ""}
            return {"id": _new_id(), "type": "function", "function": function}
        if (end := self._end.find_in(self._held)) is not None:
            self._end, self._head = None, self._head_after(self._form.between)
        arguments = self._held[:end]
        self._held = self._held[len(arguments) :]
        return {"function": {"arguments": arguments}}
