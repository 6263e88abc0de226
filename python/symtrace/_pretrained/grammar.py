"""Holds a text to a JSON schema, with the masks of the llguidance package."""

import array
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

from symtrace._errors import Error, InputError
from symtrace._pretrained.streams import Piece

try:
    import llguidance
except ModuleNotFoundError as error:
    raise Error("json_schema needs the package llguidance: pip install 'symtrace[json]'") from error

_TOKEN_BYTES = array.array("i").itemsize
_SPECIAL = b"\xff"  # llguidance's mark for a token that is no text
# Where any white space may stand, a model can write nothing else until its length is reached.
_SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class _Spelled:
    """What llguidance wants of a tokenizer. With `no_forcing` it never has a text tokenised."""

    bos_token_id = None

    def __init__(self, tokens: list[bytes], end: int) -> None:
        self.tokens, self.eos_token_id = tokens, end

    def __call__(self, _: bytes) -> list[int]:
        return []


class Vocabulary:
    def __init__(self, spelled: Sequence[bytes], end_ids: list[int]) -> None:
        """`spelled` has the bytes of each token, as the engine writes them."""
        self.ends = [token for token in end_ids if 0 <= token < len(spelled)]
        if not self.ends:
            raise InputError("json_schema: the model has no end token, so no text could be whole")
        tokens = [
            _SPECIAL + b"<%d>" % token if not text or token in self.ends else text
            for token, text in enumerate(spelled)
        ]
        wrapped = llguidance.TokenizerWrapper(_Spelled(tokens, self.ends[0]))
        self._tokenizer = llguidance.LLTokenizer(wrapped, eos_token=self.ends)

    def grammar_of(self, schema: Any) -> "Grammar":
        return self.grammar_of_rules(f"start: %json {as_json(schema)}")

    def grammar_of_rules(self, rules: str) -> "Grammar":
        """`rules` are in llguidance's form of Lark."""
        lark = f'%llguidance {{"no_forcing": true}}\n{rules}\n'
        matcher = llguidance.LLMatcher(self._tokenizer, lark, log_level=0)
        if matcher.is_error():
            raise InputError(f"json_schema: {_fault_of(matcher)}")
        return Grammar(matcher, self._tokenizer.vocab_size)


def _fault_of(matcher: llguidance.LLMatcher) -> str:
    """Without its place in the rules, which the caller has not seen."""
    fault = matcher.get_error().splitlines()[0].rpartition("compile JSON schema: ")[2]
    return "no token of the model can go on with it" if fault == "NoExtensionBias" else fault


def as_json(schema: Any) -> str:
    try:
        parsed = json.loads(schema) if isinstance(schema, str) else schema
        if not isinstance(parsed, Mapping):
            raise ValueError(f"got a {type(parsed).__name__}, expected a dict or its JSON")
        spacing = _SPACING | parsed.get("x-guidance", {})
        return json.dumps({**parsed, "x-guidance": spacing}, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"json_schema: {error}") from error


class Grammar:
    """For the texts of one call."""

    def __init__(self, start: llguidance.LLMatcher, vocabulary: int) -> None:
        self._start, self._mask_bytes = start, 4 * math.ceil(vocabulary / 32)
        self._lines: dict[tuple[int, int], tuple[llguidance.LLMatcher, bytes]] = {}

    def mask(self, prompt: int, sequence: int, tokens: bytes) -> bytes:
        """Beams take turns with one matcher, which goes back to where two of them part."""
        matcher, before = self._lines.get((prompt, sequence)) or (self._start.deep_copy(), b"")
        shared = len(before)
        while not tokens.startswith(before[:shared]):
            shared -= _TOKEN_BYTES
        if shared < len(before):
            matcher.rollback((len(before) - shared) // _TOKEN_BYTES)
        new = array.array("i", tokens[shared:]).tolist()
        shared += _TOKEN_BYTES * matcher.try_consume_tokens(new)
        self._lines[prompt, sequence] = matcher, tokens[:shared]
        allowed = matcher.compute_bitmask()
        if matcher.is_error():
            raise InputError(f"json_schema: text {prompt}: {_fault_of(matcher)}")
        return allowed[: self._mask_bytes]  # llguidance has a bit to spare

    def review(self, piece: Piece) -> None:
        if piece.finish_reason is not None:
            self._lines.pop((piece.prompt, piece.sequence), None)
        if piece.finish_reason == "length":
            piece.warnings.append(
                f"text {piece.prompt} is cut short by its length, so its JSON may not be whole"
            )
