"""Times tasks through `symtrace.pretrained`, each beside its original in f32, and a LoRA's cost.

    python -m bench.pipelines                     # all; the exports stay in --folder
    python -m bench.pipelines 'answer|entities'

Four models are pretrained. The others have the sizes of a published model, random weights and a
small tokenizer. A time is the least of a few calls, each on another input, after one to warm up.
"""

import argparse
import functools
import random
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers as hf

import symtrace
from support import more_models, originals, tiny_models
from symtrace._export import made_texts, pillow_processors
from symtrace._export.command import export_model

Timed = Callable[[int], Any]
_LABELS = ["travel", "cooking", "politics", "sport", "music"]
_ENDS = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": None}


def _prose(words: int, seed: int) -> str:
    return " ".join(random.Random(seed).choices(" ".join(made_texts.TEXTS).split(), k=words))


@functools.cache
def _photo(seed: int) -> Any:
    return tiny_models.picture(640 + seed, 480).resize((640, 480))


def _ids(count: int, seed: int) -> list[int]:
    return random.Random(seed).choices(range(3, 250), k=count)


def _zero_shot(ours: Any, source: str) -> tuple[Timed, Timed]:
    theirs = hf.pipeline("zero-shot-classification", source)
    return lambda n: ours.classify(_prose(30, n), labels=_LABELS), lambda n: theirs(
        _prose(30, n), _LABELS
    )


def _entities(ours: Any, source: str) -> tuple[Timed, Timed]:
    theirs = hf.pipeline("token-classification", source, aggregation_strategy="first", stride=128)

    def texts(n: int) -> list[str]:
        return [_prose(words, n) for words in (15, 20, 30, 40, 80, 500)]

    return lambda n: ours.classify(texts(n), group=True), lambda n: theirs(texts(n))


def _answer(ours: Any, source: str) -> tuple[Timed, Timed]:
    """transformers has no pipeline for it, so the original only tokenises and runs the model."""
    model = hf.AutoModelForQuestionAnswering.from_pretrained(source)
    tokenizer = hf.AutoTokenizer.from_pretrained(source)
    windows = {"max_length": 384, "stride": 128, "return_overflowing_tokens": True}

    def theirs(n: int) -> None:
        for ids in tokenizer("Who?", _prose(500, n), truncation="only_second", **windows).input_ids:
            model(torch.tensor([ids]))

    return lambda n: ours.answer("Who?", _prose(500, n)), theirs


def _matches(ours: Any, source: str) -> tuple[Timed, Timed]:
    theirs = originals.pillow_pipeline("zero-shot-image-classification", source)

    def labels(n: int) -> list[str]:  # new ones, since the engine remembers the last
        return [f"{label} {'o' * n}" for label in _LABELS]

    return lambda n: ours.classify(_photo(n), labels(n)), lambda n: theirs(_photo(n), labels(n))


def _depth(ours: Any, source: str) -> tuple[Timed, Timed]:
    theirs = originals.pillow_pipeline("depth-estimation", source)
    return lambda n: ours.depth(_photo(n)), lambda n: theirs(_photo(n))


def _segments(ours: Any, source: str) -> tuple[Timed, Timed]:
    theirs = originals.pillow_pipeline("image-segmentation", source)
    return lambda n: ours.segment(_photo(n)), lambda n: theirs(_photo(n))


def _embeds(ours: Any, source: str) -> tuple[Timed, Timed]:
    from sentence_transformers import SentenceTransformer

    theirs = SentenceTransformer(source)

    def texts(n: int) -> list[str]:
        return [_prose(2 * at + 2, n) for at in range(8)]

    return lambda n: ours.encode(texts(n)), lambda n: theirs.encode(texts(n))


def _writes(ours: Any, source: str) -> tuple[Timed, Timed]:
    theirs = hf.AutoModelForCausalLM.from_pretrained(source)
    return (
        lambda n: ours.generate(_ids(128, n), 32, drafts=False),
        lambda n: theirs.generate(torch.tensor([_ids(128, n)]), max_new_tokens=32),
    )


def _translates(ours: Any, source: str) -> tuple[Timed, Timed]:
    theirs = hf.AutoModelForSeq2SeqLM.from_pretrained(source)
    tokenizer = hf.AutoTokenizer.from_pretrained(source)
    target = {"forced_bos_token_id": tokenizer.convert_tokens_to_ids("fra_Latn")}
    return (
        lambda n: ours.generate(_prose(6, n), 32, target_language="fra_Latn"),
        lambda n: theirs.generate(
            **tokenizer(_prose(6, n), return_tensors="pt"), max_new_tokens=32, **target
        ),
    )


def _first_token(ours: Any, source: str) -> tuple[Timed, Timed]:
    model = hf.AutoModelForImageTextToText.from_pretrained(source, dtype=torch.float32)
    processor = hf.AutoProcessor.from_pretrained(source)
    options = {"add_generation_prompt": True, "tokenize": True, "return_dict": True}

    def talk(n: int) -> list[Any]:  # four tiles, and the whole
        image = {"type": "image", "image": _photo(n).crop((0, 0, 640, 150))}
        return [{"role": "user", "content": [image, {"type": "text", "text": "What is it?"}]}]

    def theirs(n: int) -> None:
        given = processor.apply_chat_template(talk(n), return_tensors="pt", **options)
        model.generate(**given, max_new_tokens=1)

    return lambda n: ours.generate(talk(n), 1), theirs


def _decoder(kind: str, **sizes: Any) -> Callable[[Path], Any]:
    config = functools.partial(hf.AutoConfig.for_model, kind, **sizes, **_ENDS)
    return lambda _: (hf.AutoModelForCausalLM.from_config(config()), tiny_models.byte_pairs())


def _clip(_: Path) -> Any:
    config = hf.CLIPConfig(text_config={"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2})
    return hf.CLIPModel(config), more_models.clip(_)[1], hf.CLIPImageProcessorPil()


def _depth_anything(_: Path) -> Any:
    sizes = {"size": {"height": 518, "width": 518}, "ensure_multiple_of": 14}
    model = hf.DepthAnythingForDepthEstimation(hf.DepthAnythingConfig(initializer_range=0.05))
    return model, hf.DPTImageProcessorPil(**sizes, keep_aspect_ratio=True)


def _segformer(_: Path) -> Any:
    model = hf.SegformerForSemanticSegmentation(hf.SegformerConfig(num_labels=150))
    return model, pillow_processors.class_named("SegformerImageProcessorPil")()


def _embedder(_: Path) -> Any:
    tokenizer = tiny_models.byte_pairs()
    tokenizer.chat_template, tokenizer.model_max_length = "<s>{{ messages[-1].content }}</s>", 512
    sizes = {"hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 28}
    heads = {"num_attention_heads": 16, "num_key_value_heads": 8}
    return hf.Qwen3Model(hf.Qwen3Config(vocab_size=320, **sizes, **heads)), tokenizer


def _nllb(folder: Path) -> Any:
    config = hf.M2M100Config(vocab_size=256206, eos_token_id=None)
    return hf.M2M100ForConditionalGeneration(config), more_models.nllb(folder)[1]


class Case(NamedTuple):
    source: str | Callable[[Path], Any]
    timed: Callable[[Any, str], tuple[Timed, Timed]]


_WIDE = {"hidden_size": 1024, "num_attention_heads": 8, "num_key_value_heads": 2}
_CASES = {
    "zero-shot": Case("facebook/bart-large-mnli", _zero_shot),
    "entities": Case("dslim/bert-base-NER", _entities),
    "answer": Case("distilbert/distilbert-base-cased-distilled-squad", _answer),
    "first-token": Case("HuggingFaceTB/SmolVLM-256M-Instruct", _first_token),
    "clip": Case(_clip, _matches),
    "depth": Case(_depth_anything, _depth),
    "segmentation": Case(_segformer, _segments),
    "embedding": Case(_embedder, _embeds),
    "translation": Case(_nllb, _translates),
    "mamba": Case(_decoder("mamba", num_hidden_layers=24, initializer_range=0.02), _writes),
    "lfm2": Case(
        _decoder(
            "lfm2",
            **_WIDE,
            num_hidden_layers=16,
            intermediate_size=6656,
            full_attn_idxs=[2, 5, 8, 10, 12, 14],
        ),
        _writes,
    ),
    "delta-rule": Case(
        _decoder(
            "qwen3_5_text",
            **_WIDE,
            num_hidden_layers=24,
            intermediate_size=3584,
            linear_num_value_heads=16,
            tie_word_embeddings=True,
        ),
        _writes,
    ),
}


def _seconds(calls: tuple[Timed, ...], rounds: int) -> list[float]:
    def once(call: Timed, seed: int) -> float:
        time.sleep(0.05)  # the other's threads stop spinning
        started = time.perf_counter()
        call(seed)
        return time.perf_counter() - started

    times = [[once(call, seed) for call in calls] for seed in range(rounds + 1)]
    return [min(column) for column in zip(*times[1:], strict=True)]


def _exported(source: str, folder: Path, **options: Any) -> Any:
    if not (folder / "symtrace.json").exists():
        export_model(source, str(folder), quiet=True, **options)
    return symtrace.pretrained(folder)


def _time_case(name: str, folder: Path, rounds: int) -> None:
    source, timed = _CASES[name]
    if not isinstance(source, str):
        if not (place := folder / f"{name}.source").exists():
            for part in source(folder):
                part.save_pretrained(place)
        source = str(place)
    ours, theirs = _seconds(timed(_exported(source, folder / name), source), rounds)
    print(f"| {name} | {1e3 * theirs:.0f} | {1e3 * ours:.0f} | {theirs / ours:.2f} |", flush=True)


def _time_adapter(folder: Path, weights: str, rounds: int) -> None:
    """Of rank 16, on every linear layer."""
    import peft

    source, lora = "HuggingFaceTB/SmolLM2-135M-Instruct", folder / "lora"
    config = peft.LoraConfig(r=16, target_modules="all-linear", init_lora_weights="gaussian")
    peft.get_peft_model(hf.AutoModelForCausalLM.from_pretrained(source), config).save_pretrained(
        str(lora)
    )
    flags = [f"--weights={weights}", f"--activations={weights}"]
    model = _exported(
        source, folder / f"adapters.{weights}", flags=flags, adapters=True, calibrate=None
    )
    for label, prompt, new in [("a prompt of 512", 512, 1), ("64 new tokens", 4, 64)]:

        def call(adapter: Path | None, seed: int, prompt: int = prompt, new: int = new) -> None:
            model.generate(
                _ids(prompt, seed), new, adapter=adapter, drafts=False, logit_bias={2: -100}
            )

        plain, adapted = _seconds(
            tuple(functools.partial(call, at) for at in (None, lora)), 3 * rounds
        )
        times = f"{1e3 * plain:.0f} | {1e3 * adapted:.0f}"
        print(f"| {weights}, {label} | {times} | {adapted / plain - 1:+.0%} |", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--folder", type=Path, default=Path("build/pipelines"))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    torch.manual_seed(0)
    with torch.no_grad(), pillow_processors.found():
        print("| task | original, ms | symtrace, ms | speed-up |")
        for name in filter(re.compile(options.pattern).search, _CASES):
            _time_case(name, options.folder, options.rounds)
        print("| call | plain, ms | with a LoRA, ms | cost |")
        for weights in (at for at in ("f32", "int8") if re.search(options.pattern, f"lora.{at}")):
            _time_adapter(options.folder, weights, options.rounds)
    return 0


if __name__ == "__main__":
    sys.exit(main())
