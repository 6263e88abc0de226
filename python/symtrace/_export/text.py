"""What the tasks on text share: the tokenizer, the limit on length, and texts to check with."""

import inspect
import itertools
from collections.abc import Callable
from typing import Any

import torch

from symtrace._distance import distance
from symtrace._export import mixers, rotations
from symtrace._export.recipe import (
    BATCHES,
    Array,
    Check,
    Program,
    Unsupported,
    integers,
    lengths,
    mask,
    tokens,
)
from symtrace._export.tokenizer import checked_file

TOKENIZER = "tokenizer.json"
SENTENCES = [
    "The ferry left Bergen at 7:45, an hour before the storm.",
    "Yes",
    "  Isn't a crème brûlée (£4.50) just custard?\nÅsa says so; 東京 disagrees.  ",
    "Marta repaired the old radio with wire from a broken lamp, and it played all winter.",
]
_NO_LIMIT = 10**6  # transformers writes a huge number for that
_MOST_CHECKED = 600
_ROUNDING = 5e-5  # by which PyTorch's own results differ between two lengths


def long_text(tokenizer: Any, limit: int | None, spare: int = 0) -> str:
    """About the longest text that leaves `spare` tokens. A negative `spare` makes it too long."""
    wanted = min(limit or _MOST_CHECKED, _MOST_CHECKED) - spare
    source = itertools.cycle(f"{SENTENCES[0]} {SENTENCES[3]}".split())
    words = list(itertools.islice(source, max(wanted, 1)))
    while spare >= 0 and len(words) > 1:
        excess = len(tokenizer(" ".join(words)).input_ids) - wanted
        if excess <= 0:
            break
        del words[-min(max(1, excess // 8), len(words) - 1) :]
    return " ".join(words)


def within(tokenizer: Any, texts: list[str], limit: int | None, spare: int = 0) -> list[str]:
    fit = [each for each in texts if len(tokenizer(each).input_ids) + spare <= (limit or _NO_LIMIT)]
    return fit or [long_text(tokenizer, limit, spare)]


def beginning(tokenizer: Any, one: str, limit: int | None, spare: int = 0) -> str:
    """As much of a text as leaves `spare` tokens."""
    most = min(limit or _MOST_CHECKED, _MOST_CHECKED) - spare
    while len(one) > 1 and (count := len(tokenizer(one, verbose=False).input_ids)) > most:
        one = one[: max(1, len(one) * max(most, 0) // (count + 1))]
    return one


def end_token(model: Any, tokenizer: Any) -> str:
    """A special token to put into a text. A tokenizer may have some that the model lacks."""
    count = model.config.get_text_config().vocab_size
    known = filter(None, (tokenizer.eos_token, tokenizer.sep_token, tokenizer.unk_token))
    return next((str(each) for each in known if tokenizer.convert_tokens_to_ids(each) < count), "")


def _cuts(tokenizer: Any, limit: int | None) -> bool:
    """Whether the original cuts a long text. If its positions end first, it fails instead."""
    return limit is not None and tokenizer.model_max_length == limit


def cut_samples(
    model: Any, tokenizer: Any, limit: int | None, beside: str = ""
) -> dict[str, list[str]]:
    """For the tasks that cut a long text. The model reads each of these with the text `beside`."""
    is_cut = _cuts(tokenizer, limit)
    spare = len(tokenizer(beside).input_ids) + 2
    batch = [*SENTENCES, "a", SENTENCES[1] + end_token(model, tokenizer)]
    return {
        "one word": SENTENCES[1:2],
        "a padded batch": batch if is_cut else within(tokenizer, batch, limit, spare),
        "a long text": [long_text(tokenizer, limit, -5 if is_cut else spare)],
    }


def cut_checks(
    tokenizer: Any, limit: int | None, original: Callable[[Any], list[int]], as_pair: bool
) -> list[Check]:
    """Of the tokens alone, since a model of a long context would be slow on these texts."""
    if limit is None or not _cuts(tokenizer, limit):
        return []
    prose = " ".join(SENTENCES)
    long = prose * (limit // 10 + 8)
    given = (prose, long) if as_pair else long

    def run(ours: Any) -> tuple[Any, Any]:
        return [ours._tokens_read([given]) == [original(given)]], [True]

    return [Check("the tokens that are kept of a longer text", run)]


def positions_of(model: Any) -> int | None:
    """How many tokens the model has positions for. RoBERTa's start after its padding index."""
    config = model.config.get_text_config()
    names = "max_position_embeddings", "max_seq_len", "max_target_positions"
    count = next(filter(None, (getattr(config, name, None) for name in names)), None)
    if not isinstance(count, int) or count <= 0:
        return None
    for name, module in model.named_modules():
        if name.endswith("position_embeddings") and getattr(module, "padding_idx", None):
            return count - int(module.padding_idx) - 1
    return count


def limit_of(model: Any, tokenizer: Any) -> int | None:
    limit = min(positions_of(model) or _NO_LIMIT, tokenizer.model_max_length)
    return int(limit) if limit < _NO_LIMIT else None


def takes(model: Any, name: str) -> bool:
    return name in inspect.signature(model.forward).parameters


def has_types(model: Any, tokenizer: Any) -> bool:
    return "token_type_ids" in tokenizer.model_input_names and takes(model, "token_type_ids")


def describe(tokenizer: Any, limit: int | None, has_types: bool = False) -> dict[str, Any]:
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if backend is None:
        raise Unsupported(
            f"its {type(tokenizer).__name__} has no form that the tokenizers package can run"
        )
    if set(tokenizer.get_vocab().values()) <= set(tokenizer.all_special_ids):
        raise Unsupported("its tokenizer has no vocabulary; save the tokenizer beside the model")
    return {
        "max_length": limit,
        "pad_id": tokenizer.pad_token_id or 0,
        "special_ids": sorted(tokenizer.all_special_ids),
        "has_token_types": has_types,
        "truncation_side": tokenizer.truncation_side,
        "splits_special_tokens": bool(tokenizer.split_special_tokens),
        "cleans_up_spaces": bool(tokenizer.clean_up_tokenization_spaces)
        and type(backend.model).__name__ != "BPE",
    }


def hears_padding(function: Callable[..., Any], tokenizer: Any, settings: dict[str, Any]) -> bool:
    """Whether padding changes a result in spite of the mask, as in FNet, ConvBERT and XLNet."""
    limit = settings["max_length"] or _NO_LIMIT

    def result(ids: torch.Tensor, padding: int) -> Any:
        def padded(values: torch.Tensor, fill: int) -> torch.Tensor:
            return torch.nn.functional.pad(values, (0, padding), value=fill)

        features = {"input_ids": padded(ids, settings["pad_id"])}
        features["attention_mask"] = padded(torch.ones_like(ids), 0)
        if settings["has_token_types"]:
            features["token_type_ids"] = torch.zeros_like(features["input_ids"])
        return function(**features)

    # Padding that reaches only its neighbours changes only the result of a short text.
    for one in ("a", SENTENCES[0]):
        ids = torch.tensor([tokenizer(one).input_ids])[:, -max(1, limit // 2) :]
        alone = result(ids, 0)
        for padding in {1, min(21, limit - ids.shape[1])}:
            found = result(ids, padding)[:, : alone.shape[1]]
            if distance(found, alone, are_logits=False).error > _ROUNDING:
                return True
    return False


def files_of(tokenizer: Any) -> dict[str, str]:
    """The tokenizer as transformers has set it up, which may differ from the model's own file."""
    backend = tokenizer.backend_tokenizer
    backend.no_padding()
    backend.no_truncation()
    return {TOKENIZER: checked_file(backend)}


def text_program(
    model: Any, function: Any, limit: int | None, has_types: bool, **more: Array
) -> Program:
    """`function` takes its inputs by name."""
    shape = "batch", "seq"
    inputs: dict[str, Any] = {"input_ids": tokens(*shape), "attention_mask": mask(*shape)}
    inputs |= ({"token_type_ids": integers(*shape)} if has_types else {}) | more
    stretching = rotations.Stretching(model)

    def traceable(*args: Any) -> Any:
        with mixers.on_whole_texts(model, args[0]), stretching.at(args[1].sum(1, keepdim=True)):
            return function(**dict(zip(inputs, args, strict=True)))

    return Program(
        model,
        traceable,
        inputs,
        example={"batch": 3, "seq": min(24, (limit or 25) - 1)},
        # An export at a size of 1 takes only that size, so the others are tried first.
        needed=[
            {"batch": batch, "seq": seq}
            for batch in sorted(BATCHES, key=lambda each: each == 1)
            for seq in lengths(limit)[::-1]
        ],
        limits={"seq": limit},
    )
