"""The tasks that read a text once."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from tokenizers import Encoding

from symtrace._errors import InputError
from symtrace._pretrained.base import Pretrained, as_list, by_label, check_count, named
from symtrace._pretrained.text import Text, is_text

_COUNTED_AT_ONCE = 32


class _Encoder(Pretrained):
    _truncates = True

    def _prepare(self) -> None:
        self._text = Text(self._folder, self.description["text"], self._truncates)

    def _empty(self, count: int) -> Any:
        return np.empty((count, self.description["width"]), np.float32)


class Embedder(_Encoder):
    def encode(
        self,
        inputs: Any,
        /,
        *,
        batch_size: int = 32,
        prompt_name: str | None = None,
        prompt: str | None = None,
        normalize_embeddings: bool = False,
    ) -> Any:
        """As SentenceTransformer.encode, which also cuts a text that is too long."""
        texts, is_one = as_list(inputs, is_text, "a string")
        prompt = self._prompt(prompt, prompt_name)
        more = [self._prompt_length(prompt)] if self.description["skips_prompt"] else []
        rows = self._empty(len(texts))
        for numbers, encodings in self._text.batches(texts, batch_size, prompt):
            rows[numbers] = self._run("forward", *self._text.arrays(encodings), *more)
        if normalize_embeddings:
            rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
        return rows[0] if is_one else rows

    def count_tokens(self, texts: Sequence[str]) -> list[int]:
        """How many tokens of each text `encode` reads."""
        counts: dict[int, int] = {}
        for numbers, found in self._text.batches(texts, _COUNTED_AT_ONCE, self._prompt(None, None)):
            counts.update(zip(numbers, map(len, found), strict=True))
        return [counts[number] for number in range(len(texts))]

    def attach(self, sentence_transformer: Any) -> Any:
        from symtrace._pretrained.adapter import attach

        return attach(self, sentence_transformer)

    def _prompt(self, prompt: str | None, name: str | None) -> str:
        prompts = self.description["prompts"]
        if prompt is not None and name is not None:
            raise InputError("got both prompt and prompt_name, expected one of them")
        if name is not None and name not in prompts:
            raise InputError(f"prompt_name: got {name!r}, expected one of {list(prompts)}")
        if prompt is None:
            return prompts.get(name or self.description["default_prompt"]) or ""
        if not isinstance(prompt, str):
            raise InputError(f"prompt: got a {type(prompt).__name__}, expected a string")
        return prompt

    def _prompt_length(self, prompt: str) -> Any:
        """The tokens that pooling leaves out: the prompt's alone, less a special one at its end."""
        ids = self._text.tokenize([prompt])[0].ids if prompt else []
        return np.array(len(ids) - bool(ids and ids[-1] in self._text.special_ids()), np.int64)


class _Scorer(_Encoder):
    def _scores(self, texts: Sequence[Any], batch_size: int) -> tuple[Any, list[int]]:
        """A row for each text or pair, and the numbers of those that were cut."""
        rows, cut = self._empty(len(texts)), []
        for numbers, encodings in self._text.batches(texts, batch_size):
            for number, encoding in zip(numbers, encodings, strict=True):
                if len(encoding) == 0:
                    raise InputError(f"input {number} has no tokens, so the model cannot score it")
                if encoding.overflowing:
                    cut.append(number)
            rows[numbers] = self._run("forward", *self._text.arrays(encodings))
        return rows, sorted(cut)


def _is_text_or_pair(value: Any) -> bool:
    is_pair = isinstance(value, tuple) and len(value) == 2 and all(map(is_text, value))
    return is_pair or is_text(value)


class TextClassifier(_Scorer):
    def classify(self, inputs: Any, /, *, batch_size: int = 32, top_k: int | None = None) -> Any:
        """For each text, or tuple of two, a dict from label to probability."""
        given = list(inputs) if isinstance(inputs, tuple) else inputs  # a pair lies in a list
        texts, is_one = as_list(given, _is_text_or_pair, "a string or a tuple of two")
        # As in transformers' pipeline, an empty second text makes no pair.
        texts = [each if is_text(each) or each[1] else each[0] for each in texts]
        rows, cut = self._scores(texts, batch_size)
        if cut:
            warnings.warn(
                f"only {self._text.limit} tokens of input {cut[0]} were classified "
                f"({len(cut)} of {len(texts)} inputs are longer than that)",
                stacklevel=2,
            )
        results = [by_label(self.description["labels"], row, top_k) for row in rows]
        return results[0] if is_one else results


class Reranker(_Scorer):
    def rank(self, query: str, passages: Any, /, *, batch_size: int = 32) -> Any:
        """The scores of CrossEncoder.predict, in the order of the passages. Higher is better."""
        if not isinstance(query, str):
            raise InputError(f"query: got a {type(query).__name__}, expected a string")
        texts, _ = as_list(passages, is_text, "a string")
        query = self.description["prompt"] + query
        return self._scores([(query, text) for text in texts], batch_size)[0][:, 0]


class TokenClassifier(_Encoder):
    _truncates = False

    def classify(self, inputs: Any, /, *, batch_size: int = 32) -> Any:
        """For each text, a dict for each token: its text, start, end, label and probability."""
        texts, is_one = as_list(inputs, is_text, "a string")
        results: list[Any] = [None] * len(texts)
        for number, encoding, rows in self._probabilities(texts, batch_size):
            results[number] = self._tokens(texts[number], encoding, rows)
        return results[0] if is_one else results

    def _probabilities(self, texts: list[str], size: int) -> Iterator[tuple[int, Encoding, Any]]:
        for numbers, encodings in self._text.batches(texts, size):
            found = self._run("forward", *self._text.arrays(encodings))
            for number, encoding, rows in zip(numbers, encodings, found, strict=True):
                yield number, encoding, rows[: len(encoding)]

    def _tokens(self, text: str, encoding: Encoding, probabilities: Any) -> list[dict[str, Any]]:
        return [
            {
                "text": text[start:end],
                "start": start,
                "end": end,
                "label": self.description["labels"][row.argmax()],
                "probability": float(row.max()),
            }
            for (start, end), is_special, row in zip(
                encoding.offsets, encoding.special_tokens_mask, probabilities, strict=True
            )
            if not is_special
        ]


class MaskFiller(_Encoder):
    _truncates = False

    def classify(self, inputs: Any, /, *, batch_size: int = 32, top_k: int = 5) -> Any:
        """For each text, a dict from word to probability; for several masks, a list of those."""
        texts, is_one = as_list(inputs, is_text, "a string")
        check_count("top_k", top_k)
        results: list[Any] = [None] * len(texts)
        for number, _, rows in self._probabilities(texts, batch_size):
            words = [self._words(row, top_k) for row in rows]
            results[number] = words[0] if len(words) == 1 else words
        return results[0] if is_one else results

    def _probabilities(self, texts: list[str], size: int) -> Iterator[tuple[int, Encoding, Any]]:
        """A row for each mask."""
        mask = self.description["mask_id"]
        for numbers, encodings in self._text.batches(texts, size):
            places = [np.flatnonzero(np.array(each.ids) == mask) for each in encodings]
            for number, own in zip(numbers, places, strict=True):
                if not own.size:
                    name = self._text.tokenizer.id_to_token(mask)
                    raise InputError(f"input {number} has no {name}")
            wanted = np.stack([np.resize(own, max(map(len, places))) for own in places])
            found = self._run("forward", *self._text.arrays(encodings), wanted)
            for number, encoding, own, rows in zip(numbers, encodings, places, found, strict=True):
                yield number, encoding, rows[: own.size]

    def _words(self, probabilities: Any, top_k: int) -> dict[str, float]:
        best = np.argsort(-probabilities, kind="stable")[:top_k]
        decode = self._text.tokenizer.decode
        words = [decode([token], skip_special_tokens=False).strip() for token in best.tolist()]
        return named(zip(best.tolist(), words, probabilities[best].tolist(), strict=True))
