"""Runs each kind of CUDA kernel in a program and a process of its own, and shows the first to fail.

Usage: gpu_smoke.py FOLDER FLAG..., with the flags for symtracec. FOLDER keeps the programs.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from support.compiled import run_tool, succeed, symtracec
from support.gpu_kernels import samples

RUNTIME = Path(__file__).parents[1] / "runtime"
# So that a fault is reported by the launch that caused it.
ENVIRONMENT = os.environ | {"CUDA_LAUNCH_BLOCKING": "1"}
PATIENCE = 40


def fault_of(sample, source, flags):
    """None if it passes."""
    library, given, results = (
        source.with_name(name) for name in ("a.so", "in.safetensors", "out.safetensors")
    )
    try:
        plan = symtracec(source, "--emit=plan", *flags).stdout
        assert f"= {sample.row}(" in plan, f"the plan does not use {sample.row}:\n{plan}"
        symtracec(source, "-o", library, *flags)
        command = ["symtrace-run", library, "--input", given, "--output", results]
        succeed("timeout", PATIENCE, *command, env=ENVIRONMENT)
        sample.check(*load_file(results).values())
    except AssertionError as error:
        return str(error) or f"it crashed, or ran for more than {PATIENCE} s"
    return None


def prepare(sample, folder):
    folder.mkdir(parents=True, exist_ok=True)
    source = sample.export(folder)
    names = torch.export.load(source).graph_signature.user_inputs
    save_file(dict(zip(names, sample.inputs, strict=True)), folder / "in.safetensors")
    return source


def show(sample, source, flags, fault):
    print(f"\nThe first to fail is '{sample.name}', in {source.parent}:\n{fault}")
    for form in ("plan", "source"):
        print(
            f"\n---- its {form}\n{run_tool('symtracec', source, f'--emit={form}', *flags).stdout}"
        )
    print(f"---- runtime/{sample.header}\n{(RUNTIME / sample.header).read_text()}")
    print(f"The first to fail is '{sample.name}' ({sample.row}): {fault}")


def main(folder, *common):
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        runs = []
        for number, sample in enumerate(samples()):
            source, flags = prepare(sample, Path(folder) / str(number)), (*common, *sample.flags)
            runs.append((sample, source, flags, pool.submit(fault_of, sample, source, flags)))
        for sample, *_, run in runs:
            print(
                "FAILED" if run.result() else "ok    ", f"{sample.row:<16}", sample.name, flush=True
            )
    for *where, run in runs:
        if run.result():
            show(*where, run.result())
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
