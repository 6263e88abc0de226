"""Models that differ from BERT and ViT in which token or patch they read, or in what they hear."""

import numpy as np
import pytest
import torch
import transformers as hf

import symtrace
from support import originals, tiny_models
from support.tiny_models import TEXTS, picture
from symtrace._export.command import export_model, recipe_for
from symtrace._export.source import Source
from symtrace._pretrained.encoders import Embedder

ENDED = ["storm", "the old radio</s>", "the ferry</s> left<pad>", ("an hour", "before the storm")]
ENDED += [("an hour", "")]


@pytest.mark.parametrize("name", ["gpt2", "falcon", "bart", "t5"])
def test_a_classifier_reads_the_token_that_it_reads_alone(tiny, name):
    source, folder = tiny(f"{name} classifier")
    model = symtrace.pretrained(folder)
    originals.assert_labels(model, hf.pipeline("text-classification", str(source)), ENDED)
    assert model.description["text"]["pads"]
    assert len(model.library.entries) <= 2  # each export holds all the weights


def test_a_decoder_that_reranks(tiny):
    from sentence_transformers import CrossEncoder

    source, folder = tiny("llama reranker")
    wanted = [CrossEncoder(str(source)).predict([("ferry", each)])[0] for each in ENDED[:3]]
    assert symtrace.pretrained(folder).rank("ferry", ENDED[:3]) == pytest.approx(wanted, abs=1e-4)


def test_a_text_of_no_tokens_is_not_scored(tiny):
    with pytest.raises(symtrace.InputError, match="input 1 has no tokens"):
        symtrace.pretrained(tiny("gpt2 classifier")[1]).classify(["storm", ""])


def test_a_model_that_hears_its_padding_gets_none(tiny):
    source, folder = tiny("convbert")
    pipeline = hf.pipeline("text-classification", str(source))
    originals.assert_labels(symtrace.pretrained(folder), pipeline, [*TEXTS, "radio"])


def test_classes_of_one_name_keep_their_own_probabilities(tiny):
    source, folder = tiny("convbert")
    found = symtrace.pretrained(folder).classify("storm")
    ranked = hf.pipeline("text-classification", str(source))("storm", top_k=None)
    assert list(found.values()) == pytest.approx([each["score"] for each in ranked], abs=1e-4)
    assert set(found) in ({"crane", "crow", f"crane ({second})"} for second in (0, 2))


def test_a_model_with_no_class_token_gives_the_mean_of_its_patches(tmp_path):
    model = hf.IJepaModel(hf.IJepaConfig(**tiny_models.LAYERS, image_size=16, patch_size=8))
    processor = hf.ViTImageProcessorPil(size={"height": 16, "width": 16})
    for part in (model, processor):
        part.save_pretrained(tmp_path / "source")
    export_model(str(tmp_path / "source"), str(tmp_path / "out"))
    with torch.no_grad():
        patches = model(**processor(picture(30, 20), return_tensors="pt")).last_hidden_state[0]
    found = symtrace.pretrained(tmp_path / "out").encode(picture(30, 20))
    assert found == pytest.approx(patches.mean(0).numpy(), abs=1e-4)


@pytest.mark.parametrize("prompt", ["the storm</s>", "the storm<pad>", "<s>", "the storm "])
def test_a_prompt_is_left_out_of_the_pooling_as_the_original_does(tiny, prompt):
    source, folder = tiny("bare sentences")
    originals.assert_embeddings(symtrace.pretrained(folder), source, TEXTS[:2], prompt=prompt)


def test_weights_by_position_count_a_prompt_that_is_left_out(tiny, tmp_path):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    plain = modules.Transformer(str(tiny("sentences")[0] / "plain"))
    pooling = modules.Pooling(32, "weightedmean", include_prompt=False)
    SentenceTransformer(modules=[plain, pooling]).save(str(tmp_path), create_model_card=False)
    export_model(str(tmp_path), str(tmp_path / "out"))
    wanted = SentenceTransformer(str(tmp_path)).encode("storm", prompt="the query: ")
    found = symtrace.pretrained(tmp_path / "out").encode("storm", prompt="the query: ")
    np.testing.assert_allclose(found, wanted, atol=1e-4)


def save_decoder(folder, kind, **settings):
    tokenizer = tiny_models.byte_pairs()
    sizes = tiny_models.LAYERS | {"vocab_size": len(tokenizer), "num_key_value_heads": 1}
    config = hf.AutoConfig.for_model(kind, **sizes | settings, pad_token_id=1)
    for part in (hf.AutoModelForCausalLM.from_config(config), tokenizer):
        part.save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize("is_tuned", [False, True])
def test_a_decoder_that_hears_only_long_padding_gets_none(tmp_path, is_tuned):
    plain = {"moe_layers": [], "intermediate_size_mlp": 32, "head_dim": 16, "num_hidden_layers": 4}
    source = save_decoder(tmp_path, "llama4_text", **plain, attn_temperature_tuning=is_tuned)
    with torch.no_grad():
        recipe = recipe_for(Source(source), "generation")
    settings = recipe.description["generation"]
    assert ("paged" in settings) != is_tuned  # the flat step has no padding at all
    assert not settings.get("pads")


def test_rotations_that_change_are_refused_with_a_dense_cache(tmp_path):
    rotation = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}
    source = save_decoder(tmp_path, "falcon", rope_parameters=rotation)
    with pytest.raises(symtrace.CompileError, match="with rotations that change with the length"):
        export_model(source, str(tmp_path / "out"), quiet=True)


def test_a_lossy_export_finds_a_fault_within_its_own_bounds(tiny, tmp_path, monkeypatch):
    encode = Embedder.encode
    monkeypatch.setattr(Embedder, "encode", lambda *args, **more: encode(*args, **more) * 1.02)
    with pytest.raises(symtrace.CompileError, match=r"error may be at most 0\.001"):
        export_model(str(tiny("sentences")[0]), str(tmp_path / "out"), flags=["--weights=int8"])
