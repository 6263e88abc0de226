"""Reads the texts, images and recordings that `--calibrate` names."""

import codecs
import csv
import io
import json
import random
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from symtrace._errors import Error
from symtrace._pretrained.images import read_image

_TEXTS = {".txt", ".text", ".md", ".rst", ".json", ".jsonl", ".ndjson", ".csv", ".tsv"}
_SOUNDS = {".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aif", ".aiff", ".au", ".caf"}
_MOST_FILES = {"lines": 1024, "passages": 1024, "images": 72, "recordings": 64}
_MOST_TEXT_BYTES = 16 << 20  # of all the files together, unless they are JSON
_LEAST_PASSAGE, _LONGEST_TEXT = 1000, 2000  # characters
_PIECE_SECONDS, _MOST_PIECES = 20, 64
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_TEXT_FIELDS = ["messages", "text", "sentence", "content"]


def _files(paths: list[Path], medium: str) -> list[Path]:
    """Of a folder, those whose endings suit the model and that are not hidden."""
    if medium == "images":
        endings = {end for end, kind in Image.registered_extensions().items() if kind in Image.OPEN}
    else:
        endings = _SOUNDS if medium == "recordings" else _TEXTS
    files: list[Path] = []
    for path in paths:
        inside = [
            file
            for file in sorted(path.rglob("*") if path.is_dir() else ())
            if file.suffix.lower() in endings
            and not any(part.startswith(".") for part in file.relative_to(path).parts)
            and file.is_file()
        ]
        if path.is_dir() and not inside:
            what = medium if medium in ("images", "recordings") else "files of text"
            raise Error(f"--calibrate: the folder '{path}' has no {what}, which this model reads")
        files += inside or [path]
    files = list({file.resolve(): file for file in files}.values())
    most = _MOST_FILES[medium]
    return random.Random(0).sample(files, most) if len(files) > most else files


def _decoded(file: Path, most: int) -> str:
    """Whole lines, of about the first `most` bytes, or all for -1."""
    with file.open("rb") as stream:
        data = stream.read(most)
        is_whole = not stream.read(1)
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), "utf-8-sig")
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(data, is_whole)
    except UnicodeDecodeError as error:
        raise ValueError(
            f"this model reads text, and byte {error.start} is not of UTF-8; save it as that"
        ) from error
    if "\0" in text:
        raise ValueError("this model reads text, and it has zero bytes; save it as UTF-8")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text if is_whole else text.rpartition("\n")[0] or text


def _is_conversation(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(at, dict) and "role" in at for at in value)


def _text_in(record: Any) -> Any:
    """A string, or a conversation."""
    if isinstance(record, dict):
        fields = {str(name).strip().lower(): value for name, value in record.items()}
        name = next((each for each in _TEXT_FIELDS if each in fields), None)
        if name is None and len(fields) != 1:
            raise ValueError(f"its fields are {', '.join(fields)[:200]}; call one of them text")
        record = fields[name or next(iter(fields))] or ""
    if not (isinstance(record, str) or _is_conversation(record)):
        raise ValueError(f"got {json.dumps(record)[:60]}, expected a text or a list of messages")
    return record


def _json_lines(text: str) -> Iterator[Any]:
    for number, line in enumerate(text.split("\n"), 1):
        try:
            yield from [json.loads(line)] if line.strip() else ()
        except ValueError as error:
            raise ValueError(f"line {number} is not JSON: {getattr(error, 'msg', '')}") from error


def _table(text: str, ending: str) -> Iterable[Any]:
    """Its first row names the columns. Excel parts them by a semicolon in much of the world."""
    header = text.lstrip("\n").partition("\n")[0]
    delimiter = "\t" if ending == ".tsv" else max(",;\t", key=header.count)
    csv.field_size_limit(_MOST_TEXT_BYTES)
    return csv.DictReader(io.StringIO(text.lstrip("\n")), delimiter=delimiter)


def _passages(lines: list[str]) -> Iterator[str]:
    passage = ""
    for line in lines:
        passage += line + "\n"
        if len(passage) >= _LEAST_PASSAGE:
            yield passage
            passage = ""
    yield passage


def _records(file: Path, medium: str, most: int) -> Iterable[Any]:
    ending = file.suffix.lower()
    text = _decoded(file, -1 if ending == ".json" else most)
    if ending == ".json":
        try:
            whole = json.loads(text)
        except ValueError:  # many files of JSON lines have this ending
            return _json_lines(text)
        return whole if isinstance(whole, list) and not _is_conversation(whole) else [whole]
    if ending in (".jsonl", ".ndjson"):
        return _json_lines(text)
    if ending in (".csv", ".tsv"):
        return _table(text, ending)
    lines = text.split("\n")
    return _passages(lines) if medium == "passages" else lines


def _texts(file: Path, medium: str, most: int) -> Iterator[Any]:
    for one in map(_text_in, _records(file, medium, most)):
        if not isinstance(one, str) and medium == "passages":
            yield from [one] if one else ()
            continue
        for text in [one] if isinstance(one, str) else (str(at.get("content", "")) for at in one):
            if len(text) > _LONGEST_TEXT:
                parts = textwrap.wrap(
                    text, _LONGEST_TEXT, expand_tabs=False, replace_whitespace=False
                )
            else:
                parts = [text]
            yield from filter(None, map(str.strip, parts))


def _all_texts(files: list[Path], medium: str) -> list[Any]:
    texts: dict[str, Any] = {}  # one that came twice might be calibrated on and also checked
    for file in files:
        try:
            found = list(_texts(file, medium, _MOST_TEXT_BYTES // len(files)))
        except (OSError, ValueError, csv.Error) as error:
            raise Error(f"--calibrate: cannot read '{file}': {error}") from error
        texts |= {json.dumps(one): one for one in found}
    if not texts:
        raise Error(f"--calibrate: '{files[0]}' has no text")
    return list(texts.values())


def _pieces(files: list[Path], settings: dict[str, Any]) -> Iterator[Any]:
    from symtrace._pretrained.audio import read_audio

    rate, share = settings["rate"], max(_MOST_PIECES // len(files), 1)
    longest = min(_PIECE_SECONDS * rate, settings.get("window_samples") or np.inf)
    for file in files:
        samples = read_audio(file, settings)
        if len(samples) < rate // 10:
            raise Error(f"--calibrate: the recording '{file}' is shorter than 0.1 s")
        pieces = np.array_split(samples, int(-(-len(samples) // longest)))
        yield from (piece.copy() for piece in pieces[:: -(-len(pieces) // share)])


def read(paths: list[Path], medium: str, description: dict[str, Any]) -> list[Any]:
    """Texts or conversations, the paths of images, or samples. Raises Error for a bad file."""
    if not (files := _files(paths, medium)):
        return []
    if medium == "recordings":
        return list(_pieces(files, description["audio"]))
    if medium == "images":
        return [file for file in files if read_image(file)]  # they are too large to keep
    return _all_texts(files, medium)
