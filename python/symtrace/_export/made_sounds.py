"""Recordings to calibrate on, with the statistics of speech: vowels, hisses and pauses."""

from typing import Any

import numpy as np

_SECONDS = 8
_VOWEL_FORMANTS = [(280, 850), (800, 2400), (2300, 3100), (3300, 4200)]  # the ranges, in hertz


def _filtered(samples: Any, rate: int, formants: list[tuple[float, float]]) -> Any:
    """Through resonators in a row, each with its frequency and its bandwidth."""
    frequency, gain = 1j * np.fft.rfftfreq(len(samples), 1 / rate), 1.0
    for middle, width in formants:
        gain = gain * middle**2 / (frequency**2 + width * frequency + middle**2)
    sound = np.fft.irfft(np.fft.rfft(samples) * gain, len(samples))
    return sound / max(sound.std(), 1e-9)


def _vowel(random: Any, count: int, rate: int, pitch: float) -> Any:
    """It glides from one set of formants to another."""
    first, last = random.uniform(0.8, 1.25, 2)
    contour = pitch * np.geomspace(first, last, count)
    buzz = np.diff(np.floor(np.cumsum(contour / rate)), prepend=0) + random.normal(0, 0.01, count)
    start, end = (
        _filtered(
            buzz, rate, [(random.uniform(*at), random.uniform(60, 250)) for at in _VOWEL_FORMANTS]
        )
        for _ in range(2)
    )
    return start + (end - start) * np.linspace(0, 1, count)


def _sound(random: Any, rate: int, pitch: float, is_vowel: bool) -> Any:
    count = int(rate * random.uniform(*(0.06, 0.22) if is_vowel else (0.03, 0.12)))
    if is_vowel:
        sound = _vowel(random, count, rate, pitch) * random.uniform(0.3, 1)
    else:
        hiss = [(random.uniform(1500, 7000), random.uniform(500, 2500))]
        noise = _filtered(np.diff(random.normal(size=count + 1)), rate, hiss)
        sound = noise * random.choice([0.005, 0.05, 0.3])
    return sound * np.hanning(count) ** 0.4


def recording(seed: int, rate: int) -> Any:
    random = np.random.default_rng([seed, _SECONDS])
    pitch = random.uniform(90, 240)
    parts: list[Any] = []
    while sum(len(part) for part in parts) < _SECONDS * rate:
        parts += [_sound(random, rate, pitch, is_vowel) for is_vowel in (False, True)]
        parts.append(np.zeros(int(rate * random.choice([0, 0, 0, 0, 0.05, 0.4]))))
    speech = np.concatenate(parts)[: _SECONDS * rate]
    room = _filtered(random.normal(size=len(speech)), rate, [(random.uniform(200, 3000), 5000)])
    mixed = speech + room * 10 ** random.uniform(-3, -1.3)
    return (mixed * random.uniform(0.1, 0.9) / np.abs(mixed).max()).astype(np.float32)
