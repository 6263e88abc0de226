"""Puts a library behind a SentenceTransformer, which goes on tokenising and batching."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from symtrace._errors import Error
from symtrace._pretrained.encoders import Embedder

_PROBES = ["Is this the same model?", "Both should give these two texts the same embeddings."]
_MOST_ERROR = 1e-3
_MARGIN = 3  # over the error that the export measured, which only a lossy build has


class _Features(dict[str, Any]):
    """The library gives only the sentence's embedding. PyTorch gives what else is asked for."""

    compute_rest: Callable[[], dict[str, Any]]

    def __missing__(self, key: str) -> Any:
        self.update(self.compute_rest() | self)
        if key not in self:
            raise KeyError(key)
        return self[key]


class _Forward:
    def __init__(self, embedder: Embedder, owner: Any) -> None:
        self.embedder, self.owner = embedder, owner

    def __call__(self, input: dict[str, Any], **options: Any) -> dict[str, Any]:
        def in_pytorch() -> dict[str, Any]:
            return dict(type(self.owner).forward(self.owner, dict(input), **options))

        torch = sys.modules["torch"]
        if torch.is_grad_enabled() and self.owner.training:
            raise Error("a library cannot be trained; `del model.forward` takes it off again")
        description = self.embedder.description
        names = ["input_ids", "attention_mask"]
        names += ["token_type_ids"] * description["text"]["has_token_types"]
        # The library was verified with padding on the right.
        order = (input["attention_mask"] == 0).to(torch.uint8).argsort(dim=1, stable=True)
        arguments = [input[name].gather(1, order).cpu() for name in names]
        if description["skips_prompt"]:
            arguments.append(torch.as_tensor(input.get("prompt_length", 0)).flatten()[0].cpu())
        embeddings = self.embedder._run("forward", *arguments).to(order.device)
        features = _Features(input, sentence_embedding=embeddings)
        features.compute_rest = in_pytorch
        return features


def attach(embedder: Embedder, model: Any) -> Any:
    package = sys.modules.get("sentence_transformers")
    if package is None or not isinstance(model, package.SentenceTransformer):
        raise Error(f"got a {type(model).__name__}, expected a SentenceTransformer")
    ours, theirs = embedder.encode(_PROBES, prompt=""), model.encode(_PROBES, prompt="")
    ours = ours[:, : model.truncate_dim]
    measured = max(each["error"] for each in embedder.description["checked"].values())
    most = max(_MOST_ERROR, min(_MARGIN * measured, 0.5)) * np.linalg.norm(theirs)
    if ours.shape != theirs.shape or not np.linalg.norm(ours - theirs) <= most:
        raise Error(
            "this SentenceTransformer gives other embeddings than the library, which was exported "
            f"from {embedder.description['source']}"
        )
    model.forward = _Forward(embedder, model)
    return model
