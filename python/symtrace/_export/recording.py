"""Runs the original's own `generate`, and keeps what it computed at each step."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers

from symtrace._export import rotations


class Step(NamedTuple):
    """One line of text, and the scores of its next token."""

    ids: list[int]
    logits: Any
    scores: Any = None
    """After the rules, and after sampling has narrowed them. Whisper's language has none."""
    token: int | None = None
    """What it chose, unless it has beams."""


class Run(NamedTuple):
    rows: list[list[Step]]
    """The steps of each sequence. Beams have all of theirs in one row."""
    prompt: list[int]
    made: list[list[int]]
    """The new tokens of each sequence."""


class _Recorder:
    def __init__(self, has_beams: bool) -> None:
        self.has_beams = has_beams
        self.rows: list[list[Step]] = []
        self._unclaimed: tuple[Any, Any] | None = None
        self._ended: set[int] = set()

    def on_forward(self, _: Any, __: Any, given: dict[str, Any], output: Any) -> None:
        """Whisper detects its language in a call whose scores no rule sees."""
        if self._unclaimed is not None and self._unclaimed[0] is not None:
            self._add([Step(ids.tolist(), row) for ids, row in zip(*self._unclaimed, strict=True)])
        logits = output.logits[:, -1].float().numpy().copy()
        self._unclaimed = given.get("decoder_input_ids"), logits

    def on_scores(self, ids: Any, scores: Any) -> Any:
        assert self._unclaimed is not None
        (_, logits), self._unclaimed = self._unclaimed, None
        self._add(list(map(Step, ids.tolist(), logits, scores.numpy().copy())))
        return scores

    def on_tokens(self, ids: Any, are_done: Any) -> None:
        for row in range(len(ids)) if not self.has_beams else ():
            if row not in self._ended:
                self.rows[row][-1] = self.rows[row][-1]._replace(token=int(ids[row, -1]))
            if are_done[row]:
                self._ended.add(row)
        if len(self._ended) == len(ids):  # Whisper may go round again
            self._ended.clear()

    def _add(self, steps: list[Step]) -> None:
        if self.has_beams:  # at first they are all alike
            self.rows = self.rows or [[]]
            self.rows[0] += {tuple(step.ids): step for step in reversed(steps)}.values()
            return
        self.rows += [[] for _ in steps[len(self.rows) :]]
        for row, step in enumerate(steps):
            if row not in self._ended:
                self.rows[row].append(step)


@contextlib.contextmanager
def _watched(model: Any, recorder: _Recorder) -> Iterator[None]:
    """What a caller passes to `generate` would run before the temperature and the cut-offs."""

    class Criteria(transformers.StoppingCriteriaList):  # type: ignore[misc]
        def __call__(self, ids: Any, scores: Any, **more: Any) -> Any:
            are_done = super().__call__(ids, scores, **more)
            recorder.on_tokens(ids, are_done)
            return are_done

    def changed(make: Callable[..., Any], change: Callable[[Any], Any]) -> Callable[..., Any]:
        return lambda *args, **options: change(make(*args, **options))

    model._get_stopping_criteria = changed(model._get_stopping_criteria, Criteria)
    model._get_logits_processor = changed(
        model._get_logits_processor, lambda made: type(made)([*made, recorder.on_scores])
    )
    try:
        with model.register_forward_hook(recorder.on_forward, with_kwargs=True):
            yield
    finally:
        del model._get_stopping_criteria, model._get_logits_processor


def has_beams(model: Any) -> bool:
    return bool((model.generation_config.num_beams or 1) > 1)


def record(model: Any, **arguments: Any) -> Run:
    recorder, is_whisper = _Recorder(has_beams(model)), model.config.model_type == "whisper"
    # With its own drafts it gives the same tokens, but scores several in one step.
    for name in ("prompt_lookup_num_tokens", "assistant_early_exit"):
        if getattr(model.generation_config, name, None) is not None:
            arguments[name] = None
    if not is_whisper:
        arguments["return_dict_in_generate"] = True
    with torch.random.fork_rng(devices=[]), _watched(model, recorder):
        torch.manual_seed(0)
        rotations.reset(model)
        output = model.generate(**arguments)
    prompt = recorder.rows[0][0].ids
    if is_whisper:  # it drops its first tokens, and what it will hear again in the next window
        made = (output if torch.is_tensor(output) else output["sequences"]).tolist()
    elif recorder.has_beams:
        counts = np.sum(output["beam_indices"].numpy() >= 0, axis=1)
        rows = zip(output["sequences"].tolist(), counts, strict=True)
        made = [ids[len(prompt) :][:count] for ids, count in rows]
    else:
        made = [[step.token for step in row] for row in recorder.rows]
    return Run(recorder.rows, prompt, made)
