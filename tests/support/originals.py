"""Holds what `symtrace.pretrained` gives against the libraries that a model came from."""

import numpy as np
import pytest
import torch
import transformers as hf
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from symtrace._export import pillow_processors


def _load(kind, source):
    return getattr(hf, kind).from_pretrained(source, dtype=torch.float32).eval()


def _close(ours, theirs):
    assert ours == pytest.approx(theirs, abs=1e-4)


def assert_embeddings(ours, source, texts, **options):
    from sentence_transformers import SentenceTransformer

    rows = ours.encode(texts, batch_size=3, **options)
    assert rows.dtype == np.float32
    _close(rows, SentenceTransformer(str(source), device="cpu").encode(texts, **options))


def assert_ranks(ours, source, query, passages):
    from sentence_transformers import CrossEncoder

    pairs = [(query, passage) for passage in passages]
    _close(ours.rank(query, passages), CrossEncoder(str(source), device="cpu").predict(pairs))


def assert_labels(ours, pipeline, inputs):
    for found, one in zip(ours.classify(inputs), inputs, strict=True):
        given = {"text": one[0], "text_pair": one[1]} if isinstance(one, tuple) else one
        wanted = {}
        ranked = pipeline(given, top_k=len(pipeline.model.config.id2label))
        for each in ranked:
            wanted.setdefault(each["label"], each["score"])
        _close({label: found[label] for label in wanted}, wanted)
        _close(list(found.values()), [each["score"] for each in ranked])
        assert list(found.values()) == sorted(found.values(), reverse=True)


def assert_tags(ours, source, texts):
    pipeline = hf.pipeline("token-classification", str(source), ignore_labels=[], device="cpu")
    for found, text in zip(ours.classify(texts), texts, strict=True):
        wanted = pipeline(text)
        assert [(each["label"], each["start"], each["end"]) for each in found] == [
            (each["entity"], each["start"], each["end"]) for each in wanted
        ]
        _close([each["probability"] for each in found], [each["score"] for each in wanted])


def assert_words(ours, source, texts):
    pipeline = hf.pipeline("fill-mask", str(source), device="cpu")
    for found, text in zip(ours.classify(texts), texts, strict=True):
        wanted = pipeline(text)
        pairs = zip(found, wanted, strict=True) if isinstance(found, list) else [(found, wanted)]
        for words, best in pairs:
            named = {}
            for each in best:  # two tokens may be spelled alike
                word = each["token_str"].strip()
                named[f"{word} ({each['token']})" if word in named else word] = each["score"]
            _close(words, named)


def assert_greedy(ours, source, prompts, count):
    """A batch gives each prompt the tokens that transformers gives it alone."""
    is_causal = ours.task == "generation"
    model = _load("AutoModelForCausalLM" if is_causal else "AutoModelForSeq2SeqLM", source)
    tokenizer, wanted = hf.AutoTokenizer.from_pretrained(source), []
    for prompt in prompts:
        if isinstance(prompt, str):
            ids = tokenizer(prompt).input_ids
        else:
            ids = tokenizer.apply_chat_template(prompt, add_generation_prompt=True)["input_ids"]
        given = torch.tensor([ids])
        made = model.generate(
            given,
            attention_mask=torch.ones_like(given),
            max_new_tokens=count,
            do_sample=False,
            num_beams=1,
        )
        wanted.append(made[0, len(ids) if is_causal else 1 :].tolist())
    greedy = {"temperature": 0, "num_beams": 1}
    assert ours.generate(prompts, count, tokens=True, **greedy) == wanted
    ends = np.ravel(model.generation_config.eos_token_id)
    bare = [each[:-1] if each[-1] in ends else each for each in wanted]
    texts = tokenizer.batch_decode(bare, skip_special_tokens=True)
    assert ours.generate(prompts, count, **greedy) == texts
    return wanted


def image_processor(source):
    is_timm = hf.AutoConfig.from_pretrained(source).model_type == "timm_wrapper"
    return AutoImageProcessor.from_pretrained(source, **{} if is_timm else {"backend": "pil"})


def image_pipeline(source):
    return hf.pipeline(
        "image-classification", str(source), image_processor=image_processor(source), device="cpu"
    )


def assert_features(ours, source, images):
    values = image_processor(source)(images, return_tensors="pt")
    wanted = _load("AutoModel", source)(**values).pooler_output.detach().numpy()
    assert ours.encode(images) == pytest.approx(wanted, abs=1e-4, rel=1e-4)


def assert_objects(ours, model, source, images, threshold):
    processor = image_processor(source)
    for found, image in zip(ours.classify(images, threshold=threshold), images, strict=True):
        with torch.no_grad():
            result = model(**processor(image, return_tensors="pt"))
        [wanted] = processor.post_process_object_detection(result, threshold, [image.size[::-1]])
        order = wanted["scores"].argsort(descending=True)
        assert len(found) == len(order) > 0
        for each, at in zip(found, order, strict=True):
            assert each["label"] == model.config.id2label[wanted["labels"][at].item()]
            _close(each["probability"], wanted["scores"][at].item())
            assert each["box"] == pytest.approx(wanted["boxes"][at].tolist(), abs=0.05)


def assert_letters(ours, source, recordings):
    model, processor = _load("AutoModelForCTC", source), hf.AutoProcessor.from_pretrained(source)
    wanted = []
    for each in recordings:
        values = processor(audio=each, sampling_rate=16000, return_tensors="pt").input_values
        wanted.append(processor.decode(model(values).logits[0].argmax(-1)))
    assert ours.generate(recordings) == wanted


def assert_speech(ours, source, recordings, max_new_tokens=None, **options):
    model = _load("AutoModelForSpeechSeq2Seq", source)
    extractor = hf.AutoFeatureExtractor.from_pretrained(source)
    tokenizer = hf.AutoTokenizer.from_pretrained(source)
    options |= {"max_new_tokens": max_new_tokens} if max_new_tokens else {}
    theirs = options | {"return_segments": True, "return_timestamps": options.get("timestamps")}
    theirs.pop("timestamps", None)
    if "translate" in options:
        theirs["task"] = "translate" if theirs.pop("translate") else "transcribe"
    if "prompt" in options:
        theirs["prompt_ids"] = tokenizer.get_prompt_ids(theirs.pop("prompt"), return_tensors="pt")
    results = ours.generate(recordings, details=True, **options)
    for found, each in zip(results, recordings, strict=True):
        is_cut = len(each) > extractor.n_samples
        whole = {"truncation": False, "padding": "longest"} if is_cut else {}
        features = extractor(each, sampling_rate=16000, return_tensors="pt", **whole)
        is_long = features.input_features.shape[2] > extractor.nb_max_frames
        needed = {"return_timestamps": True} if is_long else {}
        made = model.generate(**features, **theirs | needed)
        tokens = made["sequences"][0].tolist()
        assert found.tokens == tokens + [tokenizer.eos_token_id] * (found.finish_reason == "end")
        assert found.text == tokenizer.decode(tokens, skip_special_tokens=True)
        if options.get("timestamps"):
            zero, seconds = (
                model.generation_config.no_timestamps_token_id + 1,
                len(each) // 160 / 100,
            )
            wanted = []
            for segment in made["segments"][0]:
                start, end = (round(float(segment[name]), 2) for name in ("start", "end"))
                if not (segment["tokens"] > zero).any():  # the original lets it end in the padding
                    end = max(start, min(end, seconds))
                text = tokenizer.decode(segment["tokens"], skip_special_tokens=True)
                wanted.append({"start": start, "end": end, "text": text})
            assert found.segments == wanted


def generated(source, prompt, **options):
    """The new tokens of each text that the original gives, without what pads them."""
    is_causal = not hf.AutoConfig.from_pretrained(source).is_encoder_decoder
    model = _load("AutoModelForCausalLM" if is_causal else "AutoModelForSeq2SeqLM", source)
    given = hf.AutoTokenizer.from_pretrained(source)(prompt, return_tensors="pt")
    rows = model.generate(**given, **options)[:, given.input_ids.numel() if is_causal else 1 :]
    ends = np.ravel(model.generation_config.eos_token_id)
    return [
        row[: next((at + 1 for at, token in enumerate(row) if token in ends), None)]
        for row in rows.tolist()
    ]


def assert_zero_shot(ours, source, texts, labels, **options):
    pipeline = hf.pipeline("zero-shot-classification", str(source), device="cpu")
    for found, text in zip(ours.classify(texts, labels=labels, **options), texts, strict=True):
        wanted = pipeline(text, labels, **options)
        assert list(found) == wanted["labels"]
        _close(list(found.values()), wanted["scores"])


def assert_entities(ours, source, texts, strategy, stride):
    options = {"aggregation_strategy": strategy, "stride": stride, "device": "cpu"}
    pipeline = hf.pipeline("token-classification", str(source), **options)
    for found, text in zip(ours.classify(texts, group=strategy, stride=stride), texts, strict=True):
        wanted = pipeline(text)
        assert [(each["label"], each["start"], each["end"]) for each in found] == [
            (each["entity_group"], each["start"], each["end"]) for each in wanted
        ]
        _close([each["probability"] for each in found], [each["score"] for each in wanted])


def assert_answers(ours, source, question, contexts, stride=64):
    """The tokenizer cuts the windows, and transformers finds the best span in each."""
    from transformers.pipelines.document_question_answering import decode_spans

    model = _load("AutoModelForQuestionAnswering", source)
    tokenizer = hf.AutoTokenizer.from_pretrained(source)
    options = {"truncation": "only_second", "max_length": min(384, tokenizer.model_max_length)}
    options |= {"stride": stride, "return_overflowing_tokens": True}

    def best_in(context, window):
        given = {"input_ids": window.ids, "token_type_ids": window.type_ids}
        names = given.keys() & tokenizer.model_input_names
        with torch.no_grad():
            result = model(**{name: torch.tensor([given[name]]) for name in names})
        pairs = zip(window.sequence_ids, window.ids, strict=True)
        hidden = [part != 1 and token != tokenizer.cls_token_id for part, token in pairs]
        firsts, lasts = (
            np.where(hidden, -1e4, each.numpy())
            for each in (result.start_logits, result.end_logits)
        )
        firsts, lasts = (
            np.exp(each - each.max()) / np.exp(each - each.max()).sum() for each in (firsts, lasts)
        )
        inside = np.equal(window.sequence_ids, 1)
        [first], [last], [score] = decode_spans(firsts * inside, lasts * inside, 1, 15, inside)
        text = context[window.offsets[first][0] : (end := window.offsets[last][1])].lstrip(" ")
        return {"text": text, "start": end - len(text), "end": end, "probability": score}

    for found, context in zip(
        ours.answer(question, contexts, stride=stride), contexts, strict=True
    ):
        windows = tokenizer(question, context, **options).encodings
        wanted = max((best_in(context, each) for each in windows), key=lambda at: at["probability"])
        assert found == wanted | {"probability": pytest.approx(wanted["probability"], rel=1e-3)}


@pillow_processors.found()
def pillow_pipeline(task, source):
    processor = AutoImageProcessor.from_pretrained(source, backend="pil")
    return hf.pipeline(task, str(source), image_processor=processor, device="cpu")


def assert_matches(ours, source, pictures, labels):
    pipeline = pillow_pipeline("zero-shot-image-classification", source)
    for found, one in zip(ours.classify(pictures, labels=labels), pictures, strict=True):
        _close(
            found, {each["label"]: each["score"] for each in pipeline(one, candidate_labels=labels)}
        )
    padding = "max_length" if "siglip" in pipeline.model.config.model_type else True
    given = pipeline.tokenizer(labels, padding=padding, return_tensors="pt")
    with torch.no_grad():
        wanted = pipeline.model(**given, **pipeline.image_processor(pictures, return_tensors="pt"))
    rows = ours.encode([*labels, *pictures], normalize_embeddings=True)
    _close(rows, torch.cat([wanted.text_embeds, wanted.image_embeds]).numpy())


@pillow_processors.found()
def assert_image_chats(ours, source, talks, count):
    model = _load("AutoModelForImageTextToText", source)
    processor = hf.AutoProcessor.from_pretrained(source)
    options = {"add_generation_prompt": True, "tokenize": True, "return_dict": True}
    for made, talk in zip(ours.generate(talks, count, logprobs=0), talks, strict=True):
        given = processor.apply_chat_template(talk, return_tensors="pt", **options)
        wanted = model.generate(
            **given, max_new_tokens=count, output_logits=True, return_dict_in_generate=True
        )
        assert made.prompt_tokens == given["input_ids"].shape[1]
        assert made.tokens == wanted.sequences[0, made.prompt_tokens :].tolist()
        first = wanted.logits[0][0].log_softmax(0)[made.tokens[0]]
        assert made.logprobs[0].logprob == pytest.approx(float(first), abs=1e-3)


def assert_depths(ours, source, pictures):
    pipeline = pillow_pipeline("depth-estimation", source)
    for found, one in zip(ours.depth(pictures), pictures, strict=True):
        wanted = pipeline(one)["predicted_depth"].numpy()
        assert wanted.std() > 0
        np.testing.assert_allclose(found, wanted, atol=1e-4 * np.abs(wanted).max())


def assert_segments(ours, source, pictures):
    pipeline = pillow_pipeline("image-segmentation", source)
    for found, one in zip(ours.segment(pictures), pictures, strict=True):
        for each in pipeline(one, subtask="semantic"):
            mine = found == ours.labels.index(each["label"])
            assert np.mean(mine != (np.asarray(each["mask"]) > 0)) < 1e-4
