"""Decoders with recurrent states, with rotations that change, and with ALiBi."""

import random

import numpy as np
import pytest
import torch
import transformers as hf

import symtrace
from support import originals
from support.tiny_models import PROSE, TEXTS
from symtrace._export.command import export_model

STATEFUL = ["mamba", "mamba2", "lfm2", "gated delta"]


def tokens(count, seed=0):
    return random.Random(seed).choices(range(3, 250), k=count)


def scores_of(source, ids):
    with torch.no_grad():
        model = hf.AutoModelForCausalLM.from_pretrained(source)
        return model(torch.tensor([ids]), use_cache=False).logits[0].numpy()


@pytest.mark.parametrize("name", [*STATEFUL, "alibi", "mpt"])
def test_it_writes_what_the_original_does(tiny, name):
    source, folder = tiny(name)
    model = symtrace.pretrained(folder)
    originals.assert_greedy(model, source, [TEXTS[0], "a", TEXTS[3], PROSE], 20)
    ids = tokens(min(700, model.description["generation"]["context"] or 700))
    np.testing.assert_allclose(model.logits(ids), scores_of(source, ids), atol=2e-3)


def test_max_seq_len_is_the_context(tiny):
    with pytest.raises(symtrace.InputError, match="got 91 tokens, expected at most 90"):
        symtrace.pretrained(tiny("mpt")[1]).generate(tokens(91), 1)


@pytest.mark.parametrize("name", STATEFUL)
def test_a_state_is_reused_and_changes_no_score(tiny, name):
    folder, system = tiny(name)[1], tokens(150)
    model = symtrace.pretrained(folder)

    def cached_of(prompt):
        options = {"logprobs": 0, "logit_bias": {2: -100}}
        made, afresh = (
            at.generate(prompt, 6, **options) for at in (model, symtrace.pretrained(folder))
        )
        assert made.logprobs == afresh.logprobs
        return made.cached_tokens, prompt + made.tokens

    cached, turn = cached_of(system + tokens(30, 1))
    assert cached == 0
    assert cached_of(turn + tokens(5, 2))[0] == len(turn) - 1
    assert cached_of(system + tokens(30, 1))[0] == 172
    cached_of(system + tokens(30, 3))  # it finds where the texts part
    assert cached_of(system + tokens(30, 4))[0] == 150


@pytest.mark.parametrize("name", ["mamba", "gated delta"])
def test_states_in_batches_and_beams_and_a_small_cache(tiny, name):
    source, folder = tiny(name)
    model, prompts = symtrace.pretrained(folder), [tokens(3 + 37 * at, at) for at in range(9)]
    alone = [symtrace.pretrained(folder).generate(one, 9, logprobs=0).logprobs for one in prompts]
    for each in (model, symtrace.pretrained(folder, cache_bytes=120_000)):
        assert [made.logprobs for made in each.generate(prompts, 9, logprobs=0)] == alone
    original = hf.AutoModelForCausalLM.from_pretrained(source)
    wanted = original.generate(
        torch.tensor(prompts[1:2]), max_new_tokens=9, num_beams=3, use_cache=False
    )
    assert model.generate(prompts[1], 9, num_beams=3, tokens=True) == wanted[0, 40:].tolist()
    with pytest.raises(symtrace.InputError, match="bytes of cache, and cache_bytes is 2000"):
        symtrace.pretrained(folder, cache_bytes=2000).generate("a", 2)


def test_a_model_with_states_is_calibrated(tiny, tmp_path):
    source, folder = tiny("gated delta")
    export_model(str(source), str(tmp_path), flags=["--weights=int8"])
    found, wanted = (symtrace.pretrained(each).logits(tokens(80)) for each in (tmp_path, folder))
    assert 0 < np.linalg.norm(found - wanted) < 0.1 * np.linalg.norm(wanted)


def test_a_classifier_with_states(tiny):
    source, folder = tiny("jamba classifier")
    pipeline = hf.pipeline("text-classification", str(source), device="cpu")
    originals.assert_labels(symtrace.pretrained(folder), pipeline, [TEXTS[0], "a", PROSE * 3])


def test_dynamic_rotations_follow_the_prompt_and_then_each_token(tiny):
    source, folder = tiny("dynamic rope")
    model = symtrace.pretrained(folder)
    for length in (30, 40, 41, 600, 100, 30):  # each is a prefix of the longer ones
        original = hf.AutoModelForCausalLM.from_pretrained(source)
        wanted = original.generate(torch.tensor([tokens(length)]), max_new_tokens=20)[0, length:]
        assert model.generate(tokens(length), 20, tokens=True) == wanted.tolist()


def test_a_text_that_outgrows_the_short_rotations_is_read_again(tiny):
    source, folder = tiny("long rope")
    model, original = symtrace.pretrained(folder), hf.AutoModelForCausalLM.from_pretrained(source)
    for length in (30, 40, 41, 100, 30):
        wanted = original.generate(
            torch.tensor([tokens(length)]), max_new_tokens=20, use_cache=False
        )
        assert model.generate(tokens(length), 20, tokens=True) == wanted[0, length:].tolist()
