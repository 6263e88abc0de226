"""Whisper, on recordings of any length, against the original's own `generate`."""

import io
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import soxr
import torch
import transformers as hf

import symtrace
from support import originals
from support.compiled import succeed
from support.tiny_models import PROSE, sound
from support.variants import RECIPES, copy_of, edit, variant
from symtrace._export import command, encoder_decoder, generation_config
from symtrace._export.recipe import Unsupported, floats
from symtrace._export.verdict import Disagreement

# Of the tiny model, whose window is 16,000 samples.
END, _, EN, DE, TRANSLATE, TRANSCRIBE, PREVIOUS, PLAIN, ZERO = range(256, 265)


def noise(samples):
    """It swells and fades, so that each window differs."""
    random = np.random.default_rng(samples)
    swell = np.abs(np.sin(np.arange(samples) / 1300))
    return (sound(samples) * swell + random.normal(0, 0.1, samples) * (1 - swell)).astype("f")


RECORDINGS = [noise(count) for count in (1, 7000, 15_900, 16_100, 16_160, 41_234)]
LONG = RECORDINGS[-1]


def ids_of(value):
    return str(value)[:70]


@pytest.fixture(scope="module")
def source(tiny):
    return tiny("whisper")[0]


@pytest.fixture(scope="module")
def model(tiny):
    return symtrace.pretrained(tiny("whisper")[1])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"language": "de", "translate": True},
        {"timestamps": True},
        {"timestamps": True, "num_beams": 3},
        {"timestamps": True, "max_new_tokens": 30, "language": "en"},
        {"prompt": " a storm\n"},
        {"prompt": "ö", "num_beams": 2, "translate": False},
        {"temperature": 1e-6, "num_beams": 4},
    ],
    ids=ids_of,
)
def test_an_option(model, source, options):
    originals.assert_speech(model, source, RECORDINGS, **options)


RECALLS = {"condition_on_prev_tokens": True, "max_length": 40}


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({"language": "de", "task": "translate"}, {"translate": False}),
        ({"language": "German"}, {"translate": True}),
        ({"language": "<|en|>", "forced_decoder_ids": [[1, DE], [2, TRANSLATE]]}, {}),
        ({"task": "translate", "max_length": 33}, {"language": "en"}),
        ({"forced_decoder_ids": [[1, None], [2, TRANSLATE]]}, {"language": "en"}),
        ({"forced_decoder_ids": [[1, DE], [2, TRANSLATE], [3, PLAIN]]}, {"translate": False}),
        ({"forced_decoder_ids": [[1, PLAIN]]}, {"timestamps": True}),
        ({"do_sample": True, "temperature": 9.0}, {}),
        ({"return_timestamps": True, "max_initial_timestamp_index": None}, {"timestamps": True}),
        ({"sequence_bias": [[[END], 4.0]]}, {"timestamps": True, "num_beams": 2}),
        ({"num_beams": 3, "length_penalty": 0.2, "sequence_bias": [[[END], 3.0]]}, {}),
        (RECALLS, {"prompt": "the"}),
        (RECALLS | {"prev_sot_token_id": PREVIOUS}, {"prompt": "the", "num_beams": 2}),
        (RECALLS | {"suppress_tokens": None}, {"timestamps": True}),
        ({"compression_ratio_threshold": 0.1, "no_repeat_ngram_size": 1}, {}),
    ],
    ids=ids_of,
)
def test_a_field(tiny, tmp_path, fields, options):
    made = variant(tiny("whisper"), tmp_path, **fields)
    made.check()
    for given in {}, options:
        originals.assert_speech(made.open(), made.source, [RECORDINGS[1], LONG], **given)


def test_stray_timestamps_make_it_go_round_again(tiny, tmp_path):
    bias = [[[ZERO + 20], 9.0], [[ZERO + 20, ZERO + 21], 30.0]]
    made = variant(tiny("whisper"), tmp_path, sequence_bias=bias, no_repeat_ngram_size=1)
    originals.assert_speech(made.open(), made.source, RECORDINGS[1:3], 6)
    assert made.open().generate(RECORDINGS[1], 6, tokens=True).count(ZERO + 20) == 3


def test_timestamps_that_do_not_move_on_still_end(model):
    assert model.generate(RECORDINGS[1], 4, tokens=True, logit_bias={ZERO: 99}) == [ZERO] * 4


def test_the_loudest_window_sets_the_floor_of_all(model, source):
    quiet = LONG * np.float32(3e-4)
    louder = np.concatenate([quiet, noise(3000)])
    originals.assert_speech(model, source, [quiet, louder])
    first, second = (model.generate(each, logprobs=0).logprobs[0] for each in (quiet, louder))
    assert first != second


@pytest.mark.parametrize("beams", [1, 2])
def test_a_stream_adds_up(model, beams):
    for form in {"tokens": True}, {"timestamps": True}, {}:
        whole = model.generate(LONG, num_beams=beams, **form)
        pieces = list(model.generate(LONG, num_beams=beams, stream=True, **form))
        assert len(pieces) > 2 and (pieces if form else "".join(pieces)) == whole


@pytest.mark.parametrize("beams", [1, 2])
def test_a_stop_ends_the_whole_recording(model, beams):
    whole = model.generate(LONG, num_beams=beams)
    stop = [letter for letter in dict.fromkeys(whole) if letter.isascii()][1]
    made = model.generate(LONG, num_beams=beams, stop=stop, details=True, timestamps=True)
    assert made.finish_reason == "stop" and stop not in made.text
    assert stop not in "".join(each["text"] for each in made.segments)
    assert beams > 1 or made.text == whole.partition(stop)[0]


def test_a_passage_that_is_cut_short_ends_with_the_recording(model):
    [letter] = model.tokenize("a", special_tokens=False)
    times = dict.fromkeys(range(ZERO + 1, ZERO + 51), -99)
    options = {"timestamps": True, "logit_bias": times | {ZERO: 50, letter: 30}}
    for cut in {"max_new_tokens": 3}, {"stop": "aa"}:
        [passage] = model.generate(RECORDINGS[1], details=True, **cut, **options).segments
        assert (passage["start"], passage["end"]) == (0, 0.43)


def test_a_seed_gives_one_text_among_others(model):
    options = {"temperature": 1.0, "tokens": True}
    alone = model.generate(LONG, seed=1, **options)
    assert model.generate([LONG, *RECORDINGS], seed=1, **options)[0] == alone
    assert model.generate(LONG, seed=2, **options) != alone


@pytest.mark.filterwarnings("error")
def test_only_the_models_limit_is_warned_of(model):
    assert model.generate(RECORDINGS, 30, timestamps=True)
    with pytest.warns(UserWarning, match="limit of 40 tokens"):
        model.generate(RECORDINGS[1], 99, logit_bias={END: -99})


def test_a_long_recording_has_text_without_timestamps(model):
    assert model.generate(LONG, timestamps=False) == model.generate(LONG)
    assert model.generate(LONG, 6, language="German") == model.generate(LONG, 6, language="de")
    assert model.generate(LONG, prompt=" ") == model.generate(LONG)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"language": "xx"}, r"language: got 'xx', expected one of \['de', 'en'\]"),
        ({"prompt": "a <|de|>"}, r"prompt: it has the special token <\|de\|>"),
        ({"prompt": "<|0.02|>"}, "prompt: it has the special token"),
        ({"prompt": PROSE * 999, "max_new_tokens": 1}, "fills the model's 40 positions"),
        ({"prompt": PROSE[:20]}, "fills the max_length of 20"),
    ],
)
def test_a_wrong_option_is_refused(model, options, message):
    with pytest.raises(symtrace.InputError, match=message):
        model.generate(LONG, stream=True, **options)


def test_the_limit_of_a_recording(model):
    with pytest.raises(symtrace.InputError, match="got 43201 s of audio, expected at most 43200 s"):
        model.generate({"array": np.broadcast_to(np.int16(0), 43_201_000), "sampling_rate": 1000})


def test_a_model_without_timestamps_takes_one_window(tiny, tmp_path):
    speech = generation_config._speech(hf.GenerationConfig())
    model = symtrace.pretrained(copy_of(tiny("whisper"), tmp_path, speech=speech))
    assert model.generate(RECORDINGS[1])
    for recording, options in (LONG, {}), (RECORDINGS[1], {"timestamps": True}):
        with pytest.raises(symtrace.InputError, match="has no no_timestamps_token_id"):
            model.generate(recording, **options)


def test_a_model_that_bans_timestamps_exports(tiny, tmp_path):
    made = variant(tiny("whisper"), tmp_path, suppress_tokens=list(range(PLAIN, ZERO + 51)))
    made.check()
    originals.assert_speech(made.open(), made.source, RECORDINGS[:2])


def test_one_call_for_a_whole_recording_is_refused(tiny, tmp_path):
    with pytest.raises(Unsupported, match="sets force_unique_generate_call"):
        variant(tiny("whisper"), tmp_path, force_unique_generate_call=True)


@pytest.mark.parametrize(
    ("part", "fault"),
    [
        ("speech", {"max_initial_timestamp_index": 3}),
        ("speech", {"condition_on_prev_tokens": True}),
        ("audio", {"hop_samples": 159, "fft_samples": 655, "window_samples": 15_902}),
    ],
    ids=ids_of,
)
def test_the_check_finds_a_wrong_setting(tiny, tmp_path, part, fault):
    made = variant(tiny("whisper"), tmp_path)
    edit(made.folder / "symtrace.json", lambda it: (it | it["generation"])[part].update(fault))
    with pytest.raises(Disagreement):
        made.check()


def recipe_of_version_2(source):
    """Its encoder takes one window of samples."""
    recipe = RECIPES["encoder-decoder"](source)
    encoding, bels_of = recipe.programs["encode"], recipe.programs.pop("features").function
    encode = encoding.function

    def hear(samples):
        bels = bels_of(torch.nn.functional.pad(samples, (200, 199), "reflect"))
        return encode(torch.maximum(bels, bels.amax((1, 2), keepdim=True) - 8) / 4 + 1)

    encoding.function, encoding.inputs = hear, {"samples": floats("batch", 16000)}
    recipe.description["audio"] = {"rate": 16000, "most_samples": 16000}
    for name in "speech", "beams":
        del recipe.description["generation"][name]
    recipe.checks.clear()
    return recipe


def as_version_1(description):
    settings = description["generation"]
    kept = {"cache", "context", "end_ids", "rules", "start", "languages", "tasks"}
    description["generation"] = {name: settings[name] for name in kept} | {"max_new_tokens": 26}
    description["version"] = 1


def test_older_folders_run_as_they_did(source, tmp_path, monkeypatch):
    monkeypatch.setattr(encoder_decoder, "encoder_decoder", recipe_of_version_2)
    command.export_model(str(source), str(folder := tmp_path / "folder"))
    edit(folder / "symtrace.json", lambda description: description.update(version=2))
    original, short = hf.WhisperForConditionalGeneration.from_pretrained(source), RECORDINGS[1]
    features = hf.AutoFeatureExtractor.from_pretrained(source)(short, return_tensors="pt")

    def once(**options):
        return original.generate(**features, force_unique_generate_call=True, **options)[0].tolist()

    model = symtrace.pretrained(folder)
    assert model.generate(short, tokens=True) == once()[3:]
    assert model.generate(short, tokens=True, num_beams=2) == once(num_beams=2)[3:]
    for recording, options, message in [
        (LONG, {}, "expected at most 1 s"),
        (short, {"timestamps": True}, "timestamps: this folder is of version 2"),
        (short, {"prompt": "the"}, "prompt: .* export the model again"),
    ]:
        with pytest.raises(symtrace.InputError, match=message):
            model.generate(recording, **options)
    asks = {"timestamps": "return_timestamps"}
    model = symtrace.pretrained(copy_of((source, folder), tmp_path, asks=asks))
    assert model.generate(short, tokens=True, timestamps=False) == once()[3:]
    with pytest.raises(symtrace.InputError, match=r"return_timestamps.*give timestamps=False"):
        model.generate(short)
    edit(folder / "symtrace.json", as_version_1)
    wanted = once(max_new_tokens=26, task="transcribe")[4:]
    assert symtrace.pretrained(folder).generate(short, tokens=True) == wanted


@pytest.mark.hub
def test_a_pretrained_model_hears_over_a_minute(tmp_path):
    name = "openai/whisper-tiny"
    places = "coast harbour museum library bridge mountain school office market station"
    text = " ".join(
        f"Train {at} goes to the {place} in the morning. It comes back after {at + 3} hours."
        for at, place in enumerate(places.split(), 2)
    )
    spoken = subprocess.run(["espeak-ng", "-s", "125", "--stdout", text], capture_output=True)
    samples, rate = soundfile.read(io.BytesIO(spoken.stdout), dtype="float32")
    speech = soxr.resample(samples, rate, 16000)
    assert len(speech) > 60 * 16000
    succeed(sys.executable, "-m", "symtrace", "export", name, "-o", tmp_path)
    model = symtrace.pretrained(tmp_path)
    originals.assert_speech(model, name, [speech, speech[:150_000]], timestamps=True)
    originals.assert_speech(model, name, [speech], prompt="A timetable.", num_beams=2)
    passages = model.generate(spoken.stdout, timestamps=True)
    assert "morning" in passages[0]["text"] and abs(passages[-1]["end"] - len(speech) / 16000) < 3
