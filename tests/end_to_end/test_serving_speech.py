"""The routes for recordings."""

import html
import io
import re

import numpy as np
import pytest
import soundfile
import transformers as hf

import symtrace
from support.serving import NAME, client_for, refusal_of
from support.tiny_models import sound
from symtrace._serve.speech import _subtitles

PATH = "/v1/audio/transcriptions"


def file_of(samples, rate=16000, form="WAV", subtype="FLOAT"):
    soundfile.write(buffer := io.BytesIO(), samples, rate, subtype, format=form)
    return "../../unused name", buffer.getvalue()


SHORT, LONG = file_of(sound(12000)), file_of(sound(40000))


@pytest.fixture(scope="module")
def client(tiny):
    with client_for(tiny("whisper")[1]) as client:
        # Its types ask for measures of a segment that the engine does not take.
        yield client.with_options(_extra_kwargs={"_strict_response_validation": False})


@pytest.fixture(scope="module")
def model(tiny):
    return symtrace.pretrained(tiny("whisper")[1], 1)


def transcribe(client, file=SHORT, **fields):
    return client.audio.transcriptions.create(model=NAME, file=file, **fields)


def test_transcripts_are_those_of_transformers(client, tiny):
    source = tiny("whisper")[0]
    original = hf.WhisperForConditionalGeneration.from_pretrained(source)
    extractor = hf.WhisperFeatureExtractor.from_pretrained(source)
    features = extractor(sound(12000), sampling_rate=16000, return_tensors="pt").input_features

    def wanted(**options):
        tokens = original.generate(features, **options)[0]
        return (
            hf.AutoTokenizer.from_pretrained(source)
            .decode(tokens, skip_special_tokens=True)
            .strip()
        )

    reply = transcribe(client)
    assert (reply.text, reply.usage.seconds) == (wanted(), 0.75)
    assert transcribe(client, response_format="text") == wanted() + "\n"
    assert transcribe(client, language="de", temperature=0).text == wanted(language="de")
    translated = client.audio.translations.create(model=NAME, file=SHORT)
    assert translated.text == wanted(task="translate") != wanted()


def test_a_prompt_reaches_the_engine(client, model):
    wanted = model.generate(SHORT[1], prompt="marta").strip()
    assert transcribe(client, prompt="marta").text == wanted != transcribe(client, prompt="").text


def test_a_stream_adds_up_to_the_whole(client):
    *deltas, done = transcribe(client, LONG, stream=True)
    assert len(deltas) > 1
    assert "".join(each.delta for each in deltas) == done.text == transcribe(client, LONG).text


def test_segments_have_their_times_and_tokens(client, model):
    wanted = model.generate(LONG[1], timestamps=True, language="de")
    fields = {"response_format": "verbose_json", "timestamp_granularities": ["segment"]}
    reply = transcribe(client, LONG, language="de", **fields)
    assert (reply.language, reply.duration, len(wanted) > 1) == ("german", 2.5, True)
    assert [at.model_dump(include={"start", "end", "text"}) for at in reply.segments] == wanted
    for index, segment in enumerate(reply.segments):
        assert segment.id == index and segment.avg_logprob < 0
        assert re.sub(r"<\|.*?\|>", "", model.detokenize(segment.tokens)) == segment.text


def test_the_detected_language_is_told(client, tiny):
    source = tiny("whisper")[0]
    original = hf.WhisperForConditionalGeneration.from_pretrained(source)
    extractor = hf.WhisperFeatureExtractor.from_pretrained(source)
    features = extractor(sound(12000), sampling_rate=16000, return_tensors="pt").input_features
    is_german = (
        original.detect_language(features) == original.generation_config.lang_to_id["<|de|>"]
    )
    told = transcribe(client, response_format="verbose_json").language
    assert told == ("german" if is_german else "english")


@pytest.mark.parametrize("form", ["srt", "vtt"])
def test_subtitles_have_a_cue_for_each_segment(client, model, form):
    cues = re.findall(
        r"00:00:(\S+) --> 00:00:(\S+)\n(.*)\n\n", transcribe(client, LONG, response_format=form)
    )
    found = [
        (float(start.replace(",", ".")), float(end.replace(",", ".")), html.unescape(text))
        for start, end, text in cues
    ]
    assert found and found == [
        (pytest.approx(at["start"]), pytest.approx(at["end"]), " ".join(at["text"].split()))
        for at in model.generate(LONG[1], timestamps=True)
        if at["text"].strip()
    ]


def test_a_cue_stays_text():
    segments = [{"start": 59.9996, "end": 3723.04, "text": " <b>a\n\n--> & "}]
    assert _subtitles(segments, "srt").text == "1\n00:01:00,000 --> 01:02:03,040\n<b>a - -> &\n\n"
    wanted = "WEBVTT\n\n00:01:00.000 --> 01:02:03.040\n&lt;b&gt;a --&gt; &amp;\n\n"
    assert _subtitles(segments, "vtt").text == wanted


@pytest.mark.parametrize(
    ("fault", "param"),
    [
        ({"file": ("a.wav", b"no sound")}, "file"),
        ({"file": ("a.wav", b"")}, "file"),
        ({"language": "klingon"}, "language"),
        ({"temperature": 1.5}, "temperature"),
        ({"response_format": "diarized_json"}, "response_format"),
        ({"timestamp_granularities": ["segment"]}, "timestamp_granularities"),
        ({"timestamp_granularities": ["word"]}, "timestamp_granularities[0]"),
        ({"response_format": "srt", "stream": True}, "stream"),
        ({"chunking_strategy": "auto"}, "chunking_strategy"),
        ({"include": ["logprobs"]}, "include"),
        ({"prompt": "<|translate|>"}, "prompt"),
    ],
)
def test_a_fault_is_named(client, fault, param):
    found = refusal_of(client.audio.transcriptions.create, **{"file": SHORT} | fault)
    assert found[:2] == (400, param)


def test_a_path_is_never_read(client, tmp_path):
    (path := tmp_path / "a.wav").write_bytes(SHORT[1])
    http, fields = client._client, {"model": NAME, "file": str(path)}
    as_text = http.post(PATH, files={name: (None, value) for name, value in fields.items()})
    assert (as_text.status_code, as_text.json()["error"]["param"]) == (400, "file")
    assert http.post(PATH, json=fields).status_code == 400
    assert refusal_of(client.audio.transcriptions.create, file=bytes(path))[:2] == (400, "file")


@pytest.mark.parametrize("kind", ["multipart/form-data", "multipart/form-data; boundary=a"])
def test_a_damaged_form_is_refused(client, kind):
    reply = client._client.post(PATH, content=b"--b\r\n\xff", headers={"content-type": kind})
    assert (reply.status_code, reply.json()["error"]["type"]) == (400, "invalid_request_error")


def test_a_large_file_is_refused(client):
    found = refusal_of(client.audio.transcriptions.create, file=bytes(27 << 20))
    assert found == (413, None, "request_too_large")


def test_a_ctc_model_gives_text_and_refuses_the_rest(tiny):
    folder = tiny("wav2vec2")[1]
    with client_for(folder) as client:
        assert transcribe(client).text == symtrace.pretrained(folder).generate(SHORT[1]) != ""
        create = client.audio.transcriptions.create
        for name, value in {"response_format": "srt", "prompt": "a", "language": "en"}.items():
            assert refusal_of(create, file=SHORT, **{name: value}) == (
                400,
                name,
                "unsupported_value",
            )
        assert refusal_of(client.audio.translations.create, file=SHORT)[:2] == (400, "model")
        hours = file_of(np.zeros(200 * 8000, np.int16), 8000, "FLAC", "PCM_16")
        assert refusal_of(create, file=hours) == (400, "file", "context_length_exceeded")
