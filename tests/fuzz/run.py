"""Makes seeds for the fuzzers, and runs each. Usage: run.py BUILD SECONDS [TARGET...]

The corpora, the logs and any findings stay in BUILD.
"""

import io
import json
import os
import re
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch
import torch.nn.functional as F

from fuzz import onnx_seeds, tokenizer_seeds
from support.compiled import export, symtracec
from support.old_exports import pickled

TESTS = Path(__file__).parents[1]
WEIGHT = torch.randn(3, 4)
PROGRAMS = [
    lambda x, i: F.linear(x, WEIGHT).softmax(-1),
    lambda x, i: torch.cat([x[1:], x.flip(0)]).reshape(-1, 2).amax(0),
    lambda x, i: F.max_pool1d(F.conv1d(x.T[None], WEIGHT[..., None], padding=1), 2),
    lambda x, i: x[i][i > 0].cumsum(0),
    lambda x, i: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)),
    lambda x, i: x.narrow(0, 1, 2).add_(float("inf")),
]


def entry(archive, ending):
    with zipfile.ZipFile(archive) as opened:
        return opened.read(next(name for name in opened.namelist() if name.endswith(ending)))


def written(save, *arguments, **named):
    save(buffer := io.BytesIO(), *arguments, **named)
    return buffer.getvalue()


def make_seeds(build):
    """Leaves the first program's export in `build`, to hold the graphs that are tried."""
    graphs, traces = [], [path.read_bytes() for path in TESTS.rglob("*.trace")]
    for program in reversed(PROGRAMS):
        path = export(
            build,
            program,
            (torch.randn(6, 4), torch.arange(5)),
            ({0: torch.export.Dim.AUTO},) * 2,
        )
        graphs.append(
            re.sub(
                rb'"metadata": \{("(\\.|[^"\\])*"|[^"}])*\}',
                b'"metadata": {}',
                entry(path, "models/model.json"),
            )
        )
        traces.append(symtracec(path, "--emit=trace").stdout.encode())
    guards = ["\n".join(json.loads(graph)["guards_code"]).encode() for graph in graphs]
    guards.append(
        b"math.trunc(0.7*torch.sym_float(L['x'].size()[0])) % 3 == min(1, L['i'].size()[0])"
    )
    array = np.arange(6, dtype=">f4").reshape(2, 3)
    return {
        "graph": graphs,
        "guards": guards,
        "expression": [*set(re.findall(rb'"expr_str": "(.*?)"', b"".join(graphs))), *guards],
        "pickle": [
            entry(io.BytesIO(pickled(each)), "data.pkl")
            for each in (torch.nn.BatchNorm1d(2).state_dict(keep_vars=True), {"w": WEIGHT.T})
        ],
        "trace": traces,
        "onnx": onnx_seeds.seeds(),
        "tokenizer": tokenizer_seeds.seeds(),
        "arrays": [
            written(np.save, array.T),
            written(np.savez_compressed, a=array),
            safetensors.numpy.save({"a": np.ones(3)}),
        ],
    }


def fuzz(build, seconds, target, seeds):
    corpus = build / "corpus" / target
    corpus.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(seeds):
        (corpus / f"seed{index}").write_bytes(seed)
    # Expressions are interned for good, so memory grows with the number of runs and leaks nothing.
    flags = [
        f"-max_total_time={seconds}",
        "-timeout=20",
        "-rss_limit_mb=8000",
        "-malloc_limit_mb=2000",
        "-detect_leaks=0",
        f"-artifact_prefix={build}/{target}-",
    ]
    environment = os.environ | {
        "FUZZ_TARGET": target,
        "FUZZ_EXPORT": str(build / "model.pt2"),
        "ASAN_OPTIONS": "detect_leaks=0",
    }
    with open(log := build / f"{target}.log", "w") as file:
        program = build / "bin" / ("fuzz_tokenizer" if target == "tokenizer" else "fuzz")
        status = subprocess.call([program, corpus, *flags], stderr=file, env=environment, cwd=build)
    outcome = log.read_text(errors="replace").splitlines()[-1] if status == 0 else f"see {log}"
    print(f"{target}: {outcome}", flush=True)
    return status == 0


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    all_seeds = make_seeds(folder)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        clean = list(
            pool.map(
                lambda name: fuzz(folder, sys.argv[2], name, all_seeds[name]),
                sys.argv[3:] or all_seeds,
            )
        )
    sys.exit(not all(clean))
