"""Chooses what a lossy build is calibrated on, and writes that as calls for symtracec."""

import random
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from symtrace._export import user_files
from symtrace._export.flags import Flags
from symtrace._export.recipe import Call, Check, Program, Recipe, Sampler
from symtrace._pretrained.images import read_image

_HELD_SHARE = 4  # one of so many of the user's inputs only measures the error
_MOST_HELD = {"lines": 32, "passages": 4, "images": 8, "recordings": 2}


class Inputs(NamedTuple):
    given: list[Any]
    """Those of the user that are calibrated on, in a random order."""
    checks: list[Check]
    """On the others."""


def inputs_for(recipe: Recipe, flags: Flags) -> Inputs | None:
    if (feeder := recipe.feeder) is None:
        return None
    given = user_files.read(flags.calibration_files, feeder.medium, recipe.description)
    random.Random(0).shuffle(given)
    held = min(len(given) // _HELD_SHARE, _MOST_HELD[feeder.medium])
    checked = [read_image(one) if feeder.medium == "images" else one for one in given[:held]]
    label = "inputs of yours that were not calibrated on"
    return Inputs(given[held:], [feeder.check(label, checked)] if held else [])


def _by_name(program: Program, call: Call) -> dict[str, Any]:
    arrays: dict[str, Any] = {}
    for name, value in zip(program.inputs, call.arguments, strict=True):
        if name == call.left_out:
            continue
        if isinstance(value, list):
            arrays |= {f"{name}.{at}": each for at, each in enumerate(value)}
        else:
            arrays[name] = value
    return arrays


def write_calls(
    recipe: Recipe,
    inputs: Inputs,
    sampler: Callable[[], Sampler],
    entry_for: Callable[[Call], str | None],
    folder: Path,
) -> list[str]:
    """Gives the flags that name them."""
    assert recipe.feeder is not None
    flags: list[str] = []
    for call in recipe.feeder.calls(inputs.given, sampler):
        if entry := entry_for(call):
            file = folder / f"call{len(flags)}.npz"
            np.savez(file, **_by_name(recipe.programs[call.program], call))
            flags.append(f"--calibrate={entry}/{file}")
    return flags
