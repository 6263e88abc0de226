"""Every character is what the tokenizers package takes it for, whatever Unicode this system has.

If a new release of the package fails this, run scripts/character_tables.py.
"""

import pytest
from tokenizers import Regex, models, normalizers, pre_tokenizers

from support import tiny_tokenizers as tiny

# Of the large blocks of like characters, and of the empty planes, CI takes one in 61.
UNIFORM = [(0x3500, 0x4D00), (0x4F00, 0x9F00), (0xAD00, 0xD700), (0xE100, 0xF800)]
UNIFORM += [(0x13500, 0x14400), (0x17100, 0x18700), (0x20100, 0x2F700), (0x2FB00, 0xE0000)]
UNIFORM += [(0xE0200, 0x110000)]
CLASSES = [r"\w", r"[\w]", r"\d", r"\s", r"\p{Han}", r"\p{Lu}|\p{Mn}+", r"[\p{P}\p{S}]|\p{C}+"]
# Each character stands in a frame, where it shows what it does to its neighbours.
NORMALIZERS = {
    "NFC": (normalizers.NFC(), "a{}\u0323 "),
    "NFD": (normalizers.NFD(), "\u0345{}\u0334 "),
    "NFKD": (normalizers.NFKD(), "{}"),
    "NFKC": (normalizers.NFKC(), "{0}{0}"),
    "NFC of NFD": ([normalizers.NFD(), normalizers.NFC()], "{} "),
    "Lowercase": (normalizers.Lowercase(), "{}"),
    "StripAccents": (normalizers.StripAccents(), "{}"),
    "Nmt": (normalizers.Nmt(), "{}"),
    "Bert": (normalizers.BertNormalizer(), "{}"),
    "Precompiled": (normalizers.Precompiled(tiny.charsmap()), "²{}"),
    **{name: (normalizers.Replace(Regex(name), "-"), "{}") for name in CLASSES},
}
SPLITTERS = {
    "Bert": pre_tokenizers.BertPreTokenizer(),
    "Whitespace": pre_tokenizers.Whitespace(),
    "Digits": pre_tokenizers.Digits(),
    "UnicodeScripts": pre_tokenizers.UnicodeScripts(),
    "gpt2": tiny.split(tiny.SCANNED["gpt2"]),
    "gpt4o": tiny.split(tiny.SCANNED["gpt4o"]),
}


@pytest.fixture(scope="module", params=[61, pytest.param(1, marks=pytest.mark.slow)])
def blocks(request):
    left_out = {
        code for first, end in UNIFORM for code in range(first, end) if code % request.param
    }
    left_out.update(range(0xD800, 0xE000))
    characters = [chr(code) for code in range(0x110000) if code not in left_out]
    return [characters[at : at + 512] for at in range(0, len(characters), 512)]


@pytest.mark.parametrize("name", NORMALIZERS)
def test_normalizers(blocks, name):
    normalizer, frame = NORMALIZERS[name]
    vocabulary = {token: byte for byte, token in enumerate(tiny.BYTES)}
    ours, theirs = tiny.both(
        tiny.assembled(models.BPE(vocabulary, [], byte_fallback=True), normalizer)
    )
    for block in blocks:
        text = "".join(map(frame.format, block))
        assert bytes(ours.encode(text).ids).decode() == theirs.normalizer.normalize_str(text)


@pytest.mark.parametrize("name", SPLITTERS)
def test_pre_tokenizers(blocks, name):
    model = models.WordLevel({"?": 0}, "?")
    ours, theirs = tiny.both(tiny.assembled(model, splitter=SPLITTERS[name]))
    for block in blocks:
        text = "".join(block) + "".join(map("a{}".format, block))
        assert ours.encode(text, offsets=True).offsets == theirs.encode(text).offsets, ascii(block)
