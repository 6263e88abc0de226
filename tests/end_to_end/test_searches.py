"""Rules, cut-offs and beams under seeded settings, against the original's own `generate`."""

import random

import numpy as np
import pytest
import torch
import transformers as hf

import symtrace
from support.variants import copy_of
from symtrace._export import generation_config
from symtrace._export.recipe import Unsupported

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:transformers")

KINDS = {"llama": hf.AutoModelForCausalLM, "t5": hf.AutoModelForSeq2SeqLM}
PROMPTS = ["the", "Marta played the old radio", "an hour, an hour before the storm"]
TOKENS = range(3, 250)


def some(choices, dice, share):
    return {name: dice.choice(each) for name, each in choices.items() if dice.random() < share}


def rules(dice):
    ends = dice.sample(TOKENS, dice.choice([1, 1, 3, 12]))
    # Without a push, a random model never ends.
    bias = [[[end], dice.uniform(1, 4)] for end in ends[:3]]
    choices = {
        "repetition_penalty": [0.7, 1.3, 4.0],
        "encoder_repetition_penalty": [0.6, 2.0],
        "no_repeat_ngram_size": [1, 2, 3],
        "encoder_no_repeat_ngram_size": [1, 2],
        "bad_words_ids": [[dice.sample(TOKENS, size) for size in [1, 2] * 30]],
        "min_length": [5, 12],
        "min_new_tokens": [0, 4],
        "forced_bos_token_id": [251],
        "forced_eos_token_id": [ends[0]],
        "suppress_tokens": [sorted({*dice.sample(TOKENS, 40)} - {*ends})],
        "begin_suppress_tokens": [dice.sample(TOKENS, 100)],
        "renormalize_logits": [True],
    }
    fields = some(choices, dice, 0.25)
    # transformers makes NaN of an end that is both banned and hastened.
    if not any(
        word in name for name in fields for word in ("min_", "ngram", "begin", "bad", "for")
    ):
        fields |= some({"exponential_decay_length_penalty": [[2, 1.1]]}, dice, 0.5)
    return fields | {"eos_token_id": ends, "sequence_bias": bias, "max_new_tokens": 12}


def pair(tiny, place, name, fields):
    """The original with these fields in its generation_config.json, and a folder of that."""
    original = KINDS[name].from_pretrained(tiny(name)[0])
    original.generation_config.update(**fields)
    folder = copy_of(tiny(name), place, **generation_config.settings_of(original))
    return original, hf.AutoTokenizer.from_pretrained(tiny(name)[0]), symtrace.pretrained(folder)


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("seed", range(30))
def test_beams(tiny, tmp_path, name, seed):
    dice = random.Random(f"{name} {seed}")
    beams = dice.choice([1, 2, 2, 3, 4, 7])
    fields = rules(dice) | {"num_beams": beams, "num_return_sequences": dice.randint(1, beams)}
    if beams > 1:
        fields["length_penalty"] = dice.choice([1.0, 1.0, 0.0, 0.6, 2.0, -0.5])
        fields["early_stopping"] = dice.choice([False, True, "never"])
        fields |= some({"stop_strings": [["e", "a", "or"]]}, dice, 0.2)
    original, tokenizer, ours = pair(tiny, tmp_path, name, fields)
    for prompt, found in zip(PROMPTS, ours.generate(PROMPTS, tokens=True), strict=True):
        given = tokenizer(prompt, return_tensors="pt")
        made = original.generate(**given, tokenizer=tokenizer, return_dict_in_generate=True)
        wanted = made.sequences[:, 1 if name == "t5" else given.input_ids.numel() :].tolist()
        if beams > 1:
            lengths = (made.beam_indices >= 0).sum(1)
            wanted = [row[:length] for row, length in zip(wanted, lengths, strict=True)]
        assert found == (wanted if len(wanted) > 1 else wanted[0]), fields


@pytest.mark.parametrize("seed", range(40))
def test_cut_offs(tiny, tmp_path, seed):
    """Each line that the original scores is given its logits, and must get the same scores."""
    dice = random.Random(seed)
    choices = {
        "temperature": [0.3, 0.8, 2.5],
        "top_p": [0.05, 0.6, 0.95],
        "min_p": [0.02, 0.9],
        "typical_p": [0.01, 0.3, 0.9],
        "epsilon_cutoff": [0.004, 0.5],
        "eta_cutoff": [0.002, 0.3],
    }
    fields = rules(dice) | some(choices, dice, 0.35) | some({"top_h": [0.3, 0.8]}, dice, 0.15)
    fields |= {"do_sample": True, "top_k": dice.choice([0, 0, 1, 7, 50, 999])}
    fields["num_beams"] = beams = dice.choice([1, 1, 2])
    original, tokenizer, ours = pair(tiny, tmp_path, "llama", fields)
    given = tokenizer(PROMPTS[1], return_tensors="pt")
    torch.manual_seed(seed)
    outputs = dict.fromkeys(["output_logits", "output_scores", "return_dict_in_generate"], True)
    made, start = original.generate(**given, **outputs), given.input_ids.numel()
    found = {}

    def step_of(line):
        """Drawn beams go their own way after the first token."""
        step = len(line) // 4 - start
        return step if beams == 1 or step == 0 else None

    def inspect(_, __, line, ___):
        return None if (step := step_of(line)) is None else made.logits[step][0].numpy().tobytes()

    def choose(_, __, line, scores):
        if (step := step_of(line)) is None:
            return None
        found[step] = torch.tensor(np.frombuffer(scores, np.float32))
        return int(made.sequences[0, start + step])

    ours.generate(PROMPTS[1], _hooks={"inspect": inspect, "choose": choose})
    assert len(found) == (len(made.scores) if beams == 1 else 1)
    for step, scores in found.items():
        wanted = made.scores[step][0]
        if beams == 1 and fields.get("renormalize_logits"):
            scores = scores.log_softmax(0)
        torch.testing.assert_close(scores, wanted, atol=2e-5, rtol=1e-5)


def test_groups_of_beams_are_refused(tiny):
    model = KINDS["llama"].from_pretrained(tiny("llama")[0])
    model.generation_config.num_beam_groups = 2
    assert generation_config.settings_of(model)["beams"]["num_beams"] == 1
    model.generation_config.num_beams = 4
    with pytest.raises(Unsupported, match="sets num_beam_groups"):
        generation_config.settings_of(model)


def test_an_infinite_bias_is_stored_as_json(tiny, tmp_path):
    [first] = symtrace.pretrained(tiny("llama")[1]).generate("the", 1, tokens=True)
    _, _, ours = pair(tiny, tmp_path, "llama", {"sequence_bias": [[[first], -np.inf]]})
    assert "Infinity" not in (tmp_path / "copy/symtrace.json").read_text()
    assert ours.generate("the", 1, tokens=True) != [first]
