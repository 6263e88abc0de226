"""The tasks that read a text once. The engine runs them; this checks the arguments' types."""

import importlib
import warnings
from collections.abc import Sequence
from typing import Any

from symtrace import _native
from symtrace._errors import InputError
from symtrace._pretrained.base import Pretrained, as_list, checked, is_text

# As symtrace_grouping numbers them.
_GROUPINGS = {False: 0, True: 1, "first": 1, "simple": 2, "max": 3, "average": 4}


def _texts(inputs: Any) -> tuple[list[str], bool]:
    return as_list(inputs, is_text, "a string")


def _is_text_or_pair(value: Any) -> bool:
    is_pair = isinstance(value, tuple) and len(value) == 2 and all(map(is_text, value))
    return is_pair or is_text(value)


class _Encoder(Pretrained):
    def _tokens_read(self, inputs: list[Any]) -> list[list[int]]:
        """Of texts or pairs, with no prompt. An export checks how they are cut."""
        return _native.tokens_read(self._handle, inputs, {"prompt": ""}).tokens()


class _Rows(_Encoder):
    def _prepare(self) -> None:
        importlib.import_module("numpy")  # so that its absence is named now


class Embedder(_Rows):
    def encode(
        self,
        inputs: Any,
        /,
        *,
        batch_size: int | None = None,
        prompt_name: str | None = None,
        prompt: str | None = None,
        normalize_embeddings: bool = False,
        truncate: bool = True,
        timeout: float | None = None,
    ) -> Any:
        """As SentenceTransformer.encode, which also cuts a text that is too long."""
        texts, is_one = _texts(inputs)
        options = checked(
            batch_size=batch_size,
            prompt_name=prompt_name,
            prompt=prompt,
            normalize=bool(normalize_embeddings),
            truncate=truncate,
            timeout=timeout,
        )
        rows = _native.encode_texts(self._handle, texts, options).rows()
        return rows[0] if is_one else rows

    def count_tokens(
        self,
        texts: Sequence[str],
        *,
        prompt_name: str | None = None,
        prompt: str | None = None,
        truncate: bool = True,
    ) -> list[int]:
        """How many tokens of each text `encode` reads."""
        options = checked(prompt_name=prompt_name, prompt=prompt, truncate=truncate)
        return _native.tokens_read(self._handle, _texts(texts)[0], options).token_counts()

    def attach(self, sentence_transformer: Any) -> Any:
        from symtrace._pretrained.adapter import attach

        return attach(self, sentence_transformer)


class Reranker(_Rows):
    def rank(
        self,
        query: str,
        passages: Any,
        /,
        *,
        batch_size: int | None = None,
        truncate: bool = True,
        timeout: float | None = None,
    ) -> Any:
        """The scores of CrossEncoder.predict, in the order of the passages. Higher is better."""
        if not isinstance(query, str):
            raise InputError(f"query: got a {type(query).__name__}, expected a string")
        options = checked(batch_size=batch_size, truncate=truncate, timeout=timeout)
        return _native.rank(self._handle, query, _texts(passages)[0], options).rows()[:, 0]

    def count_tokens(
        self, query: str, passages: Sequence[str], *, truncate: bool = True
    ) -> list[int]:
        """How many tokens of each pair `rank` reads."""
        pairs = [(*_texts([query])[0], passage) for passage in _texts(passages)[0]]
        return _native.tokens_read(self._handle, pairs, checked(truncate=truncate)).token_counts()


class TextClassifier(_Encoder):
    def classify(
        self,
        inputs: Any,
        /,
        *,
        batch_size: int | None = None,
        top_k: int | None = None,
        labels: Sequence[str] | None = None,
        hypothesis_template: str | None = None,
        multi_label: bool = False,
        truncate: bool | None = None,
        timeout: float | None = None,
    ) -> Any:
        """For each text, or tuple of two, a dict from label to probability.

        Unless `truncate` is given, a text that is too long is cut, with a warning. A model of
        entailment takes your own `labels`, as transformers' zero-shot pipeline does.
        """
        given = list(inputs) if isinstance(inputs, tuple) else inputs  # a pair lies in a list
        texts, is_one = as_list(given, _is_text_or_pair, "a string or a tuple of two")
        options = checked(batch_size=batch_size, top_k=top_k, truncate=truncate, timeout=timeout)
        options |= checked(
            labels=labels, hypothesis_template=hypothesis_template, multi_label=multi_label
        )
        found = _native.classify_texts(self._handle, texts, options)
        if truncate is None and any(are_cut := found.are_cut()):
            warnings.warn(
                f"only {self.description['text']['max_length']} tokens of input "
                f"{are_cut.index(True)} were classified "
                f"({sum(are_cut)} of {len(texts)} inputs are longer than that)",
                stacklevel=2,
            )
        results = [classes for [classes] in found.classes()]
        return results[0] if is_one else results


class _Places(_Encoder):
    def _probabilities(self, texts: list[str]) -> list[Any]:
        """For each text, all those at each of its tokens or masks. An export checks them."""
        return _native.classify_texts(self._handle, texts, {"keeps_values": True}).values()


class TokenClassifier(_Places):
    def classify(
        self,
        inputs: Any,
        /,
        *,
        batch_size: int | None = None,
        group: bool | str = False,
        stride: int | None = None,
        truncate: bool = False,
        timeout: float | None = None,
    ) -> Any:
        """For each text, a dict for each token: its text, start, end, label and probability.

        With `group` they are entities, and a text may have any length.
        """
        texts, is_one = _texts(inputs)
        if not isinstance(group, bool | str) or group not in _GROUPINGS:
            raise InputError(f"group: got {group!r}, expected one of {list(_GROUPINGS)}")
        options = checked(batch_size=batch_size, stride=stride, truncate=truncate, timeout=timeout)
        options["group"] = _GROUPINGS[group]
        found = _native.classify_texts(self._handle, texts, options).spans()
        results = [
            [
                {"text": text[start:end], "start": start, "end": end}
                | {"label": label, "probability": probability}
                for label, probability, start, end in tokens
            ]
            for text, tokens in zip(texts, found, strict=True)
        ]
        return results[0] if is_one else results


class Answerer(Pretrained):
    def answer(
        self,
        question: Any,
        context: Any,
        *,
        top_k: int | None = None,
        max_answer_tokens: int | None = None,
        stride: int | None = None,
        batch_size: int | None = None,
        timeout: float | None = None,
    ) -> Any:
        """A dict of text, start, end and probability; with `top_k`, a list of the best.

        Either may be a list, and then there is a result for each.
        """
        questions, is_one = as_list(question, is_text, "a question as a string")
        contexts, has_one = as_list(context, is_text, "a context as a string")
        questions, contexts = (
            questions * len(contexts) if is_one else questions,
            contexts * len(questions) if has_one and not is_one else contexts,
        )
        if len(questions) != len(contexts):
            raise InputError(
                f"the questions and contexts differ in number: {len(questions)} and {len(contexts)}"
            )
        options = checked(top_k=top_k, max_answer_tokens=max_answer_tokens, stride=stride)
        options |= checked(batch_size=batch_size, timeout=timeout)
        found = _native.answer(self._handle, list(zip(questions, contexts, strict=True)), options)
        results: list[Any] = [
            [
                {"text": text, "start": start, "end": end, "probability": probability}
                for text, probability, start, end in answers
            ]
            for answers in found.spans()
        ]
        results = results if top_k else [answers[0] for answers in results]
        return results[0] if is_one and has_one else results

    def _logits(self, pairs: list[tuple[str, str]]) -> list[Any]:
        """Those of each token in the first window. An export checks them."""
        return _native.answer(self._handle, pairs, {"keeps_values": True}).values()


class MaskFiller(_Places):
    def classify(
        self,
        inputs: Any,
        /,
        *,
        batch_size: int | None = None,
        top_k: int = 5,
        truncate: bool = False,
        timeout: float | None = None,
    ) -> Any:
        """For each text, a dict from word to probability; for several masks, a list of those."""
        texts, is_one = _texts(inputs)
        options = checked(batch_size=batch_size, top_k=top_k, truncate=truncate, timeout=timeout)
        found = _native.classify_texts(self._handle, texts, options).classes()
        results = [masks[0] if len(masks) == 1 else masks for masks in found]
        return results[0] if is_one else results
