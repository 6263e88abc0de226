"""Prints the speed, size and error of each precision, on a pretrained encoder and decoder.

The text is Python's own reference manual, which every installation has.
"""

import os
import pydoc_data.topics
import statistics
import time

import torch
import transformers

import symtrace
from bench import cases, engines

FLAGS = [
    "",
    "--weights bf16",
    "--activations bf16",
    "--weights int8",
    "--activations int8",
    "--weights int4",
    "--weights int4 --activations int8",
]
TEXT = "".join(topic for _, topic in sorted(pydoc_data.topics.topics.items()))[:20_000]
ROUNDS, LENGTH, PASSAGES = 15, 128, 8


def tokens(name: str) -> torch.Tensor:
    ids = transformers.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt").input_ids
    return ids[0, : PASSAGES * LENGTH].view(PASSAGES, LENGTH)


def libraries(name: str) -> tuple[torch.nn.Module, list[symtrace.Model]]:
    model = engines.build_model(name)
    torch.export.save(cases.CASES[name].export(model), engines.FOLDER / f"{name}.pt2")
    for index, flags in enumerate(FLAGS):
        engines.compile_model(name, *flags.split(), library=f"{name}-{index}")
    os.sync()
    return model, [engines.load_symtrace(f"{name}-{index}") for index in range(len(FLAGS))]


def milliseconds(compiled: list[symtrace.Model], *inputs: torch.Tensor) -> list[str]:
    """They take turns, so that each meets the same noise, and none finds its weights in a cache."""
    times: list[list[float]] = [[] for _ in compiled]
    for _ in range(ROUNDS):
        for library, own in zip(compiled, times, strict=True):
            start = time.perf_counter()
            library(*inputs)
            own.append(time.perf_counter() - start)
    return [f"{1000 * statistics.median(own):.3g}" for own in times]


def megabytes(compiled: list[symtrace.Model]) -> list[str]:
    return [f"{library.manifest['weight_bytes'] / 1e6:.0f}" for library in compiled]


def encoder_columns() -> dict[str, list[str]]:
    model, compiled = libraries("BERT-base")
    ids = tokens("google-bert/bert-base-uncased")
    mask = torch.ones_like(ids)
    (exact,) = model(ids, mask)
    errors = [(each(ids, mask)[0] - exact).norm() / exact.norm() for each in compiled]
    return {
        "BERT: ms": milliseconds(compiled, ids[:1], mask[:1]),
        "BERT: MB": megabytes(compiled),
        "BERT: error": [f"{error:.2g}" for error in errors],
    }


def decoder_columns() -> dict[str, list[str]]:
    model, compiled = libraries("SmolLM2")
    ids = tokens(cases.SMOL)
    exact = model(ids)[0].log_softmax(-1)
    divergences = [
        (exact.exp() * (exact - each(ids)[0].log_softmax(-1))).sum(-1).mean() for each in compiled
    ]
    return {
        "SmolLM2: prompt, ms": milliseconds(compiled, ids[:1]),
        "SmolLM2: token, ms": milliseconds(compiled, ids[:1, :1]),
        "SmolLM2: MB": megabytes(compiled),
        "SmolLM2: divergence": [f"{abs(divergence):.4f}" for divergence in divergences],
    }


def main() -> None:
    torch.set_grad_enabled(False)
    engines.FOLDER.mkdir(parents=True, exist_ok=True)
    columns = {"flags": [f"`{each}`" if each else "none" for each in FLAGS]}
    columns |= encoder_columns() | decoder_columns()
    for row in (columns, ["---"] * len(columns), *zip(*columns.values(), strict=True)):
        print("|", " | ".join(row), "|")


if __name__ == "__main__":
    main()
