"""Checks a model that writes text against the original's own `generate`.

The original gets one unpadded input at a time, and nothing that symtrace chose. The folder gets
them as one batch, and is led along the original's tokens, so that a near tie parts no texts.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
import transformers

from symtrace._export.recipe import Check
from symtrace._export.source import Source
from symtrace._export.verdict import Disagreement
from symtrace._pretrained.generation import WAIVERS, Draft

CHECKED_TOKENS = 4
# The share of probability that may differ: rounding can move a token across a threshold.
_MOST_MOVED = 0.02


class Original(NamedTuple):
    source: Source
    auto_class: str
    prepare: Callable[[Any, Any], dict[str, Any]]
    """Takes the original's tokenizer and one input, and gives the arguments of `generate`."""


class _Run(NamedTuple):
    prompt: list[int]
    new: list[int]
    logits: list[Any]
    scores: list[Any]
    """After the rules, and after sampling has narrowed them."""
    text: str
    continuation: str | None
    """What the new tokens add to the prompt's text, unless they spoil that."""


def _run(model: Any, tokenizer: Any, arguments: dict[str, Any], options: dict[str, Any]) -> _Run:
    config = model.generation_config
    options = options | {"num_beams": 1, "num_return_sequences": 1}
    if config.stop_strings:
        options["tokenizer"] = tokenizer
    if "stop" in options:
        options["stop_strings"] = options.pop("stop") or None
    if model.config.model_type == "whisper":  # it would go round again after stray timestamps
        options |= {"return_timestamps": False, "force_unique_generate_call": True}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        made = model.generate(
            **arguments,
            **options,
            max_new_tokens=CHECKED_TOKENS,
            output_logits=True,
            output_scores=True,
            return_dict_in_generate=True,
        )
    ids, count = made["sequences"][0].tolist(), len(made["scores"])
    prompt, new = ids[:-count], ids[-count:]
    bare = new[:-1] if new[-1] in np.ravel(config.eos_token_id).tolist() else new
    text, before, whole = (
        tokenizer.decode(each, skip_special_tokens=True) for each in (bare, prompt, prompt + bare)
    )
    logits, scores = ([row[0].numpy() for row in made[name]] for name in ("logits", "scores"))
    continuation = whole[len(before) :] if whole.startswith(before) else None
    return _Run(prompt, new, logits, scores, text, continuation)


def _can_stop(tokenizer: Any, stop_strings: Any) -> bool:
    """transformers finds no stop strings with a tokenizer that spells "abcdef" in bytes."""
    try:
        return not stop_strings or bool(transformers.StopStringCriteria(tokenizer, stop_strings))
    except ValueError:
        return False


class _Replay:
    def __init__(self, label: str, runs: list[_Run]) -> None:
        self.label, self.runs = label, runs
        self.found: list[list[Any]] = [[] for _ in runs]

    def fail(self, what: str, ours: Any, theirs: Any) -> NoReturn:
        raise Disagreement(
            f"the library and the original model differ on {self.label}, in {what}: "
            f"{str(ours)[-200:]} against {str(theirs)[-200:]}; please report this"
        )

    def choose(self, draft: Draft, scores: Any) -> int:
        run, step = self.runs[draft.number], len(self.found[draft.number])
        if step == 0 and draft.sequel.ids != run.prompt:
            self.fail("the first tokens", draft.sequel.ids, run.prompt)
        if step == len(run.new):
            self.fail("the count of new tokens", f"over {step}", step)
        self.found[draft.number].append(scores)
        self._check_choice(draft, run.logits[step].copy(), run.scores[step], run.new[step])
        return run.new[step]

    def _check_choice(self, draft: Draft, logits: Any, wanted: Any, chosen: int) -> None:
        """On the original's logits, so that this holds exactly for a lossy build too."""
        scores = draft.sequel.constrain(logits)
        if draft.sampler.temperature:
            ours = np.zeros(scores.size)
            tokens, chances = draft.sampler.candidates(scores)
            ours[tokens] = chances
        else:
            ours = _chances(scores)
            if scores[chosen] < scores.max() - 1e-4:
                self.fail("the token that is chosen", scores.argmax(), chosen)
            if (odd := np.flatnonzero(np.isinf(scores) != np.isinf(wanted))).size:
                self.fail(f"the score of token {odd[0]}", scores[odd[0]], wanted[odd[0]])
        apart = np.abs(ours - (theirs := _chances(wanted)))
        if not apart.sum() <= _MOST_MOVED:
            worst = apart.argmax()
            self.fail(f"the probability of token {worst}", ours[worst], theirs[worst])


def _chances(scores: Any) -> Any:
    return torch.tensor(scores, dtype=torch.float64).softmax(0).numpy()


def check(label: str, original: Original, given: list[Any], continues: bool = False) -> Check:
    """With `continues`, the new text goes on from that of the input."""

    def run(ours: Any) -> tuple[Any, Any]:
        model = original.source.reference(original.auto_class)
        tokenizer, options = original.source.processor("AutoTokenizer"), {}
        languages = getattr(model.generation_config, "lang_to_id", None)
        if languages and ours.library.manifest.get("lossy"):
            options["language"] = min(languages).strip("<|>")  # a made-up sound is a near tie
        if not _can_stop(tokenizer, model.generation_config.stop_strings):
            options["stop"] = []
        runs = [_run(model, tokenizer, original.prepare(tokenizer, one), options) for one in given]
        replay = _Replay(label, runs)
        ours._choose = replay.choose
        try:
            texts = ours.generate(given, CHECKED_TOKENS, **WAIVERS, **options)
        finally:
            del ours._choose
        for text, found, theirs in zip(texts, replay.found, runs, strict=True):
            if len(found) != len(theirs.new):
                replay.fail("the count of new tokens", len(found), len(theirs.new))
            wanted = theirs.continuation if continues else theirs.text
            if wanted is not None and text != wanted:
                replay.fail("the text", repr(text), repr(wanted))
        rows = [row for found in replay.found for row in found]
        return rows, [row for theirs in runs for row in theirs.logits]

    return Check(label, run, are_logits=True)
