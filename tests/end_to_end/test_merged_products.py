"""Products that share an input become one, and gate and up projections share an epilogue."""

import re

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

from support.compiled import assert_matches_eager, compile_file, export, symtracec

WIDTH = 96


def plan_of(path, *flags):
    """The kernels of the general variant, and what --explain says of merging."""
    plan = symtracec(path, "--emit=plan", *flags).stdout.split("plan of")[-1]
    said = symtracec(path, "--emit=source", "-o", path.with_suffix(".cpp"), "--explain", *flags)
    topic = re.search(r"^merged products\n((?:  .*\n)+)", said.stdout, re.MULTILINE)[1]
    return re.findall(r" = ([a-z]+)\S*(?: if .*)?\(", plan), topic


def test_products_merge_unless_an_epilogue_or_a_copy_would_become_a_pass(tmp_path):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleList(nn.Linear(WIDTH, 24, bias=index != 1) for index in range(7))

        def forward(self, x, y, z):
            q, k, v = (layer(x)[None, None] for layer in self.layers[:3])
            attended = F.scaled_dot_product_attention(q * 0.5, k, v)
            gated = F.silu(self.layers[3](y)) * self.layers[4](y)  # 24 columns fill no panels
            return attended, gated, self.layers[5](z), self.layers[6](z)

    model = Model()
    path = export(tmp_path, model, tuple(torch.randn(3, 5, WIDTH)), [{0: Dim("n")}] * 3)
    topic, compiled = plan_of(path)[1], compile_file(path)
    assert "3 products: 1," in topic and "4 products: apart" in topic
    for rows in (1, 5, 70):
        assert_matches_eager(compiled, model, *torch.randn(3, rows, WIDTH))


class Gated(nn.Module):
    """One block, three ways: as two layers, as one that is cut in two, and with the up projection
    as a result, which keeps them apart. Its 496 columns end in the middle of a group."""

    def __init__(self):
        super().__init__()
        self.gate, self.up = nn.Linear(WIDTH, 496), nn.Linear(WIDTH, 496)
        self.both, self.down = nn.Linear(WIDTH, 992), nn.Linear(496, WIDTH)
        halves = self.gate.state_dict(), self.up.state_dict()
        self.both.load_state_dict({key: torch.cat([at[key] for at in halves]) for key in halves[0]})

    def forward(self, x, y, z):
        ways = (self.gate(x), self.up(x)), self.both(y).chunk(2, -1), (self.gate(z), self.up(z))
        return *(self.down(F.silu(gate) * up) for gate, up in ways), ways[2][1]


def export_gated(folder, dtype=torch.float32):
    model = Gated().to(dtype)
    example = tuple(torch.randn(3, 2, 5, WIDTH, dtype=dtype))
    return model, export(folder, model, example, [{1: Dim("n")}] * 3)


@pytest.mark.parametrize(
    ("dtype", "flags"),
    [
        (torch.float32, ()),
        (torch.bfloat16, ()),
        (torch.float32, ("--activations=int8",)),
        (torch.float32, ("--weights=int4",)),
        (torch.float32, ("--weights=int4", "--activations=int8")),
    ],
    ids=str,
)
def test_gate_and_up_are_one_product_with_one_epilogue(tmp_path, dtype, flags):
    model, path = export_gated(tmp_path, dtype)
    kernels, topic = plan_of(path, *flags)
    assert "2 products: 1," in topic and "1 product: merged by the model" in topic
    assert kernels.count("gemm") == 2 + 2 + 3 and "loops" not in kernels
    compiled = compile_file(path, *flags, threads=3)
    for rows in (1, 3, 160):
        inputs = [torch.randn(2, rows, WIDTH, dtype=dtype)] * 3
        paired, halved, apart, _ = compiled(*inputs)
        assert torch.equal(paired, apart) and torch.equal(halved, apart)
        if not flags:
            assert_matches_eager(compiled, model, *inputs)


def test_pairs_are_right_without_their_epilogue(tmp_path):
    class Small(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleList(nn.Linear(8, 32) for _ in range(2))

        def forward(self, x):
            return self.layers[0](x).sigmoid() * self.layers[1](x)

    model, x = Small(), torch.randn(3, 8)
    path = export(tmp_path, model, (x,))
    kernels, topic = plan_of(path, "--kernel=gemm.thin")
    assert kernels == ["gemm", "loops"] and "2 products: 1," in topic
    assert_matches_eager(compile_file(path, "--kernel=gemm.thin"), model, x)


def test_a_gpu_merges_whatever_saves_a_launch(tmp_path, cuda):
    model, path = export_gated(tmp_path)
    kernels, topic = plan_of(path, *cuda)
    assert "4 products: 2," in topic and kernels.count("cublas") == 2 + 2 + 2
    assert_matches_eager(compile_file(path, *cuda), model, *torch.randn(3, 2, 3, WIDTH))
