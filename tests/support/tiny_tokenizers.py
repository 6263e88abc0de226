"""Small tokenizers of the real ones' shapes, texts to try them on, and the comparison."""

import collections
import functools
import itertools
import json
import random
import struct
import unicodedata

import numpy as np
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

import symtrace

CORPUS = """The ferry left Bergen at 7:45, an hour before the storm. It's 1234567 steps, isn't it?
We'll see... I'd say THEY'RE late, so do not wait!  Crème brûlée (£4.50) in İstanbul; Straße ΟΔΟΣ.
東京タワーは高い。北京 한국어 문장 Привет, мир! हिन्दी में مرحبا بالعالم สวัสดี 👍🏽 🇳🇴
    def camelCase(x):\r\n\treturn HTTPServer / 2  # ------ aaaaaaa 7777777\n\n"""
AWKWARD = [
    *" \t\n\r\0\x0b\x1f\x7f\x85\xa0\xad\u180e\u200b\u200d\u2028\u3000\ufeff\ufffd▁Ġ'/_",
    *"\u017fİǅʰ²Ⅷﬁﷺ①\uff21",
    *"\u0301\u0323\u0308\u0345\u0344\u093c\u094d\u0958\u1100\u1161\u11a7\u11a8가각\ufe0f\uff76\uff9e",
    *[
        "  ",
        "   ",
        "\r\n",
        " \n ",
        "'s",
        "'S",
        "'\u017f",
        "'LL",
        "'re",
        " n't",
        " ' ",
        "e\u0301",
        "##",
        "ﬁ\x1f",
    ],
    *["<s>", "</s>", "<unk>", "<mask>", "[MASK]", "[SEP]", "<0x41>", "<|end|>", "<s", "</w>"],
]
CONTRACTIONS = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD, BLANKS = r"[^\r\n\p{L}\p{N}]?", r"|\s*[\r\n]+|\s+(?!\S)|\s+"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"


def _plain(number):
    return rf"{CONTRACTIONS}|{LEAD}\p{{L}}+|{number}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*{BLANKS}"


def _cased(ending, number):
    words = f"{LEAD}{UPPER}*{LOWER}+{ending}|{LEAD}{UPPER}+{LOWER}*{ending}"
    return rf"{words}|{number}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*{BLANKS}"


# Those that have a scanner of their own.
SCANNED = {
    "gpt2": r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",
    "llama3": _plain(r"\p{N}{1,3}"),
    "qwen": _plain(r"\p{N}"),
    "qwen3.5": CONTRACTIONS
    + rf"|{LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*{BLANKS}",
    "gpt4o": _cased(CONTRACTIONS + "?", r"\p{N}{1,3}"),
    "tekken": _cased("", r"\p{N}"),
    "blanks": " {2,}",
    "spaces": r"\s+",
}
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]


def any_character(generator):
    code = generator.randrange(generator.choice([0x80, 0x800, 0x3400, 0x10000, 0x20000, 0x110000]))
    return "?" if 0xD800 <= code < 0xE000 else chr(code)


def any_text(generator, most=14, more=()):
    def piece():
        kind = generator.random()
        if kind < 0.4:
            start = generator.randrange(len(CORPUS))
            return CORPUS[start : start + generator.randrange(1, 12)]
        if kind < 0.8:
            return generator.choice(more if more and kind < 0.55 else AWKWARD)
        return any_character(generator) * generator.choice([1, 1, 1, 1, 2, 70])

    return "".join(piece() for _ in range(generator.randrange(most)))


def texts(count, more=()):
    generator = random.Random(0)
    return ["", " ", CORPUS, *(any_text(generator, more=more) for _ in range(count))]


@functools.cache
def charsmap(most=None):
    """A part of SentencePiece's table, as a double array with a block of 256 for each node."""
    keys = [*map(chr, range(0xA0, 0x250)), *"ﬁﷺ①Ａ\u3000\u0958\uff76", "e\u0301", "A\u0308\u0301"]
    table = {key: new for key in keys if (new := unicodedata.normalize("NFKC", key)) != key}
    table |= dict.fromkeys("\x0b\x1f\x7f", "") | dict.fromkeys("\t\n\r\u200b\ufeff\ufffd▁", " ")
    units, replacements, blocks = [256 << 10] + [0] * 511, b"", {b"": 256}
    for key, new in list(table.items())[:most]:
        path = key.encode()
        for length in range(1, len(path) + 1):
            place = blocks[path[: length - 1]] ^ path[length - 1]
            if path[:length] not in blocks:
                blocks[path[:length]] = len(units)
                units[place] = (place ^ len(units)) << 10 | path[length - 1]
                units += [0] * 256
        units[place] |= 1 << 8
        units[blocks[path]] = 1 << 31 | len(replacements)
        replacements += new.encode() + b"\0"
    return struct.pack(f"<{len(units) + 1}I", 4 * len(units), *units) + replacements


def assembled(model, normalizer=None, splitter=None, processor=None, decoder=None, added=()):
    """Each part may be a list of steps."""

    def part(module, steps):
        return module.Sequence(steps) if isinstance(steps, list) else steps

    tokenizer = Tokenizer(model)
    tokenizer.normalizer = part(normalizers, normalizer)
    tokenizer.pre_tokenizer = part(pre_tokenizers, splitter)
    tokenizer.post_processor = part(processors, processor)
    tokenizer.decoder = part(decoders, decoder)
    tokenizer.add_special_tokens(["<s>", "</s>"])
    tokenizer.add_tokens(list(added))
    return tokenizer


def byte_pairs(splitter=None, has_bytes=False, alphabet=(), **options):
    """`splitter` makes the words that it learns from."""
    affixes = {name: value for name, value in options.items() if name.endswith("fix")}
    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer = splitter or pre_tokenizers.Metaspace()
    trainer = trainers.BpeTrainer(
        vocab_size=len(alphabet) + 400, initial_alphabet=[*alphabet], show_progress=False, **affixes
    )
    trained.train_from_iterator([CORPUS], trainer)
    learnt = json.loads(trained.to_str())["model"]
    # No merges lead to the last one, so only a model that ignores them finds it.
    names = ["<s>", "</s>", "<unk>", *BYTES * has_bytes, *sorted(learnt["vocab"]), "ĠBerge"]
    vocabulary = {name: at for at, name in enumerate(dict.fromkeys(names))}
    return models.BPE(vocabulary, list(map(tuple, learnt["merges"])), **options)


def byte_level(**options):
    spelling = pre_tokenizers.ByteLevel(add_prefix_space=False)
    return byte_pairs(spelling, alphabet=spelling.alphabet(), **options)


def _parts_of_words(mark):
    words = [mark + word for word in CORPUS.split()]
    counts = collections.Counter(
        word[start:end]
        for word in words
        for start, end in itertools.combinations(range(len(word) + 1), 2)
    )
    return {part: count for part, count in counts.items() if count > 1 or len(part) in (1, 4)}


def unigram(has_bytes=False, unknown=2):
    """Its scores are floats, as SentencePiece's are, and the spellings of a run tie."""
    names = ["<s>", "</s>", "<unk>", *BYTES * has_bytes]
    scores = [
        (part, -9.1 + len(part) / 7 + count**0.5 / 3)
        for part, count in _parts_of_words("▁").items()
    ]
    scores = [(part, float(np.float32(score))) for part, score in scores]
    return models.Unigram([(name, 0.0) for name in names] + scores, unknown, has_bytes)


def word_piece(prefix="##", **options):
    parts = [*_parts_of_words(""), *map(str.lower, _parts_of_words(""))]
    names = dict.fromkeys(["<s>", "</s>", "[UNK]", *parts, *(prefix + part for part in parts[::2])])
    vocabulary = {name: at for at, name in enumerate(names)}
    return models.WordPiece(vocabulary, continuing_subword_prefix=prefix, **options)


def word_level():
    names = dict.fromkeys(["<s>", "</s>", "<unk>", *CORPUS.split(), *CORPUS])
    return models.WordLevel({name: at for at, name in enumerate(names)}, "<unk>")


def template(single, pair):
    return processors.TemplateProcessing(single, pair, [("<s>", 0), ("</s>", 1)])


def split(expression, behavior="isolated", invert=False):
    return pre_tokenizers.Split(Regex(expression), behavior, invert)


def _as_gpt(expression, normalizer=None, **options):
    spelling = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    return assembled(
        byte_level(**options),
        normalizer,
        [*map(split, [expression] if isinstance(expression, str) else expression), spelling],
        [processors.ByteLevel(trim_offsets=False), template("<s> $A", "<s> $A <s>:1 $B:1")],
        decoders.ByteLevel(),
        [AddedToken("<|end|>", special=True)],
    )


def _as_llama2(normalizer, splitter, strips=True):
    decoder = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    return assembled(
        byte_pairs(has_bytes=True, unk_token="<unk>", fuse_unk=True, byte_fallback=True),
        normalizer,
        splitter,
        template("<s> $A", "<s> $A <s>:1 $B:1"),
        decoder + [decoders.Strip(" ", 1, 0)] * strips,
        [AddedToken("<mask>", normalized=True), AddedToken("\n\n", normalized=False)],
    )


def _as_sentence_piece(model, before, splitter, processor):
    squeeze = normalizers.Replace(Regex(" {2,}"), " ")
    return assembled(
        model,
        [*before, normalizers.Precompiled(charsmap()), squeeze],
        [*splitter, pre_tokenizers.Metaspace()],
        processor,
        decoders.Metaspace(),
        [AddedToken("<mask>", lstrip=True, special=True)],
    )


_SPACE_TO_MARK = normalizers.Replace(" ", "▁")
_CLIP = (
    r"<\|startoftext\|>|<\|endoftext\|>|'s|'t|'re|'ve|'m|'ll|'d|[\p{L}]+|[\p{N}]|[^\s\p{L}\p{N}]+"
)
_ENDS = ("</s>", 1), ("<s>", 0)
SHAPES = {
    "BERT": lambda: assembled(
        word_piece(),
        normalizers.BertNormalizer(),
        pre_tokenizers.BertPreTokenizer(),
        processors.BertProcessing(*_ENDS),
        decoders.WordPiece(),
        [AddedToken("[MASK]", special=True)],
    ),
    "SmolLM2": lambda: assembled(
        byte_level(),
        splitter=[pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(add_prefix_space=False)],
        decoder=decoders.ByteLevel(),
    ),
    "RoBERTa": lambda: assembled(
        byte_level(),
        splitter=pre_tokenizers.ByteLevel(add_prefix_space=True),
        processor=processors.RobertaProcessing(*_ENDS),
        decoder=decoders.ByteLevel(),
        added=[AddedToken("<mask>", lstrip=True, special=True)],
    ),
    "NeoX": lambda: assembled(
        byte_level(),
        normalizers.NFC(),
        pre_tokenizers.ByteLevel(add_prefix_space=False),
        processors.ByteLevel(add_prefix_space=False, trim_offsets=True),
        decoders.ByteLevel(),
        [" " * count for count in range(2, 8)],
    ),
    "Llama 2": lambda: _as_llama2([normalizers.Prepend("▁"), _SPACE_TO_MARK], None),
    "Mistral": lambda: _as_llama2(None, pre_tokenizers.Metaspace("▁", "first", split=False)),
    "Gemma": lambda: _as_llama2(
        _SPACE_TO_MARK, pre_tokenizers.Split(" ", "merged_with_previous"), strips=False
    ),
    "Llama 3": lambda: _as_gpt(SCANNED["llama3"], ignore_merges=True),
    "Qwen": lambda: _as_gpt(SCANNED["qwen"], normalizers.NFC()),
    "Command": lambda: _as_gpt([r"\d{1,3}(?=(?:\d{3})*\b)", SCANNED["gpt4o"]]),
    "CLIP": lambda: assembled(
        byte_level(unk_token="<unk>", end_of_word_suffix="</w>"),
        [normalizers.NFC(), normalizers.Replace(Regex(r"\s+"), " "), normalizers.Lowercase()],
        [split(_CLIP, "removed", invert=True), pre_tokenizers.ByteLevel(add_prefix_space=False)],
        processors.RobertaProcessing(*_ENDS, trim_offsets=False, add_prefix_space=False),
        decoders.ByteLevel(),
    ),
    "XLM-R": lambda: _as_sentence_piece(
        unigram(),
        [],
        [pre_tokenizers.WhitespaceSplit()],
        template("<s> $A </s>", "<s> $A </s> </s> $B </s>"),
    ),
    "DeBERTa": lambda: _as_sentence_piece(
        unigram(), [normalizers.Strip()], [], template("<s> $A </s>", "<s> $A </s> $B:1 </s>:1")
    ),
    "NLLB": lambda: _as_sentence_piece(
        byte_pairs(unk_token="<unk>", fuse_unk=True), [], [], template("$A </s> <s>", "$A $B </s>")
    ),
}


def both(tokenizer):
    """Ours and theirs, each read from the same text."""
    text = tokenizer if isinstance(tokenizer, str) else tokenizer.to_str()
    theirs = Tokenizer.from_str(text)
    theirs.no_padding()
    theirs.no_truncation()
    return symtrace.Tokenizer.from_json(text), theirs


def assert_encodes_alike(ours, theirs, *given, **options):
    adds = options.get("add_special_tokens", True)
    theirs.encode_special_tokens = options.get("split_special_tokens", False)
    wanted = theirs.encode(*given, add_special_tokens=adds)
    found = ours.encode(*given, offsets=True, **options)
    assert (found.ids, found.type_ids) == (wanted.ids, wanted.type_ids), ascii(given)
    assert found.offsets == wanted.offsets, ascii(given)
    assert found.truncated == bool(wanted.overflowing), ascii(given)
    for _ in ("into the cache", "out of it"):
        assert ours.encode(*given, **options).ids == wanted.ids, ascii(given)
    return wanted.ids


def assert_decodes_alike(ours, theirs, ids):
    for skips in (True, False):
        wanted = theirs.decode(ids, skip_special_tokens=skips)
        assert ours.decode(ids, skip_special_tokens=skips) == wanted, ids
        assert "".join(ours.stream(ids, skip_special_tokens=skips)) == wanted, ids


def assert_alike(tokenizer, count=300, more=()):
    ours, theirs = both(tokenizer)
    generator, samples = random.Random(1), texts(count, more)
    some_ids = range(theirs.get_vocab_size() + 3)
    for text in samples:
        assert_decodes_alike(ours, theirs, assert_encodes_alike(ours, theirs, text))
    for pair in itertools.pairwise(samples[: count // 4]):
        adds, splits = generator.choices([True, False], k=2)
        assert_encodes_alike(
            ours, theirs, *pair, add_special_tokens=adds, split_special_tokens=splits
        )
        ids = generator.choices(some_ids, k=generator.randrange(12))
        assert_decodes_alike(ours, theirs, ids)
