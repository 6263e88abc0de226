"""Compiles graphs of 10,000 and 100,000 nodes, to show that the cost is in proportion.

PyTorch would take minutes to export them, so one exported block is repeated.
"""

import json
import re
import sys

import torch
import torch.nn.functional as F

from bench import engines
from support.compiled import export, rezipped

WEIGHT = torch.randn(16, 16) / 4
BLOCKS = {
    "layers": lambda x: F.layer_norm(F.linear(x, WEIGHT).tanh() + x, [16]),
    "pointwise": lambda x: (x.sin() * 1.5 + 0.25).neg(),
}


def repeated(data, nodes):
    program = json.loads(data)
    graph = program["graph_module"]["graph"]
    made = [node["outputs"][0]["as_tensor"]["name"] for node in graph["nodes"]]
    block = json.dumps([node | {"metadata": {}} for node in graph["nodes"]])
    names = re.compile(r'(?<="as_tensor": \{"name": ")\w+')
    graph["nodes"], last = [], "x"
    for left in reversed(range(nodes // len(made))):
        new = {name: f"{name}_{left}" if left else name for name in made} | {"x": last}
        graph["nodes"] += json.loads(names.sub(lambda m, new=new: new.get(m[0], m[0]), block))
        graph["tensor_values"] |= {new[name]: graph["tensor_values"][name] for name in made}
        last = new[made[-1]]
    return json.dumps(program)


def cost(kind, nodes):
    def change(name, data):
        return repeated(data, nodes) if name.endswith("models/model.json") else data

    engines.FOLDER.mkdir(parents=True, exist_ok=True)
    dynamic = ({0: torch.export.Dim("n")},)
    block = export(engines.FOLDER, BLOCKS[kind], (torch.randn(3, 16),), dynamic)
    rezipped(block, engines.FOLDER / "large.pt2", change)
    return engines.compile_model("large")


if __name__ == "__main__":
    for kind in BLOCKS:
        for nodes in map(int, sys.argv[1:] or (10_000, 100_000)):
            print(
                "{} nodes of {}: {:.1f} s, {:.0f} MB".format(nodes, kind, *cost(kind, nodes)),
                flush=True,
            )
