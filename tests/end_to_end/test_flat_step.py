"""Decoders of each family as one flat step, held against their own `forward`."""

import itertools
import re

import pytest
import torch
import transformers as hf
from transformers.models.llama import modeling_llama

import symtrace
from support.compiled import relative_error, symtracec
from symtrace._export import caches, flat_trials, programs
from symtrace._export.flat_step import Reach
from symtrace._export.recipe import Unsupported

CONTEXT = 400
SIZES = {"vocab_size": 99, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
SIZES |= {"max_position_embeddings": CONTEXT, "initializer_range": 0.2}
SIZES |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
PLAIN = {"intermediate_size": 48}
GROUPED = PLAIN | {"num_key_value_heads": 2, "head_dim": 12}
MIXED = GROUPED | {"sliding_window": 9, "layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
CAPPED = MIXED | {"attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 3}
LATENT = {"kv_lora_rank": 8, "q_lora_rank": 8, "qk_rope_head_dim": 4, "qk_nope_head_dim": 6}
LATENT |= PLAIN | {"v_head_dim": 5, "num_key_value_heads": 4, "first_k_dense_replace": 2}
CHUNKED = GROUPED | {"attention_chunk_size": 16, "no_rope_layers": [1, 0], "moe_layers": []}
CHUNKED |= {"intermediate_size_mlp": 48}
FULL, WINDOW = Reach(), Reach(9)

FAMILIES = {
    "llama": ("llama", GROUPED, [FULL, FULL]),
    "qwen3": ("qwen3", MIXED | {"use_sliding_window": True}, [WINDOW, FULL]),
    "mistral": ("mistral", GROUPED | {"sliding_window": 300}, [Reach(300)] * 2),
    "gemma2": ("gemma2", CAPPED | {"attn_implementation": "eager"}, [WINDOW, FULL]),
    "gemma3": ("gemma3_text", MIXED, [WINDOW, FULL]),
    "gpt2": ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, [FULL, FULL]),
    "gpt-neox": ("gpt_neox", PLAIN, [FULL, FULL]),
    "phi": ("phi", PLAIN, [FULL, FULL]),
    "gpt-oss": ("gpt_oss", MIXED | EXPERTS, [WINDOW, FULL]),
    "mixtral": ("mixtral", GROUPED | EXPERTS, [FULL, FULL]),
}
# These differ from the others only in what the export decides.
VARIATIONS = {
    "a window that no mask has": ("llama", GROUPED | {"sliding_window": 9}, [FULL, FULL]),
    "a cap that transformers ignores": ("gemma2", CAPPED, [WINDOW, FULL]),
    "qwen2": ("qwen2", GROUPED, [FULL, FULL]),
    "values of another width": ("deepseek_v3", LATENT, [FULL, FULL]),
    "chunks": (
        "llama4_text",
        CHUNKED | {"attn_temperature_tuning": False},
        [Reach(16, True), FULL],
    ),
}


def model_of(kind, settings):
    torch.manual_seed(0)
    return hf.AutoModelForCausalLM.from_config(
        hf.AutoConfig.for_model(kind, **SIZES | settings)
    ).eval()


def step_of(model):
    cache = model(torch.ones(1, 2, dtype=torch.int64), use_cache=True).past_key_values
    layout = [[array.shape[1], array.shape[3]] for array in caches.arrays_in(cache, model)]
    return flat_trials.proven_step(model, CONTEXT, torch.randint(3, 99, [90]).tolist(), layout, [])


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def read(call, step, texts, cuts, bits=32):
    """The scores of each text, whose turn n ends at cuts[n]."""
    sizes = step.description(bits)["page_bytes"]
    cache = [torch.full([7 * len(texts), size], 255, dtype=torch.uint8) for size in sizes]
    pages = torch.randperm(7 * len(texts)).view(-1, 7)
    scores = [[] for _ in texts]
    for start, end in itertools.pairwise([0, *cuts]):
        parts = {at: text[start:end] for at, text in enumerate(texts) if start < len(text)}
        lengths = list(map(len, parts.values()))
        positions = torch.cat([start + torch.arange(each) for each in lengths])
        places = positions, torch.tensor([0, *lengths]).cumsum(0), pages[list(parts)]
        rows = call(torch.cat([*parts.values()]), *places, torch.arange(sum(lengths)), bits, cache)
        for at, some in zip(parts, rows.split(lengths), strict=True):
            scores[at].append(some)
    return list(map(torch.cat, scores))


def compiled(step, folder, *flags):
    program = step.program()
    programs.export(program, program.example, folder / "step.pt2")
    symtracec(folder / "step.pt2", "-o", folder / "step.so", *flags)
    library = symtrace.load(folder / "step.so")
    assert programs.first_refused(program, [library]) is None
    return library


@pytest.mark.parametrize("name", FAMILIES)
def test_one_export_serves_every_step(name, tmp_path):
    kind, settings, reaches = FAMILIES[name]
    step = step_of(model := model_of(kind, settings))
    assert [layer.reach for layer in step.layers] == reaches
    library = compiled(step, tmp_path)
    texts = [torch.randint(3, 99, [length]) for length in (CONTEXT, 70, 1)]
    together = read(library, step, texts, [1, 2, 65, 66, 69, 330, 331, CONTEXT])
    for text, scores in zip(texts, together, strict=True):
        assert relative_error(scores, model(text[None]).logits[0]) < 1e-4
        assert torch.equal(scores, read(library, step, [text], [CONTEXT])[0])


@pytest.mark.parametrize("name", VARIATIONS)
def test_the_step_follows_what_the_model_does(name):
    kind, settings, reaches = VARIATIONS[name]
    step = step_of(model := model_of(kind, settings))
    assert [layer.reach for layer in step.layers] == reaches
    text = torch.randint(3, 99, [150])
    scores = read(step, step, [text], [70, 71, 150])[0]
    assert relative_error(scores, model(text[None]).logits[0]) < 1e-4


@pytest.mark.parametrize(
    ("kind", "settings", "reason"),
    [
        ("gptj", {"rotary_dim": 4}, "its own code for attention"),
        ("bloom", {}, "cannot be told the positions"),
        ("doge", PLAIN, "its own code for attention"),
        ("roberta", PLAIN | {"is_decoder": True}, "would change among other texts"),
        ("llama4_text", CHUNKED | {"floor_scale": 300}, "in a long text|length of its cache"),
    ],
)
def test_a_model_that_the_step_would_change_is_turned_down(kind, settings, reason):
    model = model_of(kind, settings)
    ids = torch.tensor([[5, 6, 7]])
    before = model(ids).logits
    with pytest.raises(Unsupported, match=reason):
        step_of(model)
    assert torch.equal(model(ids).logits, before)


def test_a_window_that_only_the_attention_knows_of_is_found(monkeypatch):
    def windowed(module, query, key, value, mask, **options):
        mask = mask.clone()
        mask[..., :-300] = -torch.inf
        return eager(module, query, key, value, mask, **options)

    eager = modeling_llama.eager_attention_forward
    monkeypatch.setattr(modeling_llama, "eager_attention_forward", windowed)
    with pytest.raises(Unsupported, match="would change in a long text"):
        step_of(model_of("llama", GROUPED | {"attn_implementation": "eager"}))


def test_only_the_wanted_rows_finish_the_last_layer(tmp_path):
    step = step_of(model := model_of("llama", GROUPED))
    library = compiled(step, tmp_path)
    explained = symtracec(tmp_path / "step.pt2", "--explain").stdout
    assert "rows of tokens rows in 5 products and the queries of 1 attention" in explained
    plan = symtracec(tmp_path / "step.pt2", "--emit=plan").stdout
    assert len(re.findall(r" in state\d+ = pages.store", plan)) == 2
    assert len(re.findall(r": f32\[1, tokens, 12\] .* # (cos|sin) ", plan)) == 2
    text, wanted = torch.randint(3, 99, [80]), torch.tensor([79, 3, 3, 64])
    cache = [torch.zeros(2, n, dtype=torch.uint8) for n in step.description(32)["page_bytes"]]
    places = torch.arange(80), torch.tensor([0, 80]), torch.tensor([[1, 0]])
    scores = library(text, *places, wanted, 32, cache)
    assert torch.equal(scores, read(library, step, [text], [80])[0][wanted])
    for bits, most in (16, 1e-3), (8, 0.05):
        narrow = read(library, step, [text], [80], bits)[0]
        assert 0 < relative_error(narrow, model(text[None]).logits[0]) < most
        assert torch.equal(narrow, read(library, step, [text], range(1, 81), bits)[0])


def test_pages_have_8_bits_only_where_that_costs_little():
    model = model_of("qwen2", GROUPED | {"initializer_range": 0.15})
    ids = torch.randint(3, 99, [150]).tolist()
    step = step_of(model)
    assert flat_trials.lossy_bits(step, ids, "int4") == 8
    assert flat_trials.lossy_bits(step, ids, "int8") == 16
    model.model.layers[0].self_attn.k_proj.bias[[5, 17]] = 1000
    model.model.layers[0].self_attn.q_proj.weight.view(4, 12, -1)[:, [5, 11]] = 0
    assert flat_trials.lossy_bits(step, ids, "int4") == 16
