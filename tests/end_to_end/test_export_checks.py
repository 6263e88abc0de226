"""Each check of `symtrace export` passes on a sound folder, and fails on a planted fault."""

import types

import numpy as np
import pytest
import torch

import symtrace
from support import folders, tiny_models
from symtrace._export import building, heads, text
from symtrace._export.command import export_model, recipe_for
from symtrace._export.recipe import Check, Unsupported
from symtrace._export.source import Source
from symtrace._export.verdict import Disagreement, verify


def shifted(result):
    if isinstance(result, list):
        return list(map(shifted, result))
    if not isinstance(result, dict):
        return result / 2 if result.ndim == 1 else np.roll(result, 1, -1)
    if "probability" in result:
        return result | {"probability": result["probability"] / 2}
    return dict(zip(result, np.roll(list(result.values()), 1), strict=True))


def with_shifted_results(folder, _):
    model = symtrace.pretrained(folder)
    for name in {*model.methods, "_probabilities", "_queries"} & set(dir(model)):
        call = getattr(model, name)
        setattr(model, name, lambda *args, call=call, **more: shifted(call(*args, **more)))
    return model


def with_the_wrong_end_kept(folder, place):
    return symtrace.pretrained(
        folders.changed(folder, place, lambda about: about["text"].update(truncation_side="left"))
    )


@pytest.mark.filterwarnings("ignore:only 64 tokens")  # one check is of a text that is cut
@pytest.mark.parametrize(
    "name", ["sentences", "reranker", "classifier", "tagger", "masked", "resnet", "vit", "detr"]
)
def test_each_check_of_a_task_can_fail(tiny, tmp_path, name):
    source, folder = Source(str(tiny(name)[0])), tiny(name)[1]
    sound = symtrace.pretrained(folder)
    with torch.no_grad():
        checks = recipe_for(source, source.task()).checks
        assert list(verify(checks, sound, print)) == list(sound.description["checked"])
        for check in checks:
            spoil = with_the_wrong_end_kept if "kept" in check.label else with_shifted_results
            faulty = spoil(folder, tmp_path)
            with pytest.raises(Disagreement, match=f"differ on {check.label}"):
                verify([check], faulty, print)


def judge(is_lossy, *pairs, are_logits=True):
    model = types.SimpleNamespace(library=types.SimpleNamespace(manifest={"lossy": is_lossy}))
    checks = [
        Check(str(at), lambda _, pair=pair: pair, are_logits) for at, pair in enumerate(pairs)
    ]
    return verify(checks, model, print)


RANDOM = np.random.default_rng(0)
LOGITS = RANDOM.normal(-100, 3, (12, 500))  # as GPT-2's, with a large common part
NOISE = RANDOM.normal(0, 1, LOGITS.shape)
FLAT = RANDOM.normal(-100, 0.1, LOGITS.shape)
LED = np.tile([2.0, 0.9, 0, 0, 0, *[-30] * 99], (12, 1))
MISLED = LED[:, [1, 0, *range(2, 104)]]  # another best class, and most of the probability stays


@pytest.mark.parametrize(
    ("is_lossy", "are_logits", "wanted", "near", "far", "message"),
    [
        (False, False, NOISE, NOISE * 1.0001, NOISE * 1.002, "the error may be at most 0.001"),
        (False, False, NOISE, NOISE, NOISE[:, 1:], "the error may be"),
        (False, False, NOISE, NOISE, NOISE * np.nan, "the error may be"),
        (False, True, LOGITS, LOGITS + NOISE / 1000, LOGITS + NOISE / 20, "the KL may be at most"),
        (True, False, NOISE, NOISE + NOISE[::-1] / 4, NOISE + NOISE[::-1], "the cosine must be"),
        (True, False, NOISE, NOISE * 1.1, NOISE * 2, "the error may be"),
        (True, True, LOGITS, LOGITS + NOISE / 2, LOGITS[:, ::-1], "the KL may be at most 1;"),
        (True, True, LOGITS, LOGITS + NOISE / 2, LOGITS * np.nan, "differ"),
        (True, True, FLAT, FLAT + NOISE / 50, FLAT[:, ::-1], r"the KL may be at most 0\.00"),
        (True, True, LED, LED * 0.9, MISLED, "agreement must be"),
    ],
)
def test_each_bound_can_fail(is_lossy, are_logits, wanted, near, far, message):
    judge(is_lossy, (near, wanted), are_logits=are_logits)
    with pytest.raises(Disagreement, match=message):
        judge(is_lossy, (far, wanted), are_logits=are_logits)


def test_an_original_that_draws_random_numbers_is_refused():
    model = types.SimpleNamespace(library=types.SimpleNamespace(manifest={}))
    with pytest.raises(Unsupported, match="another result at each call on noise"):
        verify([Check("noise", lambda _: (NOISE[0], RANDOM.normal(size=500)))], model, print)


def test_one_near_tie_does_not_fail_a_lossy_build():
    sure = np.array([[4.0, 0], [0, 3], [5, 0]])
    judge(True, ([[0, 0.3]], [[0.8, 0]]), (sure * 0.9, sure))


def test_a_shuffled_vocabulary_fails_a_lossy_export(tiny, tmp_path, monkeypatch):
    def shuffled(*args, **options):
        model = load(*args, **options)
        head = model.get_output_embeddings()
        head.weight = torch.nn.Parameter(head.weight[torch.randperm(len(head.weight))])
        return model

    source, load = str(tiny("masked")[0]), Source.model
    export_model(source, str(tmp_path / "sound"), flags=["--weights=int8"])
    monkeypatch.setattr(Source, "model", shuffled)
    monkeypatch.setattr(building._Build, "check_exactly", lambda *_: None)  # or that would find it
    with pytest.raises(Disagreement, match="where the KL may be at most"):
        export_model(source, str(tmp_path / "shuffled"), flags=["--weights=int8"])
    assert not (tmp_path / "shuffled").exists()


def test_the_reference_is_not_the_instance_that_was_exported(tiny, tmp_path, monkeypatch):
    def spoil(model):
        model.classifier.bias[0] += 1
        return 0

    source = tiny("classifier")[0]
    monkeypatch.setattr(heads, "adapt_to_padding", spoil)
    with pytest.raises(Disagreement):
        export_model(str(source), str(tmp_path / "out"))


def test_the_reference_gets_no_padding(tmp_path, monkeypatch):
    source = tiny_models.save("convbert", tmp_path / "source")
    monkeypatch.setattr(text, "hears_padding", lambda *_: False)
    with pytest.raises(Disagreement, match="differ on a padded batch"):
        export_model(str(source), str(tmp_path / "out"))
