"""More tiny random models: with states, with images, and for the tasks beyond labels and text."""

import io

import sentencepiece
import torch
import transformers as hf
from tokenizers import processors

from support.tiny_models import CHAT, HALVES, LAYERS, PROSE, WIDE, bert, byte_pairs, classifier_of
from symtrace._export.pillow_processors import class_named

ENDS = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
DECODER = LAYERS | {"num_hidden_layers": 2, "num_key_value_heads": 1, **ENDS}
VISION = LAYERS | {"image_size": 16, "patch_size": 4}
SQUARE = {"size": {"height": 16, "width": 16}}


def parts_template(image):
    return (
        "{% for m in messages %}{{ m.role }}:{% if m.content[0].type == 'text' %} {% endif %}"
        "{% for part in m.content %}{% if part.type == 'image' %}" + image + "{% else %}"
        "{{ part.text }}{% endif %}{% endfor %}</s>{% endfor %}"
        "{% if add_generation_prompt %}assistant:{% endif %}"
    )


def decoder(kind, **settings):
    tokenizer = byte_pairs()
    tokenizer.chat_template = CHAT
    config = hf.AutoConfig.for_model(kind, vocab_size=len(tokenizer), **settings)
    return hf.AutoModelForCausalLM.from_config(config), tokenizer


def mamba(_):
    sizes = {"hidden_size": 20, "state_size": 5, "num_hidden_layers": 2, "use_bias": True}
    return decoder("mamba", **sizes, **ENDS, **WIDE, tie_word_embeddings=False)


def gated_delta(_):
    heads = {"linear_num_key_heads": 1, "linear_num_value_heads": 2, "head_dim": 16}
    heads |= {"linear_key_head_dim": 12, "linear_value_head_dim": 72}
    kinds = ["linear_attention", "full_attention"]
    return decoder("qwen3_5_text", **DECODER, **heads, layer_types=kinds)


def long_rope(_):
    factors = {"short_factor": [1.0 + at / 9 for at in range(8)], "long_factor": [1.5, 3.0] * 4}
    lengths = {"original_max_position_embeddings": 40, "max_position_embeddings": 400}
    return decoder(
        "phi3", **DECODER, **lengths, rope_parameters={"rope_type": "longrope", **factors}
    )


def dynamic_rope(_):
    rotations = {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 100.0}
    return decoder("llama", **DECODER, max_position_embeddings=40, rope_parameters=rotations)


def _with_first_token(tokenizer, template="<s> $A"):
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        template, f"{template} $B", [("<s>", 0), ("</s>", 2)]
    )
    return tokenizer


def llava(_):
    """Its template leaves the first token to the tokenizer, and it pads an image to a square."""
    tokenizer = _with_first_token(byte_pairs("<image>"))
    config = hf.LlavaConfig(
        vision_config=hf.CLIPVisionConfig(**VISION | {"num_hidden_layers": 2}),
        text_config=hf.LlamaConfig(vocab_size=len(tokenizer), **DECODER),
        image_token_index=3,
    )
    sizes = {"size": {"shortest_edge": 16}, "crop_size": SQUARE["size"], "do_pad": True}
    processor = hf.LlavaProcessor(
        hf.LlavaImageProcessorPil(**sizes),
        tokenizer,
        patch_size=4,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=parts_template("<image>\n"),
    )
    return hf.LlavaForConditionalGeneration(config), processor


def gemma3(_):
    """The tokens of an image see one another, beyond its window."""
    names = {"boi_token": "<boi>", "eoi_token": "<eoi>", "image_token": "<image>"}
    tokenizer = _with_first_token(byte_pairs(*names.values()))
    tokenizer._set_model_specific_special_tokens(names)
    kinds = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 9}
    config = hf.Gemma3Config(
        vision_config=hf.SiglipVisionConfig(**VISION, vision_use_head=False),
        text_config=hf.Gemma3TextConfig(vocab_size=len(tokenizer), head_dim=16, **DECODER, **kinds),
        mm_tokens_per_image=16,
        **{"boi_token_index": 3, "eoi_token_index": 4, "image_token_index": 5},
    )
    model = hf.Gemma3ForConditionalGeneration(config)
    torch.nn.init.normal_(model.model.multi_modal_projector.mm_input_projection_weight, std=0.3)
    template = "{{ bos_token }}" + parts_template("<boi>")
    return model, hf.Gemma3Processor(hf.Gemma3ImageProcessorPil(**SQUARE), tokenizer, template, 16)


def tiled(_):
    """As SmolVLM, it cuts an image into tiles."""
    tokenizer = byte_pairs("<image>", "<fake_token_around_image>", "<end_of_utterance>")
    config = hf.Idefics3Config(
        vision_config=VISION,
        text_config=hf.LlamaConfig(vocab_size=len(tokenizer), **DECODER),
        image_token_id=3,
        pad_token_id=1,
    )
    sizes = {"size": {"longest_edge": 44}, "max_image_size": {"longest_edge": 16}}
    images = class_named("Idefics3ImageProcessorPil")(**sizes)
    processor = hf.Idefics3Processor(images, tokenizer, 4, parts_template("<image>"))
    return hf.Idefics3ForConditionalGeneration(config), processor


def clip(_):
    tokenizer = _with_first_token(byte_pairs(), "<s> $A </s>")
    tokenizer.model_max_length = 77
    text = LAYERS | ENDS | {"vocab_size": len(tokenizer)}
    config = hf.CLIPConfig(text_config=text, vision_config=VISION, projection_dim=24)
    images = hf.CLIPImageProcessorPil(size={"shortest_edge": 16}, crop_size=SQUARE["size"])
    return hf.CLIPModel(config), tokenizer, images


def siglip(folder):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([PROSE, "this is a photo of"]),
        model_writer=(pieces := io.BytesIO()),
        **{"vocab_size": 40, "hard_vocab_limit": False, "minloglevel": 2},
    )
    (folder / "trained.model").write_bytes(pieces.getvalue())
    tokenizer = hf.SiglipTokenizer(str(folder / "trained.model"), model_input_names=["input_ids"])
    text = LAYERS | ENDS | {"vocab_size": len(tokenizer)}
    model = hf.SiglipModel(hf.SiglipConfig(text_config=text, vision_config=VISION))
    model.logit_scale.data.fill_(2)
    model.logit_bias.data.fill_(-1)
    return model, tokenizer, hf.SiglipImageProcessorPil(**SQUARE)


def depth(_):
    stages = {"out_indices": [1, 2], "reshape_hidden_states": False, "num_hidden_layers": 2}
    backbone = hf.Dinov2Config(
        hidden_size=32, num_attention_heads=2, image_size=28, patch_size=7, **stages
    )
    necks = {"neck_hidden_sizes": [8, 16], "reassemble_factors": [2, 1], "fusion_hidden_size": 8}
    config = hf.DepthAnythingConfig(
        backbone_config=backbone,
        patch_size=7,
        reassemble_hidden_size=32,
        **necks,
        **WIDE,
        depth_estimation_type="relative",
        head_hidden_size=8,
    )
    sizes = {
        "size": {"height": 28, "width": 28},
        "keep_aspect_ratio": True,
        "ensure_multiple_of": 7,
    }
    return hf.DepthAnythingForDepthEstimation(config), hf.DPTImageProcessorPil(**sizes)


def segmenter(_):
    stages = {"depths": [1, 1], "sr_ratios": [2, 1], "hidden_sizes": [8, 16], "patch_sizes": [7, 3]}
    stages |= {"strides": [4, 2], "num_attention_heads": [1, 2], "mlp_ratios": [2, 2]}
    config = hf.SegformerConfig(
        num_encoder_blocks=2, **stages, decoder_hidden_size=8, num_labels=7, **WIDE
    )
    processor = class_named("SegformerImageProcessorPil")(size={"height": 40, "width": 56})
    return hf.SegformerForSemanticSegmentation(config), processor


def _letters():
    special = ["<s>", "<pad>", "</s>", "<unk>"]
    return [*special, "▁", *sorted(set(PROSE) - {" "})]


def nllb(_):
    codes = ["eng_Latn", "fra_Latn", "deu_Latn"]
    vocabulary = {word: at for at, word in enumerate(_letters())}
    tokenizer = hf.NllbTokenizer(vocabulary, [], additional_special_tokens=codes)
    config = hf.M2M100Config(vocab_size=len(tokenizer), **HALVES, tie_word_embeddings=False)
    return hf.M2M100ForConditionalGeneration(config), tokenizer


def mbart(_):
    """Its decoder starts from the language."""
    tokenizer = hf.MBartTokenizer([(word, -1.0) for word in _letters()])
    config = hf.MBartConfig(vocab_size=len(tokenizer), **HALVES, decoder_start_token_id=2)
    return hf.MBartForConditionalGeneration(config), tokenizer


def chat_embedder(folder):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    tokenizer = byte_pairs()
    tokenizer.chat_template = (
        "{% for m in messages %}<s>{{ m.role }}: {{ m.content | trim }}</s>{% endfor %}"
    )
    tokenizer.padding_side = "left"
    model = hf.Qwen3Model(hf.Qwen3Config(vocab_size=len(tokenizer), head_dim=16, **DECODER))
    for part in (model, tokenizer):
        part.save_pretrained(folder / "plain")
    parts = [
        modules.Transformer(str(folder / "plain"), max_seq_length=60),
        modules.Pooling(32, "lasttoken"),
    ]
    outer = SentenceTransformer(modules=parts, prompts={"query": "the query"}, device="cpu")
    outer.save(str(folder), create_model_card=False)
    return ()


def entailment(_):
    names = dict(enumerate(["contradiction", "neutral", "ENTAILMENT"]))
    numbers = {name: at for at, name in names.items()}
    return bert(hf.BertForSequenceClassification, id2label=names, label2id=numbers)


def entities(_):
    names = dict(enumerate(["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]))
    return bert(hf.BertForTokenClassification, id2label=names)


MAKERS = {
    "mamba": mamba,
    "gated delta": gated_delta,
    "lfm2": lambda _: decoder("lfm2", **DECODER, layer_types=["conv", "full_attention"]),
    "mamba2": lambda _: decoder(
        "mamba2",
        hidden_size=16,
        num_heads=4,
        head_dim=8,
        n_groups=2,
        state_size=6,
        num_hidden_layers=2,
        chunk_size=16,
        **ENDS,
        **WIDE,
    ),
    "jamba classifier": lambda _: classifier_of(
        "jamba",
        **LAYERS | {"num_hidden_layers": 2},
        num_key_value_heads=1,
        num_experts=1,
        attn_layer_period=2,
        attn_layer_offset=1,
        use_mamba_kernels=False,
    ),
    "long rope": long_rope,
    "dynamic rope": dynamic_rope,
    "alibi": lambda _: decoder(
        "falcon",
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        alibi=True,
        **ENDS,
        **WIDE,
    ),
    "mpt": lambda _: decoder(
        "mpt", d_model=32, n_layers=1, n_heads=2, max_seq_len=90, **ENDS, **WIDE
    ),
    "llava": llava,
    "gemma3": gemma3,
    "tiled": tiled,
    "clip": clip,
    "siglip": siglip,
    "depth": depth,
    "segmenter": segmenter,
    "nllb": nllb,
    "mbart": mbart,
    "chat embedder": chat_embedder,
    "entailment": entailment,
    "entities": entities,
    "answerer": lambda _: bert(hf.BertForQuestionAnswering),
}
