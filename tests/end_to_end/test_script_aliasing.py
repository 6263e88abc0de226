"""What a script changes under one name shows under all, or the compile is refused."""

import pytest
import torch
from torch import Tensor, nn, randn

import symtrace
from support.compiled import assert_matches_eager, compile_file, inputs, refusal

SIGNATURE = inputs("x: f32[n, 3]", "k: int")


def saved(folder, model):
    torch.jit.script(model).save(str(folder / "model.pt"))
    return folder / "model.pt"


def shapes_in_place(x: Tensor, k: int):
    y = x * 2
    same = y.add_(1)
    y.t_()
    y.unsqueeze_(0)
    return y + 0, torch.cat([same, y])


def views_that_look_like_copies(x: Tensor, k: int):
    y = x + 1
    written = [
        torch.einsum("ij->ji", y)[0].zero_(),
        y.sum_to_size(y.size()).add_(1),
        torch.conj_physical(y).mul_(2),
        torch.einsum("ij->i", y).zero_(),
    ]
    image = (x * 3)[None, :, :, None].expand(2, -1, -1, 2).clone()
    return y, written, image.contiguous(memory_format=torch.channels_last).add_(1)


def lists_after_a_branch(x: Tensor, k: int):
    found = [x + 1] if k > 0 else [x * 2]
    found.append(x)
    h, rows = x.clone(), []
    for _ in range(k):
        h = h * 2
        h.add_(1)
        rows += [h]
    return torch.stack(found), torch.stack(rows) if k > 0 else x[None]


def long_arithmetic(x: Tensor, k: int):
    root = 1.0
    for _ in range(30):
        root = (root + (k + 2) / root) / 2
    return root, 4000000000 if x.size(0) == 2 else 2000000000


def given_at_run_time(x: Tensor, k: int):
    holes = torch.full([3], float("nan"))
    steps = torch.arange(x.size(0) * 4)
    return (
        x.roll([1], [k % 2]),
        torch.addmm(holes, x, torch.ones(3, 3), beta=float(k)),
        (x > 0).square(),
        (steps * 1103515245 * 1103515245).clamp(min=0),
        (steps + (9223372036854775804 + k)).clamp(min=9223372036854775804 + k),
    )


@pytest.mark.parametrize(
    "model",
    [
        shapes_in_place,
        views_that_look_like_copies,
        lists_after_a_branch,
        long_arithmetic,
        given_at_run_time,
    ],
)
def test_as_in_eager(tmp_path, model):
    compiled = compile_file(saved(tmp_path, model), *SIGNATURE)
    for n, k in [(2, 0), (3, 3), (1, 1)]:
        assert_matches_eager(compiled, model, randn(n, 3), k)


def shape_changed_under_another_name(x: Tensor, k: int):
    y = x * 2
    other = y.positive()
    y.t_()
    return other + y.sum()


def shape_changed_in_a_branch(x: Tensor, k: int):
    y = x * 2
    if k > 0:
        y.t_()
    return y + 1


def layout_unknown(x: Tensor, k: int):
    return x[None, None].contiguous(memory_format=torch.channels_last).add_(1)


def keys_in_another_order(x: Tensor, k: int):
    named = {"a": x + 1, "b": x * 10} if k > 0 else {"b": x * 10, "a": x + 1}
    return named["a"]


def one_list_or_another(x: Tensor, k: int):
    first, second = [x], [x * 2]
    chosen = first if k > 0 else second
    chosen.append(x)
    return torch.stack(second)


def several_rows_a_trip(x: Tensor, k: int):
    rows: list[Tensor] = []
    for _ in range(k):
        rows.extend(x.unbind(0))
    return len(rows)


def row_written_after_its_trip(x: Tensor, k: int):
    h, rows = x.clone(), []
    for _ in range(k):
        h.add_(1)
        rows.append(h)
    return torch.stack(rows)


def text_of_a_size(x: Tensor, k: int):
    return x + 1 if str(x.size(0)) == "2" else x


class ListAsState(nn.Module):
    def __init__(self):
        super().__init__()
        self.history = [torch.zeros(3)]

    def forward(self, x: Tensor, k: int):
        self.history[0] = self.history[0] + x[0]
        return self.history[0]


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (shape_changed_under_another_name, "changed in place under another name"),
        (shape_changed_in_a_branch, "crosses a branch or a loop"),
        (layout_unknown, "may or may not share memory"),
        (keys_in_another_order, "dicts with other keys"),
        (one_list_or_another, "changed under another name"),
        (several_rows_a_trip, "changes a list from outside"),
        (row_written_after_its_trip, "may or may not share memory"),
        (text_of_a_size, "can only be a message"),
        (ListAsState(), "only its tensors can be state"),
    ],
)
def test_refused(tmp_path, model, words):
    assert words in refusal(3, saved(tmp_path, model), *SIGNATURE, "--emit=trace")


def test_numbers_that_eager_refuses(tmp_path):
    def model(x: Tensor, a: int, b: int, c: int):
        return x.clamp(max=a), x.masked_fill(x > 0, b), x**c

    compiled = compile_file(saved(tmp_path, model), *inputs("x: i8[n]"))
    x = torch.tensor([-3, 2], dtype=torch.int8)
    assert_matches_eager(compiled, model, x, 127, -128, 3)
    for numbers in [(200, 0, 0), (0, -129, 0), (0, 0, -1)]:
        with pytest.raises(RuntimeError):
            model(x, *numbers)
        with pytest.raises(symtrace.InputError):
            compiled(x, *numbers)
