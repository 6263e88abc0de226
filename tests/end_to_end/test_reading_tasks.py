"""Zero-shot labels, entities, answers, languages, and embedders with a chat template."""

import json
import random

import numpy as np
import pytest
import torch
import transformers as hf

import symtrace
from support import originals
from support.compiled import BUILD, succeed
from support.tiny_models import PROSE, TEXTS
from symtrace import InputError

LABELS = ["the storm", "radio", "an old ferry"]


def prose(words, seed=0):
    choices = [*PROSE.split(), "Märta", "winters,", "東京", "x9."]
    return " ".join(random.Random(seed).choices(choices, k=words))


def both_commands(*arguments):
    """The JSON that `symtrace run` and `symtrace-run` both print."""
    printed = succeed(BUILD / "bin" / "symtrace-run", *arguments).stdout
    assert printed == succeed("symtrace", "run", *arguments).stdout
    return list(map(json.loads, printed.splitlines()))


@pytest.mark.filterwarnings("ignore:only 64 tokens")
@pytest.mark.parametrize(
    "options", [{}, {"multi_label": True}, {"hypothesis_template": "it left {} all winter"}]
)
def test_zero_shot_labels(tiny, options):
    source, folder = tiny("entailment")
    texts = [TEXTS[0], TEXTS[3], prose(200)]
    for labels in (LABELS, LABELS[:1], ["storm " * 40, "radio"]):
        originals.assert_zero_shot(symtrace.pretrained(folder), source, texts, labels, **options)


def test_wrong_labels_are_refused(tiny):
    model = symtrace.pretrained(tiny("entailment")[1])
    for options, message in [
        ({"labels": "storm"}, "labels: got 'storm', expected a list"),
        ({"labels": []}, "expected a list of one or more"),
        ({"labels": ["a", ""]}, "label 1 is empty"),
        ({"labels": ["storm " * 70]}, "label 0 leaves none of 64 tokens"),
        ({"labels": LABELS, "hypothesis_template": "none"}, "expected a text with {} once"),
        ({"multi_label": True}, "multi_label needs labels"),
    ]:
        with pytest.raises(InputError, match=message):
            model.classify("storm", **options)
    with pytest.raises(InputError, match="only a model with a class for entailment"):
        symtrace.pretrained(tiny("classifier")[1]).classify("storm", labels=LABELS)


@pytest.mark.parametrize("strategy", ["first", "simple", "max", "average"])
def test_entities_of_any_length(tiny, strategy):
    source, folder = tiny("entities")
    texts = [*TEXTS, prose(40), prose(400, 1)]
    originals.assert_entities(symtrace.pretrained(folder), source, texts, strategy, stride=20)


def test_entities_by_default(tiny):
    folder, text = tiny("entities")[1], prose(300)
    model = symtrace.pretrained(folder)
    found = model.classify(text, group=True)
    assert found == model.classify(text, group="first", stride=31)
    assert found[-1]["end"] > len(text) - 40
    assert both_commands(folder, text, "--group") == [found]
    with pytest.raises(InputError, match="stride: got 62, expected less than the 62 tokens"):
        model.classify(text, group=True, stride=62)


def test_answers_from_a_context_of_any_length(tiny):
    source, folder = tiny("answerer")
    model, contexts = symtrace.pretrained(folder), [TEXTS[0], TEXTS[3], prose(30), prose(500, 1)]
    originals.assert_answers(model, source, "who left?", contexts, stride=16)
    best = model.answer("who left?", contexts[3], top_k=4)
    assert best[0] == model.answer("who left?", contexts[3])
    assert len({(each["start"], each["end"]) for each in best}) == 4
    assert both_commands(folder, "who left?", contexts[3], "--top-k=4") == [best]
    for question, context, message in [
        ("who?", " ", "the context is empty"),
        ("", "storm", "the question is empty"),
        (prose(70), "storm", "leaves none of 64 for the context"),
        (["a", "b"], ["a", "b", "c"], "differ in number: 2 and 3"),
    ]:
        with pytest.raises(InputError, match=message):
            model.answer(question, context)


@pytest.mark.parametrize(
    ("name", "source_code", "target_code", "argument"),
    [
        ("nllb", "deu_Latn", "fra_Latn", "forced_bos_token_id"),
        ("mbart", "de_DE", "fr_XX", "decoder_start_token_id"),
    ],
)
def test_a_chosen_language(tiny, name, source_code, target_code, argument):
    source, folder = tiny(name)
    ours, original = symtrace.pretrained(folder), hf.AutoModelForSeq2SeqLM.from_pretrained(source)
    tokenizer = hf.AutoTokenizer.from_pretrained(source, src_lang=source_code)
    target = {argument: tokenizer.convert_tokens_to_ids(target_code)}
    languages = {"source_language": source_code, "target_language": target_code}
    wanted = original.generate(
        **tokenizer(PROSE, return_tensors="pt"),
        **target,
        max_new_tokens=8,
        output_scores=True,
        return_dict_in_generate=True,
    )
    made = ours.generate(PROSE, 8, logprobs=0, **languages)
    assert made.tokens == wanted.sequences[0, 1:].tolist()
    last = torch.log_softmax(wanted.scores[1][0], 0)[made.tokens[1]]
    assert made.logprobs[1].logprob == pytest.approx(float(last), abs=1e-4)
    with pytest.raises(
        InputError, match=f"target_language: got 'french', .* such as {target_code}"
    ):
        ours.generate(PROSE, target_language="french")


def test_an_embedder_with_a_chat_template(tiny):
    from sentence_transformers import SentenceTransformer

    source, folder = tiny("chat embedder")
    ours, original = symtrace.pretrained(folder), SentenceTransformer(str(source), device="cpu")
    assert "text_layout" in ours.description
    texts = [*TEXTS, "  spaces \n", prose(100)]
    for options in ({}, {"prompt_name": "query"}):
        wanted = np.stack([original.encode(text, **options) for text in texts])
        assert ours.encode(texts, **options) == pytest.approx(wanted, abs=1e-4)
