"""Checks the fields of a request. Null means absent, and an unknown field is refused."""

import reprlib
from typing import Annotated, Any, ClassVar, TypeVar

import pydantic
import pydantic_core
from pydantic import AfterValidator, BeforeValidator, Field

from symtrace._serve.refusals import Refusal, invalid

_CODES = {
    "too_short": "empty_array",
    "too_long": "array_above_max_length",
    "string_too_short": "empty_string",
    "string_too_long": "string_above_max_length",
    "literal_error": "unsupported_value",
}
_BOUNDS = {"greater_than_equal": "below_min_value", "less_than_equal": "above_max_value"}

Name = Annotated[str, Field(pattern=r"^[a-zA-Z0-9_-]{1,64}$")]
Text = Annotated[str, Field(min_length=1)]
ONE_OR_MORE = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)


def items(least: int = 1, most: int | None = None) -> Any:
    """The bounds of a list, of which only the first fault is looked for."""
    return Field(min_length=least, max_length=most, fail_fast=True)


def _lacked(_: Any) -> None:
    raise pydantic_core.PydanticCustomError("unsupported_parameter", "this server lacks that")


Lacked = Annotated[Any, AfterValidator(_lacked)]
"""A field of the protocol that would change the answer."""


class Fields(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    INERT: ClassVar[frozenset[str]] = frozenset()
    """Fields that change no answer, such as those for billing."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {key: at for key, at in given.items() if at is not None and key not in cls.INERT}


_Kind = TypeVar("_Kind", bound=Fields)


def fields_in(body: bytes) -> dict[str, Any]:
    try:
        fields = pydantic_core.from_json(body.removeprefix(b"\xef\xbb\xbf"), allow_inf_nan=False)
    except ValueError as error:
        raise Refusal(f"the body is not JSON in UTF-8: {error}", code="invalid_json") from error
    if not isinstance(fields, dict):
        raise Refusal("the body is not a JSON object", code="invalid_type")
    return fields


def read(kind: type[_Kind], fields: dict[str, Any]) -> _Kind:
    try:
        return kind.model_validate(fields)
    except pydantic.ValidationError as error:
        raise _refusal_of(error.errors(include_url=False)[0]) from error


def _refusal_of(fault: pydantic_core.ErrorDetails) -> Refusal:
    steps = (f"[{at}]" if isinstance(at, int) else f".{at:.100}" for at in fault["loc"])
    param = "".join(steps).removeprefix(".").removesuffix(".[key]")
    kind, given = fault["type"], fault["input"]
    if kind == "missing":
        return invalid(param, "it is required", "missing_required_parameter")
    if kind == "extra_forbidden":
        return invalid(param, "there is no such field", "unknown_parameter")
    if kind.startswith("unsupported"):
        return invalid(param, fault["msg"], kind)
    code = _CODES.get(kind, "invalid_type" if kind.endswith("_type") else "invalid_value")
    if kind in _BOUNDS:
        is_whole = all(isinstance(bound, int) for bound in [given, *fault["ctx"].values()])
        code = f"{'integer' if is_whole else 'decimal'}_{_BOUNDS[kind]}"
    reason = "Input should be an object" if kind == "model_type" else fault["msg"]
    return invalid(param, f"got {reprlib.repr(given)}; {reason[0].lower()}{reason[1:]}", code)


def not_supported(reason: str) -> Exception:
    """For a validator to raise."""
    return pydantic_core.PydanticCustomError("unsupported_value", "{reason}", {"reason": reason})
