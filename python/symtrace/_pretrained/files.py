"""The file of an image or a recording: a path, its bytes, or an open file."""

import contextlib
import io
import os
from collections.abc import Iterator
from typing import Any, BinaryIO


def is_file(value: Any) -> bool:
    return isinstance(value, str | os.PathLike | bytes | bytearray | memoryview | io.IOBase)


def name_of(source: Any) -> str:
    """For a message, with the space before it."""
    return f" '{source}'" if isinstance(source, str | os.PathLike) else ""


@contextlib.contextmanager
def opened(source: Any) -> Iterator[BinaryIO]:
    """It can seek, even if `source` is a pipe."""
    if isinstance(source, str | os.PathLike):
        with open(source, "rb") as file:
            yield file if file.seekable() else io.BytesIO(file.read())
    else:
        yield io.BytesIO(source.read() if isinstance(source, io.IOBase) else source)
