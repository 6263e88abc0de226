"""Exports a model that calls a custom operator. Usage: export.py FOLDER"""

import sys
from pathlib import Path

import torch


@torch.library.custom_op("sample::pack_nibbles", mutates_args=())
def pack_nibbles(x: torch.Tensor, step: float = 0.25) -> torch.Tensor:
    nibbles = (x / step + 8.5).clamp(0, 15).to(torch.uint8)
    return nibbles[:, 0::2] | nibbles[:, 1::2] << 4


@pack_nibbles.register_fake
def _(x: torch.Tensor, step: float = 0.25) -> torch.Tensor:
    """The compiled model takes the result's sizes from this."""
    return x.new_empty(x.shape[0], x.shape[1] // 2, dtype=torch.uint8)


class Compressor(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        packed: torch.Tensor = pack_nibbles(x.clamp(-1, 1) * 2)
        return packed


if __name__ == "__main__":
    sizes = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    program = torch.export.export(Compressor(), (torch.randn(3, 8),), dynamic_shapes=(sizes,))
    torch.export.save(program, Path(sys.argv[1], "compressor.pt2"))
