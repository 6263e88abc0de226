"""Values on which a rewrite that is right for ordinary numbers goes wrong."""

import torch

INF, NAN = float("inf"), float("nan")


def sprinkled(x, *values):
    """`x` with each of `values` at a random place."""
    x = x.clone()
    for value in values if x.numel() else ():
        x.view(-1)[torch.randint(x.numel(), ())] = value
    return x


# Each takes small whole numbers, and keeps sums of them exact in any order.
KINDS = {
    "constant rows": lambda x: x[..., :1].expand_as(x).clone(),
    "a large offset": lambda x: x + 2**10,
    "a far scale": lambda x: x * 2.0**-100,
    "an outlier": lambda x: sprinkled(x, 2**16),
    "signed zeros": lambda x: x * 0,
    "numbers that are not finite": lambda x: sprinkled(x, NAN, INF, -INF),
}
