"""Loads a detector whose backbone is one of timm's ResNets, where timm is not installed.

timm needs torchvision, which many CPU builds of PyTorch lack. transformers has the same network,
under other names.
"""

import re
from typing import Any

import transformers
from safetensors.torch import load_file
from transformers.utils import cached_file, is_timm_available

from symtrace._export.source import Source

_RESNETS = {
    "resnet18": ("basic", [2, 2, 2, 2]),
    "resnet34": ("basic", [3, 4, 6, 3]),
    "resnet50": ("bottleneck", [3, 4, 6, 3]),
    "resnet101": ("bottleneck", [3, 4, 23, 3]),
}
_LAYERS = {"conv": "convolution", "bn": "normalization", "0": "convolution", "1": "normalization"}


def _renamed(key: str) -> str:
    if found := re.fullmatch(r"(conv|bn)1\.(.+)", key):
        return f"embedder.embedder.{_LAYERS[found[1]]}.{found[2]}"
    stage, block, part, rest = key.split(".", 3)
    if part == "downsample":
        which, rest = rest.split(".")
        part = f"shortcut.{_LAYERS[which]}"
    else:
        part = f"layer.{int(part[-1]) - 1}.{_LAYERS[part[:-1]]}"
    return f"encoder.stages.{int(stage[-1]) - 1}.layers.{block}.{part}.{rest}"


def load(source: Source, auto_class: str) -> Any:
    config = source.config()
    theirs = getattr(config, "backbone_config", None)
    is_plain = (
        getattr(theirs, "model_type", None) == "timm_backbone"
        and getattr(theirs, "backbone", None) in _RESNETS
        and not getattr(theirs, "output_stride", None)
    )
    if theirs is None or not is_plain or is_timm_available():
        return source.model(auto_class)
    kind, depths = _RESNETS[theirs.backbone]
    config.backbone_config = transformers.ResNetConfig(
        layer_type=kind,
        depths=depths,
        hidden_sizes=[(64 if kind == "basic" else 256) << stage for stage in range(4)],
        out_indices=list(theirs.out_indices),
    )
    model = source.model(auto_class, may_lack="backbone", config=config)
    backbone = next(each for each in model.modules() if type(each).__name__ == "ResNetBackbone")
    with source.loading("the backbone"):
        weights = load_file(cached_file(source.name, "model.safetensors"))
        found = (re.search(r"backbone\.(?:conv_encoder\.)?model\.(.+)", key) for key in weights)
        backbone.load_state_dict(
            {
                _renamed(match[1]): weights[match.string]
                for match in found
                if match and "num_batches_tracked" not in match[1]
            }
        )
    return model
