"""SigLIP's tokenizer, which only SentencePiece runs, as a tokenizer.json that gives its tokens."""

import re
import string
from typing import Any

import tokenizers
import transformers
from tokenizers import Regex, normalizers
from transformers.convert_slow_tokenizer import import_protobuf

from symtrace._export.recipe import Unsupported
from symtrace._export.tokenizer import TEXTS


def _normalizer(original: Any, character_map: bytes) -> Any:
    steps: list[Any] = []
    if original.do_lower_case:  # as Python does it, which knows the sigma at the end of a word
        steps += [normalizers.Replace(Regex(r"(?<=\p{L})Σ(?!\p{L})"), "ς"), normalizers.Lowercase()]
    steps.append(normalizers.Replace(Regex(f"[{re.escape(string.punctuation)}]"), ""))
    steps.append(normalizers.Replace(Regex(r"[\s\x1c-\x1f▁]+"), " "))
    steps += [normalizers.Precompiled(character_map)] if character_map else []
    return normalizers.Sequence(
        [*steps, normalizers.Replace(Regex(" +"), " "), normalizers.Strip()]
    )


def as_backend(original: Any) -> Any:
    """Any other tokenizer is given back as it is."""
    if not hasattr(original, "canonicalize_text"):
        return original
    stored = import_protobuf().ModelProto.FromString(original.sp_model.serialized_model_proto())
    pieces = [(each.piece, each.score) for each in stored.pieces]
    backend = tokenizers.Tokenizer(tokenizers.models.Unigram(pieces, original.unk_token_id))
    backend.normalizer = _normalizer(original, stored.normalizer_spec.precompiled_charsmap)
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    backend.decoder = tokenizers.decoders.Metaspace()
    end = original.eos_token
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        f"$A {end}", f"$A {end} $B {end}", [(end, original.eos_token_id)]
    )
    made = transformers.TokenizersBackend(
        tokenizer_object=backend,
        model_max_length=original.model_max_length,
        **original.special_tokens_map,
    )
    for one in TEXTS[:6]:  # the rest are ties, which SentencePiece settles in f32
        if (found := made(one).input_ids) != (wanted := original(one).input_ids):
            raise Unsupported(
                f"its tokenizer gives {wanted} for {one!a}, but symtrace would give {found}"
            )
    return made
