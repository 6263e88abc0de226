"""Each part of a tokenizer, and the real ones' shapes, give what the tokenizers package gives."""

import itertools
import json
import random
import string
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tokenizers import AddedToken, Regex, decoders, models, normalizers, pre_tokenizers, processors

import symtrace
from support import tiny_tokenizers as tiny
from support.tiny_tokenizers import assembled, assert_alike, both
from symtrace._export.recipe import Unsupported
from symtrace._export.text import files_of
from symtrace._export.tokenizer import checked_file

BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
SCHEMES = ["always", "first", "never"]
FLAGS = [False, True]


def each(name, parts):
    return pytest.mark.parametrize(name, parts, ids=lambda part: ascii(part)[:90])


def bytes_model():
    """It loses nothing, and it merges only within a word."""
    return tiny.byte_pairs(has_bytes=True, byte_fallback=True)


@pytest.mark.parametrize("name", tiny.SHAPES)
def test_the_shapes_of_real_tokenizers(name):
    assert_alike(tiny.SHAPES[name](), 600)


@each(
    "normalizer",
    [
        *(getattr(normalizers, name)() for name in ("NFC", "NFD", "NFKC", "NFKD", "Lowercase")),
        *(getattr(normalizers, name)() for name in ("StripAccents", "Nmt", "ByteLevel", "Strip")),
        normalizers.Strip(left=False),
        normalizers.Strip(right=False),
        normalizers.BertNormalizer(),
        normalizers.BertNormalizer(False, False, strip_accents=False),
        normalizers.BertNormalizer(strip_accents=True, lowercase=False),
        normalizers.BertNormalizer(lowercase=False),
        normalizers.Precompiled(tiny.charsmap()),
        normalizers.Prepend("▁x"),
        normalizers.Replace("e", ""),
        normalizers.Replace("'s", "東京"),
        normalizers.Replace(Regex(r"\s{2,}|[\n\r\t]"), " "),
        normalizers.Replace(Regex(r"(?<=\w)\b"), "|"),
        [normalizers.NFKD(), normalizers.Sequence([normalizers.StripAccents()]), normalizers.NFC()],
    ],
)
def test_normalizers(normalizer):
    assert_alike(assembled(bytes_model(), normalizer))


@each(
    "splitter",
    [
        pre_tokenizers.BertPreTokenizer(),
        pre_tokenizers.Whitespace(),
        pre_tokenizers.WhitespaceSplit(),
        pre_tokenizers.UnicodeScripts(),
        pre_tokenizers.CharDelimiterSplit("▁"),
        pre_tokenizers.FixedLength(3),
        *map(pre_tokenizers.Digits, FLAGS),
        *map(pre_tokenizers.Punctuation, BEHAVIORS),
        *(tiny.split(r"\s|e|\d*", *way) for way in itertools.product(BEHAVIORS, FLAGS)),
        *(pre_tokenizers.Split("e", behavior) for behavior in BEHAVIORS),
        *(pre_tokenizers.Metaspace("▁", *way) for way in itertools.product(SCHEMES, FLAGS)),
        *(
            pre_tokenizers.ByteLevel(add_prefix_space=adds, use_regex=splits)
            for adds, splits in itertools.product(FLAGS, FLAGS)
        ),
        [pre_tokenizers.ByteLevel(), pre_tokenizers.Digits()],
        [pre_tokenizers.Punctuation(), pre_tokenizers.Metaspace("_", "first")],
    ],
)
def test_pre_tokenizers(splitter):
    assert_alike(assembled(tiny.word_level(), splitter=splitter), 200)


@pytest.mark.parametrize("name", tiny.SCANNED)
def test_a_scanner_finds_what_its_expression_finds(name):
    """In a group, the expression is Oniguruma's to run."""
    generator = random.Random(0)
    kinds = [*"aAsStrelǅʰ東\u03011²'\u017f.,/ \u3000\t\r\n👍", "  ", "'ll", "'VE"]
    dense = ["".join(generator.choices(kinds, k=12)) for _ in range(1500)]
    for expression in (tiny.SCANNED[name], f"(?:{tiny.SCANNED[name]})"):
        ours, theirs = both(assembled(tiny.word_level(), splitter=tiny.split(expression)))
        for text in dense + tiny.texts(200):
            assert ours.encode(text, offsets=True).offsets == theirs.encode(text).offsets, text


def test_the_first_word_is_the_one_at_the_start_of_the_given_text():
    splitter = pre_tokenizers.Metaspace("▁", "first")
    assert_alike(assembled(bytes_model(), [normalizers.Strip(), normalizers.NFKC()], splitter))


MODELS = {
    "BPE without an unknown token": tiny.byte_pairs,
    "BPE": lambda: tiny.byte_pairs(unk_token="<unk>"),
    "BPE that fuses": lambda: tiny.byte_pairs(unk_token="<unk>", fuse_unk=True),
    "BPE that lacks its bytes": lambda: tiny.byte_pairs(unk_token="<unk>", byte_fallback=True),
    "BPE with affixes": lambda: tiny.byte_pairs(
        unk_token="<unk>", continuing_subword_prefix="##", end_of_word_suffix="</w>"
    ),
    "Unigram": tiny.unigram,
    "Unigram with bytes": lambda: tiny.unigram(has_bytes=True),
    "WordPiece": lambda: tiny.word_piece(max_input_chars_per_word=6),
    "WordPiece without a prefix": lambda: tiny.word_piece(""),
    "WordLevel": tiny.word_level,
}


@pytest.mark.parametrize("splits", FLAGS)
@pytest.mark.parametrize("name", MODELS)
def test_models(name, splits):
    splitter = pre_tokenizers.Metaspace(split=splits)
    if name.startswith("Word") and splits:
        splitter = pre_tokenizers.Whitespace()
    assert_alike(assembled(MODELS[name](), splitter=splitter), more=["aaaaa", "77777", "-----"])


@pytest.mark.parametrize("count", [5, 40, 400])
def test_merges_in_any_order(count):
    """Learnt merges never make a pair that ranks before them, but converted ones do."""
    generator = random.Random(count)
    names = [
        "".join(each) for size in (1, 2, 3, 4) for each in itertools.product("ab", repeat=size)
    ]
    merges = [(name[:at], name[at:]) for name in names for at in range(1, len(name))]
    for _ in range(20):
        model = models.BPE(
            {name: at for at, name in enumerate(names)}, generator.sample(merges, 25)
        )
        ours, theirs = both(assembled(model))
        for _ in range(10):
            tiny.assert_encodes_alike(ours, theirs, "".join(generator.choices("aab", k=count)))


@pytest.mark.parametrize("seed", range(8))
def test_added_tokens(seed):
    generator = random.Random(seed)
    names = ["<mask>", "<MASK>", "<ma", "sk>", "the", "The f", "é", "東京", "7", "77", "_", "\n"]
    flags = "single_word", "lstrip", "rstrip", "normalized", "special"
    added = [
        AddedToken(name, **{flag: generator.random() < 0.4 and name != "\n" for flag in flags})
        for name in names
    ]
    normalizer = [normalizers.NFD(), normalizers.Lowercase()]
    trims = processors.ByteLevel(trim_offsets=True)
    tokenizer = assembled(bytes_model(), normalizer, pre_tokenizers.Metaspace(), trims, added=added)
    assert_alike(tokenizer, more=[*names, " ", "\u3000 "])


@each(
    "processor",
    [
        None,
        processors.BertProcessing(("</s>", 1), ("<s>", 0)),
        *(
            processors.RobertaProcessing(("</s>", 1), ("<s>", 0), *way)
            for way in itertools.product(FLAGS, FLAGS)
        ),
        tiny.template("$A:2 </s>:3", "$B:0 <s> $A:1"),
        processors.TemplateProcessing(
            "two $A", "$A two:1 $B:1", [{"id": "two", "ids": [5, 6], "tokens": ["a", "b"]}]
        ),
        [tiny.template("<s> $A", "$A <s> $B:1"), processors.ByteLevel(trim_offsets=True)],
    ],
)
def test_post_processors(processor):
    assert_alike(assembled(tiny.byte_level(), None, pre_tokenizers.ByteLevel(), processor), 120)


@each(
    "decoder",
    [
        None,
        [],
        decoders.WordPiece(),
        decoders.WordPiece("▁", cleanup=False),
        *(decoders.Metaspace("▁", scheme) for scheme in SCHEMES),
        decoders.BPEDecoder(),
        decoders.CTC(),
        decoders.CTC(cleanup=False),
        decoders.ByteLevel(),
        decoders.ByteFallback(),
        decoders.Replace(Regex("[▁a]+"), "-"),
        decoders.Strip("▁", 2, 0),
        [decoders.ByteFallback(), decoders.Metaspace()],
        [decoders.BPEDecoder(), decoders.WordPiece()],
        [decoders.Fuse(), decoders.Metaspace(), decoders.Strip("a", 2, 0)],
        [decoders.Fuse(), decoders.Replace("a▁", "-"), decoders.BPEDecoder()],
        [decoders.Fuse(), decoders.ByteFallback(), decoders.CTC()],
        [decoders.ByteLevel(), decoders.Replace(" ", "_"), decoders.WordPiece()],
        [decoders.Replace(Regex("$"), "x▁"), decoders.Strip("▁", 0, 2)],
    ],
)
def test_decoders(decoder):
    names = ["a", "▁", "▁▁a▁", "##b", "c</w>", "</w>d", "<pad>", "|", "e|", ".", "n't", "do not"]
    names += ["' ", "Ġ", "Ã", "©", "æĿ", "±", "ðŁ", "ĳį", "í", "ł", "東", "<0x41>", "<0x4g>"]
    names += ["<0xC3>", "<0xa9>", "<0xE6>", "<0x9D>"]
    model = models.WordLevel({name: at for at, name in enumerate(names)}, "a")
    ours, theirs = both(assembled(model, decoder=decoder))
    generator = random.Random(0)
    for _ in range(600):
        ids = generator.choices(range(len(names) + 3), k=generator.randrange(8))
        # The package's BPEDecoder cannot take no tokens.
        ids.insert(generator.randrange(len(ids) + 1), generator.randrange(len(names)))
        tiny.assert_decodes_alike(ours, theirs, ids)
    assert ours.decode([]) == ""


@pytest.mark.parametrize("name", ["BERT", "Llama 2", "Llama 3", "XLM-R"])
def test_a_stream_gives_each_word_before_it_takes_the_next(name):
    ours, _ = both(tiny.SHAPES[name]())
    ids, pieces = ours.encode("the storm left at 7").ids, []

    def watched():
        for count, token in enumerate(ids):
            assert "".join(pieces) == ours.decode(ids[:count])
            yield token

    for piece in ours.stream(watched()):
        pieces.append(piece)
    assert len(pieces) >= 5


def test_older_files(tmp_path):
    """They name no model, have merges with a blank, and say add_prefix_space."""
    for name in ("BERT", "XLM-R", "NLLB"):
        old = json.loads(tiny.SHAPES[name]().to_str())
        del old["model"]["type"]
        if name == "NLLB":
            merges = [pair for pair in old["model"]["merges"] if " " not in "".join(pair)]
            old["model"]["merges"] = ["#version: 0.2", *map(" ".join, merges)]
            old["decoder"] = {"type": "Metaspace", "replacement": "▁", "add_prefix_space": True}
        assert_alike(json.dumps(old), 40)
    # As an editor on Windows may save it.
    (path := tmp_path / "tokenizer.json").write_text(
        json.dumps(old, indent=1), "utf-8-sig", None, "\r\n"
    )
    assert symtrace.Tokenizer(path).encode("ferry") == both(json.dumps(old))[0].encode("ferry")


def test_an_export_keeps_the_last_bit_of_each_score():
    """Floats add up exactly, so the spellings of a run tie, unless reading has rounded them."""
    scores = np.random.default_rng(0).uniform(-12, -8, (26, 4)).astype(np.float32).tolist()
    letters = dict(zip(string.ascii_lowercase, scores, strict=True))
    names = [(name * size, own[size - 1]) for name, own in letters.items() for size in (1, 2, 3, 4)]
    original = assembled(models.Unigram(names, 0))

    def spelled(tokenizer):
        return [tokenizer.encode(name * size).ids for name in letters for size in range(40)]

    exported, _ = both(checked_file(original))
    assert spelled(exported) == spelled(original)
    ours, theirs = both(original)
    assert spelled(ours) == spelled(theirs) != spelled(original)


class Altered:
    """A tokenizer whose file does not say all that it does."""

    def __init__(self, tokenizer, text):
        self.tokenizer, self.to_str = tokenizer, lambda: text

    def __getattr__(self, name):
        return getattr(self.tokenizer, name)


@pytest.mark.parametrize(
    ("shape", "path", "value", "message"),
    [
        ("BERT", "normalizer.handle_chinese_chars", False, "gives the tokens .* symtrace would"),
        ("BERT", "decoder.cleanup", False, "gives the text .* symtrace would"),
        ("RoBERTa", "post_processor.trim_offsets", False, "gives the offsets"),
        ("RoBERTa", "added_tokens.2.lstrip", False, "gives the tokens .*<mask>"),
        ("Qwen", "model.dropout", 0.1, "dropout makes its tokens random"),
    ],
)
def test_an_export_refuses_a_tokenizer_that_would_differ(shape, path, value, message):
    checked_file(original := tiny.SHAPES[shape]())
    with pytest.raises(Unsupported, match=message):
        checked_file(Altered(original, changed(shape, path, value)))


def test_threads_share_a_tokenizer():
    ours, theirs = both(tiny.SHAPES["Llama 2"]())
    texts = [text * 20 for text in tiny.texts(200)]
    with ThreadPoolExecutor(8) as pool:
        found = [encoding.ids for encoding in pool.map(ours.encode, texts)]
    assert found == [theirs.encode(text).ids for text in texts]


def changed(shape, path, value):
    tree = parent = json.loads(tiny.SHAPES[shape]().to_str())
    *outer, last = (int(name) if name.isdigit() else name for name in path.split("."))
    for name in outer:
        parent = parent[name]
    parent[last] = value
    return json.dumps(tree)


@pytest.mark.parametrize(
    ("shape", "path", "value", "message"),
    [
        ("BERT", "version", "2.0", "version is '2.0', which is not supported"),
        ("BERT", "normalizer.type", "Upper", "normalizer is 'Upper', which is not supported"),
        ("BERT", "decoder.type", "Rot13", "decoder is 'Rot13', which is not supported"),
        ("BERT", "model.type", "Trie", "model is 'Trie', which is not supported"),
        ("BERT", "model", None, "model is missing, expected an object"),
        ("BERT", "normalizer.lowercase", "yes", 'lowercase is "yes", expected true or false'),
        ("BERT", "model.vocab.ferry", -1, r"model.vocab is damaged at entry \d+"),
        ("BERT", "model.vocab.ferry", 2**30, "tokens, but the id 1073741824"),
        ("Qwen", "model.dropout", 0.1, "dropout makes its tokens random"),
        ("Qwen", "model.merges.3", ["a"], "model.merges is damaged at entry 3"),
        ("Qwen", "model.merges.3", ["a", "☃"], "needs the token 'a?☃', which the vocabulary lacks"),
        ("Qwen", "pre_tokenizer.pretokenizers.0.pattern.Regex", "(", "is no regular expression"),
        ("Qwen", "pre_tokenizer.pretokenizers.0.behavior", "Kept", r"\[0\].behavior is 'Kept'"),
        ("XLM-R", "model.unk_id", 10**6, "unk_id is 1000000, but there are"),
        ("XLM-R", "normalizer.normalizers.0.precompiled_charsmap", "AAQAAA==", "within its trie"),
        ("XLM-R", "post_processor.special_tokens", {}, "names '<s>', which there is none of"),
    ],
)
def test_a_damaged_or_unsupported_part_is_refused_by_name(shape, path, value, message):
    with pytest.raises(symtrace.Error, match=message):
        symtrace.Tokenizer.from_json(changed(shape, path, value))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"", "not JSON from byte 1"),
        (b'{"model": "\xff"}', "not JSON from byte 12"),
        (b"[]", "is a list, expected an object"),
        (b"[" * 10**6, "nested more than 64 deep"),
    ],
    ids=["empty", "not UTF-8", "a list", "deep"],
)
def test_what_is_no_tokenizer_is_refused(text, message):
    with pytest.raises(symtrace.Error, match=message):
        symtrace.Tokenizer.from_json(text)


def test_bad_input_is_refused(tmp_path):
    ours, _ = both(tiny.SHAPES["BERT"]())
    lacking, _ = both(assembled(tiny.unigram(unknown=None)))
    slow, _ = both(assembled(tiny.word_level(), splitter=tiny.split("(a|aa)+(?=b)")))
    for call, message in [
        (lambda: ours.encode("a\ud800"), "lone surrogate"),
        (lambda: ours.encode("a", b"b"), "got bytes, expected a text"),
        (lambda: ours.encode("a", max_length=0), "max_length is 0"),
        (lambda: ours.encode("a", "b", max_length=2), "the special tokens alone are 3"),
        (lambda: ours.encode("a", truncation_side="top"), "expected 'left' or 'right'"),
        (lambda: ours.decode([1.5]), "got the token 1.5"),
        (lambda: ours.decode([2**40]), "expected a whole number of 32 bits"),
        (lambda: lacking.encode("☃"), "it has no unknown token"),
        (lambda: slow.encode("a" * 100), "takes too long on a text of 100 bytes"),
    ]:
        with pytest.raises(symtrace.InputError, match=message):
            call()
    with pytest.raises(symtrace.Error, match=r"absent\.json"):
        symtrace.Tokenizer(tmp_path / "absent.json")


@pytest.mark.hub
@pytest.mark.parametrize(
    "name",
    [
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "distilbert/distilgpt2",
        "google-bert/bert-base-cased",
        "google-bert/bert-base-uncased",
        "google-t5/t5-small",
        "google/flan-t5-small",
        "openai/whisper-tiny",
        "sentence-transformers/all-mpnet-base-v2",
    ],
)
def test_real_tokenizers(name):
    from huggingface_hub import hf_hub_download
    from transformers import AutoTokenizer

    with open(hf_hub_download(name, "tokenizer.json"), encoding="utf-8") as file:
        assert_alike(file.read(), 2000)
    files_of(AutoTokenizer.from_pretrained(name))
