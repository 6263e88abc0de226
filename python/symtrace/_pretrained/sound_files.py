"""Decodes a file of sound. One that was piped, cut off or joined may state a wrong length."""

import io
import re
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

import soundfile

from symtrace._pretrained.files import opened

_BLOCK = 1 << 16  # samples
_CHUNK_NAME = re.compile(rb"[A-Za-z_][\w ]{3}")
_TAG = re.compile(rb"ID3|TAG|APETAGEX")
_MP3_START = re.compile(rb"\xff[\xe0-\xff]|ID3")
_OGG_START = b"OggS\0\2"
_SLACK = 2048  # bytes that a writer may leave after the samples


class _Forward(soundfile.SoundFile):  # type: ignore[misc]
    """soundfile seeks after each read, which fails in a FLAC that does not state its length."""

    def seekable(self) -> bool:
        return False


def blocks_of(source: Any) -> Iterator[tuple[Any, int]]:
    """Gives f32[samples, channels] and their rate, until the file ends."""
    with opened(source) as given, _Forward(stream := _with_length(given)) as file:
        while len(block := file.read(_BLOCK, "float32", always_2d=True)):
            yield block, file.samplerate
        if _has_more(stream, file.format):
            raise ValueError(
                f"this {file.format} holds more than its header says, as when files are joined or "
                "it was written to a pipe; save it again"
            )


def _has_more(stream: BinaryIO, form: str) -> bool:
    """libsndfile stops at the end of the first of joined files, and guesses an MP3's length."""
    if form == "MP3":
        rest = stream.read()
        return len(rest) > stream.tell() // 100 and bool(_MP3_START.match(rest))
    stream.seek(0)
    return form == "OGG" and stream.read().count(_OGG_START) > 1


def _with_length(stream: BinaryIO) -> BinaryIO:
    """The samples of a WAV reach to the file's end, unless another chunk or a tag follows them."""
    end = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    is_wave = (head := stream.read(12)).startswith(b"RIFF") and head.endswith(b"WAVE")
    while is_wave and len(header := stream.read(8)) == 8:
        (name, size), start = struct.unpack("<4sI", header), stream.tell()
        if name == b"data":
            if size and end - start - size <= _SLACK:
                break
            # Not every writer pads an odd size.
            if any(_is_chunk(stream, start + size + pad, end) for pad in (0, size % 2)):
                break
            stream.seek(0)
            whole = bytearray(stream.read())
            struct.pack_into("<I", whole, start - 4, min(end - start, 2**32 - 1))
            return io.BytesIO(whole)
        stream.seek(size + size % 2, io.SEEK_CUR)
    stream.seek(0)
    return stream


def _is_chunk(stream: BinaryIO, at: int, end: int) -> bool:
    stream.seek(at)
    header = stream.read(8)
    fits = at + 8 + int.from_bytes(header[4:], "little") <= end
    return bool(_TAG.match(header) or (_CHUNK_NAME.match(header) and fits))
