"""ONNX as exporters and model hubs write it."""

import numpy as np
import onnx
import pytest
import torch
import transformers

from support.compiled import as_module, assert_same, compile_file, run_tool, symtracec
from support.onnx_models import I64, Graph, assert_alike, original, saved

pytestmark = pytest.mark.filterwarnings("ignore")
LAYERS = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "vocab_size": 50}


def padded(batch, length):
    return torch.randint(50, (batch, length)), torch.ones(batch, length).tril(length // 2).long()


def exported(folder, model, example, dynamo, version):
    names = [f"input{index}" for index in range(len(example))]
    sizes = {"dynamic_axes": {name: {0: "batch", 1: "length"} for name in names}}
    if dynamo:
        sizes = {"dynamic_shapes": [dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC) for _ in names]}
    path = folder / "model.onnx"
    options = {"input_names": names, "dynamo": dynamo, "opset_version": version, "verbose": False}
    torch.onnx.export(model, example, path, **options, **sizes)
    return path


class Pooled(torch.nn.Module):
    def __init__(self, config):
        super().__init__()
        self.model = transformers.AutoModel.from_config(config)

    def forward(self, ids, mask):
        hidden = self.model(ids, attention_mask=mask, use_cache=False).last_hidden_state
        return (hidden * mask[..., None]).sum(1)


@pytest.mark.parametrize(
    ("kind", "dynamo", "version"), [("bert", False, 14), ("llama", True, 18), ("bert", True, 23)]
)
def test_transformers_reach_the_fused_attention_and_skip_padding(tmp_path, kind, dynamo, version):
    model = Pooled(transformers.AutoConfig.for_model(kind, num_attention_heads=2, **LAYERS)).eval()
    library = compile_file(path := exported(tmp_path, model, padded(3, 9), dynamo, version))
    for size in (1, 1), (2, 7), (5, 40):
        (found,) = library(*(inputs := padded(*size))).values()
        assert_same(found, model(*inputs).detach())
    trace = symtracec(path, "--emit=trace").stdout
    assert "ragged_attention(" in trace


def test_a_score_that_the_least_float_replaces_may_be_nan(tmp_path):
    def attend(x, mask):
        heads = x.unflatten(2, (2, 8)).transpose(1, 2)
        scores = (heads / 3) @ (heads / mask[:, None, :, None]).transpose(2, 3)
        hidden = scores.masked_fill(mask[:, None, None] == 0, torch.finfo(torch.float32).min)
        return hidden.softmax(-1) @ heads

    example = torch.randn(3, 6, 16), torch.ones(3, 6).tril(-1)  # the first has no key at all
    library = compile_file(exported(tmp_path, as_module(attend), example, False, 14))
    assert_same(*library(*example).values(), attend(*example))


def test_random_arithmetic_on_sizes(tmp_path):
    """What is followed as an expression must be what the tensors would hold."""
    g, random = Graph(), np.random.default_rng(0)
    shape = g.Shape(g.input("x", "n", "m"))

    def number(depth, kind):
        if depth == 0:
            leaves = g.Gather(shape, 0), g.Gather(shape, 1), int(random.integers(-9, 9))
            return g.Cast(leaves[random.integers(3)], to=kind)
        a, b = (number(depth - 1, kind) for _ in range(2))
        factor = g.Cast(random.choice([2, 3, -4, 7] if kind == I64 else [2, 3, 0.5, 0.7]), to=kind)
        other = number(depth - 1, onnx.TensorProto.FLOAT + I64 - kind)
        choices = [
            *(lambda name=name: getattr(g, name)(a, b) for name in ("Add", "Sub", "Min", "Max")),
            *(lambda name=name: getattr(g, name)(a, factor) for name in ("Mul", "Div")),
            lambda: g.Where(g.Less(a, b), g.Neg(a), b),
            lambda: g.Cast(other, to=kind),
            lambda: g.Mod(a, factor) if kind == I64 else g.Ceil(g.Div(a, factor)),
        ]
        return choices[random.integers(len(choices))]()

    # ConstantOfShape asks for its input as a size, and Size gives that size back.
    sizes = [g.Unsqueeze(g.Add(number(3, I64), 5000), [0]) for _ in range(25)]
    path = saved(
        tmp_path, g.model(g.Concat(*(g.Shape(g.ConstantOfShape(s)) for s in sizes), axis=0))
    )
    ours, theirs = compile_file(path), original(path)
    for size in random.integers(0, 31, (40, 2)):
        x = np.zeros(size, np.float32)
        for found, wanted in zip(ours(x).values(), theirs(x=x).values(), strict=True):
            np.testing.assert_array_equal(found, wanted)


@pytest.mark.slow
def test_a_model_of_over_2_gb(tmp_path):
    rows, g = 2**20 + 2**17, Graph()
    model = g.model(y := g.Gather("table", g.input("at", "n", dtype=I64)))
    table = model.graph.initializer.add(
        name="table", dims=[rows, 512], data_type=1, data_location=1
    )
    table.external_data.add(key="location", value="table.bin")
    stored = np.memmap(tmp_path / "table.bin", np.float32, "w+", shape=(rows, 512))
    stored[-1] = last = g.noise(512)
    stored.flush()
    assert_alike(compile_file(saved(tmp_path, model))(np.array([-1])), {y: last[None]})


def from_hub(folder, name, file="onnx/model.onnx"):
    from huggingface_hub import hf_hub_download

    (path := folder / "model.onnx").symlink_to(hf_hub_download(name, file))
    return path


@pytest.mark.hub
@pytest.mark.parametrize("file", ["model", "model_quantized"])
def test_minilm(tmp_path, file):
    compile_file(path := from_hub(tmp_path, "Xenova/all-MiniLM-L6-v2", f"onnx/{file}.onnx"))
    tokenizer = transformers.AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    texts = tokenizer(["A short text.", "And one that is a little longer than that."], padding=True)
    np.savez(tmp_path / "call.npz", **texts)
    done = run_tool(
        "symtrace", "verify", path, path.with_suffix(".so"), "--input", tmp_path / "call.npz"
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.hub
def test_kokoro(tmp_path):
    """It reads the phase of frequencies that hold only rounding noise, so no two ways of computing
    it give one waveform. Both engines therefore get the same phases, and the rest must agree."""
    path = from_hub(tmp_path, "onnx-community/Kokoro-82M-v1.0-ONNX")
    random = np.random.default_rng(0)
    style = (random.standard_normal((1, 256)) * 0.15).astype(np.float32)
    inputs = {"input_ids": np.array([[0, *random.integers(43, 120, 20), 0]]), "style": style}
    inputs["speed"] = np.float32([1])
    waveform = compile_file(path)(**inputs)["waveform"]
    model = onnx.load(path)
    transform = next(node for node in model.graph.node if node.op_type == "STFT")
    spectrum = transform.output[0]
    model.graph.output.add(name=spectrum)
    onnx.save(model, cut := tmp_path / "cut.onnx")
    wanted = original(cut)(**inputs)
    assert waveform.shape == wanted["waveform"].shape and np.isfinite(waveform).all()

    transform.output[0] = model.graph.output[-1].name = "own"
    model.graph.input.append(onnx.helper.make_tensor_value_info(spectrum, 1, [1, "frames", 11, 2]))
    onnx.save(model, cut)
    found = compile_file(cut)(**inputs, **{spectrum: wanted[spectrum]})
    for ours, theirs, most in ("own", spectrum, 1e-2), ("waveform", "waveform", 1e-3):
        error = np.linalg.norm(found[ours] - wanted[theirs]) / np.linalg.norm(wanted[theirs])
        assert error < most
