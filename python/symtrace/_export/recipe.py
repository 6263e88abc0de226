"""What a task gives to the exporter: its programs, its description, and how to check them."""

import dataclasses
import traceback
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch

from symtrace._errors import CompileError
from symtrace._export.flags import Flags

Sizes = dict[str, int]


class Unsupported(CompileError):
    """A valid model, which has something that symtrace lacks."""

    status = 3


def cause_of(error: BaseException) -> str:
    """One line: what an exception says, and the last place outside PyTorch that it left."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if "torch" not in Path(frame.filename).parts]
    place = f"at {Path(own[-1].filename).name}:{own[-1].lineno}: " if own else ""
    reason = str(error).strip().partition("\n")[0][:400]
    return f"{place}{type(error).__name__}: {reason}"


class Array(NamedTuple):
    dtype: torch.dtype
    shape: Sequence[int | str]
    """A name stands for a size that varies."""
    values: range = range(1)
    """Of the example's integers, which `symtrace verify` takes for the valid ones."""


def integers(*shape: int | str) -> Array:
    return Array(torch.int64, shape)


def tokens(*shape: int | str) -> Array:
    return Array(torch.int64, shape, range(3, 10))


def mask(*shape: int | str) -> Array:
    return Array(torch.int64, shape, range(1, 2))


def floats(*shape: int | str) -> Array:
    return Array(torch.float32, shape)


@dataclasses.dataclass
class Program:
    model: torch.nn.Module
    """It holds the weights that `function` uses."""
    function: Callable[..., Any]
    inputs: dict[str, Array | list[Array] | str]
    """A name stands for an int that is a size."""
    example: Sizes
    needed: list[Sizes]
    """The library must take all of these. One that a guard refuses is exported as well."""
    limits: dict[str, int | None] = dataclasses.field(default_factory=dict)
    specialized: Sizes = dataclasses.field(default_factory=dict)


class Check(NamedTuple):
    label: str
    run: Callable[[Any], tuple[Any, Any]]
    """Takes the exported model. Gives its numbers, and those of the original."""
    are_logits: bool = False
    suits_lossy: bool = True
    """False for one that compares choices, which a lossy build may rightly make otherwise."""
    rehearse: Callable[[], Any] = lambda: None
    """Does the original's part ahead, so that its weights and the library's need not both be in
    memory."""


class Call(NamedTuple):
    """Of a program, to calibrate on."""

    program: str
    arguments: Sequence[Any]
    """Arrays and ints, nested as its inputs are."""
    left_out: str = ""
    """An input that symtracec makes for itself."""


class Sampler(NamedTuple):
    """An uncalibrated build, which writes text quickly."""

    model: Any
    cache_bytes: int
    advance: Callable[[float], Any]


class Feeder(NamedTuple):
    """How a task's inputs become calls to calibrate on."""

    medium: Literal["lines", "passages", "images", "recordings"]
    calls: Callable[[list[Any], Callable[[], Sampler]], Iterable[Call]]
    """Takes the user's inputs, and adds made ones where those are too few."""
    check: Callable[[str, list[Any]], Check]
    """For some others of the user's inputs."""


@dataclasses.dataclass
class Recipe:
    programs: dict[str, Program]
    description: dict[str, Any]
    checks: list[Check]
    files: dict[str, str] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)
    when_lossy: Callable[[Flags], dict[str, Any]] = lambda _: {}
    """Gives the parts of the description that a lossy build has otherwise."""
    lossy_checks: list[Check] = dataclasses.field(default_factory=list)
    feeder: Feeder | None = None


BATCHES = (1, 2, 3, 32)


def lengths(most: int | None) -> list[int]:
    """Those at which a guard is likely to turn: the small, the round and the last."""
    most = most or 4096
    round_ones = (2**power + step for power in range(6, 13) for step in (-1, 0, 1))
    return sorted(
        {each for each in (*range(1, 40), *round_ones, most - 1, most) if 0 < each <= most}
    )


def logarithms(probabilities: Any) -> Any:
    """Probabilities as logits, so that the small ones are compared too."""
    return torch.as_tensor(probabilities, dtype=torch.float64).clamp_min(1e-30).log()


class Reader(NamedTuple):
    """How an encoder gets its input."""

    description: dict[str, Any]
    program: Program
    """Its function gives the encoder's keyword arguments."""
    samples: dict[str, list[Any]]
    original: Callable[[Any], dict[str, Any]]
    """The same arguments for one sample, from the model's own preprocessor."""
