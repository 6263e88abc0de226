"""`symtrace run`: a pretrained model from a shell."""

import json
import sys
import warnings
from typing import Any

from symtrace._errors import Error
from symtrace._pretrained import pretrained
from symtrace._pretrained.base import Pretrained

_SAMPLING = {"max_new_tokens", "temperature", "top_k", "top_p", "min_p", "seed"}
_SAMPLING |= {"repetition_penalty", "num_beams", "num_return_sequences", "stop"}


def _options_of(model: Pretrained) -> set[str]:
    return {
        "embedding": {"prompt_name"},
        "text-classification": {"top_k"},
        "masked-words": {"top_k"},
        "image-classification": {"top_k"},
        "detection": {"threshold"},
        "generation": _SAMPLING | {"chat"},
        "encoder-decoder": _SAMPLING | {"language", "translate", "timestamps"},
    }.get(model.task, set()) | {"batch_size"}


def _piped_lines() -> list[str]:
    if sys.stdin.isatty():
        raise Error("give the inputs after the folder, or on standard input, one on each line")
    try:
        text = sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise Error(f"standard input is not UTF-8: {error}") from error
    return [line.removesuffix("\r") for line in text.removesuffix("\n").split("\n")] if text else []


def _print_json(value: Any) -> None:
    print(json.dumps(value, ensure_ascii=False))


def _generate(model: Pretrained, inputs: list[str], options: dict[str, Any], as_json: bool) -> None:
    if len(inputs) == 1 and model.task != "ctc" and not as_json:
        for piece in model.generate(inputs[0], stream=True, **options):
            print(piece, end="", flush=True)
        print()
        return
    for text in model.generate(inputs, **options):
        (_print_json if as_json else print)(text)


def run(
    folder: str, inputs: list[str], threads: int | None, as_json: bool, check: bool, **given: Any
) -> None:
    """Prints a line for each input: generated text as it is, and all else as JSON."""
    model = pretrained(folder, threads, check=check)
    options = {name: value for name, value in given.items() if value is not None}
    if idle := sorted(options.keys() - _options_of(model)):
        flag = "no-timestamps" if idle[0] == "timestamps" else idle[0].replace("_", "-")
        raise Error(f"--{flag} does not apply to a model for {model.task}")
    if "generate" in model.methods:
        # They come after the text, which may be in the middle of a line.
        with warnings.catch_warnings(record=True) as heard:
            _generate(model, inputs or _piped_lines(), options, as_json)
        sys.stdout.flush()
        for each in heard:
            print(f"symtrace: warning: {each.message}", file=sys.stderr)
    elif "rank" in model.methods:
        if not inputs:
            raise Error("give the query, and then the passages")
        passages = inputs[1:] or _piped_lines()
        for score, passage in zip(
            model.rank(inputs[0], passages, **options), passages, strict=True
        ):
            _print_json({"score": float(str(score)), "passage": passage})
    elif "encode" in model.methods:
        for row in model.encode(inputs or _piped_lines(), **options):
            _print_json([float(str(each)) for each in row])  # the shortest digits of each f32
    else:
        defaults = {"top_k": 5} if "top_k" in _options_of(model) else {}
        for result in model.classify(inputs or _piped_lines(), **defaults | options):
            _print_json(result)
