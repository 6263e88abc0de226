"""Recipes for speech. What turns samples into features is inside the library."""

from typing import Any

import numpy as np
import torch

from symtrace._export.recipe import BATCHES, Check, Program, Reader, Recipe, Unsupported, floats
from symtrace._export.source import Source
from symtrace._export.verdict import Disagreement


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


def whisper_reader(source: Source, model: Any) -> Reader:
    extractor = _extractor(source, "WhisperFeatureExtractor")
    for name in ("dither", "padding_value"):
        if getattr(extractor, name, 0):
            raise Unsupported(f"its preprocessor sets {name}, which is not supported")
    theirs = source.processor("AutoFeatureExtractor")
    rate, most = extractor.sampling_rate, extractor.n_samples
    filters = torch.tensor(extractor.mel_filters.T.copy(), dtype=torch.float32)
    window = torch.hann_window(extractor.n_fft)

    def log_mel(samples: torch.Tensor) -> dict[str, Any]:
        spectrum = torch.stft(
            samples, extractor.n_fft, extractor.hop_length, window=window, return_complex=True
        )
        power = torch.view_as_real(spectrum)[:, :, :-1].square().sum(-1)
        bels = (filters @ power).clamp_min(1e-10).log10()
        floor = bels.amax((1, 2), keepdim=True) - 8
        return {"input_features": torch.maximum(bels, floor) / 4 + 1}

    return Reader(
        {"audio": {"rate": rate, "most_samples": most}},
        Program(
            model,
            log_mel,
            {"samples": floats("batch", most)},
            {"batch": 2},
            [{"batch": batch} for batch in BATCHES],
        ),
        {
            "one recording": [_recording(most // 9)],
            "two": [_recording(most), _recording(most // 4)],
        },
        lambda one: dict(theirs(one, sampling_rate=rate, return_tensors="pt")),
    )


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
        found, wanted = ours._spell(np.array(frames)), tokenizer.decode(frames)
        if found != wanted:
            raise Disagreement(
                "the library and the original model differ in how they spell: "
                f"{found[:200]!r} against {wanted[:200]!r}; please report this"
            )


def _ctc_check(source: Source, rate: int, batch: int, length: int) -> Check:
    recordings = list(_recording(batch * length).reshape(batch, length))

    def run(ours: Any) -> tuple[Any, Any]:
        model = source.reference("AutoModelForCTC")
        extractor, tokenizer = map(source.processor, ("AutoFeatureExtractor", "AutoTokenizer"))
        wanted = [
            model(**extractor(one, sampling_rate=rate, return_tensors="pt")).logits[0].numpy()
            for one in recordings
        ]
        _check_spelling(ours, tokenizer, wanted[0].argmax(1).tolist(), wanted[0].shape[1])
        return list(ours._scores(recordings, batch)), wanted

    return Check(f"{batch} x {length / rate:.2g} s", run, are_logits=True)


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
    sizes = [(1, rate // 10), (2, rate + 331), (1, 4 * rate)]
    checks = [_ctc_check(source, rate, *size) for size in sizes]
    return Recipe({"forward": program}, {"audio": heard} | spelling, checks)
