"""The tasks that read a text once."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from tokenizers import Encoding

from symtrace._errors import InputError
from symtrace._pretrained.base import Pretrained, as_list, batches, by_label, check_count
from symtrace._pretrained.text import Text, is_text


def _longest_first(encodings: Sequence[Encoding], size: int) -> Iterator[list[int]]:
    """Texts of like length share a batch, and the first batch sizes the workspace for all."""
    return batches(sorted(range(len(encodings)), key=lambda at: -len(encodings[at])), size)


class _Encoder(Pretrained):
    _truncates = True

    def _prepare(self) -> None:
        self._text = Text(self._folder, self.description["text"], self._truncates)

    def _rows(self, encodings: Sequence[Encoding], batch_size: int, *more: Any) -> Any:
        """The library's result for each text, in the order of the texts."""
        rows = np.empty((len(encodings), self.description["width"]), np.float32)
        for batch in _longest_first(encodings, batch_size):
            arrays = self._text.arrays([encodings[index] for index in batch])
            rows[batch] = self._run("forward", *arrays, *more)
        return rows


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
        encodings = self._text.tokenize([prompt + text for text in texts])
        more = [self._prompt_length(prompt)] if self.description["skips_prompt"] else []
        rows = self._rows(encodings, batch_size, *more)
        if normalize_embeddings:
            rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
        return rows[0] if is_one else rows

    def count_tokens(self, texts: Sequence[str]) -> list[int]:
        """How many tokens of each text `encode` reads."""
        prompt = self._prompt(None, None)
        return [len(each) for each in self._text.tokenize([prompt + text for text in texts])]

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
        """The tokens that pooling leaves out: the prompt's, and special ones before it."""
        special = self._text.tokenize([prompt])[0].special_tokens_mask if prompt else []
        return np.array(len(special) - sum(special[-1:]), np.int64)


def _is_text_or_pair(value: Any) -> bool:
    is_pair = isinstance(value, tuple) and len(value) == 2 and all(map(is_text, value))
    return is_pair or is_text(value)


class TextClassifier(_Encoder):
    def classify(self, inputs: Any, /, *, batch_size: int = 32, top_k: int | None = None) -> Any:
        """For each text, or tuple of two, a dict from label to probability."""
        given = list(inputs) if isinstance(inputs, tuple) else inputs  # a pair lies in a list
        texts, is_one = as_list(given, _is_text_or_pair, "a string or a tuple of two")
        encodings = self._text.tokenize(texts)
        if cut := [index for index, each in enumerate(encodings) if each.overflowing]:
            warnings.warn(
                f"only {self._text.limit} tokens of input {cut[0]} were classified "
                f"({len(cut)} of {len(texts)} inputs are longer than that)",
                stacklevel=2,
            )
        rows = self._rows(encodings, batch_size)
        results = [by_label(self.description["labels"], row, top_k) for row in rows]
        return results[0] if is_one else results


class Reranker(_Encoder):
    def rank(self, query: str, passages: Any, /, *, batch_size: int = 32) -> Any:
        """The scores of CrossEncoder.predict, in the order of the passages. Higher is better."""
        if not isinstance(query, str):
            raise InputError(f"query: got a {type(query).__name__}, expected a string")
        texts, _ = as_list(passages, is_text, "a string")
        pairs = [(self.description["prompt"] + query, text) for text in texts]
        return self._rows(self._text.tokenize(pairs), batch_size)[:, 0]


class TokenClassifier(_Encoder):
    _truncates = False

    def classify(self, inputs: Any, /, *, batch_size: int = 32) -> Any:
        """For each text, a dict for each token: its text, start, end, label and probability."""
        texts, is_one = as_list(inputs, is_text, "a string")
        encodings = self._text.tokenize(texts)
        results: list[Any] = [None] * len(texts)
        for batch in _longest_first(encodings, batch_size):
            rows = self._run("forward", *self._text.arrays([encodings[index] for index in batch]))
            for index, row in zip(batch, rows, strict=True):
                results[index] = self._tokens(texts[index], encodings[index], row)
        return results[0] if is_one else results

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
                encoding.offsets, encoding.special_tokens_mask, probabilities, strict=False
            )
            if not is_special
        ]


class MaskFiller(_Encoder):
    _truncates = False

    def classify(self, inputs: Any, /, *, batch_size: int = 32, top_k: int = 5) -> Any:
        """For each text, a dict from word to probability; for several masks, a list of those."""
        texts, is_one = as_list(inputs, is_text, "a string")
        check_count("top_k", top_k)
        encodings, mask = self._text.tokenize(texts), self.description["mask_id"]
        places = [np.flatnonzero(np.array(each.ids) == mask) for each in encodings]
        for index, found in enumerate(places):
            if not found.size:
                raise InputError(f"input {index} has no {self._text.tokenizer.id_to_token(mask)}")
        results: list[Any] = [None] * len(texts)
        for batch in _longest_first(encodings, batch_size):
            most = max(places[index].size for index in batch)
            wanted = np.stack([np.resize(places[index], most) for index in batch])
            arrays = self._text.arrays([encodings[index] for index in batch])
            for index, rows in zip(batch, self._run("forward", *arrays, wanted), strict=True):
                words = [self._words(row, top_k) for row in rows[: places[index].size]]
                results[index] = words[0] if len(words) == 1 else words
        return results[0] if is_one else results

    def _words(self, probabilities: Any, top_k: int) -> dict[str, float]:
        best = np.argsort(-probabilities, kind="stable")[:top_k]
        decode = self._text.tokenizer.decode
        words = [decode([token], skip_special_tokens=False).strip() for token in best.tolist()]
        return by_label(words, probabilities[best], None)
