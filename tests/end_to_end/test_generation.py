"""`generate`, on tiny models."""

import numpy as np
import pytest
import torch
import transformers as hf

import symtrace
from support import originals
from support.tiny_models import PROSE, sound, word_pieces
from symtrace._export.text import describe, files_of
from symtrace._pretrained.sampling import Sampler
from symtrace._pretrained.text import Pieces, Text

PROMPTS = ["the", "Marta played the old radio", "東京 in winter", "an hour before the storm"]


@pytest.fixture
def model(tiny):
    return symtrace.pretrained(tiny("llama")[1])


def test_a_batch_ends_at_different_times_and_outgrows_its_cache(tiny, model):
    made = originals.assert_greedy(model, tiny("llama")[0], PROMPTS, 90)
    assert min(map(len, made)) < 60 < max(map(len, made))


def test_a_prompt_that_is_read_in_parts(tiny, model):
    prompt = " ".join([PROSE] * 33)
    assert len(model._text.tokenize([prompt])[0]) > 512
    originals.assert_greedy(model, tiny("llama")[0], [prompt, prompt[:-50]], 3)


def test_the_limit_of_the_context(model):
    with pytest.warns(UserWarning, match="stops at the model's limit of 700 tokens"):
        assert len(model.generate("x" * 699, 9, tokens=True)) == 2
    with pytest.raises(symtrace.InputError, match="got 701 tokens, expected at most 700"):
        model.generate("x" * 701, stream=True)


def test_chat(tiny, model):
    talk = [{"role": "system", "content": "<b>é"}, {"role": "user", "content": "the storm"}]
    originals.assert_greedy(model, tiny("llama")[0], [talk, talk[1:]], 8)
    assert model.generate("the storm", 8, chat=True) == model.generate(talk[1:], 8)
    with pytest.raises(symtrace.InputError, match="no tools"):
        model.generate([{"role": "tool", "content": ""}])


def test_streams_may_interleave(model):
    streams = [model.generate(prompt, 12, stream=True) for prompt in PROMPTS[:2]]
    first = [next(stream) for stream in streams]
    texts = [start + "".join(rest) for start, rest in zip(first, streams, strict=True)]
    assert texts == model.generate(PROMPTS[:2], 12)
    pieces = list(model.generate(PROMPTS[:2], 12, stream=True))
    assert ["".join(piece for at, piece in pieces if at == index) for index in (0, 1)] == texts


def test_a_seed_repeats_a_sample(model):
    def sample(**options):
        return model.generate(["the"] * 3, 10, temperature=1.5, **options)

    assert sample(seed=1) == sample(seed=1, batch_size=1) != sample(seed=2)
    assert len(set(sample(seed=1))) == 3
    assert sample(top_k=1) == sample(top_p=0) == [model.generate("the", 10)] * 3
    with pytest.raises(symtrace.InputError, match="top_p: got 2"):
        sample(top_p=2)
    with pytest.raises(symtrace.InputError, match="no option 'num_beams'"):
        sample(num_beams=2)


@pytest.mark.parametrize(("top_k", "top_p"), [(12, 1), (4, 1), (12, 0.7), (5, 0.8)])
def test_samples_have_the_distribution_of_transformers(top_k, top_p):
    scores, sampler = torch.randn(1, 12), Sampler(0.8, top_k, top_p, seed=0)
    warpers = [
        hf.TemperatureLogitsWarper(0.8),
        hf.TopKLogitsWarper(top_k),
        hf.TopPLogitsWarper(top_p),
    ]
    wanted = hf.LogitsProcessorList(warpers)(None, scores).softmax(-1)[0].numpy()
    generator = sampler.generator(0)
    drawn = np.bincount(
        [sampler.choose(scores[0].numpy(), generator) for _ in range(3000)], None, 12
    )
    assert drawn / 3000 == pytest.approx(wanted, abs=0.03)
    assert not drawn[wanted == 0].any()


def test_pieces_add_up_to_the_cleaned_text(tmp_path):
    tokenizer = word_pieces()
    tokenizer.clean_up_tokenization_spaces = True
    (tmp_path / "tokenizer.json").write_text(files_of(tokenizer)["tokenizer.json"])
    pieces = Pieces(Text(tmp_path, describe(tokenizer, None)), [])
    ids = tokenizer("Marta's radio isn't old, is it? Yes.").input_ids
    streamed = "".join(map(pieces.add, ids)) + pieces.finish()
    assert streamed == tokenizer.decode(ids, skip_special_tokens=True)


def test_prompts_and_decoding_share_the_weights_and_copy_no_cache(tiny, model):
    weights = hf.AutoModelForCausalLM.from_pretrained(tiny("llama")[0]).num_parameters() * 4
    assert model.library.manifest["weight_bytes"] < 1.2 * weights

    def workspace(start):
        cache = [np.zeros((1, 1, 700, 16), np.float32) for _ in range(4)]
        ids, padding = np.ones((1, 1), np.int64), np.zeros(1, np.int64)
        return model.library.query(ids, start, cache, [padding]).workspace_bytes

    assert workspace(690) - workspace(10) < 680 * 16 * 4


@pytest.mark.parametrize("name", ["t5", pytest.param("bart", marks=pytest.mark.slow)])
def test_text_to_text(tiny, name):
    source, folder = tiny(name)
    originals.assert_greedy(symtrace.pretrained(folder), source, PROMPTS, 70)


def test_speech_to_text(tiny):
    source, folder = tiny("whisper")
    model, recordings = symtrace.pretrained(folder), [sound(16000), sound(3000)]
    originals.assert_speech(model, source, recordings, 6)
    originals.assert_speech(model, source, recordings[:1], 6, language="de", translate=True)
    with pytest.raises(symtrace.InputError, match="expected at most 1 s"):
        model.generate(sound(20000))
