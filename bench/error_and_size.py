"""Draws a language model's error against its size, beside llama.cpp's formats.

    python -m bench.error_and_size /path/to/llama-quantize

The error is the mean KL divergence of the next token from f32, on pages of Python's manual.
llama.cpp's weights are read back into PyTorch, so its figures leave out its rounding of
activations. It is calibrated, by an importance matrix, on other pages of that manual. symtrace is
calibrated on text that the model writes, and its figures include the rounding of activations.
"""

import argparse
import pydoc_data.topics
import struct
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import torch
import transformers

import symtrace

FORMATS = ["Q4_0", "IQ4_NL", "Q4_K_M", "Q5_0", "Q5_K_M", "Q6_K", "Q8_0"]
WEIGHTS = ["int4", "int5", "int6", "int8"]
PAGES, LENGTH = 12, 512
CHART = Path(__file__).parents[1] / "docs" / "error.svg"


class Point(NamedTuple):
    name: str
    megabytes: float
    divergence: float


class Study:
    def __init__(self, name: str, folder: Path) -> None:
        self.name, self.folder = name, folder
        self.model: Any = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32")
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        pages = [tokenizer(text).input_ids for _, text in sorted(pydoc_data.topics.topics.items())]
        long = torch.tensor([ids[:LENGTH] for ids in pages if len(ids) >= LENGTH]).unique(dim=0)
        self.measured, self.calibrated = long[::2][:PAGES], long[1::2][:PAGES]
        self.exact = [self.scores(ids).log_softmax(-1) for ids in self.measured]
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, self.model.config.num_hidden_layers)
        self.weights = {
            str(names.get_name(key, [".weight"])): weight
            for key, weight in self.model.named_parameters()
        }

    def scores(self, ids: torch.Tensor) -> Any:
        return self.model(ids[None]).logits[0]

    def divergence(self, scores_of: Any) -> float:
        each = (
            (exact.exp() * (exact - scores_of(ids).log_softmax(-1))).sum(-1).mean()
            for exact, ids in zip(self.exact, self.measured, strict=True)
        )
        return float(sum(each) / len(self.exact))

    def write_gguf(self) -> None:
        config, file = self.model.config, gguf.GGUFWriter(self.folder / "f32.gguf", "llama")
        for key, value in {
            "vocab_size": config.vocab_size,
            "context_length": LENGTH,
            "block_count": config.num_hidden_layers,
            "embedding_length": config.hidden_size,
            "feed_forward_length": config.intermediate_size,
            "attention.head_count": config.num_attention_heads,
            "attention.head_count_kv": config.num_key_value_heads,
        }.items():
            file.add_uint32(f"llama.{key}", value)
        file.add_layer_norm_rms_eps(config.rms_norm_eps)
        file.add_tokenizer_model("no_vocab")
        for name, weight in self.weights.items():
            file.add_tensor(name, weight.detach().numpy())
        for part in ("header", "kv_data", "tensors"):
            getattr(file, f"write_{part}_to_file")()
        file.close()

    def write_importances(self) -> None:
        """The mean square of each product's inputs, in the plain form that llama-quantize reads."""
        squares: dict[int, Any] = {}

        def note(layer: Any, inputs: Any) -> None:
            key = id(layer.weight)
            squares[key] = squares.get(key, 0) + inputs[0][0].square().mean(0)

        layers = [each for each in self.model.modules() if isinstance(each, torch.nn.Linear)]
        hooks = [layer.register_forward_pre_hook(note) for layer in layers]
        for ids in self.calibrated:
            self.scores(ids)
        for hook in hooks:
            hook.remove()
        data = struct.pack("<i", len(squares))
        for name, weight in self.weights.items():
            if (sums := squares.get(id(weight))) is not None:
                counts = len(self.calibrated), len(sums)
                data += struct.pack(f"<i{len(name)}sii", len(name), name.encode(), *counts)
                data += sums.numpy().tobytes()
        (self.folder / "importances.dat").write_bytes(data)

    def theirs(self, tool: Path, kind: str) -> Point:
        """It leaves those weights in the model."""
        command = [tool.resolve(), "--imatrix", "importances.dat", "f32.gguf", "small.gguf", kind]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True)
        for stored in gguf.GGUFReader(file := self.folder / "small.gguf").tensors:
            values = torch.tensor(gguf.dequantize(stored.data, stored.tensor_type))
            self.weights[stored.name].view(-1).copy_(values.view(-1))
        return Point(kind, file.stat().st_size / 1e6, self.divergence(self.scores))

    def ours(self, weights: str, *flags: str) -> Point:
        folder, start = self.folder / "export", time.perf_counter()
        command = ["symtrace", "export", self.name, "-o", str(folder), "--quiet", *flags]
        subprocess.run([*command, "--weights", weights, "--activations", "int8"], check=True)
        print(f"{' '.join([weights, *flags])}: exported in {time.perf_counter() - start:.0f} s")
        model = symtrace.pretrained(folder)
        error = self.divergence(lambda ids: torch.from_numpy(model.logits(ids.tolist())))
        return Point(weights, (folder / "model.so").stat().st_size / 1e6, error)


def draw(curves: dict[str, list[Point]]) -> None:
    from matplotlib import pyplot, rcParams

    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "symtrace"})
    figure, axes = pyplot.subplots(figsize=(7, 4.5), layout="constrained")
    for label, points in curves.items():
        points.sort(key=lambda point: point.megabytes)
        _, sizes, errors = zip(*points, strict=True)
        (line,) = axes.plot(sizes, errors, "o:" if "llama" in label else "o-", label=label)
        for name, size, error in points if "--no" not in label else ():
            offset = (5, 4) if "llama" in label else (-24, -10)
            style = {"color": line.get_color(), "textcoords": "offset points", "fontsize": 9}
            axes.annotate(name, (size, error), offset, **style)
    axes.set(xlabel="MB", ylabel="KL divergence from f32", yscale="log")
    axes.margins(0.1)
    axes.legend()
    figure.savefig(CHART, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("tool", type=Path, help="llama.cpp's llama-quantize")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a Llama")
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    with tempfile.TemporaryDirectory() as folder:
        study = Study(options.model, Path(folder))
        study.write_gguf()
        study.write_importances()
        curves = {
            "llama.cpp, calibrated": [study.theirs(options.tool, kind) for kind in FORMATS],
            "symtrace": [study.ours(each) for each in WEIGHTS],
            "symtrace --no-calibrate": [study.ours(each, "--no-calibrate") for each in WEIGHTS],
        }
    print("| engine | format | MB | KL |\n| --- | --- | --- | --- |")
    for label, points in curves.items():
        for name, size, error in points:
            print(f"| {label} | {name} | {size:.0f} | {error:.4f} |")
    draw(curves)


if __name__ == "__main__":
    main()
