"""LoRAs: merged into a model for good, or left as an input of each step."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from symtrace._export.recipe import Sizes, Unsupported, floats, integers
from symtrace._export.step_parts import Part, Rows
from symtrace._step_operators import picked_product

MOST_RANK = 128
WEIGHTS = "adapter_model.safetensors"
_PREFIX = "base_model.model."
_PROBED_TOKENS = 7


def shapes_in(file: str) -> dict[str, list[int]]:
    """Of an adapter's weights, by their names in the model."""
    with safe_open(file, "pt") as weights:
        names = weights.keys()
        return {name.removeprefix(_PREFIX): weights.get_slice(name).get_shape() for name in names}


def attached(model: Any, folder: str) -> Any:
    """The same model, with the adapter's layers in it. PEFT only warns of weights that misfit."""
    import peft

    config = peft.PeftConfig.from_pretrained(folder)
    if config.is_prompt_learning or getattr(config, "alora_invocation_tokens", None):
        raise Unsupported(f"an adapter with this {type(config).__name__} cannot be merged")
    config.inference_mode = True
    outer = peft.get_peft_model(model, config)
    report = outer.load_adapter(folder, "default")
    for fault, names in [
        ("lacks", report.missing_keys),
        ("has no place for", report.unexpected_keys),
    ]:
        if names:
            whose = "its adapter" if fault == "lacks" else "the adapter's base model"
            raise Unsupported(f"{whose} {fault} {min(names).removeprefix(_PREFIX)}")
    return outer.get_base_model().eval()


def merge(model: torch.nn.Module) -> None:
    from peft.tuners.tuners_utils import BaseTunerLayer

    for name, layer in list(model.named_modules()):
        if isinstance(layer, BaseTunerLayer):
            layer.merge()
            model.set_submodule(name, layer.get_base_layer())


class Adapters(Part):
    """Each linear layer that reads all the tokens adds two products, by the sequence's own LoRA."""

    def __init__(self, model: Any, run: Callable[[int], Any]) -> None:
        """`run` takes the model through a step of so many tokens."""
        seen: dict[Any, set[tuple[int, ...]]] = {}

        def note(layer: Any, given: Any, result: Tensor) -> None:
            sizes = result[..., 0].numel(), given[0].shape[-1], result.shape[-1]
            seen.setdefault(layer, set()).add(sizes)

        names = {layer: name for name, layer in model.named_modules()}
        with contextlib.ExitStack() as stack:
            for layer in names.keys() - {model.get_output_embeddings()}:
                if type(layer) in (torch.nn.Linear, Conv1D) or type(layer).__name__.endswith(
                    "Linear"
                ):
                    stack.enter_context(layer.register_forward_hook(note))
            run(_PROBED_TOKENS)
        self._layers = [
            at for at, sizes in seen.items() if {s[0] for s in sizes} == {_PROBED_TOKENS}
        ]
        if not self._layers:
            raise Unsupported("it has no linear layer for an adapter")
        self.settings = {
            "most_rank": MOST_RANK,
            "layers": [
                {"name": names[layer], "inputs": inputs, "outputs": outputs}
                for layer in self._layers
                for _, inputs, outputs in seen[layer]
            ],
        }
        self.inputs = {"picks": integers(2 * len(self._layers), "sequences", 3)}
        self.inputs["adapters"] = floats("adapter_elements")

    def sizes(self, turn: int) -> Sizes:
        return {"adapter_elements": 1024 + turn}

    def for_plain_texts(self, lengths: list[int]) -> Callable[[Rows], list[Any]]:
        picks = torch.zeros(2 * len(self._layers), len(lengths), 3, dtype=torch.int64)
        return lambda _: [picks, torch.zeros(1024)]

    @contextlib.contextmanager
    def applied(self, rows: Rows, *inputs: Any) -> Iterator[None]:
        picks, pool = inputs

        def forward(at: int, plain: Callable[[Tensor], Tensor], width: int, x: Tensor) -> Tensor:
            # The change comes first, so that the layer's own product can add it.
            narrow = picked_product(x.flatten(0, -2), pool, rows.starts, picks[2 * at], MOST_RANK)
            change = picked_product(narrow, pool, rows.starts, picks[2 * at + 1], width)
            return plain(x) + change.view(*x.shape[:-1], width)  # type: ignore[no-any-return]

        layers: Any = self.settings["layers"]
        try:
            for at, layer in enumerate(self._layers):
                layer.forward = functools.partial(forward, at, layer.forward, layers[at]["outputs"])
            yield
        finally:
            for layer in self._layers:
                del layer.forward
