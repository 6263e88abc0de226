"""Times each row of the CPU's kernel table beside eager. Usage: kernels.py [ROW...]

A row runs every timed sample of its pattern that it applies to. Operations are counted as the plain
method would do them, and bytes are those of the inputs, weights and results. So Winograd's method,
or data that stays in a cache, can pass 100% of a limit.
"""

import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

import symtrace
from bench.engines import THREADS
from support.compiled import BUILD, succeed, symtracec
from support.kernel_samples import SAMPLES, Problems, cpu_rows

ROUND_SECONDS = 0.2
CEILINGS = BUILD / "bench" / "ceilings"


def median_seconds(call: Callable[..., object], *arguments: object) -> float:
    samples: list[float] = []
    while len(samples) < 5 or sum(samples) < ROUND_SECONDS:
        start = time.perf_counter()
        call(*arguments)
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def operations_of(source: Path, flags: tuple[str, ...]) -> float:
    overview = symtracec(source, "--explain", *flags).stdout
    return float(overview.split(" GFLOP")[0].split()[-1]) * 1e9


def main() -> None:
    torch.set_grad_enabled(False)
    torch.set_num_threads(THREADS)
    peak, bandwidth = json.loads(succeed(CEILINGS, "--limits").stdout)
    print(f"The limits are {peak:.0f} GFLOP/s and {bandwidth:.1f} GB/s from memory.\n")
    print("| row | sample | ms | GFLOP/s | GB/s | share of the nearer limit | eager / symtrace |")
    print("| --- " * 7 + "|")
    for row in (row for row in cpu_rows() if row.name in sys.argv[1:] or not sys.argv[1:]):
        for sample in (sample for sample in SAMPLES[row.pattern] if sample.timed):
            with tempfile.TemporaryDirectory() as folder:
                model = Problems([sample], row.dtype)
                source, library = model.export(Path(folder), sample.timed), Path(folder, "row.so")
                flags = row.flags_for(model, Path(folder))
                if "applies to no layer" in symtracec(source, "-o", library, *flags).stderr:
                    continue
                compiled, inputs = symtrace.load(library, THREADS), model.inputs(sample.timed)
                seconds = median_seconds(compiled, inputs)
                moved = sum(x.nbytes for x in [*inputs, *compiled(inputs)])
                rate = operations_of(source, flags) / seconds / 1e9
                speed = (moved + compiled.manifest["weight_bytes"]) / seconds / 1e9
                share = max(
                    rate * row.dtype.itemsize / min(row.dtype.itemsize, 4) / peak, speed / bandwidth
                )
                shapes = " ".join("x".join(map(str, x.shape)) for x in inputs)
                print(
                    f"| {row.name} | {shapes} | {seconds * 1e3:.3g} | {rate:.3g} | {speed:.3g} "
                    f"| {share:.0%} | {median_seconds(model, inputs) / seconds:.2f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
