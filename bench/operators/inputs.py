"""The tensors and layers that cases can name.

A name that starts with `w_` is a weight, and one with `m_` a layer. Any other is an input, whose
sizes are dynamic wherever they differ between the Sizes.
"""

import functools
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import nn, rand, randint, randn, randperm


class Size(NamedTuple):
    rows: int
    columns: int
    batch: int
    side: int  # of an image
    order: int  # of a square matrix


SMALL = Size(rows=12, columns=70, batch=2, side=12, order=10)
LARGE = Size(rows=768, columns=1320, batch=4, side=90, order=256)
EXAMPLE = Size(rows=500, columns=900, batch=3, side=66, order=150)


def distinct(*shape: int) -> torch.Tensor:
    """Normal numbers without ties, so that the place of a maximum or a median is defined."""
    count = torch.Size(shape).numel()
    quantiles = torch.special.ndtri((randperm(count).double() + 0.5) / count)
    return (quantiles + 0.05).float().view(shape)  # so that a sum does not cancel


def definite(*shape: int) -> torch.Tensor:
    """Symmetric and well conditioned, with eigenvalues spread evenly around 1."""
    vectors = torch.linalg.qr(randn(*shape, shape[-1], dtype=torch.float64))[0]
    product = (vectors * torch.linspace(-0.7, 0.8, shape[-1]).exp() @ vectors.mT).float()
    return (product + product.mT) / 2


def matrix(make: Callable[..., torch.Tensor]) -> Callable[[Size], torch.Tensor]:
    return lambda size: make((size.rows, size.columns))


def stacked(size: Size) -> int:
    return size.rows // 4


MAKERS: dict[str, Callable[[Size], Any]] = {
    "x": lambda s: distinct(s.rows, s.columns),
    "y": matrix(randn),
    "unit": matrix(lambda shape: rand(shape) * 0.998 + 0.001),
    "positive": matrix(lambda shape: rand(shape) * 8 + 0.1),
    "ordered": matrix(lambda shape: randn(shape).sort()[0]),
    "f64": matrix(lambda shape: randn(shape).double()),
    "f16": matrix(lambda shape: randn(shape).half()),
    "bf16": matrix(lambda shape: randn(shape).bfloat16()),
    "u8": matrix(lambda shape: randint(256, shape, dtype=torch.uint8)),
    "i": matrix(lambda shape: randint(1, 1000, shape)),
    "j": matrix(lambda shape: randint(1, 9, shape)),
    "c": matrix(lambda shape: randn(shape, dtype=torch.complex64)),
    "d": matrix(lambda shape: randn(shape, dtype=torch.complex64)),
    "mask": matrix(lambda shape: rand(shape) < 0.5),
    "rare": matrix(lambda shape: rand(shape) < 0.01),
    "index": matrix(lambda shape: randint(shape[0], shape)),
    "other_index": matrix(lambda shape: randint(shape[1], shape)),
    "narrow": lambda s: distinct(s.rows * s.columns // 5, 5),
    "tall": lambda s: distinct(s.rows * 20, 64),
    "nodes": lambda s: randint(s.rows, (s.rows * 20,)),
    "row": lambda s: randn(s.columns),
    "column": lambda s: randn(s.rows),
    "rows": lambda s: randint(s.rows, (s.rows,)),
    "columns": lambda s: randint(s.columns, (s.columns,)),
    "shuffled_rows": lambda s: randperm(s.rows),
    "shuffled_columns": lambda s: randperm(s.columns),
    "lengths": lambda s: randint(s.rows, (s.rows,)).bincount(minlength=s.rows),
    "signal": lambda s: distinct(s.batch, 32, s.side**2),
    "image": lambda s: distinct(s.batch, 32, s.side, s.side),
    "volume": lambda s: distinct(s.batch, 16, 8, s.side // 2, s.side // 2),
    "grid": lambda s: rand(s.batch, s.side, s.side, 2) * 2.2 - 1.1,
    "patches": lambda s: randn(s.batch, 36, s.side**2),
    "sequence": lambda s: randn(s.batch * 4, s.side, 128),
    "heads": lambda s: randn(s.batch, 4, s.order, 64),
    "a": lambda s: randn(s.order, s.order),
    "b": lambda s: randn(s.order, s.order),
    "ca": lambda s: torch.complex(definite(s.order), randn(s.order, s.order) / s.order),
    "stack": lambda s: randn(stacked(s), 24, 24),
    "tiny": lambda s: randn(s.rows * s.batch, 3, 3),
    "definite": lambda s: definite(s.order),
    "definites": lambda s: definite(stacked(s), 24),
    "tiny_definites": lambda s: definite(s.rows * s.batch, 3),
    "w_channel": lambda _: randn(32),
    "w_complex": lambda _: randn(8, 32, 3, dtype=torch.complex64),
    "w_edges": lambda _: torch.linspace(-3, 3, 256),
    "w_table": lambda _: randn(1000, 64),
    "w_window": lambda _: torch.hann_window(400),
    "w_linear": lambda _: randn(256, 128),
    "w_bilinear": lambda _: randn(64, 32, 32),
    "w_int8": lambda _: randint(-99, 99, (256, 256), dtype=torch.int8),
    "w_conv1d": lambda _: randn(32, 32, 3),
    "w_conv2d": lambda _: randn(32, 32, 3, 3),
    "w_conv3d": lambda _: randn(16, 16, 3, 3, 3),
    "m_lstm": lambda _: nn.LSTM(128, 128, batch_first=True),
    "m_gru": lambda _: nn.GRU(128, 128, batch_first=True),
    "m_rnn_tanh": lambda _: nn.RNN(128, 128, batch_first=True),
    "m_rnn_relu": lambda _: nn.RNN(128, 128, nonlinearity="relu", batch_first=True),
    "m_encoder": lambda _: nn.TransformerEncoderLayer(128, 4, 256, batch_first=True),
    "m_lstm_cell": lambda _: nn.LSTMCell(128, 128),
    "m_gru_cell": lambda _: nn.GRUCell(128, 128),
    "m_rnn_tanh_cell": lambda _: nn.RNNCell(128, 128),
    "m_rnn_relu_cell": lambda _: nn.RNNCell(128, 128, nonlinearity="relu"),
}


def is_input(name: str) -> bool:
    return not name.startswith(("w_", "m_"))


@functools.cache
def made(name: str, size: Size) -> Any:
    torch.manual_seed(zlib.crc32(name.encode()))
    return MAKERS[name](size)
