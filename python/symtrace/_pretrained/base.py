"""What every task shares: the library, and the four methods of which a task offers one or two."""

import functools
import itertools
import json
import numbers
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from symtrace import _native
from symtrace._errors import Error, InputError
from symtrace._library import Library
from symtrace._model import Model, model_on

LIBRARY = "model.so"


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
        self._handle, self._opening, self._folder = handle, opening, opening.folder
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
        """Those of encode, rank, classify and generate that this model has."""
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


def as_list(inputs: Any, is_one: Callable[[Any], bool], what: str) -> tuple[list[Any], bool]:
    """Also says whether `inputs` was a single one, whose result is then given bare."""
    if is_one(inputs):
        return [inputs], True
    if isinstance(inputs, str | bytes | Mapping | os.PathLike) or not isinstance(inputs, Iterable):
        raise InputError(f"got a {type(inputs).__name__}, expected {what} or a list of them")
    items = list(inputs)
    for index, item in enumerate(items):
        if not is_one(item):
            raise InputError(f"input {index}: got a {type(item).__name__}, expected {what}")
    return items, False


def check_count(name: str, value: Any, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name}: got {value!r}, expected an int of at least {least}")


def runs_of_equals(
    items: Iterable[Any], key: Callable[[Any], Hashable], size: int
) -> Iterator[list[Any]]:
    """Batches of neighbours with one key. No more than a batch is taken from `items` at a time."""
    check_count("batch_size", size)
    for _, run in itertools.groupby(items, key):
        while batch := list(itertools.islice(run, size)):
            yield batch


def named(classes: Iterable[tuple[int, str, float]]) -> dict[str, float]:
    """From each class's number, name and probability. A name that is taken gets the number too."""
    found: dict[str, float] = {}
    for number, name, probability in classes:
        while name in found:
            name = f"{name} ({number})"
        found[name] = probability
    return found


def by_label(labels: Sequence[str], probabilities: Any, top_k: int | None) -> dict[str, float]:
    """The most probable first."""
    if top_k is not None:
        check_count("top_k", top_k)
    classes = zip(range(len(labels)), labels, probabilities.tolist(), strict=True)
    return named(sorted(classes, key=lambda each: -each[2])[:top_k])
