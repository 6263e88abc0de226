"""`symtrace export`, with no flag, on pretrained models of every task. These download."""

import shutil
import sys

import pytest
import transformers as hf

import symtrace
from support import originals
from support.compiled import succeed
from support.tiny_models import picture, sound
from symtrace._export import backbones
from symtrace._export.source import Source

pytestmark = pytest.mark.hub

TEXTS = [
    "Ada Lovelace wrote to Babbage from London.",
    "No.",
    "What a dull, dull film!  Ça m'ennuie.",
]
LONG = " ".join(f"In year {year} the harbour froze again." for year in range(200))
PICTURES = [picture(640, 480), picture(301, 555)]
SOUNDS = [sound(40_000), sound(21_001)]


def embeds(ours, name):
    originals.assert_embeddings(ours, name, [*TEXTS, "", LONG])


def writes(ours, name):
    prefix = "translate English to German: " * ("t5" in name)
    originals.assert_greedy(ours, name, [prefix + text for text in TEXTS], 40)


def chats(ours, name):
    talk = [{"role": "user", "content": "Name three rivers."}]
    originals.assert_greedy(ours, name, [talk, TEXTS[0]], 40)


def sees(ours, name):
    originals.assert_labels(ours, originals.image_pipeline(name), PICTURES)


def detects(ours, name):
    model = backbones.load(Source(name), "AutoModelForObjectDetection")
    originals.assert_objects(ours, model, name, PICTURES[:1], 0.0005)


def infers(ours, name):
    pairs = [*TEXTS, (TEXTS[0], "Ada was abroad.")]
    originals.assert_labels(ours, hf.pipeline("text-classification", name), pairs)
    originals.assert_zero_shot(ours, name, TEXTS, ["history", "cinema", "sport"])


def tags(ours, name):
    originals.assert_tags(ours, name, TEXTS)
    originals.assert_entities(ours, name, [*TEXTS, f"{TEXTS[0]} {LONG} {TEXTS[0]}"], "first", 128)


def chats_about_images(ours, name):
    parts = [
        {"type": "image", "image": picture(640, 300)},
        {"type": "text", "text": "Describe it."},
    ]
    originals.assert_image_chats(ours, name, [[{"role": "user", "content": parts}]], 30)


MODELS = {
    "sentence-transformers/all-MiniLM-L6-v2": embeds,
    "sentence-transformers/all-mpnet-base-v2": embeds,
    "cross-encoder/ms-marco-MiniLM-L6-v2": lambda ours, name: originals.assert_ranks(
        ours, name, "Who wrote to Babbage?", [*TEXTS, LONG]
    ),
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": lambda ours, name: (
        originals.assert_labels(ours, hf.pipeline("text-classification", name), TEXTS)
    ),
    "facebook/bart-large-mnli": infers,
    "dslim/bert-base-NER": tags,
    "distilbert/distilbert-base-cased-distilled-squad": lambda ours, name: originals.assert_answers(
        ours, name, "Who wrote to Babbage?", [TEXTS[0], f"{LONG} {TEXTS[0]} {LONG}"]
    ),
    "HuggingFaceTB/SmolVLM-256M-Instruct": chats_about_images,
    "distilbert/distilbert-base-uncased": lambda ours, name: originals.assert_words(
        ours, name, ["Paris is the [MASK] of France.", "[MASK] is a [MASK]."]
    ),
    "distilbert/distilgpt2": writes,
    "HuggingFaceTB/SmolLM2-135M": writes,
    "HuggingFaceTB/SmolLM2-135M-Instruct": chats,
    "google-t5/t5-small": writes,
    "facebook/bart-large-cnn": writes,
    "openai/whisper-tiny": lambda ours, name: originals.assert_speech(ours, name, SOUNDS, 12),
    "facebook/wav2vec2-base-960h": lambda ours, name: originals.assert_letters(ours, name, SOUNDS),
    "microsoft/resnet-50": sees,
    "timm/resnet18.a1_in1k": sees,
    "facebook/dinov2-small": lambda ours, name: originals.assert_features(ours, name, PICTURES),
    "facebook/detr-resnet-50": detects,
}


@pytest.mark.parametrize("name", MODELS)
def test_model(tmp_path, name):
    if name.startswith("timm/"):
        pytest.importorskip("timm", reason="`make pretrained` runs it in another environment")
    print(succeed(sys.executable, "-m", "symtrace", "export", name, "-o", tmp_path).stderr)
    MODELS[name](symtrace.pretrained(tmp_path), name)
    shutil.rmtree(tmp_path)
