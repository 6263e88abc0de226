"""Each field of a generation_config.json is followed or refused, and the export checks that."""

import pytest
import torch
import transformers as hf

import symtrace
from support import originals
from support.compiled import run_tool
from support.variants import copy_of, edit, variant
from symtrace._export import generation_config
from symtrace._export.recipe import Unsupported
from symtrace._export.verdict import Disagreement
from symtrace._pretrained import chat

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:transformers")

PROMPTS = ["the", "Marta played the old radio", "an hour before the storm"]
KINDS = {"llama": hf.AutoModelForCausalLM, "t5": hf.AutoModelForSeq2SeqLM}
MANY = list(range(2, 60))  # as end tokens, they end a text soon


def original_tokens(name, source, **options):
    model = KINDS.get(name, hf.AutoModelForCausalLM).from_pretrained(source)
    tokenizer = hf.AutoTokenizer.from_pretrained(source)
    made = []
    for prompt in PROMPTS:
        given = tokenizer(prompt, return_tensors="pt")
        ids = model.generate(**given, tokenizer=tokenizer, **options)[0].tolist()
        made.append(ids[1 if name == "t5" else given.input_ids.numel() :])
    return made


def cases(*rows):
    return pytest.mark.parametrize(
        ("name", "fields"), rows, ids=["-".join([name, *fields]) for name, fields in rows]
    )


@cases(
    ("llama", {"max_length": 30, "max_new_tokens": None}),
    ("llama", {"max_length": 9, "max_new_tokens": 25}),
    ("t5", {"max_length": 12, "max_new_tokens": None}),
    ("llama", {"eos_token_id": None, "sequence_bias": [[[2], 30.0]]}),
    ("llama", {"eos_token_id": MANY, "min_length": 14}),
    ("llama", {"eos_token_id": MANY, "min_length": 40, "min_new_tokens": 2}),
    ("llama", {"exponential_decay_length_penalty": [3, 1.6]}),
    ("llama", {"forced_eos_token_id": 9, "forced_bos_token_id": 11}),
    ("llama", {"stop_strings": ["e", "the"]}),
    ("llama", {"sequence_bias": [[[40], 9.0], [[40, 41], 30.0]], "bad_words_ids": [[41, 40]]}),
    ("llama", {"suppress_tokens": [-1, *range(99)], "begin_suppress_tokens": [*range(99, 290)]}),
    ("llama", {"do_sample": True, "top_k": 1}),
    ("llama", {"do_sample": True, "top_p": 0.001}),
    ("llama", {"do_sample": True, "min_p": 1.0}),
    ("llama", {"do_sample": True, "temperature": 1e-5}),
    ("llama", {"do_sample": False, "temperature": 5.0, "top_k": 9}),
    ("llama", {"renormalize_logits": True, "remove_invalid_values": True, "use_cache": False}),
    ("llama", {"guidance_scale": 1.0, "token_healing": False, "a_field_of_its_author": 3}),
    ("llama", {"num_beams": 3, "length_penalty": 2.0}),
    ("llama", {"num_beams": 2, "stop_strings": ["e", "the"]}),
    ("t5", {"num_beams": 4, "length_penalty": 2.0, "early_stopping": True}),
    ("t5", {"encoder_repetition_penalty": 4.0}),
    ("t5", {"encoder_repetition_penalty": 9.0, "encoder_no_repeat_ngram_size": 1}),
)
def test_a_field_is_followed(tiny, tmp_path, name, fields):
    made = variant(tiny(name), tmp_path, **{"max_new_tokens": 24} | fields)
    assert made.open().generate(PROMPTS, tokens=True) == original_tokens(name, made.source)
    made.check()


@pytest.mark.parametrize("name", KINDS)
def test_a_model_that_sets_no_length_stops_where_the_original_does(tiny, name):
    source, folder = tiny(name)
    with pytest.warns(UserWarning, match="stops after 20 tokens.*give max_new_tokens"):
        found = symtrace.pretrained(folder).generate(PROMPTS, tokens=True)
    assert found == original_tokens(name, source)


def test_the_command_says_why_it_stops_or_refuses(tiny, tmp_path):
    older = copy_of(tiny("t5"), tmp_path, asks={"num_beams": "num_beams=2"})
    words = "symtrace", "run", older, "the"
    refused, done = run_tool(*words), run_tool(*words, "--num-beams=1")
    assert refused.returncode == 2 and "asks for num_beams=2" in refused.stderr
    assert done.stdout == symtrace.pretrained(tiny("t5")[1]).generate("the", 20) + "\n"
    assert done.stderr.startswith("symtrace: warning: text 0 stops after 20 tokens")


def test_a_prompt_that_fills_max_length_is_refused(tiny, tmp_path):
    model = variant(tiny("llama"), tmp_path, max_length=5).open()
    with pytest.raises(symtrace.InputError, match="5 tokens fills the max_length of 5"):
        model.generate("xxxxx", stream=True)
    assert len(model.generate("xxxxx", 2, tokens=True)) == 2


def test_stop_strings_that_transformers_cannot_find_still_export(tiny, tmp_path, monkeypatch):
    def fail(*_):
        raise ValueError("substring not found")

    monkeypatch.setattr(hf.StopStringCriteria, "__init__", fail)
    made = variant(tiny("llama"), tmp_path, stop_strings=list("abcdefghijklmnopqrstuvwxyz"))
    made.check()
    assert len(made.open().generate("the", 40)) < len(made.open().generate("the", 40, stop=[]))


def test_a_model_that_samples(tiny, tmp_path):
    made = variant(tiny("llama"), tmp_path, do_sample=True, temperature=9.0)
    model, greedy = made.open(), original_tokens("llama", tiny("llama")[0], max_new_tokens=8)
    assert model.generate(PROMPTS, 8, tokens=True, seed=0) != greedy
    assert model.generate(PROMPTS, 8, tokens=True, temperature=0) == greedy
    assert model.generate(PROMPTS, 8, tokens=True, do_sample=False) == greedy

    def first_tokens(**options):
        made = model.generate(["the"] * 400, 1, tokens=True, seed=0, batch_size=99, **options)
        return {token for [token] in made}

    assert 40 < len(first_tokens()) <= 50 < len(first_tokens(top_k=0))


def test_a_repetition_penalty_of_the_caller(tiny):
    source, folder = tiny("llama")
    found = symtrace.pretrained(folder).generate(PROMPTS, 20, tokens=True, repetition_penalty=0.3)
    assert found == original_tokens("llama", source, max_new_tokens=20, repetition_penalty=0.3)


@cases(
    ("llama", {"num_return_sequences": 3, "do_sample": True, "top_k": 1}),
    ("llama", {"num_return_sequences": 2, "num_beams": 3}),
    ("t5", {"num_return_sequences": 2, "num_beams": 2, "eos_token_id": MANY}),
)
def test_a_model_that_gives_several_texts(tiny, tmp_path, name, fields):
    made = variant(tiny(name), tmp_path, **fields)
    made.check()
    assert made.open().generate(PROMPTS, 9, tokens=True) == [
        originals.generated(made.source, prompt, max_new_tokens=9) for prompt in PROMPTS
    ]


@cases(
    ("llama", {"do_sample": True, "num_return_sequences": 3, "eos_token_id": MANY}),
    ("llama", {"do_sample": True, "num_beams": 3}),
    ("llama", {"prompt_lookup_num_tokens": 3}),
)
def test_the_check_follows_a_model_that_draws_or_drafts(tiny, tmp_path, name, fields):
    assert variant(tiny(name), tmp_path, **fields).check()


@pytest.mark.parametrize("field", ["num_beams", "num_return_sequences"])
def test_what_an_older_folder_lacks_must_be_waived(tiny, tmp_path, field):
    model = symtrace.pretrained(copy_of(tiny("t5"), tmp_path, asks={field: f"{field}=3"}))
    with pytest.raises(symtrace.InputError, match=f"asks for {field}=3.*give {field}=1"):
        model.generate("the", 5, temperature=0)
    wanted = original_tokens("t5", tiny("t5")[0], max_new_tokens=5)
    assert model.generate(PROMPTS, 5, tokens=True, **{field: 1}) == wanted


@cases(
    ("llama", {"guidance_scale": 2.0}),
    ("llama", {"penalty_alpha": 0.6}),
    ("llama", {"dola_layers": "high"}),
    ("llama", {"force_words_ids": [[9]]}),
    ("llama", {"max_time": 3.0}),
    ("llama", {"token_healing": True}),
    ("llama", {"watermarking_config": {"bias": 2.0}}),
    ("whisper", {"no_speech_threshold": 0.6}),
    ("whisper", {"language": "klingon"}),
    ("whisper", {"forced_decoder_ids": [[1, 3], [3, 5]]}),
)
def test_a_field_is_refused_by_name(tiny, tmp_path, name, fields):
    with pytest.raises(Unsupported, match=next(iter(fields))):
        variant(tiny(name), tmp_path, **fields)


def test_a_field_of_a_later_transformers_is_refused(tiny, monkeypatch):
    model = hf.AutoModelForCausalLM.from_pretrained(tiny("llama")[0])
    monkeypatch.setattr(generation_config, "_IDLE", generation_config._IDLE - {"use_cache"})
    with pytest.raises(Unsupported, match="sets use_cache"):
        generation_config.settings_of(model)


def as_version_1(description):
    settings = description["generation"]
    kept = {"cache", "context", "end_ids", "rules", "start", "languages", "tasks"}
    kept |= {"pads"} if description["task"] == "generation" else set()
    description["generation"] = {name: settings[name] for name in kept & settings.keys()}
    description["generation"]["max_new_tokens"] = 26
    description["version"] = 1


@pytest.mark.parametrize("name", ["gptj", "t5"])
def test_a_folder_of_version_1_runs_as_it_did(tiny, tmp_path, name):
    made = variant(tiny(name), tmp_path)
    edit(made.folder / "symtrace.json", as_version_1)
    wanted = original_tokens(name, made.source, max_new_tokens=26)
    assert made.open().generate(PROMPTS, tokens=True) == wanted


SAMPLES = {"do_sample": True, "top_p": 0.8}
BEAMS = {"num_beams": 1, "num_return_sequences": 1, "length_penalty": 1.0}
BEAMS |= {"early_stopping": False, "renormalize_logits": False}
TUNED = {"language": "de", "task": "translate"}


@pytest.mark.parametrize(
    ("name", "fields", "fault", "message"),
    [
        ("llama", {"repetition_penalty": 0.2}, {"rules": {}}, "token"),
        ("llama", {"suppress_tokens": [9]}, {"rules": {"repetition_penalty": 1.2}}, "of token 9"),
        ("llama", SAMPLES, {"sampling": {}}, "token"),
        ("llama", SAMPLES, {"sampling": {"do_sample": True, "top_k": 50}}, "the probability"),
        ("llama", {"eos_token_id": list(range(300))}, {"end_ids": []}, "count of new tokens"),
        ("llama", {}, {"end_ids": list(range(300))}, "count of new tokens"),
        ("llama", {}, {"sampling": {"do_sample": True, "top_k": 0}}, "tokens that are chosen"),
        ("t5", {"num_beams": 4}, {"beams": BEAMS}, "tokens that are chosen"),
        ("t5", {}, {"start": [0]}, "the first tokens"),
        ("whisper", TUNED, {"task": None}, "the first tokens"),
        ("whisper", TUNED, {"language": "en"}, "the first tokens"),
    ],
)
def test_the_check_finds_a_wrong_setting(tiny, tmp_path, name, fields, fault, message):
    made = variant(tiny(name), tmp_path, **fields)
    edit(made.folder / "symtrace.json", lambda about: about["generation"].update(fault))
    with pytest.raises(Disagreement, match=message):
        made.check()


@pytest.mark.parametrize("name", [*KINDS, "whisper"])
def test_the_check_finds_other_weights(tiny, tmp_path, name):
    made = variant(tiny(name), tmp_path, **TUNED)
    model = KINDS.get(name, hf.WhisperForConditionalGeneration).from_pretrained(made.source)
    with torch.no_grad():
        model.get_output_embeddings().weight[30:40] *= -1
    model.save_pretrained(made.source)
    with pytest.raises(Disagreement, match="error"):
        made.check()


def test_the_check_finds_a_wrong_text(tiny, tmp_path):
    made = variant(tiny("llama"), tmp_path)
    edit(made.folder / "tokenizer.json", lambda tokenizer: tokenizer.update(decoder=None))
    with pytest.raises(Disagreement, match="in the text"):
        made.check()


def test_the_check_finds_a_new_turn_after_a_begun_answer(tiny, tmp_path, monkeypatch):
    made, render = variant(tiny("llama"), tmp_path), chat.Template.render
    monkeypatch.setattr(chat.Template, "render", lambda self, talk, _: render(self, talk, False))
    with pytest.raises(Disagreement, match="a begun answer, in the first tokens"):
        made.check()
