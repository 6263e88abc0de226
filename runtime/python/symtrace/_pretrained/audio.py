"""Reads speech, and transcribes it with a CTC model."""

import io
import itertools
import os
from typing import Any

import numpy as np
import soundfile
import soxr

from symtrace._errors import InputError
from symtrace._pretrained.base import Pretrained, as_list, runs_of_equals

WHAT = "a path, the bytes of a file or an array of samples"


def is_audio(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim == 1
    return isinstance(value, str | bytes | os.PathLike)


def read_audio(source: Any, settings: dict[str, Any]) -> Any:
    """Gives one channel of f32 at the model's rate, which an array must have already."""
    rate, most = settings["rate"], settings["most_samples"]

    def check_length(seconds: float) -> None:
        if most is not None and seconds > most / rate:
            raise InputError(
                f"got {seconds:.2f} s of audio, expected at most {most / rate:g} s; cut it in parts"
            )

    if isinstance(source, np.ndarray):
        if source.dtype.kind != "f" or not np.isfinite(source).all():
            raise InputError(f"got samples of {source.dtype}, expected finite floats from -1 to 1")
        check_length(source.size / rate)
        return source.astype(np.float32)
    try:
        with (
            io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as stream,
            soundfile.SoundFile(stream) as file,
        ):
            check_length(file.frames / file.samplerate)
            samples = file.read(dtype="float32", always_2d=True).mean(axis=1)
            if file.samplerate != rate:
                samples = soxr.resample(samples, file.samplerate, rate)
    except (OSError, soundfile.LibsndfileError) as error:
        name = "" if isinstance(source, bytes) else f" '{source}'"
        reason = getattr(error, "error_string", error)
        raise InputError(f"cannot read the audio{name}: {reason}") from error
    return samples[:most]


class Transcriber(Pretrained):
    def generate(self, inputs: Any, /, *, batch_size: int = 8) -> Any:
        """The text of each recording, from the most probable letter of each frame."""
        sources, is_one = as_list(inputs, is_audio, WHAT)
        recordings = (read_audio(source, self.description["audio"]) for source in sources)
        texts = [
            self._spell(logits.argmax(axis=1))
            for batch in runs_of_equals(recordings, len, batch_size)  # padding would be heard
            for logits in self._run("forward", np.stack(batch))
        ]
        return texts[0] if is_one else texts

    def _spell(self, frames: Any) -> str:
        letters = self.description["letters"]
        return "".join(letters[token] for token, _ in itertools.groupby(frames.tolist())).strip()
