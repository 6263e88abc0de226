"""Builds one architecture for one task, exports it, and holds it to the original."""

import json
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers as hf
from tokenizers import processors

import symtrace
from bench.census.shrinking import tiny_configs
from support import originals, tiny_models
from symtrace._export.command import export_model

_MOST_WEIGHTS = 30_000_000
# None is among those of the export's own checks.
_TEXTS = ["The old radio played.", "storm", "Marta left before the ferry, in winter, " * 5]


def _generates(ours: Any, source: Path) -> None:
    originals.assert_greedy(ours, source, _TEXTS, 12)


def _classifies(ours: Any, source: Path) -> None:
    originals.assert_labels(ours, hf.pipeline("text-classification", str(source)), _TEXTS)


def _embeds(ours: Any, source: Path) -> None:
    from sentence_transformers import SentenceTransformer

    original = SentenceTransformer(str(source), device="cpu")
    for row, text in zip(ours.encode(_TEXTS), _TEXTS, strict=True):
        torch.testing.assert_close(row, original.encode(text), atol=1e-4, rtol=1e-3)


class Task(NamedTuple):
    auto_class: str
    hold: Callable[[Any, Path], None]

    def architectures(self) -> list[str]:
        return sorted(getattr(hf, self.auto_class)._model_mapping._model_mapping)


TASKS = {
    "generation": Task("AutoModelForCausalLM", _generates),
    "text-classification": Task("AutoModelForSequenceClassification", _classifies),
    "embedding": Task("AutoModelForTextEncoding", _embeds),
    "token-classification": Task(
        "AutoModelForTokenClassification", lambda ours, at: originals.assert_tags(ours, at, _TEXTS)
    ),
    "question-answering": Task(
        "AutoModelForQuestionAnswering",
        lambda ours, at: originals.assert_answers(ours, at, "Who left?", _TEXTS),
    ),
    "masked-words": Task(
        "AutoModelForMaskedLM",
        lambda ours, at: originals.assert_words(ours, at, [f"{each} <mask>" for each in _TEXTS]),
    ),
    "encoder-decoder": Task("AutoModelForSeq2SeqLM", _generates),
}


def _tokenizer(task: str) -> Any:
    tokenizer = tiny_models.byte_pairs("<mask>")
    tokenizer.mask_token, tokenizer.model_max_length = "<mask>", 200
    single = "<s> $A" if task == "generation" else "<s> $A </s>"
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        single, "<s> $A </s> </s> $B </s>", [("<s>", 0), ("</s>", 2)]
    )
    return tokenizer


def _save_and_run(task: str, config: Any, source: Path) -> None:
    kind = getattr(hf, TASKS[task].auto_class)
    if task == "generation" and hasattr(config, "is_decoder"):
        config.is_decoder = True
    if task.endswith("classification"):
        config.num_labels = 3
    with torch.device("meta"):
        if (count := kind.from_config(config).num_parameters()) > _MOST_WEIGHTS:
            raise ValueError(f"it still has {count} weights")
    torch.manual_seed(0)
    model = kind.from_config(config)
    for weight in model.parameters():  # a router of zeros would tie all its experts
        weight += 0 if weight.any() else torch.randn_like(weight) / 10
    for part in (model, _tokenizer(task)):
        part.save_pretrained(source)
    if task == "embedding":
        from sentence_transformers import SentenceTransformer

        found = torch.tensor(SentenceTransformer(str(source), device="cpu").encode(_TEXTS[2]))
    else:
        model = kind.from_pretrained(source)
        given = hf.AutoTokenizer.from_pretrained(source)(_TEXTS[2], return_tensors="pt")
        if TASKS[task].hold is _generates:
            options = {"output_logits": True, "return_dict_in_generate": True}
            found = model.generate(given.input_ids, max_new_tokens=3, **options).logits[-1]
        else:
            found = model(**given)[0]
    if not found.isfinite().all():
        raise ValueError("its results are not finite")


def _build(task: str, model_type: str, source: Path) -> str | None:
    """Gives the reason if transformers itself cannot run it."""
    reasons = []
    for config in tiny_configs(model_type):
        try:
            with torch.no_grad():
                _save_and_run(task, config, source)
            return None
        except Exception as error:
            reasons.append(f"{type(error).__name__}: {error}")
    return next(iter(reasons), "its configuration has no defaults that can be shrunk")


def outcome_of(task: str, model_type: str, folder: Path) -> tuple[str, str]:
    if reason := _build(task, model_type, source := folder / "source"):
        return "not built", reason
    try:
        export_model(str(source), str(folder / "export"), task, quiet=True)
    except symtrace.Error as error:
        return "refused" if getattr(error, "status", 2) == 3 else "failed", str(error)
    except Exception:
        return "traceback", traceback.format_exc()
    try:
        with torch.no_grad():
            TASKS[task].hold(symtrace.pretrained(folder / "export"), source)
    except symtrace.Error as error:
        return "failed", str(error)
    except AssertionError:
        return "wrong", traceback.format_exc(-1)
    return "right", ""


def run_case(case: str, place: Path) -> None:
    with (place / "log").open("w") as log:
        os.dup2(log.fileno(), sys.stderr.fileno())
    task, model_type = case.split("/")
    try:
        outcome = outcome_of(task, model_type, place)
    except Exception:
        outcome = "traceback", traceback.format_exc()
    (place / "outcome.json").write_text(json.dumps(outcome))
