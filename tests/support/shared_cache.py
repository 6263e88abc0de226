"""Exports a decoder by hand, as two programs that share a KV cache."""

import torch
import transformers
from torch.export import Dim, ExportedProgram

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
CAPACITY = 1024


class Window:
    """What the model's layers see of the cache: they append to it, and read all up to there."""

    def __init__(self, owner: torch.nn.Module, start: int, end: int) -> None:
        self.owner, self.start, self.end = owner, start, end

    def update(
        self, keys: torch.Tensor, values: torch.Tensor, layer: int, *_: object
    ) -> list[torch.Tensor]:
        seen = []
        for name, new in (("keys", keys), ("values", values)):
            buffer = getattr(self.owner, f"{name}_{layer}")
            buffer.narrow(2, self.start, self.end - self.start).copy_(new)
            seen.append(buffer.narrow(2, 0, self.end))
        return seen


class Step(torch.nn.Module):
    """Takes the tokens from position `start` on, and scores the next. Buffers that a model writes
    to become the state of a context."""

    def __init__(self, model: "transformers.PreTrainedModel") -> None:
        super().__init__()
        self.model = model
        shape = 1, model.config.num_key_value_heads, CAPACITY, model.config.head_dim
        for layer in range(model.config.num_hidden_layers):
            for name in ("keys", "values"):
                self.register_buffer(f"{name}_{layer}", torch.zeros(shape), persistent=False)

    def forward(self, ids: torch.Tensor, start: int = 0) -> torch.Tensor:
        end = start + ids.shape[1]
        positions = torch.arange(start, end)
        logits: torch.Tensor = self.model(
            ids,
            attention_mask=(torch.arange(end) <= positions[:, None])[None, None],
            position_ids=positions[None],
            past_key_values=Window(self, start, end),
            logits_to_keep=1,
        ).logits
        return logits[0, 0]


def load() -> "transformers.PreTrainedModel":
    return transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32).eval()


def export(model: "transformers.PreTrainedModel") -> dict[str, ExportedProgram]:
    step, ids = Step(model), torch.zeros(1, 8, dtype=torch.long)
    with torch.no_grad():
        return {
            "prefill": torch.export.export(step, (ids,), dynamic_shapes=({1: Dim.DYNAMIC},)),
            "decode": torch.export.export(
                step, (ids[:, :1].clone(), 8), dynamic_shapes=(None, Dim.DYNAMIC)
            ),
        }
