"""A long text keeps the tokens that the tokenizers package would keep, and the rest is not read."""

import random

import pytest
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

import symtrace
from support import tiny_models
from symtrace._pretrained.text import Text

WORDS = tiny_models.PROSE.split()
ODD = [" " * 3000, "a" * 2000, "7" * 1500, "東京" * 600, "\0" * 900, "\n\n", "[MASK]", "</s>", "é!"]


def unigram():
    names = ["<unk>", "</s>", "▁", "a", "aa", "aaa", "7", "77", *(f"▁{word}" for word in WORDS)]
    tokenizer = Tokenizer(models.Unigram([(name, -1.0) for name in dict.fromkeys(names)], 0))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing(
        "$A </s>", "$A </s> $B:1 </s>:1", [("</s>", 1)]
    )
    return tokenizer


def one_word():
    """As Llama's: nothing splits a text before the pairs are merged. Nothing is added to it."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    trainer = trainers.BpeTrainer(vocab_size=70, special_tokens=["<unk>"], show_progress=False)
    tokenizer.train_from_iterator([tiny_models.PROSE, "aaaa 7777"], trainer)
    return tokenizer


TOKENIZERS = {
    "word pieces": lambda: tiny_models.word_pieces().backend_tokenizer,
    "byte pairs": lambda: tiny_models.byte_pairs().backend_tokenizer,
    "unigram": unigram,
    "one word": one_word,
}


def text_of(folder, tokenizer, limit, side="right", truncates=True):
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"max_length": limit, "truncation_side": side, "splits_special_tokens": False}
    return Text(folder, settings, truncates)


def made_up(generator):
    odd = generator.choice([0, 0.02, 0.5])
    count = generator.choice([0, 3, 10, 20, 40, 300]) if odd else generator.randrange(700)
    pieces = (generator.choice(ODD if generator.random() < odd else WORDS) for _ in range(count))
    return generator.choice([" ", " ", ""]).join(pieces)[:20_000]


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("name", TOKENIZERS)
def test_the_tokens_are_those_of_the_whole_text(tmp_path, name, side):
    generator, theirs = random.Random(0), TOKENIZERS[name]()
    for limit in (24, 25):
        ours = text_of(tmp_path, theirs, limit, side)
        theirs.enable_truncation(limit, direction=side)
        texts = [made_up(generator) for _ in range(25)]
        # The original keeps each pairing of what it drops of the two, so these are shorter.
        pairs = [(made_up(generator)[:1700], made_up(generator)[:1700]) for _ in range(12)]
        for given in [*texts, *pairs, (tiny_models.PROSE * 30,) * 2]:
            [found], [wanted] = ours.tokenize([given]), theirs.encode_batch([given])
            assert (found.ids, found.type_ids) == (wanted.ids, wanted.type_ids), given
            assert bool(found.overflowing) == bool(wanted.overflowing)


class Counting:
    def __init__(self, tokenizer):
        self.tokenizer, self.most = tokenizer, 0

    def encode_batch(self, texts, **options):
        self.most = max(self.most, sum(map(len, texts)))
        return self.tokenizer.encode_batch(texts, **options)

    def __getattr__(self, name):
        return getattr(self.tokenizer, name)


def counted(text):
    text.tokenizer = text._cutter._tokenizer = Counting(text.tokenizer)
    return text.tokenizer


@pytest.mark.parametrize(
    ("filler", "like"),
    [("storm ", "storm " * 99), (" ", " "), ("a", "a" * 200), ("東", "東" * 99)],
    ids=["prose", "blanks", "one word", "no blanks"],
)
def test_little_is_tokenised_at_once(tmp_path, filler, like):
    theirs = TOKENIZERS["word pieces"]()
    ours = text_of(tmp_path, theirs, 24)
    counter = counted(ours)
    theirs.enable_truncation(24)
    assert ours.tokenize([filler * 400_000 + " radio"])[0].ids == theirs.encode(like + " radio").ids
    assert counter.most < 100_000


def test_many_texts_are_tokenised_in_groups(tmp_path):
    ours = text_of(tmp_path, TOKENIZERS["word pieces"](), 24)
    counter, texts = counted(ours), [" " * (1000 + at % 7) + "storm" for at in range(900)]
    found = [numbers for numbers, _ in ours.batches(texts, 8)]
    assert sorted(number for numbers in found for number in numbers) == list(range(900))
    assert {len(numbers) for numbers in found[:-1]} == {8}
    assert counter.most < 300_000


def test_the_longer_of_two_long_texts_gets_the_odd_token(tmp_path):
    ours = text_of(tmp_path, TOKENIZERS["word pieces"](), 24)
    fewer, more = "storm    " * 20_000, "the " * 20_001
    kept = [sum(each.type_ids) for each in ours.tokenize([(fewer, more), (more, fewer)])]
    assert kept == [11 + 1, 10 + 1]  # and the end token


def test_a_text_that_cannot_be_cut_is_refused_by_its_start(tmp_path):
    ours = text_of(tmp_path, TOKENIZERS["word pieces"](), 24, truncates=False)
    counter = counted(ours)
    with pytest.raises(symtrace.InputError, match=r"input 1: got at least \d+ tokens, expected"):
        list(ours.batches(["storm", "storm " * 10**6], 2))
    assert counter.most < 100_000
