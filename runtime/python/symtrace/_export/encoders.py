"""Recipes for the tasks that read a text once."""

from typing import Any

import torch

from symtrace._export import text
from symtrace._export.recipe import Check, Recipe, Unsupported, integers, logarithms
from symtrace._export.source import Source, labels_of, probabilities
from symtrace._export.text import SENTENCES


def _has_types(model: Any, tokenizer: Any) -> bool:
    return "token_type_ids" in tokenizer.model_input_names and text.takes(model, "token_type_ids")


def _cut_samples(tokenizer: Any, limit: int | None) -> dict[str, list[str]]:
    """For the tasks that cut a long text."""
    return {
        "one word": SENTENCES[1:2],
        "a padded batch": SENTENCES,
        "a long text": [text.long_text(tokenizer, limit, spare=-5)],
    }


def _inner(outer: Any) -> tuple[Any, Any, int | None]:
    """The transformer and tokenizer inside a model of sentence-transformers, and its limit."""
    first = outer[0]
    if type(first).__name__ != "Transformer" or getattr(first, "tokenizer", None) is None:
        raise Unsupported(
            f"its first module is a {type(first).__name__}, not a Transformer of text"
        )
    if "message" in first.modality_config:
        raise Unsupported("it lays out its inputs with a chat template")
    first.auto_model.config.use_cache = False
    return first.auto_model, first.tokenizer, text.limit_of(first.auto_model, first.tokenizer)


def embedding(source: Source) -> Recipe:
    outer = source.sentence_model("SentenceTransformer")
    model, tokenizer, limit = _inner(outer)
    outer.max_seq_length = limit or outer.max_seq_length
    has_types = _has_types(model, tokenizer)
    skips_prompt = not all(getattr(module, "include_prompt", True) for module in outer)

    def embed(prompt_length: Any = None, **features: Any) -> torch.Tensor:
        mask = features["attention_mask"]
        for module in outer:
            if not getattr(module, "include_prompt", True):
                features["attention_mask"] = mask * (torch.arange(mask.shape[1]) >= prompt_length)
            features = module(features)
        rows: torch.Tensor = features["sentence_embedding"][:, : outer.truncate_dim]
        return rows

    def check(label: str, texts: list[str], **options: Any) -> Check:
        return Check(
            label, lambda ours: (ours.encode(texts, **options), outer.encode(texts, **options))
        )

    more = {"prompt_length": integers()} if skips_prompt else {}
    description = {
        "text": text.describe(tokenizer, limit, has_types),
        "width": outer.encode(SENTENCES[0]).size,
        "prompts": outer.prompts,
        "default_prompt": outer.default_prompt_name,
        "skips_prompt": skips_prompt,
    }
    checks = [check(*sample) for sample in _cut_samples(tokenizer, limit).items()]
    checks.append(check("a prompt", SENTENCES[:2], prompt="query: "))
    # A SentenceTransformer that this is attached to may be set to read more than it does now.
    program = text.text_program(outer, embed, text.positions_of(model), has_types, **more)
    return Recipe({"forward": program}, description, checks, text.files_of(tokenizer))


def reranking(source: Source) -> Recipe:
    if source.modules is None:
        source.model("AutoModelForSequenceClassification")  # refuses one that has no trained head
    outer = source.sentence_model("CrossEncoder")
    model, tokenizer, limit = _inner(outer)
    if outer.num_labels != 1:
        raise Unsupported(f"it gives {outer.num_labels} scores; use --task text-classification")
    outer.max_seq_length = limit or outer.max_seq_length
    has_types = _has_types(model, tokenizer)

    def score(**features: Any) -> Any:
        return outer.activation_fn(outer(features)["scores"].reshape(-1, 1))

    def check(label: str, passages: list[str]) -> Check:
        query = "When did the ferry leave?"
        pairs = [(query, passage) for passage in passages]
        # The 1 keeps a lone score near zero from being held to its last bits.
        return Check(
            label, lambda ours: ([1, *ours.rank(query, passages)], [1, *outer.predict(pairs)])
        )

    description = {
        "text": text.describe(tokenizer, limit, has_types),
        "width": 1,
        "prompt": outer.prompts.get(outer.default_prompt_name) or "",
    }
    checks = [check(*sample) for sample in _cut_samples(tokenizer, limit).items()]
    program = text.text_program(outer, score, limit, has_types)
    return Recipe({"forward": program}, description, checks, text.files_of(tokenizer))


class _Head:
    """A model of transformers with its tokenizer."""

    def __init__(self, source: Source, auto_class: str) -> None:
        self.model, self.tokenizer = source.model(auto_class), source.processor("AutoTokenizer")
        self.model.config.use_cache = False
        self.limit = text.limit_of(self.model, self.tokenizer)
        self.has_types = _has_types(self.model, self.tokenizer)
        self.settings = text.describe(self.tokenizer, self.limit, self.has_types)

    def original(self, one: Any) -> tuple[Any, torch.Tensor]:
        """The tokens and logits of one text or pair, with no padding."""
        features = self.tokenizer(
            [one], truncation=self.limit is not None, max_length=self.limit, return_tensors="pt"
        )
        if not self.has_types:
            features.pop("token_type_ids", None)
        return features, self.model(**features).logits[0]

    def whole_samples(self, spare: int = 0) -> dict[str, list[str]]:
        return {
            "one word": SENTENCES[1:2],
            "a padded batch": text.within(self.tokenizer, SENTENCES, self.limit, spare),
            "a long text": [text.long_text(self.tokenizer, self.limit, spare)],
        }

    def recipe(
        self, function: Any, description: dict[str, Any], checks: list[Check], **more: Any
    ) -> Recipe:
        program = text.text_program(self.model, function, self.limit, self.has_types, **more)
        description["text"] = self.settings
        return Recipe({"forward": program}, description, checks, text.files_of(self.tokenizer))


def text_classification(source: Source) -> Recipe:
    head = _Head(source, "AutoModelForSequenceClassification")
    config = head.model.config
    if config.pad_token_id is None:  # a decoder finds its last token by the padding
        config.pad_token_id = head.settings["pad_id"] = head.tokenizer.eos_token_id or 0
    head.settings["pad_id"] = config.pad_token_id
    are_probabilities = config.problem_type != "regression"

    def check(label: str, texts: list[Any]) -> Check:
        def run(ours: Any) -> tuple[Any, Any]:
            rows = ours._rows(ours._text.tokenize(texts), len(texts))
            wanted = torch.stack([probabilities(head.original(each)[1], config) for each in texts])
            return (logarithms(rows), logarithms(wanted)) if are_probabilities else (rows, wanted)

        return Check(label, run, are_probabilities)

    samples: dict[str, list[Any]] = {"a pair": [tuple(SENTENCES[:2])]}
    samples |= _cut_samples(head.tokenizer, head.limit)
    return head.recipe(
        lambda **features: probabilities(head.model(**features).logits, config),
        {"labels": labels_of(config), "width": config.num_labels},
        [check(*sample) for sample in samples.items()],
    )


def token_classification(source: Source) -> Recipe:
    head = _Head(source, "AutoModelForTokenClassification")

    def check(label: str, texts: list[str]) -> Check:
        def run(ours: Any) -> tuple[Any, Any]:
            arrays = ours._text.arrays(ours._text.tokenize(texts))
            rows = ours._run("forward", *arrays)[arrays[1] == 1]
            wanted = torch.cat([head.original(each)[1].softmax(-1) for each in texts])
            return logarithms(rows), logarithms(wanted)

        return Check(label, run, are_logits=True)

    return head.recipe(
        lambda **features: head.model(**features).logits.softmax(-1),
        {"labels": labels_of(head.model.config)},
        [check(*sample) for sample in head.whole_samples().items()],
    )


def masked_words(source: Source) -> Recipe:
    head = _Head(source, "AutoModelForMaskedLM")
    mask, mask_id = head.tokenizer.mask_token, head.tokenizer.mask_token_id
    if mask is None:
        raise Unsupported("its tokenizer has no mask token")

    def fill(places: torch.Tensor, **features: Any) -> Any:
        """The compiler moves this choice of rows ahead of the product by the vocabulary."""
        logits = head.model(**features).logits
        return logits.gather(1, places[..., None].expand(-1, -1, logits.shape[2])).softmax(-1)

    def check(label: str, texts: list[str]) -> Check:
        def run(ours: Any) -> tuple[Any, Any]:
            masked = [f"{each} {mask}" for each in texts]
            arrays = ours._text.arrays(ours._text.tokenize(masked))
            rows = ours._run("forward", *arrays, (arrays[0] == mask_id).argmax(1)[:, None])[:, 0]
            wanted = [
                logits[each.input_ids[0] == mask_id] for each, logits in map(head.original, masked)
            ]
            return logarithms(rows), logarithms(torch.cat(wanted).softmax(-1))

        return Check(label, run, are_logits=True)

    checks = [check(*sample) for sample in head.whole_samples(spare=2).items()]
    recipe = head.recipe(fill, {"mask_id": mask_id}, checks, places=integers("batch", "masks"))
    program = recipe.programs["forward"]
    program.example["masks"] = 2
    program.needed = [
        sizes | {"masks": masks}
        for sizes in program.needed
        for masks in (1, 2)
        if masks <= sizes["seq"]
    ]
    return recipe
