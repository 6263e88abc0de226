"""`symtrace run`: a pretrained model from a shell."""

import contextlib
import inspect
import json
import math
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from symtrace._errors import Error
from symtrace._pretrained import pretrained
from symtrace._pretrained.base import Pretrained
from symtrace._pretrained.streams import Completion

_SAMPLING = {"max_new_tokens", "temperature", "top_k", "top_p", "min_p", "seed", "stop"}
_SAMPLING |= {"repetition_penalty", "presence_penalty", "frequency_penalty", "logit_bias"}
_SAMPLING |= {"num_beams", "num_return_sequences", "length_penalty", "early_stopping"}
_SAMPLING |= {"logprobs", "details", "timeout", "drafts"}
_CHATTING = {"system", "tools", "variables", "images"}
_TRANSDUCING = {"language", "translate", "timestamps", "prompt"}
_TRANSDUCING |= {"source_language", "target_language"}
_ZERO_SHOT = {"top_k", "labels", "hypothesis_template"}
_MAPS = "depth", "segmentation"


def _options_of(model: Pretrained) -> set[str]:
    continuing = _SAMPLING | _CHATTING | {"chat", "json_schema", "adapter"}
    return {
        "embedding": {"prompt_name"},
        "text-classification": {"top_k", "labels", "hypothesis_template", "multi_label"},
        "token-classification": {"group", "stride"},
        "question-answering": {"top_k", "stride", "max_answer_tokens"},
        "masked-words": {"top_k"},
        "image-classification": {"top_k"},
        "image-text": {"top_k", "labels", "hypothesis_template"},
        "detection": {"threshold"},
        "generation": continuing - {"images"},
        "image-chat": continuing,
        "encoder-decoder": _SAMPLING | _TRANSDUCING,
    }.get(model.task, set()) | ({"batch_size"} if model.task not in _MAPS else set())


def _typed_lines() -> Iterator[str]:
    """Each as soon as it is there."""
    for number, line in enumerate(sys.stdin.buffer):
        try:
            text = line.decode("utf-8" if number else "utf-8-sig")
        except UnicodeDecodeError as error:
            raise Error(f"standard input is not UTF-8: line {number + 1}: {error}") from error
        if text:
            yield text.removesuffix("\n").removesuffix("\r")


def _piped_lines() -> list[str]:
    if sys.stdin.isatty():
        raise Error("give the inputs after the folder, or on standard input, one on each line")
    return list(_typed_lines())


def _print_json(value: Any) -> None:
    print(json.dumps(value, ensure_ascii=False))


def _as_json(made: Completion) -> dict[str, Any]:
    """JSON has no infinity, so null stands for the log-probability of what cannot come."""

    def scored(token: int, logprob: float) -> dict[str, Any]:
        return {"token": token, "logprob": logprob if math.isfinite(logprob) else None}

    fields = {name: getattr(made, name) for name in Completion.__dataclass_fields__}
    if made.segment_tokens is not None:
        fields["segment_tokens"] = [[each.start, each.stop] for each in made.segment_tokens]
    if made.logprobs is not None:
        fields["logprobs"] = [
            scored(token, logprob) | {"top": [scored(*other) for other in top.items()]}
            for token, logprob, top in made.logprobs
        ]
    return {name: value for name, value in fields.items() if value is not None}


def _generate(model: Pretrained, inputs: list[Any], options: dict[str, Any], as_json: bool) -> str:
    """Prints a line for each text, and gives the first text."""
    if model.task == "ctc":
        for text in model.generate(inputs, **options):
            (_print_json if as_json else print)(text)
        return ""
    has_details = options.get("details") or "logprobs" in options
    options = options | {"details": True}
    own = model.description["generation"].get("beams", {}).get("num_return_sequences", 1)
    count = options.get("num_return_sequences", own) * len(inputs)
    if count == 1 and not (as_json or has_details or options.get("timestamps")):
        pieces = []
        for piece in model.generate(inputs[0], stream=True, **options):
            print(piece.text, end="", flush=True)
            pieces.append(piece.text)
        print()
        return "".join(pieces)
    rows = model.generate(inputs, **options)
    texts = [made for row in rows for made in (row if isinstance(row, list) else [row])]
    for made in texts:
        if has_details or made.segments is not None:
            _print_json(_as_json(made) if has_details else made.segments)
        else:
            (_print_json if as_json else print)(made.text)
    return texts[0].text if texts else ""


@contextlib.contextmanager
def _warnings_last() -> Iterator[None]:
    """They come after the text, which may be in the middle of a line."""
    with warnings.catch_warnings(record=True) as heard:
        yield
    sys.stdout.flush()
    for each in heard:
        print(f"symtrace: warning: {each.message}", file=sys.stderr)


def _chat(model: Pretrained, inputs: list[str], options: dict[str, Any], as_json: bool) -> None:
    system, variables = options.pop("system", None), dict(options.pop("variables", ()))
    if taken := sorted(variables.keys() & inspect.signature(model.generate).parameters.keys()):
        raise Error(f"--variable: {taken[0]} is an option of generate")
    options |= variables | {"writes_long": True}
    talk: list[dict[str, Any]] = [] if system is None else [{"role": "system", "content": system}]
    images = [{"type": "image", "image": Path(file)} for file in options.pop("images", ())]

    def asking(text: str) -> dict[str, Any]:
        parts = [*images, {"type": "text", "text": text}]
        return {"role": "user", "content": parts if images else text}

    if inputs:
        talks = [[*talk, asking(text)] for text in inputs]
        _generate(model, talks, options, as_json)
        return
    _invite()
    for line in _typed_lines():
        if line.strip():
            talk.append(asking(line))
            images = []
            with _warnings_last():
                answer = _generate(model, [talk], options, as_json)
            talk.append({"role": "assistant", "content": answer})
        _invite()


def _invite() -> None:
    if sys.stdin.isatty():
        print("> ", end="", file=sys.stderr, flush=True)


def _flag_of(name: str, value: Any) -> str:
    name = {"variables": "variable", "labels": "label", "images": "image"}.get(name, name).replace(
        "_", "-"
    )
    return f"--no-{name}" if value is False and name != "early-stopping" else f"--{name}"


def _short(row: Any) -> list[float]:
    """With the fewest digits that tell each f32."""
    return [float(str(each)) for each in row]


def _with_files(model: Pretrained, inputs: list[str]) -> list[Any]:
    """For a model that reads both, the name of an image's file is no text."""
    if model.task != "image-text":
        return inputs
    from symtrace._pretrained.vision import names_an_image

    return [Path(one) if names_an_image(one) else one for one in inputs]


@_warnings_last()
def run(
    folder: str,
    inputs: list[str],
    threads: int | None,
    as_json: bool,
    check: bool,
    cache_bytes: int | None,
    **given: Any,
) -> None:
    """Prints a line for each input: generated text as it is, and all else as JSON."""
    model = pretrained(folder, threads, check=check, cache_bytes=cache_bytes)
    options = {name: value for name, value in given.items() if value is not None}
    if idle := sorted(options.keys() - _options_of(model)):
        flag = _flag_of(idle[0], options[idle[0]])
        raise Error(f"{flag} does not apply to a model for {model.task}")
    if pairs := options.get("logit_bias"):
        options["logit_bias"] = {int(at) if at.isdecimal() else at: bias for at, bias in pairs}
    if options.pop("chat", False):
        _chat(model, inputs, options, as_json)
    elif idle := sorted(options.keys() & _CHATTING):
        raise Error(f"{_flag_of(idle[0], True)} needs --chat")
    elif "generate" in model.methods:
        _generate(model, inputs or _piped_lines(), options, as_json)
    elif "rank" in model.methods:
        if not inputs:
            raise Error("give the query, and then the passages")
        passages = inputs[1:] or _piped_lines()
        for score, passage in zip(
            model.rank(inputs[0], passages, **options), passages, strict=True
        ):
            _print_json({"score": float(str(score)), "passage": passage})
    elif "answer" in model.methods:
        if not inputs:
            raise Error("give the question, and then the contexts")
        for answer in model.answer(inputs[0], inputs[1:] or _piped_lines(), **options):
            _print_json(answer)
    elif model.task in _MAPS:
        for file in inputs or _piped_lines():
            rows = getattr(model, model.methods[0])(file)
            _print_json(rows.tolist() if model.task != "depth" else list(map(_short, rows)))
    elif "encode" in model.methods and not options.keys() & _ZERO_SHOT:
        for row in model.encode(_with_files(model, inputs or _piped_lines()), **options):
            _print_json(_short(row))
    else:
        defaults = {"top_k": 5} if "top_k" in _options_of(model) else {}
        for result in model.classify(inputs or _piped_lines(), **defaults | options):
            _print_json(result)
