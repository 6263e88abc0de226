"""Reads a generation_config.json. Each field is followed, changes no text, or is refused."""

import copy
from typing import Any

import numpy as np
import transformers
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from symtrace._export.recipe import Unsupported

# The engine reads these three groups in runtime/tasks/sampling/policy.cpp.
_RULES = (
    *("bad_words_ids", "begin_suppress_tokens", "suppress_tokens", "sequence_bias"),
    *("encoder_no_repeat_ngram_size", "no_repeat_ngram_size"),
    *("encoder_repetition_penalty", "repetition_penalty"),
    *("exponential_decay_length_penalty", "min_length", "min_new_tokens"),
    *("forced_bos_token_id", "forced_eos_token_id", "remove_invalid_values"),
)
_SAMPLING = (
    *("do_sample", "temperature", "top_h", "top_k", "top_p", "min_p", "typical_p"),
    *("epsilon_cutoff", "eta_cutoff"),
)
_BEAMS = (
    *("num_beams", "num_return_sequences"),
    *("length_penalty", "early_stopping", "renormalize_logits"),
)
_FOLLOWED = {
    *_RULES,
    *_SAMPLING,
    *_BEAMS,
    *("bos_token_id", "decoder_start_token_id", "eos_token_id"),
    *("max_length", "max_new_tokens", "stop_strings"),
}
_IDLE = {
    "diversity_penalty",  # only groups of beams use it
    # How transformers gets the same tokens faster.
    *("cache_config", "cache_implementation", "low_memory", "prefill_chunk_size", "use_cache"),
    *("compile_config", "continuous_batching_config", "disable_compile"),
    *("assistant_confidence_threshold", "assistant_early_exit", "assistant_lookbehind"),
    *("max_matching_ngram_size", "num_assistant_tokens", "num_assistant_tokens_schedule"),
    *("prompt_lookup_num_tokens", "target_lookbehind"),
    # What it returns besides the tokens.
    *("output_attentions", "output_hidden_states", "output_logits", "output_scores"),
    *("pad_token_id", "return_dict_in_generate"),
    *("_commit_hash", "_from_model_config", "transformers_version"),
}
# Whisper's other thresholds only make it try again at the next of its caller's temperatures.
_REFUSED_OF_WHISPER = ["force_unique_generate_call", "no_speech_threshold"]
_INFINITY = 1e300  # JSON has none, and the engine takes for one what no float can hold


def _refuse_the_rest(config: Any, is_whisper: bool) -> None:
    """Among them are those of a later transformers. It ignores a field that it does not know."""
    names = vars(transformers.GenerationConfig()).keys() - _FOLLOWED - _IDLE
    for name in sorted(names) + _REFUSED_OF_WHISPER * is_whisper:
        value = getattr(config, name, None)
        is_off = {
            "guidance_scale": value == 1,
            "num_beam_groups": value == 1 or config.num_beams == 1,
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

    rules, sampling = stated(_RULES), stated(_SAMPLING)
    if "sequence_bias" in rules:
        rules["sequence_bias"] = [
            [tokens, min(max(bias, -_INFINITY), _INFINITY)]
            for tokens, bias in rules["sequence_bias"]
        ]
    if is_whisper:  # it samples only at a temperature that its caller gives
        sampling |= {"do_sample": False, "temperature": 1}
    ends, stops = config.eos_token_id, config.stop_strings or []
    return {
        "end_ids": [] if ends is None else np.ravel(ends).tolist(),
        "stop_strings": [stops] if isinstance(stops, str) else list(stops),
        "max_new_tokens": config.max_new_tokens,
        "max_length": config.max_length,
        "rules": rules,
        "sampling": sampling,
        "beams": stated(_BEAMS),
        "asks": {},
    }


def first_tokens(model: Any, tokenizer: Any) -> dict[str, Any]:
    """Those of an encoder's decoder, and all else that only Whisper has."""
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
    return settings | _language_and_task(config, settings) | {"speech": _speech(config)}


def _speech(config: Any) -> dict[str, Any]:
    numbers = "no_timestamps_token_id", "max_initial_timestamp_index", "prev_sot_token_id"
    flags = "return_timestamps", "condition_on_prev_tokens"
    return {name: getattr(config, name, None) for name in numbers} | {
        name: bool(getattr(config, name, False)) for name in flags
    }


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
