"""The exceptions."""


class Error(RuntimeError):
    """A model could not be loaded or run."""

    __module__ = "symtrace"


class InputError(Error):
    """The model refused a call. It is unchanged, and can be called again."""

    __module__ = "symtrace"


class Cancelled(Error):
    """The call was stopped. The message says whether the model needs `reset()` first."""

    __module__ = "symtrace"


class TimedOut(Cancelled):
    """The call ran past the model's timeout."""

    __module__ = "symtrace"


class CompileError(Error):
    """symtracec refused a model or its flags, or failed."""

    __module__ = "symtrace"

    status = 2
    """The exit code of symtracec for such a fault."""
