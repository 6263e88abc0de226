"""Recipes for the models of transformers that label a text, its tokens, or an answer in it."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import transformers

from symtrace._export import feeders, heads, scores, text
from symtrace._export.recipe import Check, Recipe, Unsupported, integers, logarithms
from symtrace._export.source import Source, labels_of
from symtrace._export.text import SENTENCES

_CHECKED_WORDS = 5
_WINDOW = 384  # the most tokens in which the engine looks for an answer at once


def _logits_in(result: Any) -> Any:
    if "start_logits" in result:
        return torch.stack([result.start_logits, result.end_logits], -1)
    return result.logits


class _Head:
    """A model of transformers with its tokenizer."""

    def __init__(self, source: Source, auto_class: str, pipeline: str = "") -> None:
        self._source, self._auto_class, self._pipeline = source, auto_class, pipeline
        self.model, self.tokenizer = source.model(auto_class), source.processor("AutoTokenizer")
        self.model.config.use_cache = self.model.config.get_text_config().use_cache = False
        self.limit = text.limit_of(self.model, self.tokenizer)
        self.has_types = text.has_types(self.model, self.tokenizer)
        self.settings = text.describe(self.tokenizer, self.limit, self.has_types)

    @functools.cached_property
    def original(self) -> Any:
        """The pipeline, which has nothing in common with what is exported."""
        return self.pipeline(self._pipeline)

    def pipeline(self, kind: str) -> Any:
        return getattr(transformers, kind)(
            model=self._source.reference(self._auto_class),
            tokenizer=self._source.processor("AutoTokenizer"),
            device="cpu",
        )

    def logits(self, **features: Any) -> Any:
        if not text.takes(self.model, "attention_mask"):
            del features["attention_mask"]
        return _logits_in(self.model(**features))

    def whole_samples(self, spare: int = 0) -> dict[str, list[str]]:
        return {
            "one word": SENTENCES[1:2],
            "a padded batch": text.within(self.tokenizer, SENTENCES, self.limit, spare),
            "a long text": [text.long_text(self.tokenizer, self.limit, spare)],
        }

    def token_check(self, label: str, texts: list[str], only: int | None = None) -> Check:
        """Of all the scores at each token, or at each that has the id `only`."""

        def wanted(one: str) -> Any:
            features = self.original.tokenizer(one, return_tensors="pt")
            rows = self.original.model(**features).logits[0]
            return (rows if only is None else rows[features.input_ids[0] == only]).softmax(-1)

        def run(ours: Any) -> tuple[Any, Any]:
            mine = np.concatenate(ours._probabilities(texts))
            return logarithms(mine), logarithms(torch.cat(list(map(wanted, texts))))

        return Check(label, run, are_logits=True)

    def recipe(
        self,
        function: Callable[..., Any],
        description: dict[str, Any],
        checks: list[Check],
        check: Callable[[str, list[str]], Check],
        beside: str = "",
        **more: Any,
    ) -> Recipe:
        """`check` makes one for any texts that are not too long. With `beside`, they are pairs."""
        program = text.text_program(self.model, function, self.limit, self.has_types, **more)
        self.settings["pads"] = not text.hears_padding(self.logits, self.tokenizer, self.settings)
        description["text"] = self.settings
        feeder = feeders.of_texts(
            program, self.model, self.tokenizer, self.limit, check, beside, bool(beside)
        )
        files = text.files_of(self.tokenizer)
        return Recipe({"forward": program}, description, checks, files, feeder=feeder)


def _zero_shot_check(head: _Head) -> Check:
    def run(ours: Any) -> tuple[Any, Any]:
        one, labels = SENTENCES[1], ["travel", "old"]
        wanted = head.pipeline("ZeroShotClassificationPipeline")(
            one, labels, hypothesis_template="{}."
        )
        found = ours.classify(one, labels=labels, hypothesis_template="{}.")
        mine, theirs = scores.by_name(
            found, list(zip(wanted["labels"], wanted["scores"], strict=True))
        )
        return logarithms([mine]), logarithms([theirs])

    return Check("labels of the caller's", run, are_logits=True)


def text_classification(source: Source) -> Recipe:
    head = _Head(source, "AutoModelForSequenceClassification", "TextClassificationPipeline")
    config = head.model.config
    head.settings["pad_id"] = heads.adapt_to_padding(head.model)

    def labels(one: Any) -> Any:
        given = {"text": one[0], "text_pair": one[1]} if isinstance(one, tuple) else one
        return head.original(given, top_k=None, truncation=True)

    def tokens(one: Any) -> Any:
        return head.original.tokenizer([one], truncation=True).input_ids[0]

    samples: dict[str, list[Any]] = {"a pair": [(SENTENCES[1], "Yes, it did.")]}
    samples |= text.cut_samples(head.model, head.tokenizer, head.limit)
    checks = [scores.label_check(*sample, config, labels) for sample in samples.items()]
    description: dict[str, Any] = {"labels": labels_of(config), "width": config.num_labels}
    entailing = [
        at for name, at in (config.label2id or {}).items() if name.lower().startswith("entail")
    ]
    if entailing:
        description["entailment"] = int(entailing[0])
        checks.append(_zero_shot_check(head))

    def forward(**features: Any) -> Any:
        logits = head.logits(**features)
        chances = scores.probabilities(logits, config)
        return torch.cat([chances, logits], 1) if entailing else chances

    return head.recipe(
        forward,
        description,
        checks + text.cut_checks(head.tokenizer, head.limit, tokens, as_pair=False),
        lambda label, texts: scores.label_check(label, texts, config, labels),
    )


def token_classification(source: Source) -> Recipe:
    head = _Head(source, "AutoModelForTokenClassification", "TokenClassificationPipeline")
    samples = head.whole_samples()

    def places(ours: Any) -> tuple[Any, Any]:
        texts = samples["a padded batch"]
        found = [each for tokens in ours.classify(texts) for each in tokens]
        wanted = [each for one in texts for each in head.original(one, ignore_labels=[])]
        if [(each["label"], each["start"], each["end"]) for each in found] != [
            (str(each["entity"]), each["start"], each["end"]) for each in wanted
        ]:
            return [0], [1]
        return [each["probability"] for each in found], [each["score"] for each in wanted]

    checks = [head.token_check(*sample) for sample in samples.items()]
    prefix = getattr(head.tokenizer.backend_tokenizer.model, "continuing_subword_prefix", None)
    words = {"marks_pieces": bool(prefix), "unknown_id": head.tokenizer.unk_token_id}
    return head.recipe(
        lambda **features: head.logits(**features).softmax(-1),
        {"labels": labels_of(head.model.config), "words": words},
        [*checks, Check("the labels and their places", places, suits_lossy=False)],
        head.token_check,
    )


def question_answering(source: Source) -> Recipe:
    kind, question = "AutoModelForQuestionAnswering", "Who?"
    head = _Head(source, kind)
    is_first = head.tokenizer.padding_side == "right"

    def check(label: str, contexts: list[str]) -> Check:
        def wanted(context: str) -> Any:
            pair = (question, context) if is_first else (context, question)
            features = source.processor("AutoTokenizer")(*pair, return_tensors="pt")
            return _logits_in(source.reference(kind)(**features))[0]

        def run(ours: Any) -> tuple[Any, Any]:
            fitted = [text.beginning(head.tokenizer, one, window, spare) for one in contexts]
            found = np.concatenate(ours._logits([(question, one) for one in fitted]))
            return found.T, torch.cat(list(map(wanted, fitted))).T

        return Check(label, run, are_logits=True)

    window, spare = min(head.limit or _WINDOW, _WINDOW), len(head.tokenizer(question).input_ids) + 2
    description = {"question_first": is_first, "no_answer_id": head.tokenizer.cls_token_id}
    checks = [check(*sample) for sample in head.whole_samples(spare).items()]
    return head.recipe(head.logits, description, checks, check, question)


def masked_words(source: Source) -> Recipe:
    head = _Head(source, "AutoModelForMaskedLM", "FillMaskPipeline")
    mask, mask_id = head.tokenizer.mask_token, head.tokenizer.mask_token_id
    if mask is None:
        raise Unsupported("its tokenizer has no mask token")

    def fill(places: torch.Tensor, **features: Any) -> Any:
        """The compiler moves this choice of rows ahead of the product by the vocabulary."""
        logits = head.logits(**features)
        return logits.gather(1, places[..., None].expand(-1, -1, logits.shape[2])).softmax(-1)

    def words(ours: Any) -> tuple[Any, Any]:
        one = f"{mask} is {mask}."
        found = ours.classify(one, top_k=2 * _CHECKED_WORDS)  # the last may be a near tie
        pairs = [
            scores.by_name(mine, [(each["token_str"].strip(), each["score"]) for each in theirs])
            for mine, theirs in zip(found, head.original(one, top_k=_CHECKED_WORDS), strict=True)
        ]
        mine, theirs = np.concatenate(pairs, axis=1)
        return mine, theirs

    def check(label: str, texts: list[str]) -> Check:
        return head.token_check(label, [f"{each} {mask}" for each in texts], mask_id)

    checks = [check(*sample) for sample in head.whole_samples(spare=2).items()]
    checks.append(Check("the words for two masks", words, suits_lossy=False))
    places = integers("batch", "masks")
    recipe = head.recipe(fill, {"mask_id": mask_id}, checks, check, places=places)
    program = recipe.programs["forward"]
    program.example["masks"] = 2
    program.needed = [
        sizes | {"masks": masks}
        for sizes in program.needed
        for masks in (1, 2)
        if masks <= sizes["seq"]
    ]
    return recipe
