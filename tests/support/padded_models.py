"""Small stacks of attention over padded batches: each way to mask, and to read a result."""

import random

import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

WIDTH, HEADS = 16, 2
LEAST = torch.finfo(torch.float32).min


def distances(keep):
    positions = torch.arange(keep.size(1))
    return positions[:, None] - positions


def keys(keep):
    return keep[:, None, None] > 0


def added(allowed, hidden=LEAST):
    return torch.where(allowed, 0.0, hidden)


# Each gives the arguments of an attention from `keep`, which is 1 for a token and 0 for padding.
MASKS = {
    "keys": lambda keep: {"attn_mask": keys(keep)},
    "added": lambda keep: {"attn_mask": added(keys(keep))},
    "weak": lambda keep: {"attn_mask": added(keys(keep), -3.0)},
    "causal": lambda keep: {"is_causal": True},
    "causal keys": lambda keep: {"attn_mask": keys(keep) & (distances(keep) >= 0)},
    "causal added": lambda keep: {"attn_mask": added(keys(keep) & (distances(keep) >= 0))},
    "window": lambda keep: {"attn_mask": added(keys(keep) & (distances(keep).abs() < 2))},
    "biased": lambda keep: {
        "attn_mask": added(keys(keep), -1e9)
        - distances(keep).abs() * torch.eye(HEADS)[0, :, None, None]
    },
}


def last_tokens(keep):
    return (keep * torch.arange(keep.size(1))).argmax(1)


# Each gives a result from [batch, length, width] and `keep`.
READERS = {
    "mean": lambda x, keep: (x * keep[..., None]).sum(1) / keep.sum(1, keepdim=True),
    "max": lambda x, keep: x.masked_fill(keep[..., None] == 0, -9).amax(1),
    "bmm": lambda x, keep: keep[:, None].float() @ x,
    "first": lambda x, keep: x[:, 0],
    "every fourth": lambda x, keep: x.unflatten(1, (-1, 4))[:, :, 0],
    "tail": lambda x, keep: x.transpose(0, 1)[-1:, :, :5],
    "indexed": lambda x, keep: x[torch.arange(x.size(0)), last_tokens(keep)],
    "gathered": lambda x, keep: x.gather(
        1, torch.stack([last_tokens(keep), keep.argmax(1)], 1)[..., None].expand(-1, -1, WIDTH)
    ),
    "whole": lambda x, keep: x,
    "plain mean": lambda x, keep: x.mean(1),
    "running sum": lambda x, keep: x.cumsum(1)[:, -1],
    "both ends": lambda x, keep: x[:, 0] - x[:, -1],
    "repeated": lambda x, keep: x[:, torch.arange(2 * x.size(1)) // 2],
}


class Layer(nn.Module):
    def __init__(self, written_out):
        super().__init__()
        self.written_out = written_out
        self.query, self.value, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(3))
        self.key = nn.Linear(WIDTH, WIDTH, bias=False)

    def forward(self, x, mask):
        q, k, v = (
            part.unflatten(2, (HEADS, -1)).transpose(1, 2)
            for part in (self.query(x) * 3, self.key(x), self.value(x))
        )
        if self.written_out:
            mixed = (q @ k.mT + mask["attn_mask"]).softmax(-1) @ v
        else:
            mixed = F.scaled_dot_product_attention(q, k, v, **mask)
        return F.layer_norm(x + self.out(mixed.transpose(1, 2).flatten(2)), [WIDTH])


class Stack(nn.Module):
    def __init__(self, mask, reader, written_out=False, layers=2):
        super().__init__()
        self.mask, self.reader = mask, reader
        self.layers = nn.ModuleList(Layer(written_out) for _ in range(layers))

    def forward(self, x, keep):
        mask = MASKS[self.mask](keep)
        x = x + torch.arange(x.size(1))[:, None].sin()
        for layer in self.layers:
            x = layer(x, mask)
        return READERS[self.reader](x, keep)


class Stacks(nn.ModuleList):
    """One compile serves them all. Each has sizes of its own, so none shares its live rows."""

    def forward(self, inputs):
        return [stack(*own) for stack, own in zip(self, inputs, strict=True)]

    def inputs(self, seed, batch, length):
        return [random_batch(seed + 1000 * index, batch, length) for index in range(len(self))]

    def dynamic(self):
        sizes = [{0: Dim(f"batch{index}"), 1: Dim(f"length{index}")} for index in range(len(self))]
        return ([(each, each) for each in sizes],)


def random_batch(seed, batch, length):
    """Padding on the right, the left or both; holes; none; and nothing else."""
    draw = random.Random(seed)
    keep = torch.zeros(batch, length, dtype=torch.long)
    for row in keep:
        first, end = sorted(draw.randint(0, length) for _ in range(2))
        row[slice(*draw.choice([(0, end), (first, length), (first, end), (0, length), (0, 0)]))] = 1
        if draw.random() < 0.3:
            row *= torch.tensor([draw.random() < 0.6 for _ in row])
    return torch.randn(batch, length, WIDTH), keep
