"""Finds the layer at which a library parts from its original, from what each step made."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from symtrace._verify.matching import error_of
from symtrace._verify.values import as_numpy, type_name

Step = tuple[str, str, int, bytes]

_MOST_NAMED = 4


@dataclasses.dataclass(eq=False)
class Layer:
    """A node of the original's graph."""

    name: str
    operator: str
    path: str
    inputs: list["Layer"]
    values: list[Any]
    """Those of its results that are floats."""
    computes: bool = True
    has_weights: bool = False
    is_size: bool = False
    """A size says nothing of the values that it was taken from."""
    users: list["Layer"] = dataclasses.field(default_factory=list)

    def __post_init__(self) -> None:
        for each in self.inputs:
            each.users.append(self)

    def __repr__(self) -> str:
        return f"{self.path or self.name} ({self.operator})"


def _buffer(dtype: str, columns: int, data: bytes) -> Any:
    if dtype == "bf16":
        widened = np.frombuffer(data, np.uint16).astype(np.uint32) << 16
        return widened.view(np.float32).reshape(-1, columns)
    return np.frombuffer(data, f"float{dtype[1:]}").reshape(-1, columns)


def _forms(layer: Layer, depth: int = 3) -> Iterator[Layer]:
    """A merged product takes over the bias and the factor that follow it."""
    yield layer
    if depth and len(layer.users) == 1:
        yield from _forms(layer.users[0], depth - 1)


def _errors(layers: list[Layer], steps: list[Step]) -> dict[Layer, float]:
    """A layer may take several steps, of which the one that ends it is the nearest."""
    by_name = {layer.name: layer for layer in layers}
    errors: dict[Layer, float] = {}
    for name, dtype, columns, data in steps:
        if not data or (own := by_name.get(name)) is None or not own.values:
            continue
        buffer = _buffer(dtype, columns, data)
        merged = {own: [own]}
        if own.values[0].ndim and columns > own.values[0].shape[-1] and own.inputs:
            products = [each for each in own.inputs[0].users if each.operator == own.operator]
            if len(products) > 1:
                merged = {each: list(_forms(each)) for each in products}
        for layer, forms in merged.items():
            found = [error_of(buffer, as_numpy(value)) for form in forms for value in form.values]
            if known := [each for each in (*found, errors.get(layer)) if each is not None]:
                errors[layer] = min(known)
    return errors


class _Findings:
    def __init__(
        self, layers: list[Layer], errors: dict[Layer, float], limits: dict[Layer, float]
    ) -> None:
        self.order = {layer: index for index, layer in enumerate(layers)}
        # A step may hold only a part of its layer's work. What follows it then agrees all the same.
        after: dict[Layer, float] = {}
        self.errors = dict(errors)
        for layer in reversed(layers):
            later = [self.errors.get(each, after[each]) for each in layer.users if not each.is_size]
            after[layer] = max((each for each in later if each >= 0), default=-1)
            if layer in errors and 0 <= after[layer] < min(errors[layer] / 10, limits[layer]):
                del self.errors[layer]

    def work_of(self, last: Layer) -> tuple[list[Layer], float]:
        """The layers since those that were compared before `last`, and the worst error of those."""
        found, queue, before = {last}, [last], 0.0
        while queue:
            for layer in queue.pop().inputs:
                if layer in self.errors:
                    before = max(before, self.errors[layer])
                elif layer.computes and layer not in found and not layer.is_size:
                    found.add(layer)
                    queue.append(layer)
        return sorted(found, key=self.order.__getitem__), before

    def name(self, last: Layer) -> str:
        """A fused step does the work of several layers. The first with weights stands for them."""
        work = [layer for layer in self.work_of(last)[0] if layer.computes] or [last]
        chief = next((layer for layer in work if layer.has_weights), work[-1])
        paths = dict.fromkeys(layer.path for layer in work)
        others = [path for path in paths if path not in ("", chief.path)]
        fused = f", computed together with {', '.join(others[-_MOST_NAMED:])}" if others else ""
        return f"{chief}{fused}"


def blame(
    layers: list[Layer], steps: list[Step], limits: dict[str, float], is_lossy: bool
) -> list[str]:
    """The last of `layers` stands for the outputs. `limits` has the error of each type."""
    errors = _errors(layers, steps)
    own_limits = {layer: limits[type_name(layer.values[0])] for layer in errors if layer.values}
    # In a lossy build nothing agrees closely, so only the fall in the error tells a false alarm.
    agreeing = dict.fromkeys(own_limits, math.inf) if is_lossy else own_limits
    found = _Findings(layers, {layer: errors[layer] for layer in own_limits}, agreeing)
    compared = sorted(found.errors, key=found.order.__getitem__)
    lines = []
    # A result may be out by more than its tolerance in a few elements, and not yet in its norm.
    for share in (1, 0.1):
        if wrong := [
            layer for layer in compared if found.errors[layer] > share * own_limits[layer]
        ]:
            first = wrong[0]
            lines.append(f"the first layer that diverges is {found.name(first)}")
            lines.append(
                f"its error is {found.errors[first]:.1e}; "
                f"that of its inputs is {found.work_of(first)[1]:.1e}"
            )
            break
    else:
        last = found.name(layers[-1])
        lines.append(f"{len(compared)} layers agree; what is left after them is {last}")
    if is_lossy:
        added = {layer: found.errors[layer] - found.work_of(layer)[1] for layer in compared}
        for layer in sorted(added, key=lambda each: -added[each])[:_MOST_NAMED]:
            lines.append(f"an error of {added[layer]:.1e} is added by {found.name(layer)}")
    return lines
