"""Checks the types of the options of `generate`. The engine checks their ranges."""

import difflib
import hashlib
import numbers
import os
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np

from symtrace._errors import InputError
from symtrace._pretrained.base import check_count

_MOST_INT64, _MOST_INT32 = 2**63 - 1, 2**31 - 1


def _refuse(name: str, value: Any, expected: str) -> NoReturn:
    raise InputError(f"{name}: got {value!r}, expected {expected}")


def _count(least: int) -> Callable[[str, Any], int]:
    def convert(name: str, value: Any) -> int:
        check_count(name, value, least)
        return min(int(value), _MOST_INT64)

    return convert


def _seed(name: str, value: Any) -> int:
    check_count(name, value, least=0)
    if (seed := int(value)) <= _MOST_INT64:
        return seed
    return int.from_bytes(hashlib.sha256(hex(seed).encode()).digest()[:8], "little") >> 1


def _number(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real):
        _refuse(name, value, "a number")
    try:
        return float(value)
    except OverflowError:
        raise InputError(f"{name}: got an int that does not fit in a float") from None


def _seconds(name: str, value: Any) -> float:
    if not (seconds := _number(name, value)) > 0:
        _refuse(name, value, "a number of seconds above 0")
    return seconds


def _switch(name: str, value: Any) -> bool:
    if not (isinstance(value, numbers.Integral | np.bool_) and value in (0, 1)):
        _refuse(name, value, "True or False")
    return bool(value)


def _early_stopping(name: str, value: Any) -> bool | str:
    if isinstance(value, str) and value != "never":
        _refuse(name, value, "True, False or 'never'")
    return value if isinstance(value, str) else _switch(name, value)


def _text(name: str, value: Any) -> str:
    if not isinstance(value, str) or (name.endswith("language") and "\0" in value):
        _refuse(name, value, "a string")
    return value


def _path(name: str, value: Any) -> bytes:
    if not isinstance(value, str | os.PathLike) or b"\0" in os.fsencode(value):
        _refuse(name, value, "the path of a folder")
    return os.fsencode(os.path.expanduser(value))


def _stops(name: str, value: Any) -> list[str]:
    stops = [value] if isinstance(value, str) else value
    if not (isinstance(stops, list | tuple) and all(isinstance(at, str) and at for at in stops)):
        _refuse(name, value, "a list of strings that are not empty")
    return list(stops)


def _biases(name: str, value: Any) -> dict[int, float]:
    if not (isinstance(value, Mapping) and all(map(is_token, value))):
        _refuse(name, value, "a dict from token ids to numbers")
    return {int(token): _number(name, bias) for token, bias in value.items()}


def is_token(value: Any) -> bool:
    is_int = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    return is_int and abs(int(value)) <= _MOST_INT32


_CONVERSIONS: dict[str, Callable[[str, Any], Any]] = {
    **dict.fromkeys(["max_new_tokens", "top_k", "logprobs"], _count(0)),
    **dict.fromkeys(["num_beams", "num_return_sequences", "batch_size"], _count(1)),
    **dict.fromkeys(["temperature", "top_p", "min_p", "length_penalty"], _number),
    **dict.fromkeys(["repetition_penalty", "presence_penalty", "frequency_penalty"], _number),
    **dict.fromkeys(["do_sample", "drafts", "translate", "timestamps"], _switch),
    **dict.fromkeys(["stream", "tokens", "details", "chat", "writes_long"], _switch),
    **dict.fromkeys(["language", "prompt", "source_language", "target_language"], _text),
    "adapter": _path,
    "seed": _seed,
    "timeout": _seconds,
    "early_stopping": _early_stopping,
    "stop": _stops,
    "logit_bias": _biases,
}


def checked(**options: Any) -> dict[str, Any]:
    """Those that are not None, as the binding takes them."""
    given = ((name, value) for name, value in options.items() if value is not None)
    return {name: _CONVERSIONS[name](name, value) for name, value in given}


def unknown_option(name: str, otherwise: str = "") -> InputError:
    """`otherwise` ends the message if no option has a name like it."""
    near = [] if name in _CONVERSIONS else difflib.get_close_matches(name, _CONVERSIONS, 1)
    hint = f"; did you mean {near[0]}?" if near else otherwise
    return InputError(f"generate has no option {name!r} for this model{hint}")
