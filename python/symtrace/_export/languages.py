"""The languages of a model that is told by a token which to translate from and to."""

from typing import Any

import torch


def translation_of(model: Any, tokenizer: Any) -> dict[str, Any]:
    """For `generation` in the description. It is empty for any other model."""
    source = getattr(tokenizer, "src_lang", None)
    codes = getattr(tokenizer, "lang_code_to_id", None) or tokenizer.extra_special_tokens
    ids = {str(code): tokenizer.convert_tokens_to_ids(str(code)) for code in codes}
    known = range(model.config.get_text_config().vocab_size)
    ids = {code: at for code, at in ids.items() if at != tokenizer.unk_token_id and at in known}
    if source not in ids or ids[source] not in (labels := tokenizer("a").input_ids):
        return {}
    # A target is laid out as a source is, and the model knows how to make its decoder's input.
    shift = getattr(model, "prepare_decoder_input_ids_from_labels", None)
    is_last = labels[-1] == ids[source]
    starts = is_last and shift is not None and shift(torch.tensor([labels]))[0, 0] == ids[source]
    return {"translation": {"languages": ids, "source": ids[source], "starts": bool(starts)}}
