"""Reads a generation_config.json. Each field is followed, changes no text, or is refused."""

import copy
from typing import Any

import numpy as np
import transformers
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from symtrace._export.recipe import Unsupported
from symtrace._pretrained.rules import RULES
from symtrace._pretrained.sampling import SAMPLING

_FOLLOWED = {
    *RULES,
    *SAMPLING,
    *("bos_token_id", "decoder_start_token_id", "eos_token_id"),
    *("max_length", "max_new_tokens", "stop_strings"),
    *("num_beams", "num_return_sequences"),  # generate refuses these, unless it is told to use 1
}
_IDLE = {
    # Only beams use these.
    *("diversity_penalty", "early_stopping", "length_penalty", "low_memory", "num_beam_groups"),
    # How transformers gets the same tokens faster.
    *("cache_config", "cache_implementation", "prefill_chunk_size", "use_cache"),
    *("compile_config", "continuous_batching_config", "disable_compile"),
    *("assistant_confidence_threshold", "assistant_early_exit", "assistant_lookbehind"),
    *("max_matching_ngram_size", "num_assistant_tokens", "num_assistant_tokens_schedule"),
    *("prompt_lookup_num_tokens", "target_lookbehind"),
    # What it returns besides the tokens.
    *("output_attentions", "output_hidden_states", "output_logits", "output_scores"),
    *("pad_token_id", "renormalize_logits", "return_dict_in_generate"),
    *("_commit_hash", "_from_model_config", "transformers_version"),
}


def _refuse_the_rest(config: Any, is_whisper: bool) -> None:
    """Among them are those of a later transformers. It ignores a field that it does not know."""
    names = vars(transformers.GenerationConfig()).keys() - _FOLLOWED - _IDLE
    for name in sorted(names) + ["no_speech_threshold"] * is_whisper:
        value = getattr(config, name, None)
        is_off = {
            "guidance_scale": value == 1,
            "penalty_alpha": not value or config.do_sample or config.top_k <= 1,
        }.get(name, False)
        if not (value is None or value is False or is_off):
            raise Unsupported(
                f"its generation_config.json sets {name}, which generate lacks; "
                "to do without it, export a copy of the model that does not set it"
            )


def settings_of(model: Any) -> dict[str, Any]:
    is_whisper = model.config.model_type == "whisper"
    config, defaults = copy.deepcopy(model.generation_config), transformers.GenerationConfig
    vars(config).update(
        (name, value)
        for name, value in defaults._get_default_generation_params().items()
        # With no length at all it counts new tokens, except in Whisper.
        if getattr(config, name, None) is None and (name != "max_length" or is_whisper)
    )
    _refuse_the_rest(config, is_whisper)

    def stated(names: tuple[str, ...]) -> dict[str, Any]:
        return {name: value for name in names if (value := getattr(config, name, None)) is not None}

    asks = {
        name: f"{name}={count}"
        for name, count in stated(("num_beams", "num_return_sequences")).items()
        if count > 1
    }
    sampling = stated(SAMPLING)
    if is_whisper:  # it samples only at a temperature that its caller gives
        sampling |= {"do_sample": False, "temperature": 1}
        if getattr(config, "return_timestamps", False):
            asks["timestamps"] = "return_timestamps"
    ends, stops = config.eos_token_id, config.stop_strings or []
    return {
        "end_ids": [] if ends is None else np.ravel(ends).tolist(),
        "stop_strings": [stops] if isinstance(stops, str) else list(stops),
        "max_new_tokens": config.max_new_tokens,
        "max_length": config.max_length,
        "rules": stated(RULES),
        "sampling": sampling,
        "asks": asks,
    }


def first_tokens(model: Any, tokenizer: Any) -> dict[str, Any]:
    """Those of an encoder's decoder, in the form that `_pretrained.whisper` reads."""
    config = model.generation_config
    start = config.decoder_start_token_id
    start = config.bos_token_id if start is None else start
    if not isinstance(start, int):
        raise Unsupported("its generation_config.json has no decoder_start_token_id")
    if model.config.model_type != "whisper":
        return {"start": [start]}
    plain = getattr(config, "no_timestamps_token_id", None)
    settings: dict[str, Any] = {"start": [start] + [plain] * (plain is not None)}
    if (zero := tokenizer.get_vocab().get("<|0.00|>")) is not None:
        settings["timestamp_ids"] = [zero, len(tokenizer)]
    languages = {name.strip("<|>"): at for name, at in getattr(config, "lang_to_id", {}).items()}
    if languages:
        settings |= {"languages": languages, "tasks": getattr(config, "task_to_id", {})}
        settings["language_names"] = TO_LANGUAGE_CODE
    forced = _forced_tokens(model)
    detects = bool(languages) and (not forced or forced[0] is None)
    forced = [None] * detects + [token for token in forced if token is not None]
    settings["forced"] = forced[:-1] if forced[-1:] == [plain] and plain is not None else forced
    return settings | _language_and_task(config, settings)


def _forced_tokens(model: Any) -> list[int | None]:
    pairs = getattr(model.generation_config, "forced_decoder_ids", None)
    pairs = getattr(model.config, "forced_decoder_ids", None) if pairs is None else pairs
    if not pairs or pairs[0][0] != 1:  # transformers then passes over all of them
        return []
    if [place for place, _ in pairs] != list(range(1, len(pairs) + 1)):
        raise Unsupported(f"its forced_decoder_ids leave out a place: {pairs}")
    return [token for _, token in pairs]


def _language_and_task(config: Any, settings: dict[str, Any]) -> dict[str, Any]:
    language, task = getattr(config, "language", None), getattr(config, "task", None)
    if language is not None:
        language = str(language).lower().strip("<|>")
        language = TO_LANGUAGE_CODE.get(language, language)
    for name, value in [("language", language), ("task", task)]:
        if value is not None and value not in settings.get(f"{name}s", ()):
            raise Unsupported(
                f"its generation_config.json sets the {name} {getattr(config, name)!r}, "
                "for which it names no token"
            )
    return {"language": language, "task": task}
