"""The models and sizes of the benchmark. Each takes tensors by position, and gives a tuple."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
import transformers
from torch import nn
from torch.export import Dim

from support.inputs import padded_text

MINI = "sentence-transformers/all-MiniLM-L6-v2"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BATCH, LENGTH = Dim("batch", max=256), Dim("length", max=512)
TEXT = {0: BATCH, 1: LENGTH}


@dataclass
class Case:
    build: Callable[[], nn.Module]
    inputs: Callable[..., tuple]
    dynamic: list
    example: tuple
    sizes: list[tuple]
    skips_rows: bool = False
    """Whether some of the rows that the graph computes cannot reach its result."""

    def export(self, model):
        with torch.no_grad():
            shapes = (tuple(self.dynamic),)
            return torch.export.export(model, self.inputs(*self.example), dynamic_shapes=shapes)


class Positional(nn.Module):
    def __init__(self, inner, call):
        super().__init__()
        self.inner, self.call = inner, call
        self.eval()

    def forward(self, *inputs):
        return self.call(self.inner, *inputs)


def mlp():
    layers = [nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 10)]
    return Positional(nn.Sequential(*layers), lambda model, x: (model(x),))


def embedding():
    table = nn.Embedding(8192, 5120)
    return Positional(table, lambda model, ids: (F.normalize(model(ids), dim=-1),))


def every_row(model, ids, mask):
    return (model(ids, mask).last_hidden_state,)


def mean_row(model, ids, mask):
    weights = mask[..., None].float()
    return ((model(ids, mask).last_hidden_state * weights).sum(1) / weights.sum(1),)


def first_row(model, ids, mask):
    return (model(ids, mask).last_hidden_state[:, 0],)


def encoder(name, call=every_row):
    return Positional(transformers.AutoModel.from_pretrained(name), call)


def language_model(call):
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    return Positional(model, call)


def prefill(model, ids):
    return (model(ids, use_cache=False).logits,)


def last_logits(model, ids):
    return (prefill(model, ids)[0][:, -1],)


def decode(model, ids, *past):
    cache = transformers.DynamicCache(list(zip(past[::2], past[1::2], strict=True)))
    logits = model(ids, past_key_values=cache).logits
    return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def classifier(model):
    return Positional(model, lambda model, image: (model(image).logits,))


def mobilenet():
    """Random weights, with the statistics of one batch so that activations keep their scale."""
    config = transformers.MobileNetV2Config(num_labels=1000, tf_padding=False)
    model = transformers.MobileNetV2ForImageClassification(config)
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = None
            nn.init.constant_(layer.bias, 1)
    with torch.no_grad():
        model(*images(4))
    return classifier(model)


def resnet():
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    return classifier(model)


def tokens(batch, length):
    return (torch.randint(8192, (batch, length)),)


def text(batch, length):
    return tuple(padded_text(batch, length, 30522).values())


def images(batch):
    return (torch.randn(batch, 3, 224, 224),)


def token_and_cache(length):
    return *tokens(1, 1), *(torch.randn(1, 3, length, 64) for _ in range(60))


CASES = {
    "MLP": Case(mlp, lambda n: (torch.randn(n, 64),), [{0: BATCH}], (4,), [(1,), (256,)]),
    "embedding": Case(embedding, tokens, [TEXT], (2, 8), [(1, 32), (1, 256)]),
    "MiniLM-L6": Case(
        lambda: encoder(MINI),
        text,
        [TEXT, TEXT],
        (2, 8),
        [(1, 16), (1, 128), (8, 77), (1, 512)],
    ),
    "BERT-base": Case(
        lambda: encoder("google-bert/bert-base-uncased"),
        text,
        [TEXT, TEXT],
        (2, 8),
        [(1, 16), (1, 128), (1, 384)],
    ),
    "SmolLM2": Case(lambda: language_model(prefill), tokens, [TEXT], (2, 8), [(1, 2), (1, 128)]),
    "SmolLM2-decode": Case(
        lambda: language_model(decode), token_and_cache, [None, *[{2: LENGTH}] * 60], (8,), [(128,)]
    ),
    "ResNet-50": Case(resnet, images, [{0: BATCH}], (2,), [(1,), (8,)]),
    "MobileNetV2": Case(mobilenet, images, [{0: BATCH}], (2,), [(1,), (8,)]),
    "MiniLM-L6-mean": Case(
        lambda: encoder(MINI, mean_row), text, [TEXT, TEXT], (2, 8), [(32, 64)], True
    ),
    "MiniLM-L6-first": Case(
        lambda: encoder(MINI, first_row), text, [TEXT, TEXT], (2, 8), [(1, 160), (12, 160)], True
    ),
    "SmolLM2-last": Case(
        lambda: language_model(last_logits), tokens, [TEXT], (2, 8), [(1, 128)], True
    ),
}
