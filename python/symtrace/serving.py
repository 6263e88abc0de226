"""The application of `symtrace serve`, for a Ray cluster that is running already."""

from collections.abc import Mapping
from typing import Any

from symtrace._errors import InputError
from symtrace._serve.deployment import deployment_of
from symtrace._serve.settings import settings_of

__all__ = ["application"]


def application(args: Mapping[str, Any]) -> Any:
    """A builder for Ray Serve, whose `args` are the command's flags, as in {"folder": "/models/a"}.

    Every node that may run a replica needs the folder at that path. `threads` is 1 by default.
    """
    if "folder" not in args:
        raise InputError("the application needs the argument folder")
    # Ray's command line gives each value as a string.
    given: dict[str, Any] = {
        key: int(value) if key not in ("folder", "name") and str(value).isdecimal() else value
        for key, value in args.items()
    }
    settings = settings_of(**given)
    settings = settings._replace(threads=settings.threads or 1)
    return deployment_of(settings, settings.load)
