"""What the tasks that write text share. One program reads prompts and decodes, for any batch."""

from typing import Any

from symtrace._export import caches, generation_config, text
from symtrace._export.recipe import Array, Program, floats, tokens
from symtrace._export.replay import CHECKED_TOKENS
from symtrace._export.text import SENTENCES


def settings_of(model: Any, cache: list[Any], context: int | None) -> dict[str, Any]:
    layout = [[array.shape[1], array.shape[3]] for array in cache]
    return {"cache": layout, "context": context} | generation_config.settings_of(model)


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


def text_samples(tokenizer: Any, limit: int | None) -> dict[str, list[str]]:
    return {
        "one word": SENTENCES[1:2],
        "a padded batch": text.within(tokenizer, SENTENCES, limit, CHECKED_TOKENS),
        "a long text": [text.long_text(tokenizer, limit, CHECKED_TOKENS)],
    }
