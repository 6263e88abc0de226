"""Writes a tokenizer's file, and holds the engine's reading of it to the tokenizers package."""

import functools
import itertools
import random
from collections.abc import Callable, Iterator
from typing import Any

from symtrace._errors import Error, InputError
from symtrace._export.recipe import Unsupported
from symtrace._tokenizer import Tokenizer

TEXTS = [
    "",
    "It's 1234567.89 km, isn't it? THEY'RE late -- we'll do not wait...",
    "  Crème brûlée, cre\u0300me, Straße, İstanbul, ΟΔΟΣ, ﬁne Ａ① ½ x² \u00a0£4.50  ",
    "東京タワーは高い。北京\uff0c한국어 Привет हिन्दी مرحبا שלום สวัสดี",
    "👍🏽 👨‍👩‍👧 🇳🇴 ❤️ \0\x7f\u200b\ufeff\ufffd\U000e0041\U0010ffff",
    "def camelCase(x_1):\r\n\treturn HTTPServer/2  # a@b.org\n\n\n    \n",
    # The spellings of a run score alike, so the last bit of each score decides.
    *(
        " ".join(run * count for count in range(1, 14))
        for run in ("a", "o", "0", "9", ".", "-", "!", "ha")
    ),
]
_MIXED, _MOST_ADDED = 200, 64


def checked_file(backend: Any) -> str:
    """The text of tokenizer.json. Refuses one that the engine would read otherwise."""
    text: str = backend.to_str()
    # The package rounds the scores that it reads from a file, but transformers hands it its own.
    text = text.replace('"model":{"type":"Unigram",', '"model":{"type":"Unigram","exact":true,', 1)
    try:
        ours = Tokenizer.from_json(text)
    except Error as error:
        raise Unsupported(str(error)) from error
    samples = list(_samples(backend))
    for given in [*zip(samples), *itertools.pairwise(TEXTS)]:
        _compare(ours, backend, given)
    return text


def _samples(backend: Any) -> Iterator[str]:
    generator = random.Random(0)
    added = [token.content for _, token in sorted(backend.get_added_tokens_decoder().items())]
    added = generator.sample(added, min(len(added), _MOST_ADDED))
    yield from TEXTS
    yield from (f"a{token}b  {token}  c\n{token}{token.upper()}" for token in added)
    words, count = " ".join(TEXTS).split(" "), backend.get_vocab_size()
    for _ in range(_MIXED):
        own = backend.decode(generator.choices(range(count), k=4), skip_special_tokens=False)
        rare = chr(generator.randrange(0xD800)) + chr(generator.randrange(0xE000, 0x20000))
        pieces = [own, *rare, *generator.choices(words, k=4), *generator.choices(" \n\t", k=3)]
        generator.shuffle(pieces)
        yield "".join(pieces)


def _compare(ours: Tokenizer, backend: Any, given: tuple[str, ...]) -> None:
    def check(what: str, found: Any, wanted: Any) -> None:
        if found != wanted:
            raise Unsupported(
                f"its tokenizer gives {what} {wanted!a} for {' and '.join(map(ascii, given))}, "
                f"but symtrace would give {found!a}"
            )

    splits = backend.encode_special_tokens
    encode = functools.partial(ours.encode, *given, split_special_tokens=splits)
    # Both refuse an unknown word if there is no token for one. The package has no narrower class.
    wanted = _unless(Exception, lambda: backend.encode(*given))
    found = _unless(InputError, encode)
    check("the tokens", getattr(found, "ids", None), getattr(wanted, "ids", None))
    if wanted is not None and wanted.ids:
        check("the types", found.type_ids, wanted.type_ids)
        check("the offsets", encode(offsets=True).offsets, wanted.offsets)
        text = backend.decode(wanted.ids, skip_special_tokens=False)
        check("the text", ours.decode(wanted.ids, skip_special_tokens=False), text)


def _unless(failure: type[Exception], call: Callable[[], Any]) -> Any:
    try:
        return call()
    except failure:
        return None
