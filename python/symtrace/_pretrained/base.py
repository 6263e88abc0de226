"""What every task shares: the library, and the methods of which a task offers one or two."""

import functools
import json
import numbers
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from symtrace import _native
from symtrace._errors import Error, InputError
from symtrace._library import Library
from symtrace._model import Model, model_on

LIBRARY = "model.so"
_MOST_IN_A_PART, _MOST_BYTES_IN_A_PART = 8, 1 << 26


class Opening(NamedTuple):
    """The arguments of `pretrained`."""

    folder: Path
    threads: int | None = None
    check: bool = True
    cache_bytes: int | None = None


class Pretrained:
    """A compiled model with its tokenizer or preprocessor. Any number of threads may call it."""

    __module__ = "symtrace"

    def __init__(self, handle: _native.Pretrained, opening: Opening) -> None:
        self._handle, self._opening = handle, opening
        self.task = handle.task()
        self.description: dict[str, Any] = json.loads(handle.description())
        self._prepare()

    def _prepare(self) -> None:
        """Reads what the task needs from the folder."""

    def __reduce__(self) -> tuple[Any, ...]:
        """By path, so that processes share the mapped weights."""
        from symtrace._pretrained import pretrained

        return pretrained, tuple(self._opening)

    def __repr__(self) -> str:
        return f"<symtrace.Pretrained: {self.task}, from {self.description.get('source')}>"

    @functools.cached_property
    def library(self) -> Model:
        """The folder's model.so. It shares the weights, and has a workspace of its own."""
        threads = self._opening.threads or 0
        return model_on(Library(_native.Session(self._handle, threads), (threads, 0, 0)))

    @property
    def methods(self) -> list[str]:
        """The names of those below that run this model."""
        return [self._handle.method()]

    def encode(self, inputs: Any, /, *args: Any, **options: Any) -> Any:
        """Gives a float32 array with a row for each text or image."""
        self._refuse("encode")

    def rank(self, query: str, passages: Any, /, *args: Any, **options: Any) -> Any:
        """Gives a float32 array with a score for each passage."""
        self._refuse("rank")

    def classify(self, inputs: Any, /, *args: Any, **options: Any) -> Any:
        """Gives the labels of each input, with their probabilities."""
        self._refuse("classify")

    def generate(self, inputs: Any, /, *args: Any, **options: Any) -> Any:
        """Gives the text that follows a prompt, or that translates or transcribes the input."""
        self._refuse("generate")

    def answer(self, question: Any, context: Any, *args: Any, **options: Any) -> Any:
        """Gives the stretch of the context that answers the question."""
        self._refuse("answer")

    def depth(self, images: Any, /, *args: Any, **options: Any) -> Any:
        """Gives float32[height, width] for each image."""
        self._refuse("depth")

    def segment(self, images: Any, /, *args: Any, **options: Any) -> Any:
        """Gives int32[height, width] for each image: the number of each pixel's class."""
        self._refuse("segment")

    def tokenize(self, texts: Any, /, *, special_tokens: bool = True) -> Any:
        """The ids of all the tokens of a text, or a list of those for each text."""
        given, is_one = as_list(texts, is_text, "a string")
        ids = _native.tokenize_texts(self._handle, given, bool(special_tokens)).tokens()
        return ids[0] if is_one else ids

    def detokenize(self, ids: Any, /, *, special_tokens: bool = False) -> str:
        """The text of a list of ids."""
        given = ids.tolist() if hasattr(ids, "tolist") else ids
        if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
            raise InputError(f"got a {type(ids).__name__}, expected a list of ids")
        given = list(given)
        for place, token in enumerate(given):
            if not isinstance(token, int | numbers.Integral) or abs(int(token)) >> 31:
                raise InputError(f"token {place}: got {token!r}, expected the id of a token")
        return _native.detokenize(self._handle, given, bool(special_tokens)).texts()[0]

    def attach(self, sentence_transformer: Any) -> Any:
        """Makes a SentenceTransformer of the same model compute with this library."""
        self._refuse("attach")

    def _refuse(self, method: str) -> NoReturn:
        raise Error(f"a model for {self.task} has no {method}; it has {' and '.join(self.methods)}")

    @functools.cached_property
    def _programs(self) -> dict[str, list[Model]]:
        programs = self.description["programs"].items()
        return {program: list(map(self.library.entry, names)) for program, names in programs}

    def _run(self, program: str, *args: Any) -> Any:
        """Sizes that the guards of one export refuse have an entry point of their own."""
        refusals = []
        for entry in self._programs[program]:
            try:
                return entry(*args)
            except InputError as refusal:
                refusals.append(refusal)
        raise refusals[0]


def is_text(value: Any) -> bool:
    return isinstance(value, str)


def as_list(inputs: Any, is_one: Callable[[Any], bool], what: str) -> tuple[list[Any], bool]:
    """Also says whether `inputs` was a single one, whose result is then given bare."""
    if is_one(inputs):
        return [inputs], True
    if type(inputs) is not list and (
        isinstance(inputs, str | bytes | Mapping | os.PathLike) or not isinstance(inputs, Iterable)
    ):
        raise InputError(f"got a {type(inputs).__name__}, expected {what} or a list of them")
    items = list(inputs)
    for index, item in enumerate(items):
        if not is_one(item):
            raise InputError(f"input {index}: got a {type(item).__name__}, expected {what}")
    return items, False


def check_count(name: str, value: Any, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name}: got {value!r}, expected an int of at least {least}")


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _check_option(name: str, value: Any) -> None:
    if name in ("batch_size", "top_k", "max_answer_tokens", "stride"):
        check_count(name, value, least=int(name != "stride"))
    elif name == "labels" and not (isinstance(value, list) and value and all(map(is_text, value))):
        raise InputError(f"labels: got {value!r:.80}, expected a list of one or more strings")
    elif name in ("prompt", "prompt_name", "hypothesis_template") and not is_text(value):
        raise InputError(f"{name}: got a {type(value).__name__}, expected a string")
    elif name == "prompt_name" and "\0" in value:
        raise InputError(f"prompt_name: got {value!r}, expected a name with no zero byte")
    elif name in ("truncate", "multi_label") and not isinstance(value, bool):
        raise InputError(f"{name}: got {value!r}, expected True or False")
    elif name == "threshold" and not (isinstance(value, numbers.Real) and 0 <= float(value) <= 1):
        raise InputError(f"threshold: got {value!r}, expected a number from 0 to 1")
    elif name == "timeout" and not (_is_number(value) and value > 0):
        raise InputError(f"timeout: got {value!r}, expected a positive number of seconds or None")


def checked(**options: Any) -> dict[str, Any]:
    """The options of a task that reads its input once, as the engine takes them."""
    if isinstance(labels := options.get("labels"), Iterable) and not is_text(labels):
        options["labels"] = list(labels)
    for name, value in options.items():
        if value is not None:
            _check_option(name, value)
    return options


def in_parts(
    arrays: Iterable[Any], options: dict[str, Any]
) -> Iterator[tuple[list[Any], dict[str, Any]]]:
    """Decoded inputs, as many at a time as take little memory. There is at least one part.

    Each comes with its options, whose timeout is what is left of it.
    """
    deadline = options.get("timeout") and time.monotonic() + options["timeout"]
    most = options.get("batch_size") or _MOST_IN_A_PART

    def left() -> dict[str, Any]:
        return options | {"timeout": deadline and max(deadline - time.monotonic(), 1e-9)}

    part: list[Any] = []
    size = 0
    for array in arrays:
        if len(part) == most or size > _MOST_BYTES_IN_A_PART:
            yield part, left()
            part, size = [], 0
        part.append(array)
        size += array.nbytes
    yield part, left()
