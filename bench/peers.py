"""Times each case beside eager, AOTInductor, ONNX Runtime and OpenVINO. Usage: peers.py [MODEL...]

Each engine has a process of its own, and its results are checked before it is timed. They take
turns in short rounds, with a pause in which idle threads go to sleep, so that a drift in the
machine's speed hits all alike. With no arguments, the chart in docs/ is drawn again.
"""

import multiprocessing
import statistics
import sys
import time
from pathlib import Path

import torch

from bench import engines
from support.compiled import assert_same

ROUNDS = 5
ROUND_SECONDS = 0.3
PAUSE_SECONDS = 0.05
CHART = Path(__file__).parents[1] / "docs" / "speed.svg"


def check(engine, size, results, expected):
    """A peer that misses the tolerance is reported and timed; leaving it out would flatter."""
    try:
        assert_same(results, expected, f"{engine} at {size}")
    except AssertionError as error:
        if engine == "symtrace":
            raise
        print(error, file=sys.stderr)


def serve(engine, library, name, pipe):
    """Answers each size with the times of one round."""
    torch.set_num_threads(engines.THREADS)
    torch.set_grad_enabled(False)
    run = engines.ENGINES[engine](library)
    calls = {}
    for size, (inputs, expected) in torch.load(engines.FOLDER / f"{name}.calls").items():
        calls[size] = [x.numpy() for x in inputs] if engine in engines.TAKES_NUMPY else inputs
        results = run(*calls[size])
        if library == name:  # compressed weights are judged by their perplexity instead
            check(engine, size, [torch.as_tensor(x) for x in results], expected)
    pipe.send(list(calls))
    while True:
        inputs, times = calls[pipe.recv()], []
        run(*inputs)
        deadline = time.perf_counter() + ROUND_SECONDS
        while (start := time.perf_counter()) < deadline:
            run(*inputs)
            times.append(time.perf_counter() - start)
        pipe.send(times)


def median_times(name, contenders):
    """`contenders` maps labels to (engine, library). Gives milliseconds by size and label."""
    context = multiprocessing.get_context("spawn")
    pipes, workers = {}, []
    for label, contender in contenders.items():
        pipes[label], theirs = context.Pipe()
        workers.append(context.Process(target=serve, args=(*contender, name, theirs), daemon=True))
        workers[-1].start()
        theirs.close()
    for label, pipe in list(pipes.items()):
        try:
            sizes = pipe.recv()
        except EOFError:
            if contenders[label][0] == "symtrace":
                raise
            del pipes[label]  # a peer that cannot run has no time
    medians = {}
    for size in sizes:
        times = {label: [] for label in pipes}
        for _ in range(ROUNDS):
            for label, pipe in pipes.items():
                time.sleep(PAUSE_SECONDS)
                pipe.send(size)
                times[label] += pipe.recv()
        medians[size] = {label: 1000 * statistics.median(each) for label, each in times.items()}
    for worker in workers:
        worker.kill()
    return medians


def draw(speedups):
    from matplotlib import pyplot, rcParams

    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "symtrace"})
    figure, axes = pyplot.subplots(figsize=(7, 5), layout="constrained")
    axes.bar_label(axes.barh(list(speedups), list(speedups.values())), fmt="%.2f", padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.set_xlabel("the fastest peer's time, divided by symtrace's")
    figure.savefig(CHART, metadata={"Date": None, "Creator": None})


def main():
    from bench.cases import CASES

    print("| model | size |", " | ".join(engines.ENGINES), "| speed-up |")
    print("| --- " * (len(engines.ENGINES) + 3) + "|")
    speedups, groups = {}, {}
    for name in sys.argv[1:] or CASES:
        engines.prepare_peers(name)
        engines.compile_model(name)
        contenders = {engine: (engine, name) for engine in engines.ENGINES}
        for size, times in median_times(name, contenders).items():
            label = "\N{MULTIPLICATION SIGN}".join(map(str, size))
            best = min(time for engine, time in times.items() if engine != "symtrace")
            speedup = speedups[f"{name} {label}"] = best / times["symtrace"]
            groups.setdefault("some" if CASES[name].skips_rows else "all", []).append(speedup)
            cells = (f"{times[each]:.3g}" if each in times else "fails" for each in contenders)
            print(f"| {name} | {label} |", " | ".join(cells), f"| {speedup:.2f} |", flush=True)
    for rows, group in groups.items():
        print(f"\nGeometric mean where {rows} rows count: {statistics.geometric_mean(group):.2f}")
    if not sys.argv[1:]:
        draw(speedups)


if __name__ == "__main__":
    main()
