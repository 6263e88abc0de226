"""The options of `generate`, and what it says of a text, against transformers."""

import collections

import numpy as np
import pytest
import torch
import transformers as hf

import symtrace
from support import originals
from support.tiny_models import PROSE
from support.variants import copy_of

PROMPTS = ["the", "Marta played the old radio", "東京 in winter"]


@pytest.fixture
def model(tiny):
    return symtrace.pretrained(tiny("llama")[1])


@pytest.fixture
def original(tiny):
    with torch.no_grad():
        yield hf.AutoModelForCausalLM.from_pretrained(tiny("llama")[0])


@pytest.mark.parametrize("name", ["llama", "t5"])
@pytest.mark.parametrize(
    "options",
    [
        {"num_beams": 3, "num_return_sequences": 3},
        {"num_beams": 4, "num_return_sequences": 2, "length_penalty": 0.0, "early_stopping": True},
        {"num_beams": 2, "num_return_sequences": 2, "early_stopping": "never"},
    ],
    ids=str,
)
def test_beams_of_the_caller(tiny, name, options):
    source, folder = tiny(name)
    wanted = [originals.generated(source, each, max_new_tokens=30, **options) for each in PROMPTS]
    assert symtrace.pretrained(folder).generate(PROMPTS, 30, tokens=True, **options) == wanted


@pytest.mark.parametrize("options", [{"temperature": 2.0, "seed": 3}, {"num_beams": 3}], ids=str)
def test_several_texts_in_a_stream(model, options):
    options = {"max_new_tokens": 9, "num_return_sequences": 2, **options}
    whole, texts = model.generate(PROMPTS, **options), collections.defaultdict(str)
    assert any(first != second for first, second in whole)
    for number, piece in model.generate(PROMPTS, stream=True, **options):
        texts[number] += piece
    assert [[texts[at, 0], texts[at, 1]] for at in range(3)] == whole
    alone = list(model.generate(PROMPTS[0], stream=True, **options))
    assert "".join(piece for sequence, piece in alone if sequence == 1) == whole[0][1]


@pytest.mark.parametrize("name", ["llama", "t5"])
def test_token_ids_as_a_prompt(tiny, name):
    model = symtrace.pretrained(tiny(name)[1])
    ids, wanted = model.tokenize(PROMPTS), model.generate(PROMPTS, 9)
    assert model.generate([ids[0], PROMPTS[1], tuple(ids[2])], 9) == wanted
    for convert in (list, np.array, torch.tensor):
        assert model.generate(convert(ids[1]), 9) == wanted[1]
    assert model.generate(np.array([ids[1]] * 2), 9) == wanted[1:2] * 2
    for bad in ([5, -1], [5, 9999], [5, 2**40], [5, 1.5], [True]):
        with pytest.raises(symtrace.InputError, match=rf"input 1: got (the token )?{bad[-1]}"):
            model.generate(["the", bad], 9)


def test_logits(tiny, model, original):
    ids = model.tokenize(" ".join([PROSE] * 33))
    for part in (ids, ids[:1], ids[:70]):
        wanted = original(torch.tensor([part])).logits[0].numpy()
        np.testing.assert_allclose(model.logits(part), wanted, atol=2e-4)
    assert model.logits([]).shape == (0, wanted.shape[1])
    for bad, message in [("the", "list of token ids"), ([9999], "9999"), ([1] * 701, "most 700")]:
        with pytest.raises(symtrace.InputError, match=message):
            model.logits(bad)
    with pytest.raises(symtrace.InputError, match="only a language model"):
        symtrace.pretrained(tiny("t5")[1]).logits([1])


@pytest.mark.parametrize(
    "options", [{}, {"temperature": 3.0, "seed": 0}, {"num_beams": 2}], ids=str
)
def test_logprobs_are_the_models_own(model, original, options):
    ids, made = model.tokenize(PROMPTS[1]), model.generate(PROMPTS[1], 12, logprobs=3, **options)
    rows = original(torch.tensor([ids + made.tokens])).logits[0, len(ids) - 1 : -1].log_softmax(1)
    assert [each.token for each in made.logprobs] == made.tokens
    for (token, logprob, top), row in zip(made.logprobs, rows, strict=True):
        assert logprob == pytest.approx(row[token].item(), abs=2e-4)
        assert list(top) == row.topk(3).indices.tolist()
        assert list(top.values()) == pytest.approx(row.topk(3).values.tolist(), abs=2e-4)
    bare = model.generate(PROMPTS[1], 12, logprobs=0, **options).logprobs
    assert [each.top for each in bare] == [{}] * len(made.tokens)


def test_the_penalties_and_biases_of_openai(tiny, model):
    start = len(model.tokenize(PROMPTS[1]))

    def penalize(ids, scores):
        counts = torch.bincount(ids[0, start:], minlength=scores.shape[1])
        return scores - 0.7 * counts + 3 * (counts > 0)

    shared = {"max_new_tokens": 40, "repetition_penalty": 1.0}
    theirs = {"logits_processor": [penalize], "sequence_bias": {(40,): 4.0, (2,): -100.0}}
    ours = {"presence_penalty": -3, "frequency_penalty": 0.7, "logit_bias": {40: 4, 2: -100}}
    [wanted] = originals.generated(tiny("llama")[0], PROMPTS[1], **shared, **theirs)
    assert model.generate(PROMPTS[1], tokens=True, **shared, **ours) == wanted
    assert model.generate(PROMPTS[1], tokens=True, **shared) != wanted


def test_details_say_why_a_text_ended(model):
    text, size = model.generate(PROMPTS[1], 8), len(model.tokenize(PROMPTS[1]))
    for reason, options in [
        ("length", {}),
        ("stop", {"stop": text[-2:]}),
        ("end", {"logit_bias": {2: 99}}),
    ]:
        made = model.generate(PROMPTS[1], 8, details=True, **options)
        assert (made.finish_reason, made.prompt_tokens, made.logprobs) == (reason, size, None)
        assert made.text == model.generate(PROMPTS[1], 8, **options)
        pieces = list(model.generate(PROMPTS[1], 8, details=True, stream=True, **options))
        assert [each.finish_reason for each in pieces] == [None] * len(made.tokens) + [reason]
        assert [token for each in pieces for token in each.tokens] == made.tokens


def test_nothing_to_write(model):
    assert model.generate([]) == [] == list(model.generate([], stream=True))
    assert model.generate(PROMPTS, 0) == [""] * 3
    assert model.generate("the", 0, num_beams=3, num_return_sequences=2) == [""] * 2


def test_a_special_token_stops_a_text(tiny, tmp_path):
    model = symtrace.pretrained(copy_of(tiny("llama"), tmp_path, end_ids=[]))
    made = model.generate("the", 9, logit_bias={2: 99}, stop="</s>", details=True)
    assert (made.tokens, made.text, made.finish_reason) == ([2], "", "stop")


def test_a_warning_points_at_the_caller(model):
    for ask in (model.generate, lambda *given, **more: list(model.generate(*given, **more))):
        with pytest.warns(UserWarning, match="top_p acts only with a temperature") as heard:
            ask("the", 3, top_p=0.5, stream=ask != model.generate)
        assert [each.filename for each in heard] == [__file__]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("max_new_tokens", -1), ("max_new_tokens", 2.0), ("seed", -1), ("batch_size", 0)),
        *(("temperature", -1), ("temperature", "hot"), ("temperature", float("nan"))),
        *(("top_p", 10**400), ("repetition_penalty", 0), ("presence_penalty", float("inf"))),
        *(("logit_bias", {"5": 1}), ("logit_bias", {9999: 1}), ("logit_bias", {5: float("nan")})),
        *(("logprobs", 9999), ("num_beams", 10**12), ("num_return_sequences", 2)),
        *(("early_stopping", "soon"), ("do_sample", "no"), ("timeout", 0), ("timestamps", True)),
        *(("stop", ["a" * 5000]), ("stop", 5), ("max_tokens", 5)),
    ],
    ids=lambda each: str(each)[:20],
)
def test_a_bad_option_is_refused_by_name(model, name, value):
    with pytest.raises(symtrace.InputError, match=name):
        model.generate("the", **{"max_new_tokens": 3, name: value})


def test_huge_numbers_are_taken(model):
    options = {"temperature": 1.0, "top_k": 10**30, "batch_size": 10**30, "timeout": 1e300}
    texts = {model.generate("the", 9, seed=seed, **options) for seed in (0, 2**64, 2**65, 2**65)}
    assert len(texts) == 3
    assert model.generate("the", 10**30, logit_bias={2: 99}, tokens=True) == [2]
