"""The recipe for a causal language model."""

from typing import Any

import torch

from symtrace._export import caches, decoders, text
from symtrace._export.recipe import Recipe, integers
from symtrace._export.source import Source
from symtrace._export.text import SENTENCES


def _chat_of(tokenizer: Any) -> dict[str, Any] | None:
    if not tokenizer.chat_template:
        return None
    special = {name: str(token) for name, token in tokenizer.special_tokens_map.items()}
    return {"template": tokenizer.get_chat_template(), "special_tokens": special}


def generation(source: Source) -> Recipe:
    model, tokenizer = source.model("AutoModelForCausalLM"), source.processor("AutoTokenizer")
    described = text.describe(tokenizer, None)
    tried = model(torch.ones(1, 2, dtype=torch.int64), use_cache=True)
    arrays = caches.arrays_in(getattr(tried, "past_key_values", None), model)
    settings = decoders.settings_of(model, tokenizer, arrays, text.positions_of(model))
    first = model.generation_config.bos_token_id
    # A model that counts positions from the first column would count the padding too.
    settings |= {"pads": text.takes(model, "position_ids"), "start": [first] * (first is not None)}

    def step(ids: Any, start: int, cache: list[Any], rows: list[Any]) -> Any:
        places = torch.arange(start + ids.shape[1]) - rows[0][:, None]
        more: dict[str, Any] = {"logits_to_keep": 1} if text.takes(model, "logits_to_keep") else {}
        if settings["pads"]:
            new = torch.arange(start, start + ids.shape[1]) - rows[0][:, None]
            more["position_ids"] = new.clamp_min(0)
        return model(
            input_ids=ids,
            attention_mask=(places >= 0).long(),
            past_key_values=caches.cache_over(cache, start),
            use_cache=True,
            **more,
        ).logits[:, -1]

    def original(prompt: Any, _: list[int]) -> dict[str, Any]:
        if not isinstance(prompt, str):
            ids = tokenizer.apply_chat_template(prompt, add_generation_prompt=True)["input_ids"]
        else:
            ids = tokenizer(prompt).input_ids
        return {"input_ids": torch.tensor([ids]), "attention_mask": torch.ones(1, len(ids)).long()}

    samples: dict[str, list[Any]] = {**decoders.text_samples(tokenizer, settings["context"])}
    if chat := _chat_of(tokenizer):
        samples["a conversation"] = [[{"role": "user", "content": SENTENCES[1]}]]
    return Recipe(
        {"step": decoders.step_program(model, step, settings, [integers("batch")])},
        {"text": described, "generation": settings, "chat": chat},
        [decoders.check(label, model, given, original) for label, given in samples.items()],
        text.files_of(tokenizer),
        decoders.notes_on(model),
    )
