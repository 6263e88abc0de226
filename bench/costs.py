"""Measures what is not a steady call: compiling, starting, memory, and a new size."""

import json
import os
import statistics
import subprocess
import sys
import time
import timeit
from functools import partial

import torch
import transformers

import symtrace
from bench import cases, engines

# Prints the private memory after the first result. Neither engine imports PyTorch here.
FIRST_RESULT = """
import sys, numpy
from bench import engines
ids = numpy.ones((1, 16), numpy.int64)
before = open("/proc/self/status").read()
model = engines.ENGINES[sys.argv[1]]("BERT-base")
model(ids, ids)
private = lambda status: int(status.split("RssAnon:")[1].split()[0]) / 1024
print(private(open("/proc/self/status").read()) - private(before), flush=True)
"""


def compile_costs():
    for name in ("MiniLM-L6", "BERT-base", "SmolLM2"):
        runs = [engines.compile_model(name) for _ in range(3)]
        seconds, memory = (statistics.median(values) for values in zip(*runs, strict=True))
        weights = os.path.getsize(engines.FOLDER / f"{name}.so") / 2**20
        print(f"{name} compiles in {seconds:.1f} s and {memory:.0f} MB; weights {weights:.0f} MB")


def depth_costs():
    seconds = {}
    for layers in (6, 60):
        config = transformers.BertConfig(
            hidden_size=96, num_hidden_layers=layers, intermediate_size=192
        )
        model = cases.Positional(transformers.BertModel(config), lambda m, *x: (m(*x)[0],))
        torch.export.save(cases.CASES["BERT-base"].export(model), engines.FOLDER / "deep.pt2")
        seconds[layers] = engines.compile_model("deep")[0]
    print(f"Ten times the layers compile in {seconds[60] / seconds[6]:.1f} times as long")


def start_costs():
    for engine in ("ONNX Runtime", "symtrace"):
        times = []
        for _ in range(3):
            start = time.perf_counter()
            command = [sys.executable, "-c", FIRST_RESULT, engine]
            with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
                memory = float(child.stdout.readline())
                times.append(time.perf_counter() - start)
        print(f"{engine}: first result after {statistics.median(times):.2f} s, {memory:.0f} MB")
    command = ["symtrace-run", engines.FOLDER / "BERT-base.so", "--random", "batch=1,seq=16"]
    seconds = timeit.repeat(lambda: subprocess.check_output(command), number=1, repeat=5)
    print(f"symtrace-run: whole process in {statistics.median(seconds):.3f} s")


def new_size_cost():
    model = engines.load_symtrace("MiniLM-L6")
    model(*cases.text(1, 200))
    ratios = []
    for length in range(20, 120):
        inputs, marks = cases.text(1, length), [time.perf_counter()]
        for _ in range(2):
            model(*inputs)
            marks.append(time.perf_counter())
        ratios.append((marks[1] - marks[0]) / (marks[2] - marks[1]))
    print(f"The first call at a new size takes {statistics.median(ratios):.2f} times the second")


def stop_cost():
    model, inputs, delays = engines.load_symtrace("BERT-base"), cases.text(8, 512), []
    for step in range(1, 41):
        model.timeout = step * 0.013
        start = time.perf_counter()
        try:
            model(*inputs)
        except symtrace.TimedOut:
            delays.append(1000 * (time.perf_counter() - start - model.timeout))
    print(f"A call stops {statistics.median(delays):.1f} ms late, and at most {max(delays):.1f} ms")


def check_cost():
    path = engines.FOLDER / "BERT-base.so"
    size = os.path.getsize(path) / 2**20
    for label, options in [
        ("checked on all threads", {}),
        ("checked on one thread", {"threads": 1}),
        ("unchecked", {"check": False}),
    ]:
        seconds = timeit.repeat(partial(symtrace.load, path, **options), number=1, repeat=9)
        taken = 1000 * statistics.median(seconds)
        print(f"Loading BERT-base ({size:.0f} MB), {label}: {taken:.1f} ms")


def small_call_cost():
    engines.compile_model("MLP")
    command = ["symtrace-run", engines.FOLDER / "MLP.so", "--random", "", "--bench"]
    manifest = json.loads(subprocess.check_output([*command[:2], "--info", "--json"]))
    command[3] = manifest["entries"][0]["symbols"][0]["name"] + "=1"
    print(
        "One row of the MLP from C++:", subprocess.check_output(command, text=True).splitlines()[-1]
    )


if __name__ == "__main__":
    for name in ("MLP", "MiniLM-L6", "BERT-base", "SmolLM2"):
        engines.prepare_peers(name)
    parts = [compile_costs, depth_costs, start_costs, new_size_cost, small_call_cost]
    for part in [*parts, stop_cost, check_cost]:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
