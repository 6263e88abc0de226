"""Makes a tiny configuration of any architecture, from its defaults."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator
from typing import Any

import transformers

_WIDTH, _HEADS = 64, 4
# The first pattern that a setting's name has gives its size.
_SIZES = {
    r"(.*_)?vocab_size(_per_layer_input)?": 320,
    r"hidden_size|d_model|n_embd|dim|emb(ed|edding)?_(dim|size)|word_embed_proj_dim": _WIDTH,
    r"((pooler|true|attention)_hidden|intra_bottleneck|(in|out)put_embedding)_size": _WIDTH,
    r"lru_width|projection_(dim|size)|entity_emb_size|fusion_hidden_size": _WIDTH,
    r".*intermediate_size.*|.*ffn_(dim|hidden_size)|d_ff|dff|[nd]_inner|hidden_dim|dim_ff": 96,
    r"feed_forward_size|mlp_dim": 96,
    r"num_(hidden_|encoder_|decoder_)?layers|n_layers?|(en|de)coder_layers": 2,
    r"(num_|encoder_|decoder_|num_encoder_|num_decoder_)attention_heads|n_heads?|num_heads": _HEADS,
    r"num_(key_value|kv)_heads|linear_num_key_heads|num_query_groups": 2,
    r"(global_|v_|qk_|swa_)?head_dim|d_kv|d_head|dim_head|kv_channels|attention_head_size": 16,
    r"mamba_(d_head|head_dim|headdim)|linear_(key|value)_head_dim|(kv|q)_lora_rank": 16,
    r"qk_(no|ro)pe_head_dim|rotary_dim|(ssm_)?state_size|mamba_d_state|sliding_window": 8,
    r"mamba_n(um)?_heads|n_mamba_heads|time_step_rank|mamba_dt_rank|attention_window": 8,
    r"hidden_size_per_layer_input|attention_chunk_size|attention_window_size": 8,
    r"mamba_d_ssm": 2 * _WIDTH,
    r"(n_routed|num|num_local|moe_num|zero)_experts?(_num)?|linear_num_value_heads": 4,
    r"num_experts_per_tok|moe_(k|topk|top_k)|top_k|full_attention_interval|.*_layer_period": 2,
    r"n_groups?|topk_group|first_k_dense_replace|mamba_n_?groups|.*_layer_offset": 1,
    r"num_dense_layers": 1,
    r"num_kv_shared_layers": 0,
    r"max_position_embeddings|n_positions|max_seq_len|n_ctx": 256,
    r"(mamba_)?chunk_size": 16,
}
_TOKENS = {"bos": 0, "pad": 1, "eos": 2, "decoder_start": 2, "sep": 2, "cls": 0}
# What the defaults leave open, or where a name means something else.
_SPECIAL: dict[str, dict[str, Any]] = {
    "bamba": {"attn_layer_indices": [1]},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"]},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "mamba2": {"num_heads": 8},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 8},
    "zamba": {"n_mamba_heads": 2, "num_hidden_layers": 6, "use_mamba_kernels": False},
    "recurrent_gemma": {"num_hidden_layers": 3},
    "moshi": {"sliding_window": 150},
    "xmod": {"default_language": "en_XX"},
    "dots1": {"n_routed_experts": 4, "n_shared_experts": 1, "num_experts_per_tok": 2},
    "dbrx": {"attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8.0}},
    "t5": {"decoder_start_token_id": 1},
    "funnel": {"block_sizes": [1, 1]},
    "reformer": {"axial_pos_embds": False, "attn_layers": ["local", "local"]},
}


def _size_for(name: str) -> int | None:
    return next((size for pattern, size in _SIZES.items() if re.fullmatch(pattern, name)), None)


def _kinds_of_layers(default: Any, names: set[str]) -> dict[str, Any]:
    """One layer of each kind, for a model that has several."""
    count = getattr(default, "num_hidden_layers", None)
    lists = {name: at for name in names if isinstance(at := getattr(default, name, None), list)}
    lists = {name: at for name, at in lists.items() if len(at) == count}
    kinds = list(dict.fromkeys(zip(*(map(repr, at) for at in lists.values()), strict=True)))
    rows = list(zip(*(map(repr, at) for at in lists.values()), strict=True))
    places = ([rows.index(kind) for kind in kinds] * 2)[: min(max(len(kinds), 2), 4)]
    if not places:
        return {}
    more = {"num_hidden_layers": len(places)} if "num_hidden_layers" in names else {}
    return {name: [at[place] for place in places] for name, at in lists.items()} | more


def _settings(default: Any, way: int) -> dict[str, Any]:
    names = {field.name for field in dataclasses.fields(default)}
    settings: dict[str, Any] = {}
    for name in names:
        value, token = getattr(default, name, None), re.fullmatch(r"(.*)_(token_id|index)", name)
        if isinstance(value, transformers.PreTrainedConfig):
            settings[name] = type(value)(**_settings(value, way))
        elif token and token[1] in _TOKENS:
            settings[name] = _TOKENS[token[1]]
        elif token and isinstance(value, int) and value >= 320:
            settings[name] = 3
        elif name in ("initializer_range", "init_std"):
            settings[name] = 0.12  # so that a wrong mask or position changes the result
        elif _size_for(name) is not None and (type(value) is int or (value is None and way & 4)):
            settings[name] = _size_for(name)
    if way & 1 or "qk_rope_head_dim" in names:  # some want a key for each query
        settings |= {name: _HEADS for name in settings if re.fullmatch("num_k.*_heads", name)}
    if "qk_rope_head_dim" in settings:
        settings.pop("head_dim", None)
    settings |= {} if way & 2 else _kinds_of_layers(default, names)
    return settings | _SPECIAL.get(default.model_type, {})


def tiny_configs(model_type: str) -> Iterator[Any]:
    """Several guesses, of which the first that runs will do."""
    kind = transformers.CONFIG_MAPPING[model_type]
    for way in range(8):
        with contextlib.suppress(Exception):  # a configuration may refuse in any way
            yield kind(**_settings(kind(), way))
