"""Pretrained models, the samples among them. These download from huggingface.co."""

import copy
import re
import sys

import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file

import symtrace
from samples.image_classification import classify
from samples.image_classification import export as resnet
from support import minilm, shared_cache
from support.compiled import (
    assert_matches_eager,
    assert_same,
    compile_file,
    export,
    inputs,
    run_tool,
    succeed,
)
from support.inputs import padded_text

pytestmark = pytest.mark.slow


def test_minilm(tmp_path):
    torch.export.save(minilm.export(minilm.load()), tmp_path / "minilm.pt2")
    compiled, model = compile_file(tmp_path / "minilm.pt2", "--executors=cpu"), minilm.load()
    for size in [(1, 1), (1, 16), (8, 77), (1, 512)]:
        assert_matches_eager(compiled, model, **padded_text(*size, 30522))


def test_image_classification(tmp_path):
    assert run_tool(sys.executable, resnet.__file__, tmp_path).returncode == 0
    compiled, model = compile_file(tmp_path / "resnet50.pt2", "--executors=cpu"), resnet.load()
    for batch in (1, 8):
        assert_matches_eager(compiled, model, torch.randn(batch, 3, 224, 224))

    Image.effect_mandelbrot((300, 260), (-2, -1, 1, 1), 50).save(photo := tmp_path / "photo.png")
    printed = succeed(
        sys.executable, classify.__file__, tmp_path / "resnet50.so", tmp_path / "labels.txt", photo
    ).stdout
    best = model(torch.tensor(classify.pixels(photo)).permute(2, 0, 1)[None]).logits.argmax().item()
    assert printed == f"{photo}: {model.config.id2label[best]}\n"


def test_a_decoder_whose_entry_points_share_a_cache(tmp_path):
    model, prompt = shared_cache.load(), "In 1953, they'd  climbed it: the tallest mountain is"
    library = symtrace.compile(shared_cache.export(model), tmp_path / "a.so", "--drop-guard=all")
    compiled = symtrace.load(library)
    tokenizer = transformers.AutoTokenizer.from_pretrained(shared_cache.NAME)
    ids = tokenizer(prompt, return_tensors="pt").input_ids
    tokens = model.generate(ids, do_sample=False, max_new_tokens=50, eos_token_id=None)
    scores = compiled(ids)
    for position in range(ids.shape[1], tokens.shape[1]):
        assert scores.argmax() == tokens[0, position]
        scores = compiled.entry("decode")(tokens[:, position, None], position)

    cache = sum(
        buffer.nbytes for name, buffer in shared_cache.Step(model).named_buffers(recurse=False)
    )
    weights = sum(parameter.nbytes for parameter in model.parameters())
    assert compiled.manifest["weight_bytes"] < 1.01 * weights + cache
    # There is no room for a copy of even one layer's keys: the workspace does not grow to hold it.
    needs = [compiled.entry("decode").query(ids[:, :1], at).workspace_bytes for at in (1, 1023)]
    assert needs[1] - needs[0] < cache / 60 / 4


class FirstOutput(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, *arguments):
        return self.model(*arguments, return_dict=False)[0]


def traced(folder, model, *example):
    with torch.no_grad():
        torch.jit.trace(model, example).save(folder / "model.pt")
    return folder / "model.pt"


def test_traced_resnet(tmp_path):
    model = FirstOutput(resnet.load()).eval()
    compiled = compile_file(traced(tmp_path, model, torch.randn(1, 3, 224, 224)))
    for shape in [(1, 3, 224, 224), (3, 3, 160, 97)]:
        assert_matches_eager(compiled, model, torch.randn(shape))


@pytest.mark.parametrize("named", [False, True])
def test_traced_bert(tmp_path, named):
    class Encoder(FirstOutput):
        def forward(self, ids, mask):
            return super().forward(ids, mask)

    model = Encoder(transformers.AutoModel.from_pretrained("google-bert/bert-base-uncased")).eval()
    source = traced(tmp_path, model, *padded_text(2, 8, 30522).values())
    compiled = compile_file(source, *inputs("ids: i64[b, n]", "mask: i64[b, n]") * named)
    for size in [(2, 8), (1, 1), (3, 77)]:
        assert_matches_eager(compiled, model, *padded_text(*size, 30522).values())


def test_ten_variants_hold_the_weights_once(tmp_path):
    model, source = minilm.load(), tmp_path / "minilm.pt2"
    torch.export.save(minilm.export(model), source)
    compile_file(source)
    alone = source.with_suffix(".so").stat().st_size
    lengths = [8, 16, 24, 32, 48, 64, 96, 128, 256, 512]
    compiled = compile_file(source, *(f"--specialize=seq={length}" for length in lengths))
    assert source.with_suffix(".so").stat().st_size < 1.05 * alone
    for length in [*lengths, 77]:
        assert_matches_eager(compiled, model, **padded_text(1, length, 30522))
    assert compiled.variant_hits == [1] * 11


def words(batch, length):
    return torch.randint(1000, 5000, (batch, length))


ANY = torch.export.Dim.DYNAMIC
TEXT = {0: ANY, 1: ANY}

# Name: the class, its inputs for some sizes, which of their dimensions vary, and three sizes.
ARCHITECTURES = {
    "google-bert/bert-base-uncased": (
        "AutoModel",
        lambda b, n: padded_text(b, n, 30522),
        [TEXT, TEXT],
        [(2, 9), (1, 1), (3, 130)],
    ),
    "openai-community/gpt2": (
        "AutoModelForCausalLM",
        lambda b, n: {"input_ids": words(b, n), "use_cache": False},
        [TEXT, None],
        [(2, 9), (1, 2), (3, 70)],
    ),
    "google-t5/t5-small": (
        "AutoModelForSeq2SeqLM",
        lambda b, n, m: {
            "input_ids": words(b, n),
            "decoder_input_ids": words(b, m),
            "use_cache": False,
        },
        [TEXT, TEXT, None],
        [(2, 9, 5), (1, 3, 2), (3, 70, 33)],
    ),
    "openai/whisper-tiny": (
        "AutoModelForSpeechSeq2Seq",
        lambda b, n: {
            "input_features": torch.randn(b, 80, 3000) / 2,
            "decoder_input_ids": words(b, n),
            "use_cache": False,
        },
        [{0: ANY}, TEXT, None],
        [(2, 9), (1, 2), (3, 20)],
    ),
    "facebook/wav2vec2-base-960h": (
        "AutoModelForCTC",
        lambda b, n: {"input_values": torch.randn(b, n)},
        [TEXT],
        [(2, 8000), (1, 16000), (3, 5001)],
    ),
    "google/vit-base-patch16-224": (
        "AutoModelForImageClassification",
        lambda b: {"pixel_values": torch.randn(b, 3, 224, 224)},
        [{0: ANY}],
        [(2,), (1,), (3,)],
    ),
    "facebook/detr-resnet-50": (
        "AutoModelForObjectDetection",
        lambda b, h, w: {"pixel_values": torch.rand(b, 3, h, w)},
        [{0: ANY, 2: ANY, 3: ANY}],
        [(2, 160, 192), (1, 224, 128), (3, 131, 250)],
    ),
}


def load_detr(name):
    """Its backbone is timm's ResNet-50, which needs torchvision. This is transformers' own."""
    config = transformers.AutoConfig.from_pretrained(name)
    config.backbone_config = transformers.ResNetConfig(out_features=["stage4"])
    model, report = transformers.DetrForObjectDetection.from_pretrained(
        name, config=config, output_loading_info=True
    )
    assert all("backbone" in key for key in report["missing_keys"])
    backbone = {}
    for key, tensor in load_file(hf_hub_download(name, "model.safetensors")).items():
        if (key := key.partition("conv_encoder.model.")[2]) and "num_batches" not in key:
            key = re.sub(r"^layer(\d)", lambda m: f"encoder.stages.{int(m[1]) - 1}.layers", key)
            key = re.sub(r"\.(conv|bn)(\d)", lambda m: f".layer.{int(m[2]) - 1}.{m[1]}", key)
            key = re.sub(r"^(conv|bn)1", r"embedder.embedder.\1", key)
            key = key.replace("downsample.0", "shortcut.conv").replace(
                "downsample.1", "shortcut.bn"
            )
            backbone[key.replace(".conv.", ".convolution.").replace(".bn.", ".normalization.")] = (
                tensor
            )
    model.model.backbone.model.load_state_dict(backbone)
    return model


def assert_whisper_matches(compiled, model, **call):
    """A few of its encoder's states are so ill-conditioned that eager in f32 misses the tolerance
    against itself in f64. So those must be, on average, as near to f64 as eager's are."""
    with torch.no_grad():
        actual, expected = compiled(**call), model(**call)
        exact = copy.deepcopy(model.model.encoder).double()(call["input_features"].double())[0]
    assert_same(actual.logits, expected.logits)
    ours, eager = (
        (each.encoder_last_hidden_state - exact).abs().mean() for each in (actual, expected)
    )
    assert ours <= eager


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_architecture(tmp_path, name):
    kind, make, dynamic, sizes = ARCHITECTURES[name]
    model = (load_detr if "detr" in name else getattr(transformers, kind).from_pretrained)(
        name
    ).eval()
    example = make(*sizes[0])
    source = export(tmp_path, model, (), dict(zip(example, dynamic, strict=True)), example)
    compiled = compile_file(source, "--executors=cpu")
    for size in sizes:
        (assert_whisper_matches if "whisper" in name else assert_matches_eager)(
            compiled, model, **make(*size)
        )
