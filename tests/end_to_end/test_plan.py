"""What the compiler says of its plan: --emit plan, and the summary's slow layers."""

import re

import pytest
import torch
from torch import nn, randint, randn
from torch.export import Dim

import symtrace
from support.compiled import assert_matches_eager, compile_file, export, symtracec


def test_the_plan_names_kernels_encodings_and_memory(demo_export):
    text = symtracec(demo_export, "--emit=plan", "--target=x86-64-v2,x86-64-v4").stdout
    assert re.findall(r"plan of forward for (\S+)", text) == ["x86-64-v2", "x86-64-v4"]
    assert re.search(r"weight \w+: f32\[6, 32, 16\] as f32 panels\(n=16\)", text)
    assert re.search(r"f32\[1, live_rows0, 96\] in slot\d = gemm.f32\(.*\) then epilogue", text)
    assert "slow" not in text
    assert "i8 panels" in symtracec(demo_export, "--emit=plan", "--weights=int8").stdout


def test_a_step_may_have_several_results(tmp_path):
    source = export(tmp_path, lambda x: tuple(x.topk(3)), (randn(4, 50),))
    text = symtracec(source, "--emit=plan").stdout
    assert re.search(r"f32\[4, 3\] in output0, \w+: i64\[4, 3\] in output1 = sort", text)


def test_a_wide_window_takes_memory_for_the_signal_and_not_for_its_taps(tmp_path):
    model, x = nn.AvgPool1d(400, 1), randn(1, 1, 50_000)
    compiled = compile_file(export(tmp_path, model, (x,)))
    assert compiled.query(x).workspace_bytes + compiled.manifest["weight_bytes"] < 20 * x.nbytes
    assert_matches_eager(compiled, model, x)


def test_encoded_weights_are_read_in_place(tmp_path):
    source = export(tmp_path, nn.Linear(768, 20), (randn(1, 768),))
    assert "loops" not in symtracec(source, "--emit=plan", "--weights=int8").stdout


class Mixed(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = nn.Linear(512, 512)
        self.register_buffer("counts", randint(9, (width, width)))

    def forward(self, x, ids):
        return self.linear(x), ids @ self.counts


def test_the_summary_names_a_slow_layer_only_if_it_matters(tmp_path):
    def summary(width):
        source = export(tmp_path, Mixed(width), (randn(64, 512), randint(9, (64, width))))
        return symtracec(source, "-o", tmp_path / "a.so").stderr

    assert re.search(r"slow +matmul.*% of the time: no tuned product takes i64", summary(256))
    assert "  slow " not in summary(4)


def test_the_plan_says_how_loops_run(demo_export):
    text = symtracec(demo_export, "--emit=plan").stdout
    assert re.search(r"# .*layer_norm.*\n +for .*; vectors along i\d < 32; reduces .* lanes", text)
    text = symtracec(demo_export, "--emit=plan", "--target=cuda").stdout
    assert re.search(r"# .*layer_norm.*\n +a team for .* shares .*; 32-bit indices", text)


def test_a_small_model_links_only_its_rows(tmp_path):
    layers = [nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10), nn.Tanh(), nn.Softmax(-1)]
    source = export(tmp_path, nn.Sequential(*layers), (randn(3, 64),), ({0: Dim.DYNAMIC},))
    compiled = compile_file(source, "--target=x86-64-v3")
    assert compiled(torch.zeros(1, 64)).shape == (1, 10)
    symtracec(source, "-o", tmp_path / "v4.so", "--target=x86-64-v4")
    for library in (source.with_suffix(".so"), tmp_path / "v4.so"):
        assert library.stat().st_size - compiled.manifest["weight_bytes"] < 100_000


def test_a_cache_changes_in_place_though_a_check_is_written_after_it(tmp_path):
    def step(cache, new, table, index):
        cache[:, 2:3].copy_(new)
        return table[index] * cache[:, :3].sum()

    source = export(tmp_path, step, (randn(4, 9), randn(4, 1), randn(5), randint(5, [3])))
    assert re.search(r"f32\[4, 9\] in state0", symtracec(source, "--emit=plan").stdout)
    compiled, cache = compile_file(source), torch.zeros(4, 9)
    with pytest.raises(symtrace.InputError):
        compiled(cache, torch.ones(4, 1), torch.ones(5), torch.tensor([0, 1, 5]))
    assert not cache.any()
    result = compiled(cache, torch.ones(4, 1), torch.ones(5), torch.tensor([0, 1, 4]))
    assert result.tolist() == [4, 4, 4] and cache[:, 2].tolist() == [1] * 4


@pytest.mark.parametrize("is_on_gpu", [False, True])
def test_an_output_whose_size_depends_on_data_is_written_in_place(tmp_path, request, is_on_gpu):
    def model(x, table, index):
        chosen = x[x > 0]
        return chosen, chosen.unsqueeze(0), (x > 1).nonzero(), chosen.sum() + table[index]

    flags = request.getfixturevalue("cuda") if is_on_gpu else []
    table, index = randn(5), torch.tensor([4])
    source = export(tmp_path, model, (randn(9, 7), table, index), ({0: Dim.DYNAMIC}, None, None))
    plan = symtracec(source, "--emit=plan", *flags).stdout
    assert set(re.findall(r"\[item\d.*\] in output(\d)", plan)) == {"0", "2"}
    compiled = compile_file(source, *flags)
    with pytest.raises(symtrace.InputError):  # after those outputs have been made
        compiled(randn(9, 7), table, index + 1)
    for x in (randn(300, 7), -torch.ones(3, 7), randn(2, 7)):
        assert_matches_eager(compiled, model, x, table, index)
