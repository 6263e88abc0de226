"""Seeds for the tokenizer's fuzzer: a file with few tokens, a zero byte, and a text."""

import base64
import json

from tokenizers import AddedToken, Regex, decoders, normalizers, pre_tokenizers

from support import tiny_tokenizers as tiny


def rare_parts():
    return tiny.assembled(
        tiny.byte_pairs(unk_token="<unk>", continuing_subword_prefix="##", byte_fallback=True),
        [
            *(normalizers.NFKC(), normalizers.Nmt(), normalizers.StripAccents()),
            *(normalizers.Replace(Regex(r"\s|e+"), "x"), normalizers.ByteLevel()),
        ],
        [
            *(pre_tokenizers.UnicodeScripts(), pre_tokenizers.Whitespace()),
            *(pre_tokenizers.Punctuation(), pre_tokenizers.FixedLength(9)),
        ],
        decoder=[decoders.CTC(), decoders.BPEDecoder(), decoders.Fuse(), decoders.Strip("a", 1, 1)],
        added=[AddedToken("7", single_word=True, rstrip=True)],
    )


def shrunk(tokenizer):
    """A mutation should mostly hit something other than the vocabulary."""
    table = tiny.charsmap()
    small = tiny.charsmap(most=2)
    text = tokenizer.to_str().replace(*(base64.b64encode(each).decode() for each in (table, small)))
    tree = json.loads(text)
    model = tree["model"]
    if isinstance(model["vocab"], list):
        model["vocab"] = model["vocab"][:3] + model["vocab"][3::25]
    else:
        merges = model["merges"] = model.get("merges", [])[:12]
        prefix = model.get("continuing_subword_prefix") or ""
        made = [left + right.removeprefix(prefix) for left, right in merges]
        names = [*list(model["vocab"])[:3], *list(model["vocab"])[::40], *made]
        names += [name for pair in merges for name in pair]
        model["vocab"] = {name: at for at, name in enumerate(dict.fromkeys(names))}
    return json.dumps(tree, ensure_ascii=False, separators=(",", ":")).encode()


def seeds():
    text = (tiny.CORPUS + "".join(tiny.AWKWARD)).encode()
    return [shrunk(make()) + b"\0" + text for make in (*tiny.SHAPES.values(), rare_parts)]
