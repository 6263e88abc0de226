"""The routes that transcribe and translate a recording."""

import html
import statistics
import threading
import zlib
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from symtrace._pretrained.audio import read_audio
from symtrace._pretrained.streams import Completion
from symtrace._serve.calls import Call, Document, Events, Json
from symtrace._serve.fields import ONE_OR_MORE, Fields, Lacked, read
from symtrace._serve.refusals import blaming, invalid, unsupported
from symtrace._serve.writing import joined

# A small file may hold hours of sound. These bound the memory: the most seconds of a recording, and
# how many are decoded at once. A CTC model reads all of a recording in one call.
_WHISPER_LIMITS = 2 * 3600, 8
_CTC_LIMITS = 120, 1
_TIMED = ("verbose_json", "srt", "vtt")


def _no_text(value: Any) -> Any:
    if isinstance(value, str):
        raise ValueError("expected the file's content, as an upload")
    return value


class _Translating(Fields):
    INERT = frozenset({"user"})

    file: Annotated[bytes, BeforeValidator(_no_text)]
    prompt: str | None = None
    response_format: Literal["json", "text", "verbose_json", "srt", "vtt"] = "json"
    # A form holds only text, so these are converted.
    temperature: Annotated[float, Field(ge=0.0, le=1.0, strict=False)] | None = None
    stream: Annotated[bool, Field(strict=False)] = False
    timestamp_granularities: Annotated[list[Literal["segment"]], ONE_OR_MORE] | None = None


class _Transcribing(_Translating):
    language: str | None = None
    chunking_strategy: Lacked = None
    include: Lacked = None
    keywords: Lacked = None
    known_speaker_names: Lacked = None
    known_speaker_references: Lacked = None
    languages: Lacked = None


class Listener:
    def __init__(self, model: Any) -> None:
        self._model, self._is_ctc = model, model.task == "ctc"
        self._generation = model.description.get("generation", {})
        self._languages = self._generation.get("languages") or {}
        seconds, at_once = _CTC_LIMITS if self._is_ctc else _WHISPER_LIMITS
        audio = model.description["audio"]
        most = seconds * audio["rate"]
        self._audio = audio | {"most_samples": min(audio["most_samples"] or most, most)}
        self._room = threading.Semaphore(at_once)

    def transcribe(self, fields: Json, call: Call) -> Json | Document | Events:
        asked = read(_Transcribing, fields)
        options: Json = {}
        if self._languages:
            options = {"language": asked.language, "translate": False if self._translates else None}
        elif asked.language is not None and (self._is_ctc or asked.language.lower() != "en"):
            raise unsupported("language", "this model cannot be told a language")
        return self._answer(asked, options, call)

    def translate(self, fields: Json, call: Call) -> Json | Document | Events:
        asked = read(_Translating, fields)
        if not self._languages:
            raise unsupported("model", "this model does not translate")
        return self._answer(asked, {"translate": True}, call)

    @property
    def _translates(self) -> bool:
        """By default. Otherwise no task is named, since that sets a forced language aside."""
        token = self._generation["tasks"].get("translate")
        forced = self._generation.get("forced") or []
        return self._generation.get("task") == "translate" or token in filter(None, forced)

    def _answer(self, asked: _Translating, options: Json, call: Call) -> Json | Document | Events:
        form = asked.response_format
        if asked.timestamp_granularities and form != "verbose_json":
            raise invalid("timestamp_granularities", "it is allowed only with verbose_json")
        if asked.stream and form in _TIMED:
            raise unsupported("stream", f"it cannot go with {form}")
        heard = self._hear(asked, options, call)
        seconds = next(heard)
        if asked.stream:
            return Events(_events_of(heard))
        whole = joined(list(heard))
        if form == "text":
            return Document(whole.text.strip() + "\n")
        if form in ("srt", "vtt"):
            return _subtitles(whole.segments or [], form)
        answer: Json = {
            "text": whole.text.strip(),
            "usage": {"type": "duration", "seconds": seconds},
        }
        if form == "verbose_json":
            answer |= self._details(whole, asked, bool(options.get("translate")))
            answer["duration"] = seconds
        return answer

    def _hear(self, asked: _Translating, options: Json, call: Call) -> Iterator[Any]:
        """Gives the recording's seconds once the engine has taken it, and then its pieces."""
        if self._is_ctc:
            _refuse_for_ctc(asked)
        blamed = {"language": "language", "prompt": "prompt", "timestamps": "response_format"}
        with self._room, blaming("file", blamed):
            call.check()
            samples = read_audio(asked.file, self._audio)
            recording = {"array": samples, "sampling_rate": self._audio["rate"]}
            if self._is_ctc:
                pieces = iter([Completion(self._model.generate(recording), [], None, 0, 0, "end")])
            else:
                pieces = call.pieces_of(self._stream(recording, asked, options))
            yield len(samples) / self._audio["rate"]
            yield from pieces

    def _stream(self, recording: Json, asked: _Translating, options: Json) -> Any:
        return self._model.generate(
            recording,
            stream=True,
            details=True,
            num_return_sequences=1,
            temperature=asked.temperature,
            prompt=asked.prompt,
            timestamps=asked.response_format in _TIMED or None,
            logprobs=0 if asked.response_format == "verbose_json" else None,
            **options,
        )

    def _details(self, whole: Completion, asked: _Translating, translates: bool) -> Json:
        code = "en" if translates else whole.language or "en"
        names = (
            name for name, at in self._generation.get("language_names", {}).items() if at == code
        )
        sampling = self._generation["sampling"]
        own = sampling["temperature"] if sampling["do_sample"] else 0.0
        temperature = own if asked.temperature is None else asked.temperature
        segments = [
            {"id": index, **segment, "temperature": temperature} | _measures(whole, segment, places)
            for index, (segment, places) in enumerate(
                zip(whole.segments or [], whole.segment_tokens or [], strict=True)
            )
        ]
        task = "translate" if translates else "transcribe"
        return {"task": task, "language": next(names, code), "segments": segments}


def _measures(whole: Completion, segment: Json, places: range) -> Json:
    data = segment["text"].encode()
    logprobs = [entry.logprob for entry in (whole.logprobs or [])[places.start : places.stop]]
    return {
        "tokens": whole.tokens[places.start : places.stop],
        "avg_logprob": statistics.fmean(logprobs or [0]),
        "compression_ratio": len(data) / len(zlib.compress(data)),
    }


def _refuse_for_ctc(asked: _Translating) -> None:
    if asked.response_format in _TIMED:
        raise unsupported("response_format", "this model gives no times; ask for json or text")
    for name in ("prompt", "temperature"):
        if getattr(asked, name):
            raise unsupported(name, "this model takes the most probable letter of each frame")


def _events_of(pieces: Iterator[Completion]) -> Iterator[Json]:
    sent: list[str] = []
    held = ""
    for piece in pieces:
        text = held + piece.text if sent else piece.text.lstrip()
        held = text[len(delta := text.rstrip()) :]
        if delta:
            sent.append(delta)
            yield {"type": "transcript.text.delta", "delta": delta}
    yield {"type": "transcript.text.done", "text": "".join(sent)}


def _clock(seconds: float, mark: str) -> str:
    whole, thousandths = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{mark}{thousandths:03}"


def _subtitles(segments: list[Json], form: str) -> Document:
    """A cue's text is one line, and cannot pass for a line of times or, in WebVTT, for a tag."""
    cues: list[str] = []
    for segment in segments:
        if text := " ".join(segment["text"].split()):
            mark = "," if form == "srt" else "."
            times = f"{_clock(segment['start'], mark)} --> {_clock(segment['end'], mark)}"
            if form == "srt":
                cues.append(f"{len(cues) + 1}\n{times}\n{text.replace('-->', '- ->')}\n\n")
            else:
                cues.append(f"{times}\n{html.escape(text, quote=False)}\n\n")
    if form == "srt":
        return Document("".join(cues))
    return Document("WEBVTT\n\n" + "".join(cues), "text/vtt")
