"""Errors, in OpenAI's shape."""

import contextlib
import logging
import re
from collections.abc import Iterator, Mapping
from typing import Any

from symtrace._errors import InputError

_TOO_LONG = re.compile(r"\d tokens, expected at most|bytes of cache|s of audio, expected at most")


class Refusal(Exception):
    def __init__(
        self,
        message: str,
        param: str | None = None,
        code: str | None = "invalid_value",
        status: int = 400,
    ) -> None:
        super().__init__(message)
        self.param, self.code, self.status = param, code, status

    def body(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        kind = "rate_limit_error" if self.status == 429 else kind
        error = {"message": str(self), "type": kind, "param": self.param, "code": self.code}
        return {"error": error}


def invalid(param: str, reason: str, code: str = "invalid_value") -> Refusal:
    return Refusal(f"{param}: {reason}", param, code)


def unsupported(param: str, reason: str) -> Refusal:
    return invalid(param, reason, "unsupported_value")


def too_long(param: str, reason: str) -> Refusal:
    return invalid(param, reason, "context_length_exceeded")


@contextlib.contextmanager
def blaming(param: str, options: Mapping[str, str] | None = None) -> Iterator[None]:
    """What the engine refuses is the fault of `param`, unless it begins with one of `options`.

    Those map the engine's names to the request's.
    """
    try:
        yield
    except InputError as error:
        option, _, reason = str(error).partition(": ")
        if option.startswith("adapter '"):  # a client must not see its path
            logging.getLogger(__name__).error("%s", error)
            raise Refusal("this model's adapter cannot be read", "model", None, 500) from error
        if options and option in options:
            raise invalid(options[option], reason) from error
        raise (too_long if _TOO_LONG.search(str(error)) else invalid)(param, str(error)) from error
