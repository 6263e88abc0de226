"""What the tasks that write text share. One program reads prompts and decodes, for any batch."""

from collections.abc import Callable
from typing import Any

import numpy as np
import transformers

from symtrace._errors import Error
from symtrace._export import caches, text
from symtrace._export.recipe import Array, Check, Program, Unsupported, floats, tokens
from symtrace._export.text import SENTENCES
from symtrace._pretrained.sampling import RULES

_CHECKED_TOKENS = 4
_USUAL_NEW_TOKENS = 256
# These would change greedy text too.
_RULES_LACKING = (
    "encoder_no_repeat_ngram_size",
    "encoder_repetition_penalty",
    "exponential_decay_length_penalty",
    "guidance_scale",
    "sequence_bias",
)


def settings_of(
    model: Any, tokenizer: Any, cache: list[Any], context: int | None
) -> dict[str, Any]:
    config = model.generation_config
    for rule in _RULES_LACKING:
        if (value := getattr(config, rule, None)) and not (value == 1 and "ngram" not in rule):
            raise Unsupported(f"its generation_config.json sets {rule}, which generate lacks")
    ends = config.eos_token_id if config.eos_token_id is not None else tokenizer.eos_token_id
    config.eos_token_id = ends
    stated = config.max_length - 1 if model.config.is_encoder_decoder and config.max_length else 0
    return {
        "cache": [[array.shape[1], array.shape[3]] for array in cache],
        "context": context,
        "end_ids": [] if ends is None else np.ravel(ends).tolist(),
        "max_new_tokens": config.max_new_tokens or (stated if stated > 20 else _USUAL_NEW_TOKENS),
        "rules": {
            rule: value for rule in RULES if (value := getattr(config, rule, None)) is not None
        },
    }


def notes_on(model: Any) -> list[str]:
    beams = model.generation_config.num_beams or 1
    return [f"the model asks for {beams} beams; generate is greedy, or samples"] * (beams > 1)


def step_program(model: Any, function: Any, settings: dict[str, Any], rows: list[Array]) -> Program:
    cache = [floats("batch", heads, "capacity", width) for heads, width in settings["cache"]]
    inputs: dict[str, Any] = {"ids": tokens("batch", "seq"), "start": "start"}
    seq = min(16, (settings["context"] or 48) // 3)
    return Program(
        model,
        function,
        inputs | {"cache": cache, "rows": rows},
        example={"batch": 3, "seq": seq, "start": seq + 1, "capacity": 100},
        needed=caches.needed_steps(settings["context"]),
        specialized={"seq": 1},
    )


def check(label: str, model: Any, given: list[Any], original: Callable[..., Any]) -> Check:
    """Holds each step's scores against those of `generate`, along the tokens that it chose.

    `original` takes one of `given` and the library's first tokens, and gives its arguments.
    """

    def run(ours: Any) -> tuple[Any, Any]:
        found, wanted = [], []
        for indices, decoder, prompts, scores in ours._begin(given, len(given))[2]:
            runs = [
                transformers.GenerationMixin.generate(
                    model,
                    **original(given[index], prompt),
                    max_new_tokens=_CHECKED_TOKENS,
                    do_sample=False,
                    num_beams=1,
                    num_return_sequences=1,
                    use_cache=True,
                    cache_implementation=None,
                    output_scores=True,
                    return_dict_in_generate=True,
                )
                for index, prompt in zip(indices, prompts, strict=True)
            ]
            sequels = [ours._sequel(prompt, _CHECKED_TOKENS) for prompt in prompts]
            for step in range(_CHECKED_TOKENS):
                if step > 0:
                    scores = decoder.feed(np.array([each.ids[-1:] for each in sequels]))
                for sequel, row, theirs in zip(sequels, scores, runs, strict=True):
                    if step < len(theirs.scores):
                        found.append(sequel.constrain(row))
                        wanted.append(theirs.scores[step][0].numpy())
                        sequel.append(int(wanted[-1].argmax()))
            for sequel, theirs in zip(sequels, runs, strict=True):
                if sequel.ids != theirs.sequences[0].tolist():
                    raise Error(f"the tokens for {label} are not those of transformers")
        return found, wanted

    return Check(label, run, are_logits=True)


def text_samples(tokenizer: Any, limit: int | None) -> dict[str, list[str]]:
    return {
        "one word": SENTENCES[1:2],
        "a padded batch": text.within(tokenizer, SENTENCES, limit, _CHECKED_TOKENS),
        "a long text": [text.long_text(tokenizer, limit, _CHECKED_TOKENS)],
    }
