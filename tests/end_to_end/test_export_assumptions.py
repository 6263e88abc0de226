"""What an export took from its example is right for other inputs too, or is refused by name."""

import pytest
import torch
from torch import nn, randn
from torch.export import Dim

import symtrace
from support.compiled import (
    as_module,
    assert_matches_eager,
    assert_same,
    compile_model,
    export,
    refusal,
)

ROWS = ({0: Dim.DYNAMIC},)
both_forms = pytest.mark.parametrize("decompose", [False, True])


@both_forms
def test_an_empty_batch_and_whole_numbers_written_as_floats(tmp_path, decompose):
    def model(x):
        n = x.size(0)
        return (
            *(x.roll(1, 0), x.roll(-3), x.roll((1, 2), (0, 1)), torch.fft.fftshift(x)),
            *(x.long() % n, x.long() // n, torch.arange(n).fmod(n)),
            torch.arange(n, 0, -1.0, dtype=torch.long),
            torch.arange(n * 2.0, 0, -2, dtype=torch.int32),
        )

    compiled = compile_model(tmp_path, model, (randn(7, 4),), ROWS, decompose=decompose)
    for rows in (0, 1, 2, 5):
        assert_matches_eager(compiled, model, randn(rows, 4) * 9)


@both_forms
@pytest.mark.parametrize(
    ("model", "size", "words"),
    [
        (lambda x: x.squeeze().softmax(0), 1, "squeeze"),
        (lambda x: x.squeeze(0).sum(0), 1, "squeeze"),
        (lambda x: x[:2].reshape(len(x[:2]), -1), 1, "took a size of aten.slice"),
        (lambda x: x[-2:].sum(0) / len(x[-2:]), 1, "took a size of aten.slice"),
        (lambda x: x[:1].sum(0) / len(x[:1]), 0, "took a size of aten.slice"),
        (lambda x: x[1:].sum(0) + x[1:].size(0), 0, "took a size of aten.slice"),
        (lambda x: x.sum(0) + 7 % x.size(0), 0, "divi|!= 0"),
    ],
)
def test_a_size_that_export_took_to_be_at_least_two(tmp_path, decompose, model, size, words):
    compiled = compile_model(tmp_path, model, (randn(5, 4),), ROWS, decompose=decompose)
    assert_matches_eager(compiled, model, randn(3, 4))
    with pytest.raises(symtrace.InputError, match=words):
        compiled(randn(size, 4))


def test_a_decomposed_inverse_keeps_its_check(tmp_path):
    def model(x):
        return torch.linalg.inv(x)

    compiled = compile_model(tmp_path, model, (randn(3, 2, 2),), ROWS, decompose=True)
    for rows in (0, 4):
        assert_matches_eager(compiled, model, randn(rows, 2, 2) + 4 * torch.eye(2))
    with pytest.raises(symtrace.InputError, match="fails on a matrix"):
        compiled(torch.zeros(1, 2, 2))


def test_a_short_slice_whose_length_goes_unread(tmp_path):
    def model(x):
        return x[:2].mean(0) * 2, x[-1:] + 1, x[1:], x / 2

    compiled = compile_model(tmp_path, model, (randn(5, 4),), ROWS)
    for rows in (0, 1, 4):
        assert_matches_eager(compiled, model, randn(rows, 4))


@pytest.mark.parametrize("executor", ["cpu", "reference"])
def test_writes_show_through_a_view_of_another_type(tmp_path, executor):
    def model(x, counts):
        y = x + 1
        bits, bytes_, kept = y.view(torch.int32), y.view(torch.uint8), y.view(torch.int32).clone()
        bits[:, 1:] &= 0x7FFFFFFF
        y[:, 0] *= 2
        bytes_[:, 2] ^= 1
        x.view(torch.int64)[:, 0] = 0
        counts.view(torch.uint8).add_(200)
        return y, bits, bytes_, kept

    def call(rows):
        return randn(rows, 4), torch.arange(6, dtype=torch.int8)

    compiled = compile_model(tmp_path, model, call(3), (*ROWS, None), "--executors", executor)
    for rows in (1, 5):
        assert_matches_eager(compiled, model, *call(rows))


@pytest.mark.parametrize("dtype", [torch.bool, torch.float8_e5m2])
def test_a_write_through_a_view_that_would_lose_bits(tmp_path, dtype):
    def model(x):
        y = x + 1
        y.view(dtype)[0] = 0
        return y

    source = export(tmp_path, model, (torch.ones(3, dtype=torch.uint8),))
    assert "share memory" in refusal(3, source, "--emit=trace")


def through_the_input(x):
    return x.reshape(-1).add_(1) * 2


def through_a_result(x):
    y = x + 1
    flat = y.flatten()
    y.mul_(2)
    return flat


@pytest.mark.parametrize(
    "model", [through_the_input, through_a_result, lambda x: x.as_strided((3,), (2,))]
)
def test_strides_that_would_change_the_result(tmp_path, model):
    compiled = compile_model(tmp_path, model, (randn(3, 4),), ({0: Dim("n", min=3)},))
    assert_matches_eager(compiled, model, randn(5, 4))
    with pytest.raises(symtrace.InputError, match="'x' must be laid out as at the export"):
        compiled(randn(4, 5).T)
    assert compiled.manifest["entries"][0]["symbols"][0]["min"] == 3


def test_strides_that_change_nothing(tmp_path):
    def model(x):
        y = x + 1
        y.reshape(-1, 2, 2).add_(1)
        return (x * 2).flatten().relu_(), y

    compiled = compile_model(tmp_path, model, (randn(3, 4),), ROWS)
    assert_matches_eager(compiled, model, randn(4, 5).T)


def test_an_input_or_a_buffer_cannot_change_its_shape(tmp_path):
    class Turning(nn.Module):
        def __init__(self):
            super().__init__()
            self.matrix = nn.Buffer(randn(3, 3))

        def forward(self, x):
            return x @ self.matrix.t_()

    for model in (lambda x: x.t_() + 1, lambda x: x.transpose_(0, 1) + 1, Turning()):
        source = export(tmp_path, model, (randn(2, 3),))
        assert "changes the shape or the strides of" in refusal(3, source, "--emit=trace")

    def harmless(x):
        return (x + 1).t_(), x.detach().t_() * 2

    assert_matches_eager(compile_model(tmp_path, harmless, (randn(2, 3),)), harmless, randn(2, 3))


def test_one_tensor_for_two_arguments(tmp_path):
    def model(x, more, scale):
        return x - more["y"] * 2 + more["z"] * scale

    x, y = randn(2, 3)
    compiled = compile_model(tmp_path, model, (x, {"z": y, "y": x}, 3))
    y[0] = torch.nan
    assert_matches_eager(compiled, model, y, {"z": x, "y": y.clone()}, 3)
    with pytest.raises(symtrace.InputError, match=r"'x' and 'more\.y' must be equal"):
        compiled(x, {"z": x, "y": y}, 3)


def test_one_tensor_for_an_argument_and_a_keyword(tmp_path):
    x = randn(3)
    program = torch.export.export(as_module(lambda a, scale, b: a * scale + b), (x, 2), {"b": x})
    compiled = symtrace.load(symtrace.compile(program, tmp_path / "a.so"))
    assert_same(compiled(x, 2, b=x.clone()), 3 * x)
    with pytest.raises(symtrace.InputError, match="'a' and 'b' must be equal"):
        compiled(x, 2, b=-x)


def test_a_minimum_that_the_user_declared_is_enforced(tmp_path):
    def model(x, y, z):
        return (x if x.size(0) == 1 else x * 2), y + 1, z + 1

    dynamic = {0: Dim("n", min=2)}, {0: Dim("m")}, {0: Dim.DYNAMIC}
    program = torch.export.export(
        as_module(model), tuple(map(randn, (3, 4, 5))), None, dynamic_shapes=dynamic
    )
    compiled = symtrace.load(symtrace.compile(program, tmp_path / "a.so"))
    for size in (0, 1):
        assert_matches_eager(compiled, model, randn(2), randn(size), randn(size))
    with pytest.raises(symtrace.InputError, match="got 1, expected at least 2"):
        compiled(randn(1), randn(2), randn(2))
