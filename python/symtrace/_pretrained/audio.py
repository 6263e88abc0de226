"""Reads speech, and transcribes it with a CTC model."""

import numbers
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import soundfile
import soxr

from symtrace import _native
from symtrace._errors import InputError
from symtrace._pretrained.base import Pretrained, as_list, checked, in_parts
from symtrace._pretrained.files import is_file, name_of
from symtrace._pretrained.sound_files import blocks_of

_WHAT = "a path, the bytes of a file, an array of samples or a dict of array and sampling_rate"
_MOST_CHANNELS = 64  # no recording has so few samples
_USUAL_CHANNELS = 8
_LOUDEST = 8  # mixing and filtering take floats past 1, but not this far
_INT16 = 1 << 15


def _is_recording(value: Any) -> bool:
    if hasattr(value, "__array__"):
        return np.ndim(value) == 1 or (np.ndim(value) == 2 and min(value.shape) <= _MOST_CHANNELS)
    if isinstance(value, Mapping):
        return "sampling_rate" in value and ("array" in value or "raw" in value)
    return is_file(value)


def recordings_in(inputs: Any) -> tuple[list[Any], bool]:
    """As `as_list`. The rows of a bare array are recordings if they are too many for channels."""
    if hasattr(inputs, "__array__") and np.ndim(inputs) == 2:
        rows, columns = inputs.shape
        if rows > 1 and columns > _MOST_CHANNELS:
            if rows > _USUAL_CHANNELS:
                return list(inputs), False
            raise InputError(
                f"an array of {rows} by {columns} may be {rows} channels or {rows} recordings; "
                "give array.T for one recording, or list(array) for several"
            )
    return as_list(inputs, _is_recording, _WHAT)


def read_audio(source: Any, settings: dict[str, Any]) -> Any:
    """Gives one channel of f32 at the model's rate, which a bare array must have already."""
    wanted, most = settings["rate"], settings["most_samples"]
    seconds, any_scale = most / wanted if most else np.inf, settings.get("normalizes", False)
    try:
        if is_file(source):
            return _decoded(source, wanted, seconds, any_scale)[:most]
        samples, rate = _given(source, wanted)
        _check_length(len(samples) / rate, seconds)
        if not samples.size:
            raise ValueError("it has no samples")
        samples = _scaled(samples, any_scale).mean(axis=1)
    except (OSError, ValueError, TypeError, soundfile.LibsndfileError) as error:
        reason = getattr(error, "error_string", error)
        raise InputError(f"cannot read the audio{name_of(source)}: {reason}") from error
    return (samples if rate == wanted else soxr.resample(samples, rate, wanted))[:most]


def _check_length(seconds: float, most: float, is_all: bool = True) -> None:
    if seconds > most:
        got = f"{seconds:.7g}" if is_all else f"over {most:g}"
        raise InputError(f"got {got} s of audio, expected at most {most:g} s; cut it in parts")


def _given(source: Any, rate: Any) -> tuple[Any, float]:
    """An array's samples by channels, and their rate."""
    if isinstance(source, Mapping):
        source, rate = source.get("array", source.get("raw")), source["sampling_rate"]
        if not (isinstance(rate, numbers.Real) and 1000 <= float(rate) <= 1e7):
            raise ValueError(f"its sampling_rate is {rate!r}, expected hertz, such as 16000")
    samples = np.asarray(source)
    if samples.dtype.kind not in "iuf" or not _is_recording(samples):
        raise ValueError(f"got {samples.dtype}{list(samples.shape)}, expected numbers by channels")
    if samples.ndim == 1:
        return samples[:, None], rate
    return samples.T if samples.shape[1] > _MOST_CHANNELS else samples, rate


def _scaled(samples: Any, any_scale: bool) -> Any:
    """From -1 to 1. Only the narrow integers say their scale, so the range must show it."""
    kind, bits = samples.dtype.kind, 8 * samples.dtype.itemsize
    least, most = float(samples.min()), float(samples.max())
    samples = samples.astype(np.float32, copy=False)
    if kind != "f" and (bits <= 16 or (bits == 32 and max(-least, most) > 1 << 23)):
        return samples / 2 ** (bits - 1) - (kind == "u")
    scale = _scale_of(least, most, lambda: _are_whole(samples), any_scale)
    return samples if scale == 1 else samples / scale


def _are_whole(samples: Any) -> bool:
    return bool((np.rint(samples) == samples).all())


def _scale_of(least: float, most: float, are_whole: Callable[[], bool], any_scale: bool) -> int:
    peak = max(-least, most)
    if not np.isfinite(peak):
        raise ValueError("some of its samples are not finite")
    if peak <= 1 or (any_scale and peak < 256):
        return 1
    # A quiet recording at the scale of int16 still shows that by its whole numbers.
    if least < 0 and peak <= 2 * _INT16 and (peak >= 256 or are_whole()):
        return _INT16
    if peak <= _LOUDEST or any_scale:
        return 1
    raise ValueError(
        f"its samples run from {least:g} to {most:g}, so their scale is not clear; "
        "give floats from -1 to 1, or int16"
    )


def _decoded(source: Any, wanted: int, most_seconds: float, any_scale: bool) -> Any:
    """A file is read no further than the limit, and never held at its own rate and channels."""
    parts, count, resampler = [], 0, None
    least, most, are_whole = np.inf, -np.inf, True
    for block, rate in blocks_of(source):
        _check_length(count / rate, most_seconds, is_all=False)
        count += len(block)
        least, most = np.minimum(least, block.min()), np.maximum(most, block.max())
        are_whole = are_whole and _are_whole(block)
        if resampler is None and rate != wanted:
            resampler = soxr.ResampleStream(rate, wanted, 1)
        with np.errstate(all="ignore"):  # what is not finite is refused below
            mixed = block.mean(axis=1)
        parts.append(mixed if resampler is None else resampler.resample_chunk(mixed))
    if not parts:
        raise ValueError("it has no samples")
    _check_length(count / rate, most_seconds)
    if resampler is not None:
        parts.append(resampler.resample_chunk(np.empty(0, np.float32), last=True))
    samples = np.concatenate(parts)
    samples /= _scale_of(float(least), float(most), lambda: are_whole, any_scale)
    return samples


class Transcriber(Pretrained):
    def generate(
        self, inputs: Any, /, *, batch_size: int | None = None, timeout: float | None = None
    ) -> Any:
        """The text of each recording, from the most probable letter of each frame."""
        sources, is_one = recordings_in(inputs)
        parts = self._found(sources, checked(batch_size=batch_size, timeout=timeout))
        texts = [text for found in parts for text in found.texts()]
        return texts[0] if is_one else texts

    def _scores(self, sources: list[Any], batch_size: int) -> list[Any]:
        """For each recording, the logits of each frame. An export checks them."""
        parts = self._found(sources, {"batch_size": batch_size, "keeps_values": True})
        return [rows for found in parts for rows in found.values()]

    def _found(self, sources: list[Any], options: dict[str, Any]) -> Iterator[_native.Results]:
        settings = self.description["audio"]
        for part, left in in_parts((read_audio(each, settings) for each in sources), options):
            yield _native.spell_recordings(self._handle, part, settings["rate"], left)
