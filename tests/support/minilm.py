"""Exports all-MiniLM-L6-v2 for any batch and length, by hand."""

import torch
import transformers
from torch.export import Dim, ExportedProgram

NAME = "sentence-transformers/all-MiniLM-L6-v2"


def load() -> torch.nn.Module:
    model: torch.nn.Module = transformers.AutoModel.from_pretrained(NAME)
    return model.eval()


def export(model: torch.nn.Module) -> ExportedProgram:
    # Two tensors, not one used twice, and no size of 1: export would take those as promises.
    example = {
        "input_ids": torch.zeros(2, 8, dtype=torch.long),
        "attention_mask": torch.ones(2, 8, dtype=torch.long),
    }
    sizes = {0: Dim("batch", max=1024), 1: Dim("seq", max=512)}
    with torch.no_grad():
        return torch.export.export(model, (), example, dynamic_shapes=dict.fromkeys(example, sizes))
