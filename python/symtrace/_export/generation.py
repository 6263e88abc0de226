"""The recipe for a causal language model."""

import functools
import math
from typing import Any

import numpy as np
import torch
import transformers

from symtrace._distance import distance
from symtrace._export import (
    adapters,
    caches,
    chat,
    decoders,
    flat_trials,
    mixers,
    replay,
    rotations,
    sampling,
    text,
)
from symtrace._export.flags import Flags
from symtrace._export.flat_step import FlatStep
from symtrace._export.recipe import Check, Feeder, Program, Recipe, Unsupported, integers
from symtrace._export.source import Source
from symtrace._export.step_parts import Part
from symtrace._export.text import SENTENCES

_ROUNDING = 1e-4  # by which PyTorch's own scores differ between two lengths
_FAR = 2**14 - 2  # the tokens after it straddle the end of a chunk of any usual size
_MOST_SCORES = 1 << 23  # of one check, which compares them in f64
_MOST_PASSAGES = 4
_QUESTION = {"role": "user", "content": SENTENCES[1]}
_CONVERSATIONS = {
    "a conversation": [_QUESTION],
    "a begun answer": [_QUESTION, {"role": "assistant", "content": "The ferry"}],
}


def _as_its_pipeline(tokenizer: Any, prompt: Any) -> dict[str, Any]:
    if isinstance(prompt, str):
        encoded = tokenizer(prompt, return_tensors="pt")
    else:
        continues = prompt[-1]["role"] == "assistant"
        encoded = tokenizer.apply_chat_template(
            prompt,
            add_generation_prompt=not continues,
            continue_final_message=continues,
            return_tensors="pt",
        )
    ids = encoded["input_ids"]
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


def _checks(
    original: replay.Original, tokenizer: Any, context: int | None, chats: bool
) -> list[Check]:
    samples = decoders.text_samples(tokenizer, context)
    checks = [replay.check(label, original, given, True) for label, given in samples.items()]
    for label, talk in _CONVERSATIONS.items() if chats else ():
        try:
            length = _as_its_pipeline(tokenizer, talk)["input_ids"].numel()
        except Exception:  # it has no template, or one that wants other messages
            continue
        if length > 0 and (context is None or length + replay.CHECKED_TOKENS <= context):
            checks.append(replay.check(label, original, [talk], talk[-1] is not _QUESTION))
    return checks


def _scores_check(original: replay.Original, label: str, texts: list[list[int]]) -> Check:
    """Of the scores after each token, which tell a lossy build's error better than a few steps."""

    def some(scores: Any) -> Any:
        return scores[:: math.ceil(len(texts) * math.prod(scores.shape) / _MOST_SCORES)].copy()

    @functools.cache
    def originals() -> Any:
        model, rows = original.source.reference(original.auto_class), []
        for ids in texts:
            rotations.reset(model)
            rows.append(some(model(torch.tensor([ids]), use_cache=False).logits[0].numpy()))
        return np.concatenate(rows)

    def run(ours: Any) -> tuple[Any, Any]:
        return np.concatenate([some(ours.logits(ids)) for ids in texts]), originals()

    return Check(label, run, are_logits=True, rehearse=originals)


def _feeder(original: replay.Original, writer: sampling.Writer) -> Feeder:
    def check(label: str, given: list[Any]) -> Check:
        return _scores_check(original, label, list(map(writer.tokens_of, given[:_MOST_PASSAGES])))

    return Feeder("passages", writer.calls, check)


def _ignores_padding(step: Any, settings: dict[str, Any], ids: list[int], pad: int) -> bool:
    """Some models count positions from the first column, or mix neighbours past the mask.

    Llama 4 does the first only after thousands of columns, so much padding is tried too. That lies
    in the cache already, and so costs little.
    """

    def scores(cached: int, padding: int) -> Any:
        row = torch.tensor([[pad] * padding + ids])
        cache = caches.zeros(settings["cache"], cached + row.numel())
        return step(row, cached, cache, [torch.tensor([cached + padding])])

    alone, far = scores(0, 0), min(_FAR, (settings["context"] or _FAR) - len(ids))
    return all(
        distance(scores(*where), alone, are_logits=False).error <= _ROUNDING
        for where in [(0, 3), (far, 0)]
    )


def _insist_on_causality(model: Any, ids: list[int]) -> None:
    whole, part = (
        model(input_ids=torch.tensor([at]), use_cache=True).logits[0] for at in (ids, ids[:-1])
    )
    if len(whole) > 1 and not distance(whole[:-1], part, are_logits=False).error <= 10 * _ROUNDING:
        raise Unsupported(
            f"a {type(model).__name__} lets each token of a prompt see the later ones, "
            "so no cache can hold its keys"
        )


def _dense_program(model: Any, tokenizer: Any, settings: dict[str, Any], pad: int) -> Program:
    """Adds to `settings` whether prompts may be padded."""

    def step(ids: Any, start: int, cache: list[Any], rows: list[Any]) -> Any:
        places = torch.arange(start + ids.shape[1]) - rows[0][:, None]
        more: dict[str, Any] = {"logits_to_keep": 1} if text.takes(model, "logits_to_keep") else {}
        if text.takes(model, "position_ids"):
            new = torch.arange(start, start + ids.shape[1]) - rows[0][:, None]
            more["position_ids"] = new.clamp_min(0)
        return model(
            input_ids=ids,
            attention_mask=(places >= 0).long(),
            past_key_values=caches.cache_over(cache, start),
            use_cache=True,
            **more,
        ).logits[:, -1]

    probe = tokenizer(SENTENCES[0]).input_ids[:5]
    _insist_on_causality(model, probe)
    settings["pads"] = text.takes(model, "position_ids") and _ignores_padding(
        step, settings, probe, pad
    )
    return decoders.step_program(model, step, settings, [integers("batch")])


def _flat_step(
    model: Any, settings: dict[str, Any], ids: list[int], tiles: Part | None, takes_adapters: bool
) -> FlatStep:
    parts: list[Part] = [rotations.Stretching(model)] if rotations.changing_in(model) else []
    parts += [tiles] if tiles else []
    parts += [mixers.States(model)] if mixers.mixers_in(model) else []
    step = flat_trials.proven_step(model, settings["context"], ids, settings["cache"], parts)
    step.parts += [adapters.Adapters(model, step.probe)] if takes_adapters else []
    return step


def _insist_on_dense_step(model: Any, reason: Unsupported, **needs: Any) -> None:
    """It lacks all that the parts of a flat step do."""
    needs["its recurrent state"] = mixers.mixers_in(model)
    needs["rotations that change with the length"] = rotations.changing_in(model)
    for what in (what for what, is_needed in needs.items() if is_needed):
        raise Unsupported(
            f"a {type(model).__name__} cannot be exported with {what}, since {reason}"
        ) from reason


def _context_of(model: Any) -> int | None:
    """`dynamic` rotations begin to stretch where the stated positions end."""
    is_gradual = any(each.rope_type == "dynamic" for each in rotations.changing_in(model))
    return None if is_gradual else text.positions_of(model)


def decoder(
    source: Source, auto_class: str, model: Any, tokenizer: Any, tiles: Part | None = None
) -> Recipe:
    described, cache, step = text.describe(tokenizer, None), None, None
    if not (has_states := bool(mixers.mixers_in(model))):
        tried = model(torch.ones(1, 2, dtype=torch.int64), use_cache=True)
        cache = getattr(tried, "past_key_values", None)
    arrays = [] if has_states else caches.arrays_in(cache, model)
    settings = decoders.settings_of(model, arrays, _context_of(model))
    first = model.generation_config.bos_token_id
    settings["start"] = [first] * (first is not None)
    talking = None if tiles else chat.describe(tokenizer)
    recipe = Recipe({}, {"text": described, "generation": settings, "chat": talking}, [])
    passage = tokenizer(flat_trials.PASSAGE, verbose=False).input_ids
    try:
        step = _flat_step(
            model, settings, passage[: settings["context"]], tiles, source.takes_adapters
        )
    except Unsupported as reason:
        _insist_on_dense_step(model, reason, images=tiles, adapters=source.takes_adapters)
        recipe.notes.append(f"each text gets a dense cache, which is slower, since {reason}")
        recipe.programs["step"] = _dense_program(model, tokenizer, settings, described["pad_id"])
    if (
        step
        and (window := caches.window_of(cache))
        and not any(at.reach.size for at in step.layers)
    ):
        # Past it, the original's result depends on where the prompt ends.
        settings["context"] = min(settings["context"] or window, window)
    original, ids = (
        replay.Original(source, auto_class, _as_its_pipeline),
        passage[: settings["context"]],
    )
    recipe.checks = _checks(original, tokenizer, settings["context"], chats=tiles is None)
    recipe.lossy_checks = [_scores_check(original, "each token of a passage", [ids])]
    recipe.files = text.files_of(tokenizer)
    vocabulary = model.config.get_text_config().vocab_size
    recipe.feeder = _feeder(original, sampling.Writer(tokenizer, vocabulary, settings, step))
    if step is None:
        return recipe

    def with_narrow_pages(flags: Flags) -> dict[str, Any]:
        bits = flat_trials.lossy_bits(step, ids, flags.weights)
        return {"generation": settings | {"paged": step.description(bits)}}

    del settings["cache"]
    settings["paged"] = step.description(32)
    if isinstance(last := next(reversed(step.parts), None), adapters.Adapters):
        recipe.description["adapters"] = last.settings
    recipe.programs["step"], recipe.when_lossy = step.program(), with_narrow_pages
    return recipe


def generation(source: Source) -> Recipe:
    """A model that also reads images is loaded whole, and only its decoder is exported."""
    config = source.config()
    own = transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING.get(type(config), None)
    reads_images = own is not None and own.__name__ in (config.architectures or ())
    kind = "AutoModelForImageTextToText" if reads_images else "AutoModelForCausalLM"
    return decoder(source, kind, source.model(kind), source.processor("AutoTokenizer"))
