"""`symtrace verify` and `symtrace.compile`."""

import copy

import numpy as np
import pytest
import torch
import transformers
from torch import nn
from torch.export import Dim

import symtrace
from support.compiled import as_module, export, run_tool, symtracec
from support.inputs import padded_text
from symtrace._verify import verify_library
from symtrace._verify.compare import difference, lossy_difference


def verify(path, capsys, **options):
    library = str(path.with_suffix(".so"))
    agrees = verify_library(str(path), library, None, 5, 0, 4096, 1, **options)
    return agrees, capsys.readouterr().out


def test_the_command_tries_the_edges(demo_export, demo_library):
    done = run_tool("symtrace", "verify", demo_export, demo_library)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "seq=512\n" in done.stdout
    assert "batch=1, seq=1\n" in done.stdout
    assert run_tool("symtrace", "verify", demo_export, demo_export).returncode == 2


def test_other_weights_are_found_out(tmp_path, capsys):
    for compiles in (True, False):
        path = export(tmp_path, nn.Linear(3, 2), (torch.randn(4, 3),), ({0: Dim("n", max=9)},))
        if compiles:
            symtracec(path, "-o", path.with_suffix(".so"))
        assert verify(path, capsys)[0] == compiles


def test_derived_sizes_guards_scalars_and_state(tmp_path, capsys):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.total = nn.Buffer(torch.zeros(()))

        def forward(self, x, y, k):
            assert y.shape[0] % 3 == 1
            return self.total.add_(x.sum()) + y * k

    dynamic = ({0: 4 * Dim("steps", min=3, max=20)}, {0: Dim.DYNAMIC}, Dim.DYNAMIC)
    path = export(tmp_path, Model(), (torch.rand(16), torch.randn(7), 5), dynamic)
    symtracec(path, "-o", path.with_suffix(".so"))
    agrees, printed = verify(path, capsys)
    assert agrees, printed
    assert all(words in printed for words in ("x_0_steps=3\n", "x_0_steps=20\n", "y_0=100,")), (
        printed
    )
    assert "\nrefused y_0=0: " in printed
    assert "(guard 1 of the export)\n        likewise y_0=2" in printed, printed


class Encoder(nn.Module):
    """Its library merges products, fuses, packs the live rows, and narrows the last layer."""

    def __init__(self):
        super().__init__()
        sizes = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 2}
        config = transformers.BertConfig(
            vocab_size=100, num_hidden_layers=2, initializer_range=0.1, **sizes
        )
        self.bert = transformers.BertModel(config).eval()

    def forward(self, ids, mask):
        return self.bert(ids, mask).pooler_output


def convolutions():
    def block(inputs):
        return nn.Sequential(nn.Conv2d(inputs, 16, 3), nn.BatchNorm2d(16), nn.ReLU())

    return nn.Sequential(block(3), block(16), block(16), nn.Flatten(), nn.Linear(576, 5)).eval()


@pytest.mark.parametrize(
    ("make", "example", "layers"),
    [
        (
            Encoder,
            tuple(padded_text(3, 12, 100).values()),
            [
                "bert.encoder.layer.0.attention.self.key",
                "bert.encoder.layer.0.attention.output.LayerNorm",
                "bert.encoder.layer.0.output.dense",
                "bert.encoder.layer.1.attention.self.query",
                "bert.encoder.layer.1.intermediate.dense",
                "bert.pooler.dense",
            ],
        ),
        (convolutions, (torch.randn(2, 3, 12, 12),), ["0.0", "1.0", "4"]),
    ],
    ids=["encoder", "convolutions"],
)
def test_a_wrong_layer_is_named(tmp_path, capsys, monkeypatch, make, example, layers):
    path = export(tmp_path, make(), example)
    symtracec(path, "-o", path.with_suffix(".so"))
    right = torch.export.load(path)
    for layer, size in zip(layers, [0.03, 3] * 3, strict=False):
        wrong = copy.deepcopy(right)
        weight = wrong.state_dict[f"{layer}.weight"].data
        weight += size * weight.abs().mean() * torch.randn_like(weight)
        monkeypatch.setattr(torch.export, "load", lambda _, wrong=wrong: wrong)
        agrees, printed = verify(path, capsys)
        assert not agrees
        assert f"the first layer that diverges is {layer} (" in printed, printed


def test_a_wrong_activation_is_named_on_the_users_inputs(tmp_path, capsys):
    def save(activation):
        torch.manual_seed(0)
        layers = nn.Linear(8, 8), nn.LayerNorm(8), nn.Linear(8, 8), activation, nn.Linear(8, 2)
        return export(tmp_path, nn.Sequential(*layers), (torch.rand(4, 8),), ({0: Dim("n")},))

    symtracec(save(nn.Hardtanh(-50, 50)), "-o", tmp_path / "model.so")
    path = save(nn.Tanh())
    np.savez(tmp_path / "a.npz", input=np.ones((5, 8), np.float32))
    np.save(tmp_path / "b.npy", np.ones((1, 7), np.float32))
    agrees, printed = verify(path, capsys, inputs=[str(tmp_path / "a.npz")] * 2)
    assert (agrees, printed.count("FAIL")) == (False, 2)
    assert "diverges is 2 (aten.linear), computed together with 3" in printed, printed
    assert "the library computes hardtanh, which the export lacks" in printed
    with pytest.raises(symtrace.InputError, match="dimension 1: got 7, expected 8"):
        verify(path, capsys, inputs=[f"input={tmp_path / 'b.npy'}"])
    with pytest.raises(symtrace.Error, match="there is no input 'x'; the inputs are input"):
        verify(path, capsys, inputs=[f"x={tmp_path / 'b.npy'}"])


def test_a_lossy_build_is_measured(tmp_path, capsys):
    model = nn.Sequential(nn.Linear(64, 64), nn.LayerNorm(64), nn.Linear(64, 32))
    path = export(tmp_path, model, (torch.randn(9, 64),))
    symtracec(path, "-o", path.with_suffix(".so"), "--weights=int8", "--keep-float=0")
    np.save(tmp_path / "x.npy", (x := torch.randn(9, 64)).numpy())
    agrees, printed = verify(path, capsys, inputs=[str(tmp_path / "x.npy")])
    ours, theirs = symtrace.load(path.with_suffix(".so"))(x).double(), model(x).double()
    logs = [each.log_softmax(-1) for each in (ours, theirs)]
    divergence = nn.functional.kl_div(*logs, reduction="batchmean", log_target=True)
    assert agrees
    assert (
        f"cosine {torch.cosine_similarity(ours, theirs).min():.6f}, KL {divergence:.2g}" in printed
    )
    agrees, printed = verify(path, capsys, cosine=1 - 1e-8)
    assert not agrees
    assert printed.partition(" is added by ")[2].startswith("2 (aten.linear)"), printed


class Scores(nn.Module):
    """As a language model's, its logits have a large part in common."""

    def __init__(self, spread):
        super().__init__()
        self.head = nn.Linear(64, 300)
        nn.init.normal_(self.head.weight, std=spread / 8)
        nn.init.constant_(self.head.bias, -100)

    def forward(self, x):
        return self.head(x)


@pytest.mark.parametrize("spread", [3, 0.1])
def test_a_shuffled_vocabulary_fails_a_lossy_build(tmp_path, capsys, spread):
    model, x = Scores(spread), torch.randn(9, 64)
    path = export(tmp_path, model, (x,))
    symtracec(path, "-o", path.with_suffix(".so"), "--weights=int8")
    assert verify(path, capsys)[0]
    model.head.weight.data = model.head.weight[torch.randperm(300)]
    agrees, printed = verify(export(tmp_path, model, (x,)), capsys)
    assert not agrees
    assert "cosine 0.99" in printed or "cosine 1.0" in printed
    assert "where the KL may be at most" in printed
    assert "where the KL may be at most" in verify(path, capsys, cosine=0.5)[1]


ROWS = torch.randn(40, 50, generator=torch.Generator().manual_seed(0))
LED = torch.tensor([1.0, 0.2, *[0] * 15, *[-9] * 200]).expand(5, -1)


@pytest.mark.parametrize(
    ("wanted", "faulty", "message"),
    [
        (ROWS, ROWS + ROWS.flip(0) / 3, "the cosine must be at least 0.99"),
        (ROWS, ROWS * 1.5, "the error may be at most 0.28"),
        (ROWS * 3 - 50, ROWS * 6 - 50, "the KL may be at most 0.1"),
        (LED, LED[:, [1, 0, *range(2, 217)]], "the agreement must be at least 90%"),
        (ROWS * 5000, ROWS.flip(1) * 5000, "the cosine must be"),
        (ROWS, ROWS.where(ROWS < 2, torch.nan), "the cosine must be"),
        (ROWS, ROWS[1:], "shape"),
        (ROWS, (ROWS, ROWS), "got 2 values, expected 1"),
    ],
)
def test_each_bound_of_a_lossy_build_can_fail(wanted, faulty, message):
    rounded = wanted + 0.005 * wanted.std() * torch.randn(wanted.shape)
    assert lossy_difference(rounded, wanted, 0.99, 0.1)[0]
    is_near, why = lossy_difference(faulty, wanted, 0.99, 0.1)
    assert not is_near and message in why, why


def test_each_exact_comparison_can_fail():
    ids = torch.arange(4)
    assert difference((ROWS + 1e-6, ids, 3), (ROWS, ids, 3), 1) is None
    for faulty in [
        (ROWS + 1e-3, ids, 3),
        (ROWS.double(), ids, 3),
        (ROWS[:1], ids, 3),
        (ROWS, ids + 1, 3),
        (ROWS, ids, 4),
        (ROWS, ids),
    ]:
        assert difference(faulty, (ROWS, ids, 3), 1)
    assert not lossy_difference((ROWS, ids + 1), (ROWS, ids), 0.99, 0.1)[0]


@pytest.mark.parametrize(
    ("compiled", "exported", "message"),
    [
        (lambda x, at: x.add_(1).sum() * 0, lambda x, at: x.add_(2).sum() * 0, "FAIL"),
        (lambda x, at: x[at], lambda x, at: x[at % 3], "the library refuses it"),
        (lambda x, at: x[at % 3], lambda x, at: x[at], "0 agree, 0 differ, 1 skipped"),
    ],
    ids=["a written input", "a refusal", "nothing compared"],
)
def test_a_call_that_shows_no_agreement_fails(tmp_path, capsys, compiled, exported, message):
    example = torch.ones(3), torch.tensor([7])
    symtracec(export(tmp_path, compiled, example), "-o", tmp_path / "model.so")
    agrees, printed = verify(export(tmp_path, exported, example), capsys)
    assert not agrees and message in printed, printed


def test_compile_says_why_it_failed(tmp_path):
    program = torch.export.export(as_module(lambda x: torch.linalg.eigvals(x)), (torch.eye(2),))
    with pytest.raises(symtrace.CompileError, match="linalg_eigvals"):
        symtrace.compile(program, tmp_path / "a.so")
    with pytest.raises(symtrace.CompileError, match="got a ReLU, expected what torch"):
        symtrace.compile(nn.ReLU(), tmp_path / "a.so")
