"""Compares the buffer of one step with the original's value, though the plan has rearranged it.

The buffer may have its axes in another order, only the rows that are needed, or the columns of
several products side by side.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

_MOST_ROWS = 256
# Two arrays that have nothing to do with one another are farther apart than this.
UNRELATED = 0.6


def _relative(gap: Any, like: Any) -> float:
    return float(np.linalg.norm(gap) / max(float(np.linalg.norm(like)), 1e-30))


def _finite(values: Any) -> Any:
    """A mask's huge numbers would drown the rest. Both sides get the same stand-ins."""
    values = np.nan_to_num(values.astype(np.float64), nan=-1e3, posinf=1e30, neginf=-1e30)
    return np.where(np.abs(values) < 1e20, values, np.sign(values))


def _as_rows(expected: Any, columns: int) -> Iterator[Any]:
    if expected.size % columns == 0:
        yield expected.reshape(-1, columns)
    for axis in range(expected.ndim - 1):
        moved = np.moveaxis(expected, axis, -1)
        if moved.shape[-1] == columns:  # channels last
            yield moved.reshape(-1, columns)
    if expected.ndim == 4 and expected.shape[1] * expected.shape[3] == columns:  # heads, joined
        yield expected.swapaxes(1, 2).reshape(-1, columns)


def _row_error(rows: Any, expected: Any) -> float:
    """Each of some rows is held against the nearest that the original has."""
    some = rows[:: -(-len(rows) // _MOST_ROWS)]
    nearest = expected[((expected**2).sum(axis=1) - 2 * some @ expected.T).argmin(axis=1)]
    return _relative(some - nearest, np.maximum(np.abs(some), np.abs(nearest)))


def error_of(buffer: Any, expected: Any) -> float | None:
    """The relative error of `buffer`, a matrix. None if it cannot be told to be that value."""
    if not buffer.size or not expected.size:
        return None
    buffer, expected = _finite(buffer), _finite(expected if expected.ndim else expected[None])
    columns, width = buffer.shape[1], expected.shape[-1]
    errors = []
    if columns >= 4:  # a shorter row has a near one by chance
        errors += [_row_error(buffer, rows) for rows in _as_rows(expected, columns)]
    by_rows = min(errors, default=UNRELATED)
    if buffer.size == expected.size:
        ours, theirs = (np.sort(each, axis=None) for each in (buffer, expected))
        return max(_relative(ours - theirs, theirs), by_rows if by_rows < UNRELATED / 6 else 0)
    if 4 <= width < columns:
        starts = {*range(0, columns - width + 1, width), *range(columns - width, -1, -width)}
        rows = expected.reshape(-1, width)
        by_rows = min(by_rows, *(_row_error(buffer[:, at : at + width], rows) for at in starts))
    return by_rows if by_rows < UNRELATED else None
