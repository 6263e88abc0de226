"""The faster methods give the same results, and are in fact chosen."""

import json

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn
from torch.export import Dim

import symtrace
from support.compiled import (
    assert_matches_eager,
    compile_file,
    compile_model,
    export,
    run_tool,
    symtracec,
)

ANY = Dim.DYNAMIC


def source_of(path, *flags):
    return symtracec(path, "--emit", "source", *flags).stdout


def assert_same_on_any_threads(library, *arguments):
    one, *others = (symtrace.load(library, threads)(*arguments) for threads in (1, 2, 5))
    for other in others:
        assert all(torch.equal(a, b) for a, b in zip(one, other, strict=True))


class Convolutions(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(
            [
                nn.Conv2d(32, 41, 3, padding=1),
                nn.Conv2d(32, 32, 3, padding=(0, 2)),
                nn.Sequential(nn.Conv2d(32, 272, 1), nn.Conv2d(272, 256, 3, padding=1)),
                nn.Sequential(nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(32, 32, 3, 2, groups=32)),
                nn.Sequential(nn.Conv2d(32, 19, 1), nn.Conv2d(19, 19, (2, 5), 1, 4, 2, groups=19)),
            ]
        )

    def forward(self, x):
        return [layer(x).relu() for layer in self.layers]


def test_winograd_and_depthwise_convolution(tmp_path):
    model = Convolutions()
    source = export(tmp_path, model, (randn(2, 32, 9, 10),), ({0: ANY, 2: ANY, 3: ANY},))
    text = source_of(source)
    kinds = ("winograd", "depthwise", "separable")
    assert [text.count(f"{kind}_convolution") for kind in kinds] == [3, 1, 1]
    assert "winograd" not in source_of(source, "--strict-math")
    compiled = compile_file(source, "--drop-guard=all")
    for batch, height, width in [(1, 4, 4), (2, 9, 10), (3, 23, 37)]:
        x = randn(batch, 32, height, width)
        assert_matches_eager(compiled, model, x)
    assert_same_on_any_threads(source.with_suffix(".so"), x)


class Bottlenecks(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 20, 3, 2, 1), nn.ReLU6(), nn.Conv2d(20, 20, 3, 1, 1, groups=20)
        )
        self.residual = nn.Sequential(
            nn.Conv2d(20, 400, 1),
            nn.SiLU(),
            nn.Conv2d(400, 400, 3, 1, 2, 2, groups=400),
            nn.ReLU(),
            nn.Conv2d(400, 20, 1),
        )
        self.strided = nn.Sequential(
            nn.Conv2d(20, 72, 1), nn.Conv2d(72, 72, 5, 3, 7, groups=72), nn.Conv2d(72, 9, 1)
        )
        self.shared = nn.Conv2d(20, 20, 3, groups=20)
        self.last = nn.Conv2d(20, 8, 1)

    def forward(self, x):
        x = self.stem(x)
        x = x + self.residual(x)
        return self.strided(x), self.last(self.shared(x))


def test_depthwise_convolution_shares_a_kernel_with_its_neighbours(tmp_path):
    model = Bottlenecks()
    source = export(tmp_path, model, (randn(2, 3, 30, 40),), ({0: ANY, 2: ANY, 3: ANY},))
    stem = "--kernel=conv.patches.f32"  # a direct convolution shares no kernel
    assert source_of(source, stem).count("separable_convolution(") == 4
    compiled = compile_file(source, "--drop-guard=all", stem)
    for batch, height, width in [(0, 9, 9), (1, 9, 9), (1, 112, 60), (7, 83, 29), (3, 171, 150)]:
        x = randn(batch, 3, height, width)
        assert_matches_eager(compiled, model, x)
        assert_same_on_any_threads(source.with_suffix(".so"), x)


def attentions(query, key, value, mask):
    def repeated(x):
        return x[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2)

    key, value = repeated(key), repeated(value)
    scores = (query @ key.mT / 4).masked_fill(~mask, -torch.inf)
    return F.scaled_dot_product_attention(query, key, value, mask), scores.softmax(-1) @ value


def attention_inputs(queries, keys):
    mask = torch.ones(2, 1, queries, keys, dtype=torch.bool).tril(keys - queries)
    mask[1, :, :, keys // 2 :] = False
    return randn(2, 4, queries, 32), randn(2, 2, keys, 32), randn(2, 2, keys, 16), mask


@pytest.mark.parametrize("flags", [(), ("--strict-math",)])
def test_attention_with_masks_shared_heads_and_few_queries(tmp_path, flags):
    sizes = ({2: ANY}, {2: ANY}, {2: ANY}, {2: ANY, 3: ANY})
    source = export(tmp_path, attentions, attention_inputs(5, 7), sizes)
    text = source_of(source, *flags)
    assert text.count(".key_heads = 2,") == (1 if flags else 2)
    compiled = compile_file(source, "--drop-guard=all", *flags)
    for queries, keys in [(1, 1), (1, 131), (3, 200), (40, 9), (150, 300)]:
        assert_matches_eager(compiled, attentions, *attention_inputs(queries, keys))
    if not flags:
        small, large = (compiled.query(*attention_inputs(8, n)).workspace_bytes for n in (99, 999))
        assert large - small < 900 * 8 * 4 * 4  # less than the scores


def test_strict_math_lets_a_hidden_nan_spread(tmp_path):
    def model(*inputs):
        return attentions(*inputs)[1], *attentions(*inputs)[:1]

    query, key, value, mask = attention_inputs(40, 40)
    value[1, :, -1] = torch.nan
    compiled = compile_model(tmp_path, model, (query, key, value, mask), None, "--strict-math")
    assert all(result[1].isnan().all() for result in compiled(query, key, value, mask))


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.layer = nn.Embedding(1001, 96), nn.Linear(96, 96)

    def forward(self, ids):
        return (F.linear(self.layer(self.table(ids)), self.table.weight),)


@pytest.mark.parametrize(
    ("weights", "size", "error"), [("f32", 4, 1e-6), ("bf16", 2, 4e-3), ("int8", 1, 2e-2)]
)
def test_weight_formats_and_a_tied_embedding(tmp_path, weights, size, error):
    model = Tied()
    source = export(tmp_path, model, (torch.arange(5),), ({0: ANY},))
    compiled = compile_file(source, "--weights", weights)
    assert compiled.manifest["weight_bytes"] < 1.1 * size * (1001 + 96) * 96
    for count in (1, 6, 200):
        ids = torch.randint(1001, (count,))
        (actual,), (expected,) = compiled(ids), model(ids)
        assert (actual - expected).norm() / expected.norm() < error
    assert_same_on_any_threads(source.with_suffix(".so"), ids)


class Cached(nn.Module):
    def __init__(self, checks_last):
        super().__init__()
        self.register_buffer("cache", torch.zeros(4096, 64))
        self.checks_last = checks_last

    def forward(self, rows, places, given, last):
        self.cache.index_copy_(0, places, rows)
        given[1:3] = rows
        total = self.cache.sum(0) + given.sum(0)
        return total[last] if self.checks_last else total


@pytest.mark.parametrize("checks_last", [False, True])
def test_a_cache_is_changed_in_place_unless_the_call_may_still_fail(tmp_path, checks_last):
    def call(place, last=0):
        return randn(2, 64), torch.tensor([place, 7]), randn(64, 4096).T, torch.tensor([last])

    model = Cached(checks_last)
    compiled = compile_model(tmp_path, model, call(0))
    staged = 4096 * 64 * 4
    assert (compiled.query(*call(0)).workspace_bytes < 1.1 * staged) != checks_last
    for place in (0, 9, 0):
        assert_matches_eager(compiled, model, *call(place))
        with pytest.raises(symtrace.InputError):
            compiled(*(call(3, 64) if checks_last else call(4096)))


def test_the_profile_has_rates_and_a_timeline(demo_library, tmp_path):
    timeline = tmp_path / "trace.json"
    done = run_tool("symtrace-run", demo_library, "--random", "--chrome-trace", timeline)
    assert "GFLOP/s    GB/s  kernel" in done.stdout
    row = next(line.split() for line in done.stdout.splitlines() if "linear + gelu" in line)
    assert float(row[2]) > 0 < float(row[3])
    events = json.loads(timeline.read_text())["traceEvents"]
    assert "softmax" in events[-1]["name"]
    assert [event["ts"] for event in events] == sorted(event["ts"] for event in events)


def test_a_stripped_library_keeps_its_weights(tmp_path):
    model = nn.Linear(300, 300)
    source, library = export(tmp_path, model, (randn(2, 300),)), tmp_path / "model.so"
    symtracec(source, "-o", library)
    assert run_tool("strip", library).returncode == 0
    assert_matches_eager(symtrace.load(library), model, randn(2, 300))
