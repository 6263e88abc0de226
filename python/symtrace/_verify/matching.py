"""Compares the buffer of one step with PyTorch's value, though the plan has rearranged it.

The buffer may have its axes in another order, only the rows that are needed, or the columns of
several products side by side.
"""

from collections.abc import Iterator

import torch

_MOST_ROWS = 256
# Two arrays that have nothing to do with one another are farther apart than this.
UNRELATED = 0.6


def _relative(gap: torch.Tensor, like: torch.Tensor) -> float:
    return float(gap.norm() / like.norm().clamp_min(1e-30))


def _finite(values: torch.Tensor) -> torch.Tensor:
    """A mask's huge numbers would drown the rest. Both sides get the same stand-ins."""
    values = values.double().nan_to_num(nan=-1e3, posinf=1e30, neginf=-1e30)
    return torch.where(values.abs() < 1e20, values, values.sign())


def _as_rows(expected: torch.Tensor, columns: int) -> Iterator[torch.Tensor]:
    if expected.numel() % columns == 0:
        yield expected.reshape(-1, columns)
    for axis in range(expected.ndim - 1):
        moved = expected.movedim(axis, -1)
        if moved.shape[-1] == columns:  # channels last
            yield moved.reshape(-1, columns)
    if expected.ndim == 4 and expected.shape[1] * expected.shape[3] == columns:  # heads, joined
        yield expected.transpose(1, 2).reshape(-1, columns)


def _row_error(rows: torch.Tensor, expected: torch.Tensor) -> float:
    """Each of some rows is held against the nearest that PyTorch has."""
    some = rows[:: -(-len(rows) // _MOST_ROWS)]
    nearest = expected[torch.cdist(some, expected).argmin(dim=1)]
    return _relative(some - nearest, torch.maximum(some.abs(), nearest.abs()))


def error_of(buffer: torch.Tensor, expected: torch.Tensor) -> float | None:
    """The relative error of `buffer`, a matrix. None if it cannot be told to be that value."""
    if not buffer.numel() or not expected.numel():
        return None
    buffer, expected = _finite(buffer), _finite(expected if expected.ndim else expected[None])
    columns, width = buffer.shape[1], expected.shape[-1]
    errors = []
    if columns >= 4:  # a shorter row has a near one by chance
        errors += [_row_error(buffer, rows) for rows in _as_rows(expected, columns)]
    by_rows = min(errors, default=UNRELATED)
    if buffer.numel() == expected.numel():
        ours, theirs = (each.flatten().sort().values for each in (buffer, expected))
        return max(_relative(ours - theirs, theirs), by_rows if by_rows < UNRELATED / 6 else 0)
    if 4 <= width < columns:
        starts = {*range(0, columns - width + 1, width), *range(columns - width, -1, -width)}
        rows = expected.reshape(-1, width)
        by_rows = min(by_rows, *(_row_error(buffer[:, at : at + width], rows) for at in starts))
    return by_rows if by_rows < UNRELATED else None
