"""A long text keeps the tokens that cutting its whole encoding would keep."""

import random

import pytest
from tokenizers import Regex, models, normalizers, pre_tokenizers

import symtrace
from support import tiny_tokenizers as tiny

RUNS = [" ", "a", "7", "-", "東京", "\0", "\n", " \n", "\u0301", "☃", "<s>", "▁", "e "]
SHAPES = {
    **tiny.SHAPES,
    "ties": lambda: tiny.assembled(
        models.Unigram([(name, -1.0) for name in ("<unk>", "▁", "a", "aa", "aaa", "7", "77")], 0),
        splitter=pre_tokenizers.Metaspace(),
    ),
    "fixed length": lambda: tiny.assembled(tiny.word_level(), None, pre_tokenizers.FixedLength(7)),
    "no tags": lambda: tiny.assembled(
        tiny.word_piece(), normalizers.Replace(Regex("e[^☃]*☃"), ""), pre_tokenizers.Whitespace()
    ),
}


def long_text(generator):
    def piece():
        if generator.random() < 0.7:
            return tiny.any_text(generator, generator.choice([2, 6, 60]))
        end = generator.choice(["", "\n", "<mask>"])
        return generator.choice(RUNS) * generator.randrange(1500) + end

    return "".join(piece() for _ in range(generator.randrange(7)))


def cut(items, count, side):
    return items[:count] if side == "right" else items[len(items) - min(count, len(items)) :]


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("name", SHAPES)
def test_the_tokens_are_those_of_the_whole_text(name, side):
    ours, theirs = tiny.both(SHAPES[name]())
    generator = random.Random(0)
    for _ in range(150):
        text, limit = long_text(generator), generator.randrange(1, 40)
        whole = ours.encode(text, add_special_tokens=False).ids
        found = ours.encode(text, add_special_tokens=False, max_length=limit, truncation_side=side)
        assert (found.ids, found.truncated) == (cut(whole, limit, side), len(whole) > limit), text
    for _ in range(20):
        # The package keeps each pairing of what it drops of two texts, so these are shorter.
        pair = [long_text(generator)[: generator.choice([5, 30, 300])] for _ in range(2)]
        limit = generator.choice([24, 25, 91])
        theirs.enable_truncation(limit, direction=side)
        for given in ([long_text(generator)], pair, pair[:1] * 2):
            tiny.assert_encodes_alike(ours, theirs, *given, max_length=limit, truncation_side=side)


def test_a_mark_far_beyond_the_limit_may_join_a_letter_that_is_kept():
    ours, theirs = tiny.both(SHAPES["NeoX"]())
    theirs.enable_truncation(8)
    tiny.assert_encodes_alike(ours, theirs, "a" + "\u0301" * 5000 + "\u0323", max_length=8)


def test_the_longer_of_two_long_texts_gets_the_odd_token():
    ours, _ = tiny.both(SHAPES["BERT"]())
    fewer, more = "7      " * 20_000, "7 " * 20_001
    kept = [
        sum(ours.encode(*pair, max_length=24).type_ids) for pair in ((fewer, more), (more, fewer))
    ]
    assert kept == [11 + 1, 10 + 1]  # and the end token


@pytest.mark.parametrize("filler", [" ", "a", "\0"])
def test_a_run_that_makes_one_token_or_none_may_have_any_length(filler):
    ours, theirs = tiny.both(SHAPES["BERT"]())
    found = ours.encode(filler * 3_000_000 + " storm", max_length=24)
    assert found.ids == theirs.encode(filler * 200 + " storm").ids


@pytest.mark.parametrize("side", ["right", "left"])
def test_a_huge_word_is_cut_if_its_far_end_makes_no_difference(side):
    """The blanks are read to their end, since a mask there would take them all in."""
    ours, theirs = tiny.both(SHAPES["RoBERTa"]())
    theirs.enable_truncation(24, direction=side)
    for text in ("a{}b", "a{}<mask>"):
        found = ours.encode(text.format("\t" * 2_000_000), max_length=24, truncation_side=side)
        assert found.ids == theirs.encode(text.format("\t" * 200)).ids


def test_tokens_that_depend_on_a_huge_word_are_refused():
    ours, _ = tiny.both(SHAPES["ties"]())
    with pytest.raises(symtrace.InputError, match=r"depend on over \d+ of its bytes"):
        ours.encode("a" * 5_000_000, max_length=24)


@pytest.mark.parametrize("name", ["Llama 2", "Llama 3", "XLM-R", "Qwen", "NeoX"])
def test_a_huge_run_of_anything_is_encoded(name):
    """In quadratic time this would take hours."""
    ours, theirs = tiny.both(SHAPES[name]())
    for run in (" ", "a", "7", "\u0301\u0323", "ʰ", "<"):
        text = run * 200_000
        assert (
            ours.decode(ours.encode(text).ids)[:50]
            == theirs.decode(theirs.encode(text[:999]).ids)[:50]
        )
