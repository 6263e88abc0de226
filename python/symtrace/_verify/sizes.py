"""Draws the sizes at which `symtrace verify` tries a model, from the ranges in its manifest."""

import ast
import operator
import random
from collections.abc import Callable, Iterator
from typing import Any

from symtrace._errors import Error

Sizes = dict[str, Any]

_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
    "min": min,
    "max": max,
}
_NO_REAL_LIMIT = 2**22  # a maximum above it only keeps a size within some type
_SEARCH = 64  # how far from a wanted size to look for one that the model's checks admit


def evaluate(scalar: Any, sizes: Sizes) -> Any:
    """`scalar` is a number, or an expression from the manifest."""

    def value(node: ast.AST) -> Any:
        match node:
            case ast.Constant(number):
                return number
            case ast.Name(name):
                return sizes[name]
            case ast.UnaryOp(operation, operand):
                return _FUNCTIONS[type(operation)](value(operand))
            case ast.BinOp(left, operation, right):
                return _FUNCTIONS[type(operation)](value(left), value(right))
            case ast.Call(ast.Name(name), arguments):
                return _FUNCTIONS[name](*map(value, arguments))
        raise KeyError(node)

    if not isinstance(scalar, str) or scalar in sizes:
        return sizes.get(scalar, scalar)
    try:
        return value(ast.parse(scalar, mode="eval").body)
    except (KeyError, SyntaxError) as error:
        raise Error(f"cannot evaluate the size {scalar!r}") from error


def draw(
    symbols: list[dict[str, Any]],
    admits: Callable[[Sizes], bool],
    count: int,
    seed: int,
    largest: int,
) -> Iterator[Sizes]:
    """The example, then each size alone at its edges, all at their least, and random ones."""
    example = {each["name"]: each["example"] for each in symbols}
    ranges = {}
    for each in symbols:
        if isinstance(each["example"], int):
            low = min(each["example"], 0) if each["min"] is None else each["min"]
            is_open = each["max"] is None or each["max"] > _NO_REAL_LIMIT
            high = max(8 * each["example"], 100) if is_open else each["max"]
            ranges[each["name"]] = low, max(low, min(high, largest))

    def nearest(name: str, start: int, step: int) -> Sizes | None:
        low, high = ranges[name]
        values = (start + step * distance for distance in range(_SEARCH))
        tried = (example | {name: value} for value in values if low <= value <= high)
        return next(filter(admits, tried), None)

    def random_sizes() -> Sizes:
        """Near the example, since all the maxima at once may not fit in memory."""
        return example | {
            name: generator.randint(low, max(low, min(high, max(4 * example[name], low + 20))))
            for name, (low, high) in ranges.items()
        }

    generator = random.Random(seed)
    wanted: list[Sizes | None] = [example]
    for name, (low, high) in ranges.items():
        wanted += [nearest(name, low, 1), nearest(name, low + 1, 1), nearest(name, high, -1)]
    least = example | {name: max(low, min(1, high)) for name, (low, high) in ranges.items()}
    wanted.append(least if admits(least) else None)
    for _ in range(count):
        wanted.append(next(filter(admits, (random_sizes() for _ in range(_SEARCH))), None))
    unique = {tuple(sizes.items()): sizes for sizes in wanted if sizes is not None}
    yield from unique.values()
