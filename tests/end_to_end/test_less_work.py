"""Padding and unread rows are skipped only where no result changes."""

import re

import pytest
import torch
import torch.nn.functional as F
import transformers
from torch import nn
from torch.export import Dim

import symtrace
from support.compiled import assert_matches_eager, assert_same, export, symtracec
from support.padded_models import READERS, WIDTH, Layer, Stack, Stacks, random_batch
from support.small_models import SMALL, WORDS, stirred

SIZES = [(1, 1), (1, 7), (3, 2), (5, 9), (8, 16), (4, 150)]


def explained(path, *flags):
    """The library, the lines of each topic of --explain, and the summary."""
    library = path.with_name(f"model{len(flags)}.so")
    done = symtracec(path, "-o", library, "--explain", "-v", *flags)
    topics = dict(re.findall(r"^(\w[\w ]*)\n((?:  .*\n)+)", done.stdout, re.MULTILINE))
    return symtrace.load(library), topics, done.stdout + done.stderr


def export_stacks(folder, stacks):
    return export(folder, stacks, (stacks.inputs(0, 3, 5),), stacks.dynamic())


def check_random_batches(compiled, stacks, rounds=4):
    for seed, size in enumerate(SIZES * rounds):
        assert_matches_eager(compiled, stacks, stacks.inputs(seed, *size))


def test_random_masks_and_lengths_give_the_whole_programs_result(tmp_path):
    stacks = Stacks(
        [
            Stack("keys", "mean"),
            Stack("added", "first", written_out=True),
            Stack("weak", "bmm"),
            Stack("causal", "indexed", layers=3),
            Stack("causal keys", "gathered"),
            Stack("causal added", "tail", layers=3),
            Stack("window", "max", layers=3),
            Stack("biased", "mean"),
        ]
    )
    compiled, topics, _ = explained(export_stacks(tmp_path, stacks))
    assert topics["padding"].count("only the live ones") == len(stacks)
    assert topics["wanted rows"].count("in 2 products and the queries of 1 attention") == 4
    check_random_batches(compiled, stacks)


def test_causal_queries_keep_their_places_where_every_size_is_fixed_and_equal(tmp_path):
    stacks = Stacks([Stack("causal", "every fourth"), Stack("causal", "first", layers=1)])
    inputs = stacks.inputs(0, WIDTH, WIDTH)
    compiled, topics, _ = explained(export(tmp_path, stacks, (inputs,)))
    assert topics["wanted rows"].count("the queries of 1 attention") == len(stacks)
    assert_matches_eager(compiled, stacks, inputs)


def test_rows_that_reach_a_result_are_all_computed(tmp_path):
    readers = ["whole", "plain mean", "running sum", "repeated"]
    stacks = Stacks([*(Stack("keys", name) for name in readers), Stack("causal", "both ends")])
    compiled, topics, _ = explained(export_stacks(tmp_path, stacks))
    reasons = re.findall(r"all are computed, since (.*)", topics["padding"])
    assert "returns the padded rows; --skip-padding" in reasons[0]
    assert re.search("mean.* reads the padded rows", reasons[1])
    assert re.search("cumsum.* reads the padded rows", reasons[2])
    assert reasons[-1] == "no input masks its attention"
    assert "no slice or gather leaves a row of a product unread" in topics["wanted rows"]
    check_random_batches(compiled, stacks, rounds=1)


def test_decomposed_attention_skips_its_padding_too(tmp_path):
    stacks = Stacks([Stack("causal keys", "mean")])
    path = export(tmp_path, stacks, (stacks.inputs(0, 3, 5),), stacks.dynamic(), decompose=True)
    compiled, topics, _ = explained(path)
    assert "only the live ones in 8 products and 2 attentions" in topics["padding"]
    check_random_batches(compiled, stacks, rounds=2)


def test_skip_padding_returns_zeros_there_and_changes_nothing_else(tmp_path):
    class WithFirst(Stack):
        def forward(self, x, keep):
            x = super().forward(x, keep)
            return x, x.transpose(0, 1).flatten(0, 1), x[:, 0]

    stacks = Stacks([WithFirst("keys", "whole"), WithFirst("causal added", "whole")])
    path = export_stacks(tmp_path, stacks)
    compiled, _, summary = explained(path, "--skip-padding")
    assert "changes nothing" not in summary
    for seed, size in enumerate(SIZES * 2):
        inputs = stacks.inputs(seed, *size)
        expected = [
            (x * keep[..., None], rows * keep.T.reshape(-1, 1), first)
            for (x, rows, first), (_, keep) in zip(stacks(inputs), inputs, strict=True)
        ]
        assert_same(compiled(inputs), expected)

    for flag, reason in [("--strict-math", "--strict-math"), ("--executors=reference", "tuned")]:
        done = symtracec(path, "--emit=trace", "--explain", "-v", "--skip-padding", flag)
        assert "ragged_attention" not in done.stdout
        assert re.search(f"since .*{reason}", done.stdout + done.stderr)


def test_skip_padding_zeroes_no_other_sequence_of_the_same_length(tmp_path):
    class Sequences(nn.Module):
        def __init__(self):
            super().__init__()
            self.tower, self.plain = Stack("keys", "whole"), Layer(False)
            self.decoder = nn.TransformerDecoderLayer(WIDTH, 2, 24, 0.0, batch_first=True)
            self.latents, self.places = (nn.Parameter(torch.randn(3, 9, WIDTH)) for _ in range(2))

        def forward(self, x, keep, y, also, pair):
            memory, hidden = self.tower(x, keep), keep == 0
            attend = self.decoder.multihead_attn
            first, second = self.plain.query(pair).unbind(1)
            return {
                "tower": memory,
                "second tower": self.tower(y, also),
                "padded decoder": self.decoder(
                    y, memory, tgt_key_padding_mask=also == 0, memory_key_padding_mask=hidden
                ),
                "unmasked tower": self.plain(y, {}),
                "unmasked on the same input": self.plain(x, {}),
                "sum of towers": memory + self.plain(y * 2, {}),
                "decoder": self.decoder(y, memory, memory_key_padding_mask=hidden),
                "latents": self.decoder(self.latents, memory, memory_key_padding_mask=hidden),
                "stacked": attend(pair[:, 0], pair[:, 1], x, hidden, False)[0],
                "stacked and projected": attend(first, second, second, hidden, False)[0],
                "shared places": attend(y + self.places, x + self.places, x, hidden, False)[0],
            }

    def call(seed):
        inputs = (*random_batch(seed, 3, 9), *random_batch(seed + 100, 3, 9))
        inputs[1][:, 4] = inputs[3][:, 5] = 1
        return (*inputs, torch.randn(3, 2, 9, WIDTH))

    model = Sequences().eval().requires_grad_(False)
    compiled, _, summary = explained(export(tmp_path, model, call(0)), "--skip-padding")
    assert "changes nothing" not in summary
    for seed in range(6):
        _, keep, _, also, _ = inputs = call(seed)
        expected = model(*inputs)
        for name, mask in {"tower": keep, "second tower": also, "padded decoder": also}.items():
            expected[name] = expected[name] * mask[..., None]
        assert_same(compiled(*inputs), expected)


@pytest.mark.parametrize("reader", ["mean", "bmm", "product", "attention"])
def test_a_live_infinity_stays_out_of_the_skipped_rows(tmp_path, reader):
    readers = READERS | {
        "product": lambda x, keep: x * keep[..., None],
        "attention": lambda x, keep: F.scaled_dot_product_attention(
            *(torch.ones(2, 1, 3, WIDTH), x[:, None].tanh(), x[:, None], keep[:, None, None] > 0)
        ),
    }

    class Biased(Stack):
        def forward(self, x, keep, bias):
            return readers[reader](super().forward(x, keep) + bias, keep)

    model, bias = Biased("keys", "whole"), torch.zeros(2, 6, WIDTH)
    keep = torch.tensor([[1, 1, 1, 0, 0, 0], [0, 0, 1, 1, 1, 1]])
    bias[0, 2, 0], bias[1, 2, 1] = torch.inf, -torch.inf
    inputs = torch.randn(2, 6, WIDTH), keep, bias
    compiled, topics, _ = explained(export(tmp_path, model, inputs))
    assert "only the live ones" in topics["padding"]
    assert not model(*inputs).isnan().any()
    assert_matches_eager(compiled, model, *inputs)


def test_skip_padding_says_when_it_cannot_act(tmp_path, demo_export):
    done = symtracec(demo_export, "-o", tmp_path / "model.so", "--skip-padding")
    assert "--skip-padding changes nothing, since" in done.stdout + done.stderr


class Served(nn.Module):
    def __init__(self, model, read):
        super().__init__()
        self.model, self.read = stirred(model), read

    def forward(self, ids, mask):
        return self.read(self.model(input_ids=ids, attention_mask=mask)[0], mask)


def built(name, **options):
    model = getattr(transformers, name)
    return model(model.config_class(**SMALL | options))


def pooled(states, mask):
    return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)


SERVED = {
    "llama": lambda: Served(
        built("LlamaForCausalLM", num_key_value_heads=1, use_cache=False), lambda x, _: x[:, -1]
    ),
    "roberta": lambda: Served(
        built("RobertaForSequenceClassification", attn_implementation="eager"), lambda x, _: x
    ),
    "gpt2": lambda: Served(
        built("GPT2ForSequenceClassification", pad_token_id=0, use_cache=False), lambda x, _: x
    ),
    "mpnet": lambda: Served(built("MPNetModel"), pooled),
    "t5": lambda: Served(built("T5EncoderModel", d_ff=80), pooled),
}


@pytest.mark.parametrize(
    "name", ["llama", *(pytest.param(name, marks=pytest.mark.slow) for name in list(SERVED)[1:])]
)
def test_real_architectures_skip_their_padding(tmp_path, name):
    def text(seed, batch, length):
        mask = random_batch(seed, batch, length)[1]
        return torch.randint(3, WORDS, mask.shape) * mask, mask

    model = SERVED[name]()
    sizes = {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}
    compiled, topics, _ = explained(export(tmp_path, model, text(0, 3, 11), [sizes] * 2))
    assert "only the live ones" in topics["padding"]
    for seed, size in enumerate(SIZES[1:]):
        assert_matches_eager(compiled, model, *text(seed, *size))


RETURNING_ROWS = {
    "llama": lambda: built("LlamaModel", num_key_value_heads=1, use_cache=False),
    "roberta": lambda: built("RobertaModel", attn_implementation="eager"),
    "bert": lambda: built("BertModel"),
    "modernbert": lambda: built("ModernBertModel", pad_token_id=0),
    "t5": lambda: built("T5EncoderModel", d_ff=80),
}


@pytest.mark.parametrize(
    "name",
    ["llama", *(pytest.param(name, marks=pytest.mark.slow) for name in list(RETURNING_ROWS)[1:])],
)
def test_real_architectures_return_zeros_for_their_padding(tmp_path, name):
    model = Served(RETURNING_ROWS[name](), lambda x, _: x)
    mask = (torch.arange(9) < torch.tensor([[9], [4], [1]])).long()
    inputs = torch.randint(3, WORDS, mask.shape) * mask, mask
    sizes = {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}
    compiled, topics, _ = explained(export(tmp_path, model, inputs, [sizes] * 2), "--skip-padding")
    assert "only the live ones" in topics["padding"]
    assert_same(compiled(*inputs), model(*inputs).detach() * mask[..., None])
