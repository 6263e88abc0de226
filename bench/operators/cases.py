"""Reads cases.txt, and exports and compiles its cases."""

import functools
import hashlib
import inspect
import itertools
import json
import logging
import re
import subprocess
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.ao.quantization.fx._decomposed  # registers quantized_decomposed
from torch.utils._pytree import tree_leaves

from bench.engines import FOLDER
from bench.operators.inputs import EXAMPLE, LARGE, MAKERS, SMALL, Size, is_input, made

EXPORTS = FOLDER / "operators"
NAMES = {
    "torch": torch,
    "F": torch.nn.functional,
    "aten": torch.ops.aten,
    "quantized": torch.ops.quantized_decomposed,
    # PyTorch cannot save an export that returns its own named tuples.
    "plain": lambda result: tuple(result) if isinstance(result, tuple) else result,
}


@dataclass(frozen=True)
class Case:
    family: str
    text: str

    @functools.cached_property
    def names(self) -> list[str]:
        words = set(re.findall(r"(?<![\w.\"])\w+", self.text))
        return [name for name in MAKERS if name in words]

    @property
    def sizes(self) -> list[Size]:
        return [LARGE] if self.text.startswith("fixed ") else [SMALL, LARGE]

    def inputs(self, size: Size) -> tuple[torch.Tensor, ...]:
        return tuple(made(name, size) for name in self.names if is_input(name))

    def module(self) -> torch.nn.Module:
        module = torch.nn.Module()
        fixed = {name: made(name, SMALL) for name in self.names if not is_input(name)}
        for name, value in fixed.items():
            setattr(module, name, value)
        parameters = ", ".join(filter(is_input, self.names))
        expression = self.text.removeprefix("fixed ")
        module.forward = eval(f"lambda {parameters}: plain({expression})", NAMES | fixed)
        return module.eval()

    @functools.cached_property
    def stem(self) -> Path:
        makers = [inspect.getsource(MAKERS[name]) for name in self.names]
        recipe = (torch.__version__, self.text, makers, SMALL, LARGE, EXAMPLE)
        key = hashlib.sha256(repr(recipe).encode()).hexdigest()
        return EXPORTS / f"case_{key[:16]}"

    def operators(self) -> list[str]:
        """Those in its export. One on complex tensors has the prefix "complex:"."""
        return json.loads(self.stem.with_suffix(".json").read_text())


def read_cases() -> list[Case]:
    cases, family = [], ""
    for line in Path(__file__).with_name("cases.txt").read_text().splitlines():
        if line.startswith("["):
            family = line.strip("[]")
        elif line and not line.startswith("#"):
            pieces = re.split("[{}]", line)
            choices = [piece.split("|") if at % 2 else [piece] for at, piece in enumerate(pieces)]
            cases += [Case(family, "".join(each)) for each in itertools.product(*choices)]
    return cases


def name_of(node: Any) -> str:
    name = re.sub(r"^aten\.|(?<=[^_])_$", "", str(node.target.overloadpacket))
    values = tree_leaves([each.meta.get("val") for each in (node, *node.all_input_nodes)])
    is_complex = any(isinstance(value, torch.Tensor) and value.is_complex() for value in values)
    return f"complex:{name}" if is_complex else name


def export(case: Case) -> None:
    if case.stem.with_suffix(".json").exists():
        return
    dynamic = tuple(
        {axis: torch.export.Dim.AUTO for axis in range(a.dim()) if a.size(axis) != b.size(axis)}
        for a, b in zip(case.inputs(case.sizes[0]), case.inputs(LARGE), strict=True)
    )
    example = case.inputs(EXAMPLE if SMALL in case.sizes else LARGE)
    program = torch.export.export(case.module(), example, dynamic_shapes=dynamic)
    program.example_inputs = None  # they would be most of the file
    torch.export.save(program, case.stem.with_suffix(".pt2"))
    calls = [node for node in program.graph.nodes if hasattr(node.target, "overloadpacket")]
    case.stem.with_suffix(".json").write_text(json.dumps(sorted(set(map(name_of, calls)))))


def compile_together(cases: list[Case]) -> dict[str, str]:
    """Makes one library, with an entry point for each case, since most of a compile is fixed cost.

    Each case gets a link to it. Gives the message of each that was refused.
    """
    library = cases[0].stem.with_suffix(f".{len(cases)}.so")
    files = [f"{case.stem.name}={case.stem}.pt2" for case in cases]
    command = ["symtracec", *files, "-o", library, "--quiet"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode == 0:
        for case in cases:
            case.stem.with_suffix(".so").symlink_to(library.name)
        return {}
    if len(cases) == 1:
        return {cases[0].text: done.stderr.strip()}
    middle = len(cases) // 2
    return compile_together(cases[:middle]) | compile_together(cases[middle:])


def prepare(cases: list[Case]) -> dict[str, str]:
    """Gives the message of each case that has no library."""
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    EXPORTS.mkdir(parents=True, exist_ok=True)
    faults = {}
    for case in cases:
        case.stem.with_suffix(".so").unlink(missing_ok=True)
        try:
            export(case)
        except Exception as error:  # PyTorch refuses with errors of many classes
            faults[case.text] = f"PyTorch cannot export it: {error!r}"
    exported = [case for case in cases if case.text not in faults]
    return faults | (compile_together(exported) if exported else {})
