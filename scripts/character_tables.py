"""Writes runtime/tasks/tokenizer/text/*.inc: what the tokenizers package makes of each character.

The package's parts know Unicode from version 8 to 17, so no one library's tables give its tokens.
Run this when tests/end_to_end/test_tokenizer_unicode.py fails on a new release of the package.
"""

import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tokenizers import Regex, normalizers, pre_tokenizers

FOLDER = Path(__file__).parents[1] / "runtime/tasks/tokenizer/text"
ALL = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]
# In the order of utf8proc_category_t.
CATEGORIES = re.findall("..", "CnLuLlLtLmLoMnMcMeNdNlNoPcPdPsPePiPfPoSmScSkSoZsZlZpCcCfCsCo")


def matching(name: str, characters: Iterable[str]) -> set[str]:
    others = normalizers.Replace(Regex(rf"[^{name}]+"), "")
    return set(others.normalize_str("".join(characters)))


def properties(known: list[str]) -> list[set[str]]:
    """In the order of their bits in characters.h."""

    def removed(normalizer: Any) -> set[str]:
        return {each for each in known if not normalizer.normalize_str(each)}

    def parts(splitter: Any, count: int) -> set[str]:
        return {each for each in known if len(splitter.pre_tokenize_str(f"a{each}a")) == count}

    decomposed = normalizers.NFKD().normalize_str
    plain = {each for each in known if normalizers.NFD().normalize_str(each) == each}
    # These marks have the last class and the first, so any other is moved past one of them.
    around = "\u0345{}\u0334".format
    return [
        parts(pre_tokenizers.WhitespaceSplit(), 2),
        removed(normalizers.BertNormalizer(True, False, False, False)),
        removed(normalizers.BertNormalizer(False, False, True, False)) & plain,
        removed(normalizers.StripAccents()),
        parts(pre_tokenizers.Punctuation(), 3),
        parts(pre_tokenizers.Digits(), 3),
        parts(pre_tokenizers.Whitespace(), 1),
        {each for each in known if decomposed(around(each)) != around(each)},
        matching(r"\w", known),
        matching(r"\p{Han}", known),
    ]


def scripts(known: list[str]) -> Iterator[tuple[str, int]]:
    """Numbers them as they come. A character that goes with any script is left out."""
    split = pre_tokenizers.UnicodeScripts().pre_tokenize_str
    examples: list[str] = []
    number = 0
    for each in filter(split, known):
        if not examples or len(split(examples[number] + each)) > 1:
            alike = (at for at, other in enumerate(examples) if len(split(other + each)) == 1)
            number = next(alike, len(examples))
            examples += [each] * (number == len(examples))
        yield each, number + 1


def write(name: str, values: dict[str, int]) -> None:
    runs = itertools.groupby(ALL, lambda each: values.get(each, 0))
    cells = [f"0x{ord(next(run)):06x}'{value:04x}," for value, run in runs]
    lines = [" ".join(cells[at : at + 6]) for at in range(0, len(cells), 6)]
    head = (
        "// Written by scripts/character_tables.py: the first character of each run, and its value."
    )
    (FOLDER / name).write_text("\n".join([head, *lines, ""]))


def main() -> None:
    # The planes between these are empty.
    known = [each for each in ALL if ord(each) >> 16 in (0, 1, 2, 3, 14, 15, 16)]
    values = dict.fromkeys(known, 0)
    left = set(known)
    for number, name in reversed(list(enumerate(CATEGORIES))):
        found = matching(rf"\p{{{name}}}", left)
        values |= dict.fromkeys(found, number)
        left -= found
    for bit, found in enumerate(properties(known), start=5):
        values |= {each: values[each] | 1 << bit for each in found}
    write("properties.inc", values)
    write("scripts.inc", dict(scripts(known)))


if __name__ == "__main__":
    main()
