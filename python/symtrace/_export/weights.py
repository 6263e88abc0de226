"""Holds a checkpoint against the model that was loaded from it.

transformers makes up the weights that a checkpoint lacks, and passes over those that it has no
place for. Either way the model is not the one that was trained.
"""

import re
from collections.abc import Collection, Iterable
from typing import Any

import torch
import transformers

from symtrace._export.recipe import Unsupported

# What stands in for the hidden parts of an input. Only training reads these.
_FOR_TRAINING = re.compile(r"(^|\.)(masked_spec_embed|mask_token)$")
# Counters, and tables that are computed from the configuration, which older checkpoints hold.
_NOT_LEARNT = re.compile(
    r"(^|\.)(num_batches_tracked|position_ids|inv_freq|masked_bias|_float_tensor|version"
    r"|(attn|attention)\.bias)$"
)
# A base model has one whether or not the head reads it.
_POOLER = re.compile(r"(^|\.)pooler\.")
_HAS_A_HEAD = re.compile(r"For[A-Z]|Heads?Model$")


def _of_other_heads(model: Any, architectures: Iterable[str]) -> set[str]:
    """The weights of the heads of other tasks: the checkpoint's own, and that of pretraining."""
    kinds = [getattr(transformers, name, None) for name in architectures]
    kinds.append(transformers.MODEL_FOR_PRETRAINING_MAPPING.get(type(model.config), None))
    names: set[str] = set()
    for kind in kinds:
        if isinstance(kind, type) and _HAS_A_HEAD.search(kind.__name__):
            with torch.device("meta"):
                other = kind(type(model.config).from_dict(model.config.to_dict()))
            body = f"{other.base_model_prefix}."
            names.update(name for name in other.state_dict() if not name.startswith(body))
    return names


def _some(names: Collection[str]) -> str:
    return min(names) + (f" and {len(names) - 1} more" if len(names) > 1 else "")


def hold_against_checkpoint(
    source: str, model: Any, report: dict[str, Any], may_lack: str | None
) -> set[str]:
    """Gives the weights of other tasks' heads, which are left out. Refuses any other misfit.

    The caller answers for the weights that have `may_lack` in their names.
    """
    kind = type(model).__name__

    def concerning(names: Iterable[str]) -> set[str]:
        own = (name for name in names if may_lack is None or may_lack not in name)
        return {name for name in own if not _FOR_TRAINING.search(name)}

    if misshapen := report["mismatched_keys"]:
        name, found, wanted = min(misshapen)
        raise Unsupported(
            f"the weight {name} of {source} has the shape {list(found)}, "
            f"but its config.json makes that {list(wanted)}"
        )
    computed = {name for name, _ in model.named_buffers()} - model.state_dict().keys()
    unused = {
        name
        for name in concerning(report["unexpected_keys"]) - computed
        if not (_NOT_LEARNT.search(name) or _POOLER.search(name))
    }
    heads = unused & _of_other_heads(model, model.config.architectures or ()) if unused else set()
    unused -= heads
    if missing := concerning(report["missing_keys"]):
        raise Unsupported(
            f"{source} lacks {len(missing)} of the weights of a {kind}, such as {min(missing)}"
            + (f"; it has {_some(unused)} instead" if unused else "")
        )
    if unused:
        raise Unsupported(
            f"{source} has weights that a {kind} does not use: {_some(unused)}. "
            "Without them it would be another model"
        )
    return heads
