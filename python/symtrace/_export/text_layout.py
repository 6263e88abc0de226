"""How an embedder with a chat template lays out a text, as sentence-transformers does it."""

import itertools
from typing import Any
from unittest import mock

from symtrace._export.recipe import Unsupported

_PROMPT, _TEXT = "Mark0kraM", "Mark1kraM"
_AWKWARD = [" a\n", 'b"\\ <é>\t{{ c }}', "UPPER  lower\n\nd"]


def _rendered(model: Any, text: str, prompt: str | None) -> str | None:
    """What the template hands to the tokenizer first. None if it refuses the messages."""
    kind = type(model[0].tokenizer)
    with mock.patch.object(kind, "__call__", autospec=True, side_effect=kind.__call__) as tokenize:
        try:
            model.preprocess([text], prompt=prompt)
        except Exception:  # a template is a program, and may fail in any way
            return None
    return str(tokenize.call_args_list[0].args[1][0])


def _around(rendered: str | None, *marks: str) -> list[str] | None:
    parts, rest = [], rendered or ""
    for mark in marks:
        if rest.count(mark) != 1:
            return None
        part, _, rest = rest.partition(mark)
        parts.append(part)
    return [*parts, rest]


def _ending(model: Any, limit: int | None) -> list[int]:
    """The tokens that are put back at the end of a text that was cut."""
    if limit is None or model[0].tokenizer.model_max_length != limit:
        return []
    backwards = [
        model.preprocess([word * limit])["input_ids"][0].tolist()[::-1] for word in ("a ", "7,;")
    ]
    shared = itertools.takewhile(lambda pair: pair[0] == pair[1], zip(*backwards, strict=False))
    return [token for token, _ in shared][::-1]


def layout_of(model: Any, limit: int | None) -> dict[str, Any]:
    plain = _around(_rendered(model, _TEXT, None), _TEXT)
    prompted = _around(_rendered(model, _TEXT, _PROMPT), _PROMPT, _TEXT)
    if plain is None:
        raise Unsupported("its chat template does not show a user's text once, as it is")
    trims = _rendered(model, f" {_TEXT}\t", None) == _TEXT.join(plain)
    for one in _AWKWARD:
        shown = one.strip() if trims else one
        if _rendered(model, one, None) != shown.join(plain):
            raise Unsupported(f"its chat template does more than put a text around {one!r}")
        if prompted and _rendered(model, one, one) != shown.join(prompted):
            prompted = None
    return {"plain": plain, "prompted": prompted, "trims": trims, "ending": _ending(model, limit)}
