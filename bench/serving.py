"""`symtrace serve`, beside sentence-transformers behind the same routes, and a chat's overhead.

Usage: serving.py [EMBEDDER [CHAT]], which are exports; those that are not given are made first.
Each client sends one request, waits for the answer and sends the next.
"""

import asyncio
import copy
import itertools
import os
import pydoc_data.topics
import re
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai

from symtrace._serve.command import deployed, free_address, listen
from symtrace._serve.local_ray import local_ray
from symtrace._serve.settings import settings_of

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
CPUS = len(os.sched_getaffinity(0))
WARM_UP, SECONDS, NEW_TOKENS = 2, 12, 96


class Peer:
    """What the routes ask of an embedder."""

    task = "embedding"

    def __init__(self, threads):
        import torch
        from sentence_transformers import SentenceTransformer

        torch.set_num_threads(threads)
        self.model = SentenceTransformer(EMBEDDER, device="cpu")
        self.description = {"width": self.model.encode("a").size}
        # A tokenizer of transformers fails if two threads set its truncation at once.
        self.counter, self.counting = copy.deepcopy(self.model.tokenizer), threading.Lock()

    def encode(self, texts, **_):
        return self.model.encode(texts, show_progress_bar=False)

    def count_tokens(self, texts, **_):
        with self.counting:
            return list(map(len, self.counter(texts, truncation=True).input_ids))


def passages():
    """Paragraphs of Python's manual."""
    paragraphs = re.split(r"\n\n", "".join(pydoc_data.topics.topics.values()))
    texts = sorted(
        {" ".join(each.split()) for each in paragraphs if 15 <= len(each.split()) <= 120}
    )
    return np.random.default_rng(0).permutation(texts).tolist()


def client_of(address):
    return openai.AsyncOpenAI(base_url=f"{address}/v1", api_key="unused", max_retries=0)


async def embed(address, texts, clients):
    client, cut = client_of(address), {"truncate": True}
    start, waits, tokens = time.perf_counter() + WARM_UP, [], []

    async def ask(at):
        while (sent := time.perf_counter()) < start + SECONDS:
            text = texts[at % len(texts)]
            reply = await client.embeddings.create(model="m", input=text, extra_body=cut)
            if start <= (answered := time.perf_counter()) < start + SECONDS:
                waits.append(answered - sent)
                tokens.append(reply.usage.prompt_tokens)
            at += clients

    async with client:
        await asyncio.gather(*map(ask, range(clients)))
    percentiles = " | ".join(f"{1000 * each:.0f}" for each in np.percentile(waits, [50, 95, 99]))
    return f"{len(waits) / SECONDS:.0f} | {percentiles} | {np.mean(tokens):.0f}"


def embeddings(address, folder, texts):
    print(
        "| engine | replicas | clients | requests a second | p50, ms | p95 | p99 | tokens a text |"
    )
    for replicas, is_peer in itertools.product(sorted({1, CPUS}), (False, True)):
        settings = settings_of(folder, "m", replicas=replicas, threads=CPUS // replicas)
        load = (lambda threads=settings.threads: Peer(threads)) if is_peer else settings.load
        with deployed(settings, load):
            for clients in (1, 32):
                row = asyncio.run(embed(address, texts, clients))
                engine = "sentence-transformers" if is_peer else "symtrace"
                print(f"| {engine} | {replicas} | {clients} | {row} |", flush=True)


async def chat(address, conversations, clients, stream):
    """Gives the count of new tokens."""
    client = client_of(address)
    options = {"model": "m", "temperature": 0, "max_tokens": NEW_TOKENS}
    if stream:
        options |= {"stream": True, "stream_options": {"include_usage": True}}

    async def ask(first):
        count = 0
        for messages in conversations[first::clients]:
            reply = await client.chat.completions.create(messages=messages, **options)
            last = [chunk async for chunk in reply][-1] if stream else reply
            count += last.usage.completion_tokens
        return count

    async with client:
        return sum(await asyncio.gather(*map(ask, range(clients))))


def chats(address, folder, texts):
    """Each way gets a new engine, so none finds its prompts in the cache."""
    settings = settings_of(folder, "m", threads=CPUS)
    talks = [[{"role": "user", "content": f"Explain this at length: {text}"}] for text in texts]
    warm_up, loads = talks[:1], {1: talks[1:5], 8: talks[5:21]}

    def report(way, run):
        run(warm_up, 1)
        for clients, conversations in loads.items():
            start = time.perf_counter()
            rate = run(conversations, clients) / (time.perf_counter() - start)
            print(f"| {way} | {clients} | {rate:.0f} |", flush=True)

    def directly(conversations, clients, model):
        def count(talk):
            return len(model.generate(talk, NEW_TOKENS, temperature=0, tokens=True))

        with ThreadPoolExecutor(clients) as pool:
            return sum(pool.map(count, conversations))

    print("| chat | clients | new tokens a second |")
    model = settings.load()
    report("generate, with no server", lambda *load: directly(*load, model))
    for stream in (False, True):
        with deployed(settings, settings.load):
            way = "served, streamed" if stream else "served"
            report(way, lambda *load, stream=stream: asyncio.run(chat(address, *load, stream)))


if __name__ == "__main__":
    os.environ.pop("SYMTRACE_API_KEY", None)
    with tempfile.TemporaryDirectory() as made:
        folders = sys.argv[1:]
        for name, *flags in [[EMBEDDER], [CHAT, "--weights=int8", "--activations=int8"]][
            len(folders) :
        ]:
            folders.append(f"{made}/{len(folders)}")
            subprocess.run(["symtrace", "export", name, "-o", folders[-1], *flags], check=True)
        with local_ray(CPUS):
            address = listen(*free_address("127.0.0.1", 0))
            embeddings(address, folders[0], passages())
            chats(address, folders[1], passages())
