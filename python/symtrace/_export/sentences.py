"""Recipes for the models of sentence-transformers."""

import functools
from typing import Any
from unittest import mock

import numpy as np
import torch

from symtrace._export import feeders, heads, scores, text, text_layout
from symtrace._export.recipe import Check, Recipe, Unsupported, integers
from symtrace._export.source import Source
from symtrace._export.text import SENTENCES


class _Outer:
    """A model of sentence-transformers, and the transformer and tokenizer inside it."""

    def __init__(self, source: Source, kind: str) -> None:
        self.module = source.sentence_model(kind)
        self.reference = functools.partial(source.sentence_reference, kind)
        first = self.module[0]
        self.has_template = "message" in first.modality_config
        if self.has_template and kind == "CrossEncoder":
            raise Unsupported(f"{source.name} is a reranker with a chat template")
        self.model, self.tokenizer = first.auto_model, first.tokenizer
        self.model.config.use_cache = self.model.config.get_text_config().use_cache = False
        self.limit = text.limit_of(self.model, self.tokenizer)
        self.has_types = text.has_types(self.model, self.tokenizer)
        self.settings = text.describe(self.tokenizer, self.limit, self.has_types)

    def cut_checks(self, as_pair: bool) -> list[Check]:
        def original(one: Any) -> Any:
            return self.reference().preprocess([one])["input_ids"][0].tolist()

        return text.cut_checks(self.tokenizer, self.limit, original, as_pair)


def embedding(source: Source) -> Recipe:
    outer = _Outer(source, "SentenceTransformer")
    modules = outer.module
    skips_prompt = not all(getattr(module, "include_prompt", True) for module in modules)
    # sentence-transformers leaves out no prompt that is a message.
    skips_prompt = skips_prompt and not outer.has_template

    def embed(prompt_length: Any = 0, **features: Any) -> torch.Tensor:
        def past_prompt(mask: Any, _: int) -> Any:
            return mask * (torch.arange(mask.shape[1]) >= prompt_length)

        for module in modules:
            if not skips_prompt or getattr(module, "include_prompt", True):
                features = module(features)
                continue
            # Its own method needs the length as a constant. A changed mask would pass for padding.
            with mock.patch.object(module, "_exclude_prompt_from_mask", past_prompt):
                features = module(features | {"prompt_length": 1})
        rows: torch.Tensor = features["sentence_embedding"][:, : modules.truncate_dim]
        return rows

    def check(label: str, texts: list[str], **options: Any) -> Check:
        def run(ours: Any) -> tuple[Any, Any]:
            wanted = [outer.reference().encode(each, **options) for each in texts]
            return ours.encode(texts, **options), np.stack(wanted)

        return Check(label, run)

    description = {
        "text": outer.settings,
        "width": modules.encode(SENTENCES[1]).size,
        "prompts": modules.prompts,
        "default_prompt": modules.default_prompt_name,
        "skips_prompt": skips_prompt,
    }
    outer.settings["pads"] = not text.hears_padding(embed, outer.tokenizer, outer.settings)
    prompt = modules.prompts.get(modules.default_prompt_name) or ""
    samples = text.cut_samples(outer.model, outer.tokenizer, outer.limit, prompt)
    checks = [check(*sample) for sample in samples.items()]
    few = [SENTENCES[1], "Yes, it did."]
    layout = text_layout.layout_of(modules, outer.limit) if outer.has_template else {}
    description |= {"text_layout": layout} if layout else {}
    if not layout or layout["prompted"]:
        checks.append(check("a prompt", few, prompt="query: "))
    if skips_prompt:
        special = text.end_token(outer.model, outer.tokenizer)
        checks.append(check("a prompt that ends in a special token", few, prompt=f"so{special}"))
    more = {"prompt_length": integers()} if skips_prompt else {}
    # A SentenceTransformer that this is attached to may be set to read more than it does now.
    most = text.positions_of(outer.model)
    program = text.text_program(modules, embed, most, outer.has_types, **more)
    checks += outer.cut_checks(as_pair=False)
    feeder = feeders.of_texts(program, outer.model, outer.tokenizer, outer.limit, check, prompt)
    files = text.files_of(outer.tokenizer)
    return Recipe({"forward": program}, description, checks, files, feeder=feeder)


def reranking(source: Source) -> Recipe:
    if source.modules is None:
        source.model("AutoModelForSequenceClassification")  # refuses one that has no trained head
    outer = _Outer(source, "CrossEncoder")
    modules, query = outer.module, "When did it leave?"
    if modules.num_labels != 1:
        raise Unsupported(f"it gives {modules.num_labels} scores; use --task text-classification")
    if modules[0].transformer_task == "sequence-classification":
        outer.settings["pad_id"] = heads.adapt_to_padding(outer.model)

    def logits(**features: Any) -> Any:
        return modules(features)["scores"].reshape(-1, 1)

    def score(**features: Any) -> Any:
        return modules.activation_fn(logits(**features))

    def as_rows(values: Any) -> Any:
        column = np.reshape(values, (-1, 1))
        are_chances = isinstance(modules.activation_fn, torch.nn.Sigmoid)
        return scores.independent_scores(scores.log_odds(column) if are_chances else column)

    def check(label: str, passages: list[str]) -> Check:
        def run(ours: Any) -> tuple[Any, Any]:
            wanted = [outer.reference().predict([(query, each)]) for each in passages]
            return as_rows(ours.rank(query, passages)), as_rows(wanted)

        return Check(label, run, are_logits=True)

    prompt = modules.prompts.get(modules.default_prompt_name) or ""
    outer.settings["pads"] = not text.hears_padding(logits, outer.tokenizer, outer.settings)
    samples = text.cut_samples(outer.model, outer.tokenizer, outer.limit, prompt + query)
    program = text.text_program(modules, score, outer.limit, outer.has_types)
    return Recipe(
        {"forward": program},
        {"text": outer.settings, "width": 1, "prompt": prompt},
        [check(*sample) for sample in samples.items()] + outer.cut_checks(as_pair=True),
        text.files_of(outer.tokenizer),
        feeder=feeders.of_texts(
            program, outer.model, outer.tokenizer, outer.limit, check, prompt + query, as_pairs=True
        ),
    )
