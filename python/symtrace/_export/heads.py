"""Makes a classifier of whole texts give each row of a padded batch what that text gets alone."""

import functools
from typing import Any

import torch
from transformers.modeling_outputs import SequenceClassifierOutput


def _shifted(ids: Any, config: Any) -> Any:
    """The decoder's input. transformers' own way takes another path for one token, and for two."""
    if config.model_type in ("mbart", "plbart"):  # they start from the language, which comes last
        first = ids.gather(1, (ids != config.pad_token_id).sum(1, keepdim=True) - 1)
    else:
        first = torch.full_like(ids[:, :1], config.decoder_start_token_id)
    return torch.cat([first, ids], 1)[:, :-1]


def _read_last_end_token(model: Any) -> None:
    """BART's and T5's own forward picks it by a mask, which must be as full in every row."""

    def forward(input_ids: Any, attention_mask: Any, **_: Any) -> Any:
        hidden = model.base_model(
            input_ids,
            attention_mask=attention_mask,
            decoder_input_ids=_shifted(input_ids, model.config),
            use_cache=False,
        )[0]
        is_end = (input_ids == model.config.eos_token_id) * attention_mask
        last = (is_end * torch.arange(input_ids.shape[1])).amax(1)
        rows = hidden.gather(1, last[:, None, None].expand(-1, 1, hidden.shape[2]))[:, 0]
        return SequenceClassifierOutput(logits=model.classification_head(rows))

    model.forward = forward


def _pad_with_no_token(model: Any) -> None:
    """A decoder reads the last token that is not its pad id, so that must be one no text has."""
    model.config.get_text_config().pad_token_id = -1
    model.get_input_embeddings().register_forward_pre_hook(
        lambda _, given: (given[0].masked_fill(given[0] == -1, 0),)
    )

    own = model.forward

    @functools.wraps(own)
    def forward(input_ids: Any, attention_mask: Any, **more: Any) -> Any:
        marked = input_ids.masked_fill(attention_mask == 0, -1)
        return own(input_ids=marked, attention_mask=attention_mask, **more)

    model.forward = forward


def adapt_to_padding(model: Any) -> int:
    """Gives the id to pad with."""
    config = model.config.get_text_config()
    pad_id = getattr(config, "pad_token_id", None)
    if model.config.is_encoder_decoder and hasattr(model, "classification_head"):
        _read_last_end_token(model)
    elif pad_id is None or not 0 <= pad_id < config.vocab_size:
        _pad_with_no_token(model)
        return 0
    return int(pad_id or 0)
