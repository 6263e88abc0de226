"""Writes through views, to inputs and to buffers."""

import pytest
import torch
from torch import nn, randn, tensor
from torch.export import Dim

import symtrace
from support.compiled import assert_matches_eager, assert_same, compile_model

N = Dim("n")
both_forms = pytest.mark.parametrize("decompose", [False, True])


@both_forms
def test_what_aliases_and_what_copies(tmp_path, decompose):
    def model(x):
        y = x + 1
        views = [y.reshape(-1), y.contiguous(), y.float(), y.detach(), y.T[1], y.diagonal(0, 1, 0)]
        copies = [
            y.T.reshape(-1),
            y.T.contiguous(),
            y.clone(),
            y * 1,
            torch.cat([y]),
            y.sum([], keepdim=True),
        ]
        zeros = torch.zeros(2, 3), torch.zeros(2, 3)
        y[:, ::2].mul_(2)
        y.diagonal().add_(5)
        zeros[0][1] = 4
        copies[0].zero_()
        return y, views, copies, zeros

    compiled = compile_model(
        tmp_path, model, (randn(7, 5),), ({0: Dim("n", min=6)},), decompose=decompose
    )
    assert_matches_eager(compiled, model, randn(9, 5))


@both_forms
def test_mutated_input(tmp_path, decompose):
    def model(x, y):
        before = x * 1
        x.mul_(2).add_(y)
        return before, x

    compiled = compile_model(
        tmp_path, model, (randn(3, 4), randn(3, 4)), ({0: N}, {0: N}), decompose=decompose
    )
    whole = randn(6, 8)
    gaps = whole[:, 1::2].clone()
    assert_matches_eager(compiled, model, whole[:, ::2], randn(6, 4))
    assert torch.equal(whole[:, 1::2], gaps)
    x = randn(2, 4)
    with pytest.raises(
        symtrace.InputError, match=r"input 'x': the model writes to it, but it overlaps .* 'y'"
    ):
        compiled(x, x)
    with pytest.raises(symtrace.InputError, match="its elements share memory"):
        compiled(randn(4).expand(2, 4), x)
    frozen = randn(2, 4).numpy()
    frozen.flags.writeable = False
    with pytest.raises(symtrace.InputError, match="writable"):
        compiled(frozen, x)


class Cache(nn.Module):
    def __init__(self):
        super().__init__()
        self.rows, self.calls = nn.Buffer(torch.zeros(6, 2)), nn.Buffer(tensor(10))
        self.even, self.odd = nn.Buffer(torch.zeros(2)), nn.Buffer(torch.ones(2))

    def forward(self, x, positions):
        self.calls.add_(1)
        x.neg_()
        even = self.even.clone()
        self.even.copy_(self.odd)
        self.odd.copy_(even)
        self.rows[positions] = x
        return self.rows * self.even, self.calls.clone(), even


@both_forms
def test_state_carries_over_survives_refusal_and_resets(tmp_path, decompose):
    compiled = compile_model(
        tmp_path, Cache(), (randn(3, 2), tensor([0, 1, 2])), ({0: N}, {0: N}), decompose=decompose
    )
    for _ in range(2):
        model = Cache()
        for positions in ([0, 1], [5], [2, -2, 0]):
            assert_matches_eager(compiled, model, randn(len(positions), 2), tensor(positions))
            x = torch.ones(2, 2)
            with pytest.raises(symtrace.InputError, match="got index 6"):  # found in mid-graph
                compiled(x, tensor([3, 6]))
            assert_same(x, torch.ones(2, 2))
        compiled.reset()


def test_outputs_share_no_memory(tmp_path):
    def model(x):
        y = x * x
        return y, y, y[1], x

    x = randn(3, 4)
    first, *others = compile_model(tmp_path, model, (x,), ({0: Dim("n", min=3)},))(x)
    first.zero_()
    assert_same(others, model(x)[1:])
