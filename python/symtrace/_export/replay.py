"""Checks a model that writes text against the original's own `generate`.

The original gets one unpadded input at a time, and nothing that symtrace chose. The folder gets
them as one batch. At each step its scores are kept, and the original's take their place. So a near
tie parts no texts, and the rules, the sampling and the beams must agree exactly, in a lossy build
too.
"""

import collections
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
import transformers

from symtrace._export.recipe import Check
from symtrace._export.recording import Run, Step, has_beams, record
from symtrace._export.source import Source
from symtrace._export.verdict import Disagreement

CHECKED_TOKENS = 4
# The share of probability that may differ: rounding can move a token across a threshold.
_MOST_MOVED = 0.02
_TIE = 1e-4


class Original(NamedTuple):
    source: Source
    auto_class: str
    prepare: Callable[[Any, Any], dict[str, Any]]
    """Takes the original's tokenizer and one input, and gives the arguments of `generate`."""


def _can_stop(tokenizer: Any, stop_strings: Any) -> bool:
    """transformers finds no stop strings with a tokenizer that spells "abcdef" in bytes."""
    try:
        return not stop_strings or bool(transformers.StopStringCriteria(tokenizer, stop_strings))
    except ValueError:
        return False


def _chances(scores: Any) -> Any:
    return torch.tensor(scores, dtype=torch.float64).softmax(0).numpy()


class _Replay:
    """Its two hooks follow each text of the folder, which they know by its prompt and sequence."""

    def __init__(self, label: str, model: Any, runs: list[Run]) -> None:
        self._label, self._runs, self._has_beams = label, runs, has_beams(model)
        self._is_whisper = model.config.model_type == "whisper"
        self._samples = bool(model.generation_config.do_sample) and not self._is_whisper
        self._ends = np.ravel(model.generation_config.eos_token_id).tolist()
        self._unseen: dict[tuple[int, int], list[Step]] = {}
        self._current: dict[tuple[int, int, bytes], Step] = {}
        self.pairs: dict[tuple[int, int], list[tuple[Any, Any]]] = collections.defaultdict(list)

    def _fail(self, what: str, ours: Any, theirs: Any) -> NoReturn:
        raise Disagreement(
            f"the library and the original model differ on {self._label}, in {what}: "
            f"{str(ours)[-200:]} against {str(theirs)[-200:]}; please report this"
        )

    def inspect(self, prompt: int, sequence: int, line: bytes, scores: bytes) -> Any:
        rows, ids = self._runs[prompt].rows, np.frombuffer(line, np.int32).tolist()
        row = rows[min(sequence, len(rows) - 1)]
        unseen = self._unseen.setdefault((prompt, sequence), list(row))
        among = unseen if self._has_beams else unseen[:1]
        at = next((at for at, step in enumerate(among) if step.ids == ids), None)
        if at is None:
            self._check_stray(ids, row, unseen)
            return None
        step = self._current[prompt, sequence, line] = unseen.pop(at)
        ours = np.frombuffer(scores, np.float32).copy()
        if ours.shape != step.logits.shape:
            self._fail("the count of scores", ours.size, step.logits.size)
        self.pairs[prompt, sequence].append((ours, step.logits))
        return step.logits.tobytes()

    def _check_stray(self, ids: list[int], row: list[Step], unseen: list[Step]) -> None:
        """Beams may differ in lines that have no chance, and in those that they draw."""
        first = next(step for step in row if step.scores is not None)
        if any(step is first for step in unseen):
            self._fail("the first tokens", ids, unseen[0].ids)
        if not self._has_beams and not unseen:
            self._fail("the count of new tokens", f"over {len(row)}", len(row))
        if not self._has_beams:
            self._fail("the tokens that are chosen", ids, unseen[0].ids)

    def choose(self, prompt: int, sequence: int, line: bytes, given: bytes) -> int | None:
        step = self._current.pop((prompt, sequence, line), None)
        if step is None or step.scores is None:
            return None
        scores, wanted = np.frombuffer(given, np.float32), step.scores
        if not self._samples and (odd := np.flatnonzero(np.isinf(scores) != np.isinf(wanted))).size:
            self._fail(f"the score of token {odd[0]}", scores[odd[0]], wanted[odd[0]])
        ours, theirs = _chances(scores), _chances(wanted)
        if not (apart := np.abs(ours - theirs)).sum() <= _MOST_MOVED:
            worst = apart.argmax()
            self._fail(f"the probability of token {worst}", ours[worst], theirs[worst])
        is_tie = np.count_nonzero(wanted >= wanted.max() - _TIE) > 1
        return step.token if self._samples or is_tie else None

    def check_results(self, results: list[Any], tokenizer: Any, continues: bool) -> None:
        if self._has_beams and self._samples:  # their draws cannot be led
            return
        for run, result in zip(self._runs, results, strict=True):
            texts = result if isinstance(result, list) else [result]
            if len(texts) != len(run.made):
                self._fail("the count of texts", len(texts), len(run.made))
            for ours, new in zip(texts, run.made, strict=True):
                if not self._is_whisper and len(ours.tokens) != len(new):
                    self._fail("the count of new tokens", len(ours.tokens), len(new))
                if not self._is_whisper and ours.tokens != new:
                    self._fail("the tokens that are chosen", ours.tokens, new)
                self._check_text(ours.text, tokenizer, run.prompt * continues, new)
        for (prompt, _), unseen in self._unseen.items() if not self._has_beams else ():
            if unseen:
                count = len(self._runs[prompt].rows[0])
                self._fail("the count of new tokens", count - len(unseen), count)

    def _check_text(self, text: str, tokenizer: Any, context: list[int], new: list[int]) -> None:
        """The new tokens may spoil the text of the context, and then say nothing of their own."""
        bare = new[:-1] if new[-1:] and new[-1] in self._ends else new
        before, whole = (
            tokenizer.decode(ids, skip_special_tokens=True) for ids in (context, context + bare)
        )
        if whole.startswith(before) and text != whole[len(before) :]:
            self._fail("the text", repr(text), repr(whole[len(before) :]))


def check(label: str, original: Original, given: list[Any], continues: bool = False) -> Check:
    """With `continues`, the new text goes on from that of the input."""

    @functools.cache  # a lossy export checks two builds
    def originals() -> tuple[Any, Any, dict[str, Any], list[Run]]:
        model = original.source.reference(original.auto_class)
        tokenizer = original.source.processor("AutoTokenizer")
        own: dict[str, Any] = {}
        theirs: dict[str, Any] = {"max_new_tokens": CHECKED_TOKENS}
        if not _can_stop(tokenizer, model.generation_config.stop_strings):
            own["stop"], theirs["stop_strings"] = [], None
        elif model.generation_config.stop_strings:
            theirs["tokenizer"] = tokenizer
        runs = [record(model, **original.prepare(tokenizer, one), **theirs) for one in given]
        return model, tokenizer, own, runs

    def run(ours: Any) -> tuple[Any, Any]:
        model, tokenizer, own, runs = originals()
        replay = _Replay(label, model, runs)
        hooks = {"inspect": replay.inspect, "choose": replay.choose}
        results = ours.generate(given, CHECKED_TOKENS, seed=0, details=True, _hooks=hooks, **own)
        replay.check_results(results, tokenizer, continues)
        pairs = [pair for text in sorted(replay.pairs) for pair in replay.pairs[text]]
        return [found for found, _ in pairs], [wanted for _, wanted in pairs]

    return Check(label, run, are_logits=True, rehearse=originals)
