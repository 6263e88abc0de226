"""Times whole models on a GPU, beside eager, torch.compile and AOTInductor.

The weights are random. Without --gpu this is a rehearsal: tiny models, the peers on the CPU and
symtrace on whatever SYMTRACE_CUDA_PATH holds, so that the times mean nothing.
"""

import argparse
import json
import multiprocessing
import os
import signal
import statistics
import sys
import tempfile
import time
import traceback
from pathlib import Path

import torch
import transformers

from bench import cases
from support.compiled import compile_file

ON_GPU = "--gpu" in sys.argv
DEVICE = "cuda" if ON_GPU else "cpu"
PROFILES = "--profile" in sys.argv
ROUNDS, CALLS = (5, 10) if ON_GPU else (1, 1)
ENGINES = ["eager", "torch.compile", "AOTInductor", "symtrace"]
# A peer that has not compiled by then is left out, so that the others are still timed.
COMPILE_SECONDS = 400
SMOL_LAYERS = 30 if ON_GPU else 1


def shape(width, hidden, layers, heads):
    return {
        "hidden_size": width if ON_GPU else 64 * heads,
        "intermediate_size": hidden if ON_GPU else 32,
        "num_hidden_layers": layers if ON_GPU else 1,
        "num_attention_heads": heads,
    }


def bert():
    config = transformers.BertConfig(**shape(768, 3072, 12, 12 if ON_GPU else 1))
    model = transformers.BertModel(config)
    return cases.Positional(model, lambda model, *inputs: (model(*inputs).last_hidden_state,))


def resnet():
    tiny = {} if ON_GPU else {"embedding_size": 8, "hidden_sizes": [32], "depths": [1]}
    config = transformers.ResNetConfig(num_labels=1000, **tiny)
    return cases.classifier(transformers.ResNetForImageClassification(config))


def images(batch):
    return cases.images(batch) if ON_GPU else (torch.randn(batch, 3, 32, 32),)


def smol(call):
    config = transformers.LlamaConfig(
        **shape(576, 1536, SMOL_LAYERS, 9 if ON_GPU else 3),
        num_key_value_heads=3,
        vocab_size=49152 if ON_GPU else 8192,
        tie_word_embeddings=True,
    )
    return cases.Positional(transformers.LlamaForCausalLM(config), call)


def token_and_cache(length):
    return cases.token_and_cache(length)[: 1 + 2 * SMOL_LAYERS]


LONG = torch.export.Dim("length", max=8191)
CASES = {
    "BERT-base": cases.Case(
        bert, cases.text, [cases.TEXT] * 2, (2, 8), [(1, 16), (1, 128), (8, 128), (8, 512)]
    ),
    "ResNet-50": cases.Case(resnet, images, [{0: cases.BATCH}], (2,), [(1,), (32,)]),
    "SmolLM2 prompt": cases.Case(
        lambda: smol(cases.prefill),
        cases.tokens,
        [{0: cases.BATCH, 1: LONG}],
        (2, 8),
        [(1, 16), (1, 128), (1, 2048)],
    ),
    "SmolLM2 decoding": cases.Case(
        lambda: smol(cases.decode),
        token_and_cache,
        [None, *[{2: LONG}] * 2 * SMOL_LAYERS],
        (8,),
        [(128,), (4096,)],
    ),
}


class OutOfTime(BaseException):
    """Not an Exception, which the peers catch in many places and then go on."""


def placed(inputs, dtype):
    return tuple(x.to(DEVICE, dtype if x.is_floating_point() else None) for x in inputs)


def engines(case, model, calls, dtype, folder):
    """Each has compiled all that it needs for `calls`."""

    def export():
        example = placed(case.inputs(*case.example), dtype)
        return torch.export.export(model, example, dynamic_shapes=(tuple(case.dynamic),))

    def ours():
        torch.export.save(export(), folder / "model.pt2")
        return compile_file(folder / "model.pt2", "--target=cuda", "--drop-guard=all")

    def ahead_of_time():
        package = torch._inductor.aoti_compile_and_package(
            export(), package_path=str(folder / "aoti.pt2"), inductor_configs={"freezing": True}
        )
        return torch._inductor.aoti_load_package(package)

    def give_up(*_):
        raise OutOfTime(f"no result in {COMPILE_SECONDS} s")

    end, runs = time.monotonic() + COMPILE_SECONDS, {"eager": model, "symtrace": ours()}
    if PROFILES:
        return runs
    signal.signal(signal.SIGALRM, give_up)
    for name, make in [
        ("AOTInductor", ahead_of_time),
        ("torch.compile", lambda: torch.compile(model, dynamic=True)),
    ]:
        try:
            signal.alarm(max(int(end - time.monotonic()), 1))
            run = make()
            for call in calls:
                run(*call)
            runs[name] = run
        except (Exception, OutOfTime):
            traceback.print_exc()
        finally:
            signal.alarm(0)
    return runs


def milliseconds(run, inputs):
    start = time.perf_counter()
    for _ in range(CALLS):
        run(*inputs)
    if ON_GPU:
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / CALLS * 1000


def measure(runs, exact, call):
    # Deep bf16 models drift, so symtrace is held to f32 about as closely as eager is.
    truth = exact(*placed(call, torch.float32))[0]
    ours, eagers = ((runs[name](*call)[0] - truth).norm() for name in ("symtrace", "eager"))
    assert ours <= max(2 * eagers, 1e-4 * truth.norm()), f"an error of {ours}; eager has {eagers}"
    rounds = [[milliseconds(run, call) for run in runs.values()] for _ in range(ROUNDS + 1)]
    return dict(zip(runs, map(statistics.median, zip(*rounds[1:], strict=True)), strict=True))


def print_kernels(row, run, call):
    with torch.profiler.profile() as profile:
        milliseconds(run, call)
    kernels = [each for each in profile.key_averages() if each.device_type.name == "CUDA"]
    kernels.sort(key=lambda each: -each.device_time_total)
    total, count = (
        sum(getattr(each, field) for each in kernels) / CALLS
        for field in ("device_time_total", "count")
    )
    print(f"\n{row}\n{total:9.0f} us in {count:.0f} launches")
    for each in kernels[:12]:
        print(f"{each.device_time_total / CALLS:9.0f} us {each.count / CALLS:4.0f} {each.key[:90]}")


def compare(name, precision, results, compiled, turn):
    """Has a process of its own. All compile at once, and then take turns to be timed."""
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False  # as in symtrace, and in PyTorch's own products
    case, dtype = CASES[name], getattr(torch, precision)
    sizes = case.sizes if ON_GPU else case.sizes[:1]
    with tempfile.TemporaryDirectory() as folder:
        try:
            model, exact = case.build().to(DEVICE, dtype), case.build().to(DEVICE)
            exact.load_state_dict(model.state_dict())
            calls = [placed(case.inputs(*size), dtype) for size in sizes]
            runs = engines(case, model, calls, dtype, Path(folder))
        finally:
            compiled.wait(None if not ON_GPU else COMPILE_SECONDS + 60)
        with turn:
            for size, call in zip(sizes, calls, strict=True):
                row = {"model": name, "type": precision, "size": size} | measure(runs, exact, call)
                if PROFILES:
                    print_kernels(row, runs["symtrace"], call)
                    continue
                with results.open("a") as file:
                    print(json.dumps(row), file=file)


def table(results):
    """Of the latest row for each case."""
    rows = [json.loads(line) for line in results.read_text().splitlines()]
    latest = {(row["model"], row["type"], str(row["size"])): row for row in rows}
    lines = [["model", "type", "size", *ENGINES, "over AOTInductor"], ["---"] * (4 + len(ENGINES))]
    ratios = []
    for key, row in sorted(latest.items()):
        cells = [f"{row[name]:.3g}" if name in row else "failed" for name in ENGINES]
        ratio = row.get("AOTInductor", 0) / row["symtrace"]
        ratios += [ratio] if ratio else []
        lines.append([*key, *cells, f"{ratio:.2f}" if ratio else ""])
    mean = f"{statistics.geometric_mean(ratios):.2f}" if ratios else "none"
    text = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return (
        f"{text}\n\nMilliseconds for a call. The geometric mean of {len(ratios)} ratios is {mean}."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="a file that gains a line of JSON for each size")
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--only", default="", help="some words of 'MODEL TYPE', such as 'BERT'")
    parser.add_argument("--profile", action="store_true", help="time our kernels, and no compiler")
    options = parser.parse_args()
    types = ("float32", "bfloat16")
    jobs = [(name, each) for name in CASES for each in types if options.only in f"{name} {each}"]
    if not jobs:
        parser.error(f"--only: '{options.only}' names none of {', '.join(CASES)} in {types}")
    threads = max(len(os.sched_getaffinity(0)) // len(jobs), 1)
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(threads))
    options.results.touch()
    context = multiprocessing.get_context("spawn")
    shared = options.results, context.Barrier(len(jobs)), context.Lock()
    workers = [context.Process(target=compare, args=(*job, *shared)) for job in jobs]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    machine = torch.cuda.get_device_name() if ON_GPU else "A rehearsal, with no GPU"
    print(f"{machine}; torch {torch.__version__}, transformers {transformers.__version__}\n")
    if not PROFILES:
        print(table(options.results))
    return any(worker.exitcode for worker in workers)


if __name__ == "__main__":
    sys.exit(main())
