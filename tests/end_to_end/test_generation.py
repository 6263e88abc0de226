"""`generate`, on tiny models."""

import numpy as np
import pytest
import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import symtrace
from support import originals
from support.tiny_models import HALVES, PROSE, byte_pairs, word_pieces
from support.variants import copy_of, edit, variant
from symtrace._export import chat, generation
from symtrace._export.command import export_model
from symtrace._export.source import Source
from symtrace._export.verdict import Disagreement
from symtrace._pretrained.chat import Chat

PROMPTS = ["the", "Marta played the old radio", "東京 in winter", "an hour before the storm"]


@pytest.fixture
def model(tiny):
    return symtrace.pretrained(tiny("llama")[1])


def test_a_batch_ends_at_different_times_and_outgrows_its_cache(tiny, model):
    made = originals.assert_greedy(model, tiny("llama")[0], PROMPTS, 90)
    assert min(map(len, made)) < 60 < max(map(len, made))


def test_a_prompt_that_is_read_in_parts(tiny, model):
    prompt = " ".join([PROSE] * 33)
    assert len(model.tokenize(prompt)) > 512
    originals.assert_greedy(model, tiny("llama")[0], [prompt, prompt[:-50]], 3)


def test_the_limit_of_the_context(model):
    with pytest.warns(UserWarning, match="stops at the model's limit of 700 tokens"):
        assert len(model.generate("x" * 699, 9, tokens=True)) == 2
    with pytest.raises(symtrace.InputError, match="got 701 tokens, expected at most 700"):
        model.generate("x" * 701, stream=True)


@pytest.mark.parametrize("name", ["llama", "t5"])
def test_a_huge_prompt_is_refused_by_its_start(tiny, name):
    with pytest.raises(
        symtrace.InputError, match=r"input 1: got at least \d{3,5} tokens, expected"
    ):
        symtrace.pretrained(tiny(name)[1]).generate(["the", PROSE * 200_000])


def test_a_final_answer_is_continued(tiny, model):
    talk = [{"role": "user", "content": "the storm"}, {"role": "assistant", "content": "an hour"}]
    pipeline = hf.pipeline("text-generation", str(tiny("llama")[0]), device="cpu")
    for options in [{}, {"continue_final_message": False}]:
        [made] = pipeline(talk, max_new_tokens=8, do_sample=False, return_tensors=True, **options)
        found = model.generate(talk, 8, tokens=True, **options)
        assert found == made["generated_token_ids"][-len(found) :]
    with pytest.raises(symtrace.InputError, match="no text to continue"):
        model.generate([talk[0], {"role": "assistant", "tool_calls": []}])


@pytest.mark.parametrize(
    ("shown", "content"),
    [
        ("m.content", "Well, "),
        ("m.content | trim", "Well, "),
        ("m.content", ""),
        ("m.content[0].text", [{"type": "text", "text": "Well"}, {"type": "image"}]),
    ],
)
def test_a_continued_message_ends_as_in_transformers(shown, content):
    tokenizer, talk = byte_pairs(), [{"role": "assistant", "content": content}]
    tokenizer.chat_template = "{% for m in messages %}{{ m.role }}: {{ X }}</s>{% endfor %}"
    tokenizer.chat_template = tokenizer.chat_template.replace("X", shown)
    wanted = tokenizer.apply_chat_template(talk, continue_final_message=True, tokenize=False)
    assert Chat(chat.describe(tokenizer)).template_for({}).render(talk, True) == wanted


def test_a_stop_string_cuts_the_text(model):
    whole = model.generate(PROMPTS[1], 40)
    for start in range(1, len(whole) - 3, 5):
        stop = whole[start : start + 3]
        assert model.generate(PROMPTS[1], 40, stop=[stop, "never"]) == whole[: whole.index(stop)]
    assert model.generate(PROMPTS[1], 40, stop=whole[-1] + "never") == whole
    with pytest.raises(symtrace.InputError, match="stop: got"):
        model.generate("the", stop=[""])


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
    with pytest.raises(symtrace.InputError, match="num_beams: got 0"):
        sample(num_beams=0)
    with pytest.raises(symtrace.InputError, match="no option 'language'"):
        sample(language="en")


@pytest.mark.parametrize(
    "fields",
    [
        {"top_k": 0},
        {"top_k": 4},
        {"top_k": 0, "top_p": 0.7},
        {"top_k": 5, "top_p": 0.8},
        {"top_k": 50, "min_p": 0.2},
        {"top_k": 50, "typical_p": 0.4},
        {"top_k": 0, "epsilon_cutoff": 0.01},
        {"top_k": 0, "eta_cutoff": 0.02},
        {"top_k": 3, "top_h": 0.4},
        {"top_k": 0, "top_h": 0.6, "top_p": 0.9, "min_p": 0.1, "typical_p": 0.9},
    ],
    ids=str,
)
def test_samples_have_the_distribution_of_transformers(tiny, tmp_path, fields):
    sampling = {"do_sample": True, "temperature": 0.8, **fields}
    model = symtrace.pretrained(copy_of(tiny("llama"), tmp_path, sampling=sampling, rules={}))
    scores = torch.full(model.logits([0]).shape, -torch.inf)
    scores[:, :150] = 1.5 * torch.randn(1, 150)
    config, warped = hf.GenerationConfig(**sampling), []
    warpers = hf.GenerationMixin()._get_logits_processor(config, device="cpu")
    wanted = warpers(None, scores).softmax(-1)[0].numpy()
    hooks = {"inspect": lambda *_: scores.numpy().tobytes()}
    drawn = np.ravel(model.generate([[0]] * 2000, 1, tokens=True, seed=0, _hooks=hooks))
    assert np.bincount(drawn, None, wanted.size) / 2000 == pytest.approx(wanted, abs=0.04)
    model.generate([0], 1, _hooks=hooks | {"choose": lambda *given: warped.append(given[-1])})
    chances = torch.frombuffer(bytearray(warped[0]), dtype=torch.float32).softmax(0).numpy()
    assert np.flatnonzero(chances).tolist() == np.flatnonzero(wanted).tolist()
    assert chances == pytest.approx(wanted, abs=1e-5)


def byte_fallback():
    """As Llama 2's: a token for each byte of what it lacks, and no space before the first word."""
    names = ["<unk>", "<s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", "▁the", "▁storm"]
    names += "abcdef"
    backend = Tokenizer(models.Unigram([(name, -1.0) for name in names], 0, byte_fallback=True))
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="never")
    steps = decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()
    backend.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    return hf.TokenizersBackend(tokenizer_object=backend, unk_token="<unk>", bos_token="<s>")


def with_tokenizer(exported, place, tokenizer, **settings):
    """The tiny model's library, to spell tokens that are dictated to it."""
    folder = copy_of(exported, place, end_ids=[], rules={}, **settings)
    tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))
    cleans = tokenizer.clean_up_tokenization_spaces
    edit(folder / "symtrace.json", lambda about: about["text"].update(cleans_up_spaces=cleans))
    return symtrace.pretrained(folder)


def dictated(model, prompt, ids, count=None, **options):
    """The pieces of a stream."""
    tokens = iter(ids)
    options |= {"stream": True, "details": True, "_hooks": {"choose": lambda *_: next(tokens)}}
    return list(model.generate(prompt, count or len(ids), **options))


def streamed(model, prompt, ids, **options):
    return "".join(piece.text for piece in dictated(model, prompt, ids, **options))


@pytest.mark.parametrize("make", [byte_fallback, byte_pairs, word_pieces])
def test_pieces_add_up_to_the_text_of_any_tokens(tiny, tmp_path, make):
    tokenizer, generator = make(), np.random.default_rng(0)
    tokenizer.clean_up_tokenization_spaces = make is word_pieces
    model, silent = with_tokenizer(tiny("llama"), tmp_path, tokenizer), tokenizer.all_special_ids
    usual = tokenizer("the storm é東京 ' s n ' t , . ' v e ' r e the storm").input_ids
    usual += [*silent, min(len(tokenizer) + 3, model.logits([0]).size - 1)]
    for _ in range(300):
        start = generator.integers(len(usual))
        ids = [*usual[start:], *generator.choice(usual, 12), *generator.integers(0, 260, 2)]
        ids = [int(each) for each in np.roll(ids, generator.integers(9))]
        whole = tokenizer.decode(ids, skip_special_tokens=True)
        assert streamed(model, silent[:1], ids) == whole
        stop = whole[len(whole) // 2 :][:4]
        if stop and "\ufffd" not in stop and make is byte_pairs:
            assert streamed(model, silent[:1], ids, stop=stop) == whole.partition(stop)[0]


@pytest.mark.parametrize("prompt", ["the", "the 東京タワー", "東京", "\ufffd", "the" + "<s>" * 20])
def test_a_first_word_keeps_its_space(tiny, tmp_path, prompt):
    tokenizer = byte_fallback()
    model = with_tokenizer(tiny("llama"), tmp_path, tokenizer)
    word = tokenizer.convert_tokens_to_ids("▁storm")
    assert streamed(model, prompt, [word]) == " storm"
    assert streamed(model, prompt, [2 + 0xFF, word]) == "\ufffd storm"


@pytest.mark.parametrize("stop", ["storm", "e st", "\n", "he", "<s>", "e \n s"])
def test_stop_strings_are_found_as_by_transformers(tiny, tmp_path, stop):
    tokenizer, generator = byte_fallback(), np.random.default_rng(0)
    theirs, seen = hf.StopStringCriteria(tokenizer, [stop]), set()
    model = with_tokenizer(tiny("llama"), tmp_path, tokenizer, stop_strings=[stop])
    some = (generator.choice([1, 2 + 10, 2 + 0xFF, 258, 259, 260], 6).tolist() for _ in range(60))
    for ids in [*some, [259, 258, 2 + 10, 260]]:
        found = dictated(model, ids[:-1], ids[-1:])[-1].finish_reason == "stop"
        assert found == theirs(torch.tensor([ids]), None).item()
        seen.add(found)
    assert seen == {False, True}


def test_a_decoder_that_hears_its_padding_is_not_padded(tiny, monkeypatch):
    def pads():
        with torch.no_grad():
            recipe = generation.generation(Source(str(tiny("gptj")[0])))
        assert "gets a dense cache" in recipe.notes[0]
        return recipe.description["generation"]["pads"]

    assert pads()
    forward = hf.GPTJModel.forward
    monkeypatch.setattr(
        hf.GPTJModel, "forward", lambda *args, attention_mask, **rest: forward(*args, **rest)
    )
    assert not pads()


@pytest.mark.slow
def test_an_encoder_that_hears_its_padding_is_not_padded(tmp_path):
    tokenizer = byte_pairs()
    config = hf.BartConfig(vocab_size=len(tokenizer), max_position_embeddings=80, **HALVES)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "intermediate_size": 48}
    encoder = hf.ConvBertConfig(
        vocab_size=len(tokenizer), embedding_size=32, num_attention_heads=4, **sizes
    )
    encoder.initializer_range = 0.3
    model = hf.EncoderDecoderModel(
        hf.EncoderDecoderConfig.from_encoder_decoder_configs(encoder, config)
    )
    model.generation_config.update(decoder_start_token_id=0, pad_token_id=1, eos_token_id=2)
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path / "source")
    export_model(str(tmp_path / "source"), str(tmp_path / "folder"))
    ours = symtrace.pretrained(tmp_path / "folder")
    assert not ours.description["generation"]["pads"]
    originals.assert_greedy(ours, tmp_path / "source", PROMPTS, 10)
    made = variant((tmp_path / "source", tmp_path / "folder"), tmp_path / "padded")
    edit(made.folder / "symtrace.json", lambda about: about["generation"].update(pads=True))
    with pytest.raises(Disagreement, match="a padded batch"):
        made.check()


def test_a_dense_step_shares_its_weights_and_copies_no_cache(tiny):
    source, folder = tiny("gptj")
    model = symtrace.pretrained(folder)
    originals.assert_greedy(model, source, PROMPTS, 10)
    weights = hf.AutoModelForCausalLM.from_pretrained(source).num_parameters() * 4
    assert model.library.manifest["weight_bytes"] < 1.2 * weights

    def workspace(start):
        cache = [np.zeros((1, 2, 200, 16), np.float32) for _ in range(2)]
        ids, padding = np.ones((1, 1), np.int64), np.zeros(1, np.int64)
        return model.library.query(ids, start, cache, [padding]).workspace_bytes

    assert workspace(190) - workspace(10) < 180 * 16 * 4


def test_only_a_lossy_build_has_narrow_pages(tiny, model, tmp_path):
    assert model.description["generation"]["paged"]["bits"] == 32
    export_model(str(tiny("llama")[0]), str(tmp_path / "lossy"), flags=["--weights=int8"])
    lossy = symtrace.pretrained(tmp_path / "lossy")
    assert lossy.description["generation"]["paged"]["bits"] == 16
    assert lossy.generate(PROMPTS, 8) == [lossy.generate(prompt, 8) for prompt in PROMPTS]


@pytest.mark.parametrize("name", ["t5", pytest.param("bart", marks=pytest.mark.slow)])
def test_text_to_text(tiny, name):
    source, folder = tiny(name)
    originals.assert_greedy(symtrace.pretrained(folder), source, PROMPTS, 70)
