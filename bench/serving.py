"""The Ray Serve sample with symtrace and with sentence-transformers. Usage: serving.py [FOLDER]

FOLDER is an export of the model; without one it is made first. Each client sends one text, waits
for the answer and sends the next.
"""

import asyncio
import functools
import os
import pydoc_data.topics
import re
import subprocess
import sys
import tempfile
import time

import numpy as np
import openai

import symtrace
from samples.serving.local_ray import local_ray
from support.serving import serving

NAME = "sentence-transformers/all-MiniLM-L6-v2"
CLIENTS, WARM_UP, SECONDS = (1, 32), 2, 12


def peer():
    import torch
    from sentence_transformers import SentenceTransformer

    torch.set_num_threads(1)
    model = SentenceTransformer(NAME, device="cpu")
    model.encode = functools.partial(model.encode, show_progress_bar=False)
    model.count_tokens = lambda texts: list(
        map(len, model.tokenizer(texts, truncation=True).input_ids)
    )
    return model


def passages():
    """Paragraphs of Python's manual."""
    paragraphs = re.split(r"\n\n", "".join(pydoc_data.topics.topics.values()))
    texts = sorted(
        {" ".join(each.split()) for each in paragraphs if 15 <= len(each.split()) <= 120}
    )
    return np.random.default_rng(0).permutation(texts).tolist()


async def measure(address, texts, clients):
    client = openai.AsyncOpenAI(base_url=address, api_key="unused", max_retries=0)
    start, waits, tokens = time.perf_counter() + WARM_UP, [], []

    async def ask(at):
        while (sent := time.perf_counter()) < start + SECONDS:
            reply = await client.embeddings.create(model=NAME, input=texts[at % len(texts)])
            if start <= (answered := time.perf_counter()) < start + SECONDS:
                waits.append(answered - sent)
                tokens.append(reply.usage.prompt_tokens)
            at += clients

    await asyncio.gather(*map(ask, range(clients)))
    percentiles = " | ".join(f"{1000 * each:.0f}" for each in np.percentile(waits, [50, 95, 99]))
    return f"{len(waits) / SECONDS:.0f} | {percentiles} | {np.mean(tokens):.0f}"


def main(folder):
    cpus, texts = len(os.sched_getaffinity(0)), passages()
    ours = functools.partial(symtrace.pretrained, os.path.abspath(folder), threads=1)
    print("| engine | clients | requests a second | p50, ms | p95 | p99 | tokens a text |")
    with local_ray(cpus):
        for engine, load in [("symtrace", ours), ("sentence-transformers", peer)]:
            with serving(load, cpus) as address:
                for clients in CLIENTS:
                    row = asyncio.run(measure(address, texts, clients))
                    print(f"| {engine} | {clients} | {row} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as made:
        if not sys.argv[1:]:
            subprocess.run(["symtrace", "export", NAME, "-o", made], check=True)
        main(sys.argv[1] if sys.argv[1:] else made)
