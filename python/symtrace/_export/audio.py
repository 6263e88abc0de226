"""Recipes for speech. What turns samples into features is inside the library."""

import functools
from typing import Any

import numpy as np
import torch

from symtrace._export import feeders
from symtrace._export.recipe import BATCHES, Check, Program, Reader, Recipe, Unsupported, floats
from symtrace._export.source import Source
from symtrace._export.verdict import Disagreement

_MOST_SECONDS = 12 * 3600
_BLOCK_FRAMES = 256  # enough for a quick product, and little is wasted on a short recording


def _recording(samples: int) -> Any:
    """A gliding tone in noise."""
    time = np.arange(samples) / 16000
    noise = np.random.default_rng(samples).normal(0, 0.05, samples)
    return (0.3 * np.sin(1000 * time + 40 * np.sin(9 * time)) + noise).astype(np.float32)


def _extractor(source: Source, kind: str) -> Any:
    extractor = source.processor("AutoFeatureExtractor")
    if type(extractor).__name__ != kind:
        raise Unsupported(f"it needs a {type(extractor).__name__}; only a {kind} is supported")
    return extractor


def _can_write_timestamps(model: Any) -> bool:
    config = model.generation_config
    if (before := getattr(config, "no_timestamps_token_id", None)) is None:
        return False
    banned = [*(config.suppress_tokens or ()), *(config.begin_suppress_tokens or ())]
    return before + 1 < model.config.vocab_size and before + 1 not in banned


def whisper_reader(source: Source, model: Any) -> tuple[Reader, Program]:
    """Also gives the program that makes features, a block of frames at a time."""
    extractor = _extractor(source, "WhisperFeatureExtractor")
    for name in ("dither", "padding_value"):
        if getattr(extractor, name, 0):
            raise Unsupported(f"its preprocessor sets {name}, which is not supported")
    theirs = source.processor("AutoFeatureExtractor")
    rate, window, hop = extractor.sampling_rate, extractor.n_samples, extractor.hop_length
    filters = torch.tensor(extractor.mel_filters.T.copy(), dtype=torch.float32)
    taper, mels = torch.hann_window(extractor.n_fft), len(filters)

    def bels(samples: torch.Tensor) -> torch.Tensor:
        """The engine pads the recording, and sets the floor, which depends on all of it."""
        spectrum = torch.stft(
            samples, extractor.n_fft, hop, window=taper, center=False, return_complex=True
        )
        return (filters @ torch.view_as_real(spectrum).square().sum(-1)).clamp_min(1e-10).log10()

    def original(one: Any) -> dict[str, Any]:
        if len(one) <= window:
            return dict(theirs(one, sampling_rate=rate, return_tensors="pt"))
        # transformers takes a long recording only when it is asked like this.
        whole = {"truncation": False, "padding": "longest", "return_tensors": "pt"}
        return dict(theirs(one, sampling_rate=rate, **whole), return_timestamps=True)

    framing = {"window_samples": window, "hop_samples": hop, "fft_samples": extractor.n_fft}
    framing |= {"block_frames": _BLOCK_FRAMES, "mels": mels}
    samples = {
        "one recording": [_recording(window // 9)],
        "two": [_recording(window), _recording(window // 4)],
    }
    if _can_write_timestamps(model):
        samples["a long one"] = [_recording(window * 9 // 8 + 77)]
    reader = Reader(
        {"audio": {"rate": rate, "most_samples": min(_MOST_SECONDS * rate, 2**31 - 1)} | framing},
        Program(
            model,
            lambda features: {"input_features": features},
            {"features": floats("batch", mels, window // hop)},
            {"batch": 2},
            [{"batch": batch} for batch in BATCHES],
        ),
        samples,
        original,
    )
    block = floats((_BLOCK_FRAMES - 1) * hop + extractor.n_fft)
    return reader, Program(torch.nn.Module(), bels, {"samples": block}, {}, [{}])


def _spelling(tokenizer: Any, count: int) -> dict[str, Any]:
    """What each of the model's classes spells. The blank spells nothing."""
    if type(tokenizer).__name__ != "Wav2Vec2CTCTokenizer":
        raise Unsupported(f"it needs a {type(tokenizer).__name__}, not a Wav2Vec2CTCTokenizer")
    spelled = {tokenizer.word_delimiter_token: tokenizer.replace_word_delimiter_char}
    spelled[tokenizer.pad_token] = ""
    names = tokenizer.convert_ids_to_tokens(list(range(count)))
    return {
        "letters": [spelled.get(name, name) for name in names],
        "lowers": bool(tokenizer.do_lower_case),
        "cleans_up_spaces": bool(tokenizer.clean_up_tokenization_spaces),
    }


def _check_spelling(ours: Any, tokenizer: Any, heard: list[int], count: int) -> None:
    """A made-up sound gives few letters, so each is also tried twice, after a space."""
    space, blank = tokenizer.word_delimiter_token_id, tokenizer.pad_token_id
    every = [token for letter in range(count) for token in (space, letter, letter, blank, letter)]
    for frames in (heard, [token for token in every if token in range(count)]):
        found, wanted = ours.detokenize(frames), tokenizer.decode(frames)
        if found != wanted:
            raise Disagreement(
                "the library and the original model differ in how they spell: "
                f"{found[:200]!r} against {wanted[:200]!r}; please report this"
            )


def _ctc_check(source: Source, rate: int, label: str, recordings: list[Any]) -> Check:
    def run(ours: Any) -> tuple[Any, Any]:
        model = source.reference("AutoModelForCTC")
        extractor, tokenizer = map(source.processor, ("AutoFeatureExtractor", "AutoTokenizer"))
        wanted = [
            model(**extractor(one, sampling_rate=rate, return_tensors="pt")).logits[0].numpy()
            for one in recordings
        ]
        _check_spelling(ours, tokenizer, wanted[0].argmax(1).tolist(), wanted[0].shape[1])
        return np.concatenate(ours._scores(recordings, len(recordings))), np.concatenate(wanted)

    return Check(label, run, are_logits=True)


def ctc(source: Source) -> Recipe:
    model, extractor = (
        source.model("AutoModelForCTC"),
        _extractor(source, "Wav2Vec2FeatureExtractor"),
    )
    spelling = _spelling(source.processor("AutoTokenizer"), model.config.vocab_size)
    rate = extractor.sampling_rate

    def hear(samples: torch.Tensor) -> Any:
        if extractor.do_normalize:
            variance, mean = torch.var_mean(samples, 1, correction=0, keepdim=True)
            samples = (samples - mean) / (variance + 1e-7).sqrt()
        return model(samples).logits

    counts = [rate // 10, *range(rate, rate + 700, 7), 60 * rate]
    program = Program(
        model,
        hear,
        {"samples": floats("batch", "length")},
        {"batch": 2, "length": 3 * rate + 17},
        [{"batch": batch, "length": length} for length in counts for batch in (2, 1)],
    )
    heard = {"rate": rate, "most_samples": None, "normalizes": bool(extractor.do_normalize)}
    check = functools.partial(_ctc_check, source, rate)
    checks = [
        check(f"{batch} x {length / rate:.2g} s", np.split(_recording(batch * length), batch))
        for batch, length in [(1, rate // 10), (2, rate + 331), (1, 4 * rate)]
    ]
    feeder = feeders.of_recordings(rate, check)
    return Recipe({"forward": program}, {"audio": heard} | spelling, checks, feeder=feeder)
