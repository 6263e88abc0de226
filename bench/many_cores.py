"""A SIMULATION of one call on more cores than this machine may have.

The call runs on one thread, with its kernels cut for that many workers, and each task is timed.
Those times are replayed on simulated workers. The cost of a job is measured on two threads. The
limits of memory, data that moves between caches, and lower clocks under load are left out, so a
real machine will do worse. What this finds is the steps that are serial or cut too coarsely.

With no model, it runs BERT-base and the shape of SmolLM2-360M, and fails if they miss their marks.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

from bench.replay import Step

BUILD = Path(__file__).parents[1] / "build"
LEAST_SPEED_UP_ON_32 = 24
LEAST_SHARE_IN_16_TASKS = 0.9

Call = list[Step]


def output_of(*command: object) -> str:
    return subprocess.check_output(list(map(str, command)), text=True)


def record(library: Path, inputs: Path, rounds: int, workers: list[int]) -> dict[int, Call]:
    text = output_of(BUILD / "bench" / "record_tasks", library, inputs, rounds, 1, *workers)
    return {int(count): list(map(Step.read, call)) for count, call in json.loads(text).items()}


def least_work(calls: dict[int, Call], workers: int) -> list[int]:
    """Of each step, whole or as cut, so that a slow run on one thread never counts as a gain."""
    return [min(one.work, cut.work) for one, cut in zip(calls[1], calls[workers], strict=True)]


def speed_up(calls: dict[int, Call], workers: int, job_cost: float) -> float:
    return sum(least_work(calls, workers)) / sum(step.time(job_cost) for step in calls[workers])


def share_for_all(call: Call, workers: int) -> float:
    """Of the work, in jobs that have a task for every worker, and that wake them all."""
    wide = (job for step in call for job in step.jobs if job.threads == workers)
    return sum(sum(job.tasks) for job in wide) / sum(step.work for step in call)


def print_totals(calls: dict[int, Call], workers: list[int], job_cost: float) -> None:
    alone = sum(step.work for step in calls[1])
    print(f"One thread takes {alone / 1e6:.2f} ms.\n")
    print(
        "| simulated workers | speed-up | if jobs were free | jobs | work, over one thread's "
        "| serial | in jobs for all |\n" + "| --- " * 7 + "|"
    )
    for count in workers:
        call = calls[count]
        work = sum(step.work for step in call)
        print(
            f"| {count} | {speed_up(calls, count, job_cost):.1f} | {speed_up(calls, count, 0):.1f} "
            f"| {sum(len(step.jobs) for step in call)} | {work / alone:.2f} "
            f"| {sum(step.serial for step in call) / work:.2%} | {share_for_all(call, count):.1%} |"
        )


def print_losses(calls: dict[int, Call], workers: int, job_cost: float, most: int) -> None:
    """Steps that differ only in the numbers within their names are one row."""
    kinds = defaultdict(list)
    for alone, step in zip(least_work(calls, workers), calls[workers], strict=True):
        widths = " + ".join(dict.fromkeys(f"{len(j.tasks)} on {j.threads}" for j in step.jobs))
        kind = re.sub(r"(?<=[._])\d+", "N", step.description)[:90], widths[:40] or "serial"
        time = step.time(job_cost)
        kinds[kind].append((time - alone / workers, time, alone, step.work, step.serial))
    total = sum(step.time(job_cost) for step in calls[workers])
    print(
        f"\n| step, on {workers} simulated workers | times | tasks on threads | lost, of the call "
        "| µs each | its work | as cut | of that, serial |\n" + "| --- " * 8 + "|"
    )
    rows = sorted(kinds.items(), key=lambda row: -sum(lost for lost, *_ in row[1]))
    for (description, widths), steps in rows[:most]:
        lost, *times = np.sum(steps, axis=0)
        each = " | ".join(f"{time / len(steps) / 1e3:.1f}" for time in times)
        print(f"| {description} | {len(steps)} | {widths} | {lost / total:.1%} | {each} |")


def export_bert(folder: Path) -> tuple[Path, Path]:
    import torch

    from bench import cases

    case = cases.CASES["BERT-base"]
    torch.export.save(case.export(case.build()), program := folder / "bert.pt2")
    output_of("symtracec", program, "-o", folder / "bert.so", "--quiet")
    program.unlink()
    ids = np.random.default_rng(0).integers(5, 8000, (8, 128))
    np.savez(folder / "bert.npz", ids, np.ones_like(ids))
    return folder / "bert.so", folder / "bert.npz"


def export_decoder(folder: Path, layers: int = 32, known: int = 128) -> tuple[Path, Path]:
    """The step that `symtrace export` makes, for one token after so many `known` ones."""
    import transformers

    from symtrace._export import programs
    from symtrace._export.flat_step import FlatStep

    config = transformers.LlamaConfig(
        vocab_size=49152,
        hidden_size=960,
        intermediate_size=2560,
        num_hidden_layers=layers,
        num_attention_heads=15,
        num_key_value_heads=5,
        tie_word_embeddings=True,
    )
    step = FlatStep(transformers.LlamaForCausalLM(config).eval(), 8192)
    programs.export(step.program(), step.program().example, program := folder / "step.pt2")
    flags = "--weights=int4", "--activations=int8", "--quiet"
    output_of("symtracec", program, "-o", folder / "step.so", *flags)
    program.unlink()
    paged = step.description(bits=8)
    pages = known // paged["page_tokens"] + 1
    cache = [np.zeros((pages, size), np.uint8) for size in paged["page_bytes"]]
    np.savez(folder / "step.npz", [5], [known], [0, 1], [range(pages)], [0], paged["bits"], *cache)
    return folder / "step.so", folder / "step.npz"


def main(folder: Path) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("files", nargs="*", type=Path, metavar="MODEL.so INPUTS.npz")
    parser.add_argument("--workers", type=int, nargs="+", default=[8, 16, 32, 64])
    parser.add_argument("--rounds", type=int, default=3, help="a task's time is the least")
    parser.add_argument("--job-cost", type=float, help="in ns, in place of the measured one")
    parser.add_argument("--steps", type=int, default=8, help="how many of the worst to name")
    options = parser.parse_args()
    if len(options.files) not in (0, 2):
        parser.error("give both a model and its inputs, or neither")
    if not options.files and not {16, 32} <= set(options.workers):
        parser.error("the marks are for 16 and 32 workers")
    job_cost = options.job_cost
    if job_cost is None:
        job_cost = float(output_of(BUILD / "bench" / "pool", "job"))
    print(f"A SIMULATION. A job costs {job_cost:.0f} ns for each doubling of its threads.")

    def simulate(title: object, files: tuple[Path, Path], focus: int) -> dict[int, Call]:
        calls = record(*files, options.rounds, options.workers)
        print(f"\n## {title}\n")
        print_totals(calls, options.workers, job_cost)
        print_losses(calls, focus, job_cost, options.steps)
        return calls

    if options.files:
        simulate(options.files[0].name, tuple(options.files), options.workers[-1])
        return 0
    bert = simulate("BERT-base, 8 x 128", export_bert(folder), 32)
    decoder = simulate("SmolLM2-360M in int4, a token after 128", export_decoder(folder), 16)
    return int(
        speed_up(bert, 32, job_cost) < LEAST_SPEED_UP_ON_32
        or share_for_all(decoder[16], 16) < LEAST_SHARE_IN_16_TASKS
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(main(Path(temporary)))
