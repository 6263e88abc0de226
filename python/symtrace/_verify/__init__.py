"""Compares a library with the export or the ONNX file that it was compiled from."""

import collections
import copy
import math
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from symtrace._errors import Error, InputError
from symtrace._model import Model
from symtrace._verify.compare import TOLERANCE, difference, lossy_difference
from symtrace._verify.inputs import read_calls
from symtrace._verify.layers import blame
from symtrace._verify.sizes import Sizes, draw, evaluate

if TYPE_CHECKING:
    from symtrace._verify.exports import Export
    from symtrace._verify.onnx_files import OnnxFile

_USUAL_COSINE = 0.99
_DIVERGENCE_PER_COSINE = 10  # 0.1 nats at the usual cosine
_MOST_LISTED = 6
_NO_STEPS = (
    "no layer can be compared: they lie in a loop, on a GPU, or in an older symtracec's library"
)


def _original(path: str, model: Model, ports: list[Any], seed: int) -> "Export | OnnxFile":
    try:
        with open(path, "rb") as file:
            is_onnx = file.read(1) == b"\x08"  # the tag of its version
        if is_onnx:
            from symtrace._verify.onnx_files import OnnxFile

            return OnnxFile(path, ports, seed)
        from symtrace._verify.exports import Export

        return Export(path, ports, bool(model.manifest["state"]), seed)
    except ModuleNotFoundError as error:
        extra = "onnx" if is_onnx else "export"
        raise Error(
            f"verifying needs the package {error.name}: pip install 'symtrace[{extra}]'"
        ) from error
    except OSError as error:
        raise Error(f"cannot read {path!r}: {error.strerror}") from error


def _label(sizes: Sizes) -> str:
    return ", ".join(f"{symbol}={size}" for symbol, size in sizes.items())


class _Lossy(NamedTuple):
    least_cosine: float
    most_divergence: float


class _Trial:
    def __init__(
        self,
        original: "Export | OnnxFile",
        model: Model,
        entry: dict[str, Any],
        slack: float,
        lossy: _Lossy | None,
    ) -> None:
        self.original, self.model, self.ports = original, model, entry["inputs"]
        self.example_sizes = {each["name"]: each["example"] for each in entry["symbols"]}
        self.slack, self.lossy = slack, lossy
        # By the check that failed: each refusal's sizes, and its message.
        self.refused: dict[str, dict[str, str]] = collections.defaultdict(dict)
        self.restart()

    def restart(self) -> None:
        self.model.reset()
        self.original.restart()

    def inputs(self, sizes: Sizes, make: Any) -> list[Any]:
        def one(port: dict[str, Any], example: Any) -> Any:
            if port["kind"] == "tensor":
                return make(example, [evaluate(size, sizes) for size in port["shape"]])
            return evaluate(port["value"], sizes) if port["kind"] == "int" else example

        return list(map(one, self.ports, self.original.examples))

    def nested(self, inputs: list[Any]) -> Any:
        return self.original.nested(copy.deepcopy(inputs))

    def query(self, inputs: list[Any]) -> None:
        args, kwargs = self.original.nested(inputs)
        self.model.query(*args, **kwargs)

    def admits(self, sizes: Sizes) -> bool:
        try:
            self.query(self.inputs(sizes, self.original.blank))
        except InputError as refusal:
            changed = dict(sizes.items() - self.example_sizes.items())
            label = _label({name: size for name, size in sizes.items() if name in changed})
            check = re.sub(r"\d+(?! of the export)", "", str(refusal))
            self.refused[check][label] = str(refusal)
            return False
        except (RuntimeError, ValueError):  # a negative size
            return False
        return True

    def run(self, inputs: list[Any]) -> tuple[str, str]:
        """Gives the outcome, and why."""
        ours, theirs = self.nested(inputs), self.nested(inputs)
        try:
            expected = self.original.run(*theirs)
        except Exception as error:
            self.restart()
            return "skip", f"{self.original.name} refuses it: {str(error).partition(chr(10))[0]}"
        try:
            actual = self.model(*ours[0], **ours[1])
        except InputError as error:
            self.restart()
            return "FAIL", f"the library refuses it: {error}"
        if self.lossy is not None:
            is_near, how_near = lossy_difference((actual, ours), (expected, theirs), *self.lossy)
            return "ok" if is_near else "FAIL", how_near
        why = difference((actual, ours), (expected, theirs), self.slack)
        return ("FAIL", why) if why else ("ok", "")

    def blame(self, inputs: list[Any]) -> list[str]:
        """Runs both again from their first state, and compares what each layer makes."""
        self.restart()
        args, kwargs = self.nested(inputs)
        steps = self.model._inspect(*args, **kwargs)
        if not steps:
            return [_NO_STEPS]
        lossy_limit = None if self.lossy is None else math.sqrt(2 - 2 * self.lossy.least_cosine)
        limits = {dtype: lossy_limit or each * self.slack for dtype, each in TOLERANCE.items()}
        layers = self.original.layers(copy.deepcopy(inputs))
        lines = blame(layers, steps, limits, lossy_limit is not None)
        known = {layer.name for layer in layers}
        for name, *_ in steps:
            if name not in known and self.original.is_operator(name):
                return [*lines, f"the library computes {name}, which the export lacks"]
        return lines


def _refusals(refused: dict[str, dict[str, str]]) -> Iterator[str]:
    for messages in refused.values():
        (first, why), *others = messages.items()
        yield f"refused {first or 'the sizes of the example'}: {why}"
        if others:
            more = len(others) - _MOST_LISTED
            listed = "; ".join(label for label, _ in others[:_MOST_LISTED])
            yield f"        likewise {listed}" + (f"; and {more} more" if more > 0 else "")


def verify_library(
    export: str,
    library: str,
    entry: str | None,
    count: int,
    seed: int,
    largest: int,
    slack: float,
    inputs: Sequence[str] = (),
    cosine: float | None = None,
    kl: float | None = None,
) -> bool:
    """Prints a line for each call. True if some agree and none differs."""
    if cosine is not None and not -1 <= cosine < 1:
        raise Error(f"--cosine {cosine}: expected a number from -1 to below 1")
    if kl is not None and not kl > 0:
        raise Error(f"--kl {kl}: expected a positive number of nats")
    model = Model(library)
    name = entry or model.entries[0]
    model = model.entry(name)
    description = model.manifest["entries"][model.entries.index(name)]
    original = _original(export, model, description["inputs"], seed)
    is_lossy = model.manifest.get("lossy") or original.is_lossy
    if cosine is None and (kl is not None or (is_lossy and slack == 1)):
        cosine = _USUAL_COSINE
    lossy = None if cosine is None else _Lossy(cosine, kl or _DIVERGENCE_PER_COSINE * (1 - cosine))
    trial = _Trial(original, model, description, slack, lossy)
    own = read_calls(inputs, trial.ports, original.examples, original.framework)
    for _, call in own:
        trial.query(call)
    made_up = (
        (_label(sizes) or "the static sizes", trial.inputs(sizes, original.like))
        for sizes in draw(description["symbols"], trial.admits, count, seed, largest)
    )
    outcomes, failed = [], None
    for label, call in own or made_up:
        outcome, why = trial.run(call)
        outcomes.append(outcome)
        if outcome == "FAIL" and failed is None and "library refuses" not in why:
            failed = label, call
        print(f"{outcome:<5}{label}{': ' if why else ''}{why}", flush=True)
    for line in _refusals(trial.refused):
        print(line)
    if failed is not None:
        print(f"at {failed[0]}:", *trial.blame(failed[1]), sep="\n  ")
    agree, differ, skipped = map(outcomes.count, ("ok", "FAIL", "skip"))
    refused = sum(map(len, trial.refused.values()))
    print(f"{agree} agree, {differ} differ, {skipped} skipped, {refused} refused")
    return agree > 0 and differ == 0
