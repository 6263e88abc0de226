"""Where eager does what one would not guess."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn, tensor
from torch.export import Dim

import symtrace
from support.compiled import assert_matches_eager, assert_same, compile_model, export, refusal

ANY = Dim.DYNAMIC
INF, NAN = float("inf"), float("nan")


def test_values(tmp_path, back_end):
    def model(half, count, z, grid):
        one = torch.ones((), dtype=torch.long)
        zero = torch.zeros((), dtype=torch.long).add_(count)
        image = torch.arange(24.0).view(1, 1, 2, 3, 4)
        return (
            half * count.float(),
            half / count * 1000,
            count // zero + count // one,
            torch.sum(half.repeat(9000), 0, out=torch.empty(())),
            torch.cumsum(half.float() + 0.4, 0, out=torch.empty(2, dtype=torch.long)),
            torch.isclose(count * 1000, count * 1000 + 1, rtol=0, atol=0),
            z[0] / z[1:],
            z.to(torch.complex64, copy=True).mul_(2)[0] + z[0],
            F.grid_sample(image[:, 0], grid[:, 0, :, :, :2], padding_mode="border"),
            F.grid_sample(image, grid, padding_mode="border"),
            F.grid_sample(image, grid),
        )

    call = (
        tensor([0.01, 0.5]).half(),
        tensor(100_000),
        tensor([1 + 1j, complex(INF, 0), 0, 3e30 - 4e30j, 2j]),
        tensor([[NAN, 0, 0], [0.2, INF, 0], [0.3, 0.1, -0.4]]).view(1, 1, 1, 3, 3),
    )
    assert_matches_eager(compile_model(tmp_path, model, call, None, *back_end), model, *call)


def test_a_window_of_padding_alone_gives_the_least_integer(tmp_path):
    def model(x):
        return [F.max_pool2d(x.to(t), 2, 1, 1, 3) for t in (torch.int8, torch.int32, torch.uint8)]

    x = torch.arange(8).view(1, 2, 2, 2)
    assert_matches_eager(compile_model(tmp_path, model, (x,)), model, x)


def test_narrow_sums_do_not_stall_and_a_bag_skips_a_later_nan(tmp_path, back_end):
    def model(ones, places, table):
        zeros = ones.new_zeros(2, 4)
        return (
            zeros.index_add(0, places, ones),
            zeros.scatter_add(0, places[:, None].expand(-1, 4), ones),
            F.embedding_bag(places[:4] ^ tensor([0, 0, 1, 1]), table, tensor([0, 2]), mode="max"),
        )

    call = torch.ones(1200, 4).bfloat16(), torch.arange(1200) % 2, tensor([[1, NAN], [NAN, 2]])
    assert_matches_eager(compile_model(tmp_path, model, call, None, *back_end), model, *call)


def test_nearest_ignores_the_factor_for_small_images(tmp_path):
    def model(x):
        return [F.interpolate(x, scale_factor=factor) for factor in (1.1, 2.1)]

    compiled = compile_model(tmp_path, model, (randn(1, 1, 20, 30),), ({2: ANY, 3: ANY},))
    for size in [(2, 2), (3, 11), (9, 9), (100, 9), (200, 9)]:
        assert_matches_eager(compiled, model, randn(1, 1, *size))


def test_training_batch_norm_keeps_its_state_at_tiny_batches(tmp_path):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = nn.BatchNorm1d(3)

        def forward(self, x):
            return self.norm(x), self.norm.running_var + self.norm.running_mean

    compiled = compile_model(tmp_path, model := Model(), (randn(4, 3),), ({0: Dim("n")},))
    with pytest.raises(symtrace.InputError, match="batch_norm"):
        compiled(randn(1, 3))
    for n in (0, 5):
        assert_matches_eager(compiled, model, randn(n, 3))


def test_a_copy_that_would_be_a_view_at_size_one(tmp_path):
    def seen(x):
        y = x + 1
        y[:, :2].reshape(-1).mul_(2)
        return y

    def unseen(x):
        return (x + 1).t().contiguous().add_(1), x.t().reshape(-1).mul_(2)

    example = (randn(4, 3),), ({0: ANY},)
    compiled = compile_model(tmp_path, seen, *example)
    assert_matches_eager(compiled, seen, randn(5, 3))
    with pytest.raises(symtrace.InputError, match="would write through a view at this size"):
        compiled(randn(1, 3))
    x = randn(1, 3)
    assert_same(compile_model(tmp_path, unseen, *example)(x), unseen(copy.deepcopy(x)))


def test_what_is_refused(tmp_path):
    def lazy_conjugate(x):
        z = torch.complex(x, x)
        view = z.conj()
        z.mul_(2)
        return view + 1

    def rows_that_differ(x):
        return torch.vmap(lambda row: row + torch.rand(2), randomness="different")(x)

    for model, words in [(lazy_conjugate, "share memory"), (rows_that_differ, "'different'")]:
        assert words in refusal(3, export(tmp_path, model, (randn(3, 2),)), "--emit=trace")


def test_a_check_of_all_values_and_a_promoted_type(tmp_path):
    def model(x, counts):
        torch._check_tensor_all(counts >= 0)
        return x.to(torch.promote_types(x.dtype, counts.dtype)) * counts

    counts = torch.arange(4)
    compiled = compile_model(tmp_path, model, (randn(4), counts), ({0: ANY}, {0: ANY}))
    assert_matches_eager(compiled, model, randn(7), torch.arange(7))
    with pytest.raises(symtrace.InputError):
        compiled(randn(4), counts - 1)


def test_one_row_of_a_sum_whose_lengths_are_spelled_differently(tmp_path):
    first, second = (nn.Linear(64, 64, bias=False).requires_grad_(False) for _ in range(2))

    def model(x):
        x = F.pad(x, (0, 0, 0, 16 - x.shape[1] % 16))
        chunks = x.reshape(x.shape[0], x.shape[1] // 16, -1, 64).softmax(2)
        return second((x + first(chunks.flatten(1, 2))).tanh())[:, 0]

    compiled = compile_model(tmp_path, model, (randn(3, 70, 64),), ({0: ANY, 1: ANY},))
    for length in (35, 100):
        assert_matches_eager(compiled, model, randn(2, length, 64))
