"""What an export takes of memory, disk and time. It is refused at once if there is too little."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch

from symtrace._errors import CompileError
from symtrace._export.flags import Flags
from symtrace._export.mapped import LEAST_ELEMENTS, Mapped

# With the scales. A few layers get more bits than their flag, which is left out here.
_BITS = {"f32": 32, "bf16": 16, "int8": 8.25, "int6": 6.25, "int5": 5.5, "int4": 4.5}
_LARGE = 1 << 28  # weights; from here on, a build that only serves the export is worth shrinking
_COMPILER_BYTES = 300 << 20  # of symtracec and g++, whatever the model
_CGROUPS = Path("/sys/fs/cgroup")


class Weights(NamedTuple):
    number: int
    deepest: int
    """The longest sum in a product."""
    are_bfloat16: bool

    @staticmethod
    def of(model: torch.nn.Module) -> "Weights":
        every = list(model.parameters())
        matrices = [each for each in every if each.ndim > 1 and each.numel() >= LEAST_ELEMENTS]
        linear = (each for each in model.modules() if isinstance(each, torch.nn.Linear))
        return Weights(
            sum(each.numel() for each in every),
            max((each.in_features for each in linear), default=0),
            all(isinstance(at, Mapped) and at.stored().dtype == torch.bfloat16 for at in matrices),
        )

    @property
    def are_many(self) -> bool:
        return self.number >= _LARGE

    @property
    def exact_format(self) -> str:
        """One that loses nothing of them."""
        return "bf16" if self.are_bfloat16 and self.are_many else "f32"

    def bytes_in(self, kind: str) -> float:
        return self.number * _BITS[kind] / 8


def disk_bytes(weights: Weights, flags: Flags) -> float:
    library, exact = weights.bytes_in(flags.weights), weights.bytes_in(weights.exact_format)
    exports = weights.bytes_in("f32") * flags.keeps_exports
    fitted = weights.number * flags.calibrates  # a byte each, until they are packed
    return exports + max(library + fitted, exact * flags.is_lossy)


def memory_bytes(weights: Weights, flags: Flags) -> float:
    """The least that is private, beyond what this process has already."""
    exports = weights.bytes_in("f32") * flags.keeps_exports
    moments = 4 * weights.deepest**2 * flags.calibrates
    return max(exports, _COMPILER_BYTES + moments)


def seconds(weights: Weights, flags: Flags, writes_text: bool) -> dict[str, float]:
    """Of each stage, roughly, on two cores."""
    billions = weights.number / 1e9
    plan = {"trying": 1 + 4 * billions, "exporting": 3 + billions}
    plan["rehearsing"], checking = 1 + 15 * billions, 1 + 6 * billions
    if flags.is_lossy:
        plan |= {"compiling exactly": 6 + 3 * billions, "checking exactly": checking}
    if flags.calibrates and writes_text:
        plan["sampling"] = 3 + 40 * billions
    calibrating = 200 if flags.weights == "int8" else 550  # fewer bits are measured and chosen
    plan["compiling"] = 6 + (calibrating if flags.calibrates else 5) * billions
    return plan | {"checking": checking}


def _fields(file: Path) -> dict[str, int]:
    rows = (line.split() for line in file.read_text().splitlines())
    return {name.rstrip(":"): int(count) for name, count, *_ in rows}


def _room_in_cgroups() -> Iterator[int]:
    """Cached files give way, so they do not count as used."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        limit, used = (
            ("memory.limit_in_bytes", "total_rss") if controllers else ("memory.max", "anon")
        )
        own = Path(name.lstrip("/"))
        for group in [own, *own.parents] if controllers in ("", "memory") else ():
            folder = _CGROUPS / controllers / group
            with contextlib.suppress(OSError, ValueError):  # it has no limit
                yield int((folder / limit).read_text()) - _fields(folder / "memory.stat")[used]


def free_memory() -> int:
    system = _fields(Path("/proc/meminfo"))
    return min([1024 * (system["MemAvailable"] + system["SwapFree"]), *_room_in_cgroups()])


def _gigabytes(count: float) -> str:
    return f"{count / 1e9:.3g} GB"


def insist_on_room(weights: Weights, flags: Flags, folder: Path) -> None:
    advice = ["leave out --keep-exports"] * flags.keeps_exports
    advice += ["give --no-calibrate"] * flags.calibrates
    for what, needed, free, remedy in [
        ("memory", memory_bytes(weights, flags), free_memory(), "free some"),
        (
            f"disk in '{folder}'",
            disk_bytes(weights, flags),
            shutil.disk_usage(folder).free,
            "free some, or name a folder on another disk",
        ),
    ]:
        if needed > free:
            shortage = CompileError(
                f"this export needs at least {_gigabytes(needed)} of {what}, and "
                f"{_gigabytes(free)} is free; {', or '.join([remedy, *advice])}"
            )
            shortage.status = 1
            raise shortage
