"""Every weight of a checkpoint is used, or its export is refused."""

import json
import shutil

import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file

import symtrace
from support import originals, tiny_models
from support.tiny_models import LAYERS, picture
from symtrace._export.command import export_model, recipe_for
from symtrace._export.source import Source


def with_weights(change):
    def alter(folder):
        path = folder / "model.safetensors"
        save_file(change(load_file(path)), path, {"format": "pt"})

    return alter


def with_settings(**settings):
    def alter(folder):
        path = folder / "config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | settings))

    return alter


def another_layer(weights):
    layer = {name: value for name, value in weights.items() if ".0." in name}
    return weights | {name.replace(".0.", ".7."): value.clone() for name, value in layer.items()}


FAULTS = {
    "lacking": (with_weights(lambda w: {k: v for k, v in w.items() if ".0." not in k}), "lacks"),
    "renamed": (
        with_weights(lambda w: {k.replace(".0.", ".first."): v for k, v in w.items()}),
        r"lacks .* it has .*first.* instead",
    ),
    "another layer": (with_weights(another_layer), r"does not use: \S*\.7\."),
    "a projection": (
        with_weights(lambda w: w | {"linear.weight": torch.ones(4, 32)}),
        "does not use: linear.weight",
    ),
}


def refusal(folder, task=None):
    with pytest.raises(symtrace.CompileError) as caught:
        export_model(str(folder), str(folder.parent / "out"), task)
    assert caught.value.status == 3
    return caught


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", ["sentences", "reranker", "tagger", "llama", "whisper", "vit"])
def test_a_checkpoint_that_does_not_fit_is_refused(tmp_path, name, fault):
    alter, message = FAULTS[fault]
    alter(folder := tiny_models.save(name, tmp_path / "source"))
    refusal(folder).match(message)


@pytest.mark.parametrize("name", ["tagger", "sentences"])
def test_a_weight_of_another_shape_is_named(tmp_path, name):
    with_settings(intermediate_size=40)(folder := tiny_models.save(name, tmp_path / "source"))
    refusal(folder).match(r"intermediate.dense.bias .* has the shape \[48\], but .* \[40\]")


def test_an_adapter_without_a_base_model_is_refused(tmp_path):
    (tmp_path / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    with pytest.raises(symtrace.Error, match="has no base_model_name_or_path"):
        export_model(str(tmp_path), str(tmp_path / "out"))


def test_what_only_another_task_or_training_reads_is_left_out(tmp_path):
    for part in tiny_models.bert(hf.BertForPreTraining):
        part.save_pretrained(tmp_path)
    with_settings(architectures=["BertForMaskedLM"])(tmp_path)
    with_weights(lambda w: w | {"bert.embeddings.position_ids": torch.arange(64)[None]})(tmp_path)
    for task in ("masked-words", "embedding"):
        with torch.no_grad():
            recipe_for(source := Source(str(tmp_path)), task)
        assert source.notes() == ["left out, as the head of another task: cls"]


def clip(folder, kind):
    vision = hf.CLIPVisionConfig(**LAYERS, image_size=16, patch_size=8, projection_dim=12)
    words = hf.CLIPTextConfig(**LAYERS, vocab_size=200, bos_token_id=2, eos_token_id=3)
    both = hf.CLIPConfig(text_config=words.to_dict(), vision_config=vision.to_dict())
    model = kind(
        vision if "Vision" in kind.__name__ else words if "Text" in kind.__name__ else both
    )
    processor = hf.CLIPImageProcessorPil(size={"shortest_edge": 16}, crop_size=16)
    for part in (model, processor, tiny_models.word_pieces()):
        part.save_pretrained(folder)
    return model.eval()


def test_the_projection_of_clip_is_used(tmp_path):
    model, images = clip(tmp_path / "source", hf.CLIPVisionModelWithProjection), [picture(40, 30)]
    export_model(str(tmp_path / "source"), str(tmp_path / "out"))
    values = originals.image_processor(tmp_path / "source")(images, return_tensors="pt")
    wanted = model(**values).image_embeds.detach().numpy()
    assert symtrace.pretrained(tmp_path / "out").encode(images) == pytest.approx(wanted, abs=1e-4)


@pytest.mark.parametrize(
    ("kind", "task", "message"),
    [
        (hf.CLIPModel, "image-features", "reads both text and images"),
        (hf.CLIPModel, "embedding", "reads both text and images"),
        (hf.CLIPTextModelWithProjection, "embedding", "does not use: text_projection.weight"),
    ],
)
def test_a_clip_that_would_lose_weights_is_refused(tmp_path, kind, task, message):
    clip(tmp_path / "source", kind)
    refusal(tmp_path / "source", task).match(message)


def test_damaged_weights_of_a_folder_do_not_run(tiny, tmp_path):
    folder = shutil.copytree(tiny("classifier")[1], tmp_path / "copy")
    table = load_file(tiny("classifier")[0] / "model.safetensors")
    row = table["bert.embeddings.word_embeddings.weight"][9].numpy().tobytes()
    library = (folder / "model.so").read_bytes()
    assert library.count(row) == 1
    (folder / "model.so").write_bytes(library.replace(row, bytes(len(row))))
    with pytest.raises(symtrace.Error, match="checksum"):
        symtrace.pretrained(folder)
    assert len(symtrace.pretrained(folder, check=False).classify("storm")) == 3
