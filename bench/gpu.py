"""Times bf16 BERT and Llama on a GPU, beside eager and AOTInductor. Usage: gpu.py [--gpu]

The weights are random. Without --gpu this is a rehearsal: tiny models, the peers on the CPU and
symtrace on whatever SYMTRACE_CUDA_PATH holds, so that the times mean nothing.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import torch
import transformers

from bench import cases
from support.compiled import compile_file

ON_GPU = "--gpu" in sys.argv
DEVICE = "cuda" if ON_GPU else "cpu"
SIZES = [(1, 16), (1, 128), (8, 128), (8, 512)] if ON_GPU else [(2, 9)]
ROUNDS, CALLS = (5, 20) if ON_GPU else (1, 1)


def shape(width, hidden, layers, heads):
    return {
        "hidden_size": width if ON_GPU else 16 * heads,
        "intermediate_size": hidden if ON_GPU else 32,
        "num_hidden_layers": layers if ON_GPU else 1,
        "num_attention_heads": heads,
    }


def bert():
    model = transformers.BertModel(transformers.BertConfig(**shape(768, 3072, 12, 12)))
    return cases.Positional(model, lambda model, *inputs: (model(*inputs).last_hidden_state,))


def llama():
    config = transformers.LlamaConfig(**shape(1024, 4096, 8, 16), num_key_value_heads=4)
    return cases.Positional(transformers.LlamaForCausalLM(config), cases.prefill)


def engines(model, inputs, folder):
    def export():
        example = tuple(x.to(DEVICE) for x in inputs(2, 8))
        return torch.export.export(model, example, dynamic_shapes=((cases.TEXT,) * len(example),))

    torch.export.save(export(), folder / "model.pt2")
    package = torch._inductor.aoti_compile_and_package(
        export(), package_path=str(folder / "aoti.pt2"), inductor_configs={"freezing": True}
    )
    return {
        "eager": model,
        "AOTInductor": torch._inductor.aoti_load_package(package),
        "symtrace": compile_file(folder / "model.pt2", "--target=cuda"),
    }


def milliseconds(run, inputs):
    start = time.perf_counter()
    for _ in range(CALLS):
        run(*inputs)
    if ON_GPU:
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / CALLS * 1000


def compare(name, build, inputs):
    model = build().to(DEVICE, torch.bfloat16)
    exact = build().to(DEVICE)
    exact.load_state_dict(model.state_dict())
    with tempfile.TemporaryDirectory() as folder:
        runs = engines(model, inputs, Path(folder))
        for size in SIZES:
            call = [x.to(DEVICE) for x in inputs(*size)]
            # Deep bf16 models drift, so each is held to f32 about as closely as eager is.
            truth = exact(*call)[0]
            errors = {each: (run(*call)[0] - truth).norm() for each, run in runs.items()}
            assert errors["symtrace"] <= 2 * errors["eager"], (name, size, errors)
            rounds = [[milliseconds(run, call) for run in runs.values()] for _ in range(ROUNDS + 1)]
            times = [statistics.median(each) for each in zip(*rounds[1:], strict=True)]
            cells = " | ".join(f"{each:.3g}" for each in times)
            print(f"| {name} | {size} | {cells} | {times[1] / times[2]:.2f} |", flush=True)


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    print(torch.cuda.get_device_name() if ON_GPU else "A rehearsal, with no GPU")
    print("| model | size | eager | AOTInductor | symtrace | speed-up |\n" + "| --- " * 6 + "|")
    compare("BERT-base", bert, cases.text)
    compare("Llama", llama, cases.tokens)
