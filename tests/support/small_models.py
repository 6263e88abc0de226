"""Whole architectures, small and with random weights."""

import torch
import transformers
from torch.export import Dim

from support.compiled import export
from support.inputs import padded_text

WORDS = 90
SMALL = {
    "hidden_size": 48,
    "intermediate_size": 80,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "vocab_size": WORDS,
}


def stirred(model):
    """Default weights hide faults, with their zero biases and flat attention."""
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if tensor.is_floating_point():
                noise = torch.randn_like(tensor) * (
                    0.1 if tensor.dim() == 1 else tensor[0].numel() ** -0.5
                )
                tensor.copy_(noise.abs() + 1 if name.endswith("running_var") else tensor + noise)
    return model.eval()


def bert(**changes):
    return stirred(transformers.BertModel(transformers.BertConfig(**SMALL | changes)))


def llama():
    config = transformers.LlamaConfig(
        **SMALL, num_key_value_heads=1, use_cache=False, tie_word_embeddings=True
    )
    return stirred(transformers.LlamaForCausalLM(config))


def resnet():
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[24, 40], depths=[1, 2])
    return stirred(transformers.ResNetForImageClassification(config))


def mobilenet():
    config = transformers.MobileNetV2Config(depth_multiplier=0.25, tf_padding=False)
    return stirred(transformers.MobileNetV2Model(config))


def text(batch, length):
    return padded_text(batch, length, WORDS)


def export_text_model(folder, model, decompose=False):
    sizes = {0: Dim("batch"), 1: Dim("seq", max=200)}
    example = text(2, 9)
    return export(folder, model, (), dict.fromkeys(example, sizes), example, decompose)


def export_image_model(folder, model, decompose=False):
    dynamic = (dict.fromkeys([0, 2, 3], Dim.DYNAMIC),)
    return export(folder, model, (torch.randn(2, 3, 64, 48),), dynamic, decompose=decompose)
