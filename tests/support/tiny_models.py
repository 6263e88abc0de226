"""A tiny random model for each task, saved as the hub would hold it. Nothing is downloaded."""

import json
import string

import numpy as np
import torch
import transformers as hf
from PIL import Image
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

PROSE = "the ferry left an hour before the storm and marta played the old radio all winter"
TEXTS = ["The old radio played.", "storm", "", "Marta left before the ferry, in winter: 東京!"]
WIDE = {"initializer_range": 0.3}  # so that a wrong mask or position changes the result
LAYERS = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
LAYERS |= {"intermediate_size": 48, **WIDE}
HALVES = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "init_std": 0.3}
HALVES |= {f"{half}_attention_heads": 2 for half in ("encoder", "decoder")}
HALVES |= {f"{half}_ffn_dim": 48 for half in ("encoder", "decoder")}
T5 = {"d_model": 32, "d_kv": 16, "d_ff": 48, "num_layers": 1, "num_heads": 2}
GPT2 = {"n_embd": 32, "n_layer": 1, "n_head": 2, "n_positions": 200, **WIDE}
FALCON = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, **WIDE}
CHAT = (
    "{% for m in messages %}{% if m.role == 'tool' %}{{ raise_exception('no tools') }}{% endif %}"
    "{{ bos_token }}{{ m.role }}: {% generation %}{{ m.content | tojson }}{% endgeneration %}\n"
    "{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
)


def word_pieces():
    letters = string.ascii_lowercase + string.digits + string.punctuation
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *PROSE.split()]
    words = dict.fromkeys(words + [f"##{letter}" for letter in letters[:36]])
    return hf.BertTokenizer({word: at for at, word in enumerate(words)}, model_max_length=64)


def byte_pairs(*special):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=["<s>", "<pad>", "</s>", *special],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([PROSE], trainer)
    return hf.TokenizersBackend(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", pad_token="<pad>"
    )


def bert(kind, **settings):
    tokenizer = word_pieces()
    sizes = {"vocab_size": len(tokenizer), "max_position_embeddings": 64}
    return kind(hf.BertConfig(**LAYERS, **sizes, **settings)), tokenizer


def sentences(folder):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    _save(folder / "plain", bert(hf.BertModel))
    parts = [
        modules.Transformer(str(folder / "plain"), max_seq_length=40),
        modules.Pooling(32, ("mean", "max"), include_prompt=False),
        modules.Dense(64, 24),
        modules.Normalize(),
    ]
    model = SentenceTransformer(modules=parts, prompts={"query": "the query: "}, device="cpu")
    model.save(str(folder), create_model_card=False)
    return ()


def bare_sentences(folder):
    """Its tokenizer adds no token, and its pooling leaves the prompt out."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    tokenizer = byte_pairs()
    config = hf.BertConfig(**LAYERS, vocab_size=len(tokenizer), max_position_embeddings=200)
    _save(folder / "plain", [hf.BertModel(config), tokenizer])
    parts = [modules.Transformer(str(folder / "plain")), modules.Pooling(32, include_prompt=False)]
    SentenceTransformer(modules=parts, device="cpu").save(str(folder), create_model_card=False)
    return ()


def classifier_of(kind, template="$A", has_pad_token=True, **settings):
    tokenizer = byte_pairs()
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        template, f"{template} $B </s>", [("<s>", 0), ("</s>", 2)]
    )
    if not has_pad_token:
        tokenizer.pad_token = None
    ends = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2, "num_labels": 3}
    config = hf.AutoConfig.for_model(kind, vocab_size=len(tokenizer), **ends | settings)
    return hf.AutoModelForSequenceClassification.from_config(config), tokenizer


def convbert(_):
    """Its convolutions reach into the padding, and two of its classes have one name."""
    tokenizer = word_pieces()
    labels = dict(enumerate(["crane", "crow", "crane"]))
    sizes = {"vocab_size": len(tokenizer), "embedding_size": 32, "max_position_embeddings": 64}
    config = hf.ConvBertConfig(**LAYERS, **sizes, id2label=labels)
    return hf.ConvBertForSequenceClassification(config), tokenizer


def llama(_):
    """Grouped heads, a sliding window, a chat template, and rules for its text."""
    tokenizer = byte_pairs()
    tokenizer.chat_template = CHAT
    sizes = {"vocab_size": len(tokenizer), "num_key_value_heads": 1, "max_position_embeddings": 700}
    ends = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": list(range(2, 8))}
    config = hf.MistralConfig(
        **LAYERS | {"num_hidden_layers": 2}, **sizes, **ends, sliding_window=9
    )
    model = hf.MistralForCausalLM(config)
    model.generation_config.repetition_penalty = 1.2
    return model, tokenizer


def gptj(_):
    """It has its own code for attention, and so gets a dense cache."""
    tokenizer = byte_pairs()
    ends = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
    config = hf.GPTJConfig(vocab_size=len(tokenizer), rotary_dim=8, **GPT2, **ends)
    return hf.GPTJForCausalLM(config), tokenizer


def t5(_):
    tokenizer = byte_pairs()
    ends = {"decoder_start_token_id": 1, "pad_token_id": 1, "eos_token_id": 2}
    model = hf.T5ForConditionalGeneration(hf.T5Config(vocab_size=len(tokenizer), **T5, **ends))
    model.generation_config.update(no_repeat_ngram_size=2, bad_words_ids=[[1]])
    return model, tokenizer


def bart(_):
    tokenizer = byte_pairs()
    config = hf.BartConfig(vocab_size=len(tokenizer), max_position_embeddings=80, **HALVES)
    model = hf.BartForConditionalGeneration(config)
    model.generation_config.update(forced_bos_token_id=0, min_length=5, no_repeat_ngram_size=3)
    return model, tokenizer


def whisper(_):
    """Its window is 1 s. As in OpenAI's, the tokens are text, then special ones, then times."""
    text = sorted(pre_tokenizers.ByteLevel.alphabet())
    names = "endoftext startoftranscript en de translate transcribe startofprev notimestamps"
    special = {name: f"<|{name}|>" for name in names.split()}
    vocabulary = {word: at for at, word in enumerate([*text, *special.values()])}
    at = {name: vocabulary[word] for name, word in special.items()}
    tokenizer = hf.WhisperTokenizer(vocabulary, [], extra_special_tokens=[*special.values()][1:])
    tokenizer.add_tokens([f"<|{step / 50:.2f}|>" for step in range(51)])
    ends = {f"{name}_token_id": at["endoftext"] for name in ("bos", "pad", "eos")}
    ends["decoder_start_token_id"] = at["startoftranscript"]
    sizes = {"num_mel_bins": 16, "max_source_positions": 50, "max_target_positions": 40}
    sizes |= {"vocab_size": len(tokenizer), "tie_word_embeddings": False}
    model = hf.WhisperForConditionalGeneration(hf.WhisperConfig(**HALVES, **sizes, **ends))
    model.generation_config = hf.GenerationConfig(
        **ends,
        lang_to_id={special[name]: at[name] for name in ("en", "de")},
        task_to_id={name: at[name] for name in ("transcribe", "translate")},
        no_timestamps_token_id=at["notimestamps"],
        max_initial_timestamp_index=10,
        return_timestamps=False,
        begin_suppress_tokens=[at["endoftext"]],
        suppress_tokens=[20, 21, at["startoftranscript"], at["startofprev"], at["de"]],
    )
    return model, tokenizer, hf.WhisperFeatureExtractor(feature_size=16, chunk_length=1)


def wav2vec2(folder):
    letters = ["<pad>", "<s>", "</s>", "<unk>", "|", *"ETAO"]
    (folder / "vocab.json").write_text(json.dumps({each: at for at, each in enumerate(letters)}))
    convolutions = {"conv_dim": (8, 8), "conv_stride": (10, 8), "conv_kernel": (20, 9)}
    positions = {"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}
    config = hf.Wav2Vec2Config(vocab_size=len(letters), **LAYERS, **convolutions, **positions)
    tokenizer = hf.Wav2Vec2CTCTokenizer(str(folder / "vocab.json"))
    return hf.Wav2Vec2ForCTC(config), tokenizer, hf.Wav2Vec2FeatureExtractor()


def resnet(**more):
    sizes = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1], "layer_type": "basic"}
    return hf.ResNetConfig(**sizes, **more)


def detr(_):
    backbone = resnet(out_features=["stage2"])
    config = hf.DetrConfig(backbone_config=backbone, num_queries=6, num_labels=3, **HALVES)
    processor = hf.DetrImageProcessorPil(size={"shortest_edge": 64, "longest_edge": 120})
    return hf.DetrForObjectDetection(config), processor


MAKERS = {
    "sentences": sentences,
    "reranker": lambda _: bert(hf.BertForSequenceClassification, num_labels=1),
    "classifier": lambda _: bert(hf.BertForSequenceClassification, num_labels=3),
    "bare sentences": bare_sentences,
    "gpt2 classifier": lambda _: classifier_of("gpt2", "$A", False, **GPT2, pad_token_id=None),
    "bart classifier": lambda _: classifier_of("bart", "<s> $A </s>", **HALVES),
    "t5 classifier": lambda _: classifier_of("t5", "$A </s>", **T5, decoder_start_token_id=1),
    "llama reranker": lambda _: classifier_of("llama", **LAYERS, pad_token_id=None, num_labels=1),
    "falcon classifier": lambda _: classifier_of("falcon", **FALCON, pad_token_id=None),
    "convbert": convbert,
    "tagger": lambda _: bert(hf.BertForTokenClassification, num_labels=4),
    "masked": lambda _: bert(hf.BertForMaskedLM),
    "llama": llama,
    "gptj": gptj,
    "t5": t5,
    "bart": bart,
    "whisper": whisper,
    "wav2vec2": wav2vec2,
    "resnet": lambda _: (
        hf.ResNetForImageClassification(resnet(num_labels=5)),
        hf.ConvNextImageProcessorPil(size={"shortest_edge": 32}, crop_pct=0.8),
    ),
    "vit": lambda _: (
        hf.ViTModel(hf.ViTConfig(**LAYERS, image_size=32, patch_size=8)),
        hf.ViTImageProcessorPil(size={"height": 32, "width": 32}),
    ),
    "detr": detr,
}


def _save(folder, parts):
    for part in parts:
        part.save_pretrained(folder)


def save(name, folder):
    from support import more_models

    torch.manual_seed(0)
    folder.mkdir(parents=True)
    _save(folder, (MAKERS | more_models.MAKERS)[name](folder))
    return folder


def picture(width, height):
    return Image.effect_mandelbrot((width, height), (-2, -1, 1, 1), 30).convert("P").convert("RGB")


def sound(samples, rate=16000):
    time = np.arange(samples) / rate
    return (0.4 * np.sin(2500 * time + 30 * np.sin(20 * time))).astype(np.float32)
