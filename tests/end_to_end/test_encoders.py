"""What the tasks that read an input once share: options, batches, threads, forks and stopping."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import transformers as hf

import symtrace
from support.tiny_models import PROSE, TEXTS, picture, sound

LONG = PROSE * 9
ENDLESS = [PROSE * 2] * 300_000  # for many seconds


@pytest.fixture
def embedder(tiny):
    return symtrace.pretrained(tiny("sentences")[1])


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("sentences", lambda model, texts: model.encode(texts, truncate=False)),
        ("reranker", lambda model, texts: model.rank("ferry", texts, truncate=False)),
        ("classifier", lambda model, texts: model.classify(texts, truncate=False)),
        ("sentences", lambda model, texts: model.count_tokens(texts, truncate=False)),
        ("reranker", lambda model, texts: model.count_tokens("ferry", texts, truncate=False)),
    ],
)
def test_a_long_text_can_be_refused(tiny, name, call):
    model = symtrace.pretrained(tiny(name)[1])
    assert len(call(model, TEXTS)) == len(TEXTS)
    with pytest.raises(symtrace.InputError, match=r"input 1: got \d+ tokens, expected at most"):
        call(model, ["storm", LONG])
    with pytest.raises(symtrace.InputError, match=r"input 1: got at least \d+ tokens, expected"):
        call(model, ["storm", "storm " * 10**6])


def test_the_limit_itself_is_not_too_long(embedder):
    embedder.encode("storm " * 38, truncate=False)
    with pytest.raises(symtrace.InputError, match="input 0: got 41 tokens, expected at most 40"):
        embedder.encode("storm " * 39, truncate=False)


@pytest.mark.filterwarnings("error")
def test_a_cut_that_was_asked_for_is_silent(tiny):
    classifier, tagger = (symtrace.pretrained(tiny(name)[1]) for name in ("classifier", "tagger"))
    for model in (classifier, tagger):
        assert model.classify("storm " * 99, truncate=True) == model.classify("storm " * 62)


def test_tokens_are_those_of_the_original(tiny, embedder):
    theirs = hf.AutoTokenizer.from_pretrained(tiny("sentences")[0])
    texts = [*TEXTS, LONG, "zero\0byte"]
    assert embedder.tokenize(texts) == theirs(texts).input_ids
    assert embedder.tokenize(LONG, special_tokens=False) == theirs(LONG).input_ids[1:-1]
    assert embedder.count_tokens(texts) == list(map(len, theirs(texts, truncation=True).input_ids))
    ids = theirs(TEXTS[3]).input_ids
    assert embedder.detokenize(np.array(ids)) == theirs.decode(ids, skip_special_tokens=True)
    assert embedder.detokenize(ids, special_tokens=True) == theirs.decode(ids)
    pairs = theirs(["ferry"] * len(TEXTS), TEXTS).input_ids
    reranker = symtrace.pretrained(tiny("reranker")[1])
    assert reranker.count_tokens("ferry", TEXTS) == list(map(len, pairs))


@pytest.mark.parametrize(
    ("name", "call", "message"),
    [
        ("sentences", lambda model: model.encode("a", truncate=0), "truncate: got 0"),
        ("sentences", lambda model: model.encode("a", timeout=0), "timeout: got 0"),
        ("sentences", lambda model: model.encode("a", prompt=1), "prompt: got a int"),
        ("sentences", lambda model: model.encode([], prompt="", prompt_name="query"), "got both"),
        ("sentences", lambda model: model.encode("a", prompt_name="query\0"), "prompt_name: got"),
        ("sentences", lambda model: model.detokenize([1, -2]), "token 1: got -2"),
        ("sentences", lambda model: model.detokenize([1, 99999]), "token 1: got 99999, which"),
        ("sentences", lambda model: model.detokenize([2**31]), "token 0: got 2147483648"),
        ("sentences", lambda model: model.detokenize([[1]]), r"token 0: got \[1\]"),
        ("sentences", lambda model: model.detokenize("a"), "got a str, expected a list of ids"),
        ("masked", lambda model: model.classify("[MASK]", top_k=0), "top_k: got 0"),
        ("detr", lambda model: model.classify([], threshold=2), "threshold: got 2"),
        ("vit", lambda model: model.tokenize("a"), "for image-features has no tokenizer"),
        ("wav2vec2", lambda model: model.detokenize([9]), "token 0: got 9, expected 0 to 8"),
    ],
)
def test_a_wrong_argument_is_refused(tiny, name, call, message):
    with pytest.raises(symtrace.Error, match=message):
        call(symtrace.pretrained(tiny(name)[1]))


def test_no_inputs_give_no_results(tiny):
    def model(name):
        return symtrace.pretrained(tiny(name)[1])

    assert model("reranker").rank("ferry", []).shape == (0,)
    assert model("vit").encode([]).shape == (0, 32)
    assert model("wav2vec2").generate([]) == []
    assert all(model(name).classify([]) == [] for name in ("tagger", "masked", "resnet", "detr"))


def test_many_texts_keep_their_order_through_groups_and_batches(embedder):
    kinds = [" ".join(PROSE.split()[at % 7 :][:at]) for at in range(17)]
    alone = np.stack([embedder.encode(each) for each in kinds])
    order = np.random.default_rng(0).integers(len(kinds), size=25_000)
    assert np.abs(embedder.encode([kinds[at] for at in order]) - alone[order]).max() < 1e-5
    for size in (1, 3, np.int64(5), 10**30):
        assert np.abs(embedder.encode(kinds, batch_size=size) - alone).max() < 1e-5


def test_images_and_recordings_keep_their_order_through_parts(tiny):
    detector, speller = (symtrace.pretrained(tiny(name)[1]) for name in ("detr", "wav2vec2"))
    images = [picture(70 + at // 3, 45) for at in range(11)]
    together = detector.classify(images, threshold=0.01, batch_size=2)
    for found, image in zip(together, images, strict=True):
        alone = detector.classify(image, threshold=0.01)
        assert alone and np.allclose(
            *([one["box"] for one in each] for each in (found, alone)), 1e-4
        )
    sounds = [sound(2000 + 500 * (at // 3))[:: (-1) ** at] for at in range(11)]
    assert speller.generate(sounds) == list(map(speller.generate, sounds))


def test_embeddings_can_be_normalised_and_changed(tiny):
    model = symtrace.pretrained(tiny("bare sentences")[1])
    rows = model.encode(TEXTS[:2])
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    assert model.encode(TEXTS[:2], normalize_embeddings=True) == pytest.approx(rows, abs=1e-6)


def test_more_callers_than_contexts_get_their_own_results(embedder):
    calls = [[PROSE[: at + count] for count in range(1 + at % 5 * 20)] for at in range(60)]
    with ThreadPoolExecutor(2 * os.cpu_count() + 2) as pool:
        found = list(pool.map(embedder.encode, calls * 3))
    assert all(map(np.array_equal, found, list(map(embedder.encode, calls)) * 3))


@pytest.mark.filterwarnings("ignore:This process")
def test_a_child_runs_whatever_its_parent_was_doing(embedder):
    def child():
        os._exit(not np.array_equal(embedder.encode(TEXTS), wanted))

    def work():
        while not is_over.is_set():
            embedder.encode(ENDLESS[:300])

    wanted, is_over = embedder.encode(TEXTS), threading.Event()
    with ThreadPoolExecutor(count := os.cpu_count() + 2) as pool:
        workers = [pool.submit(work) for _ in range(count)]
        try:
            for _ in range(5):
                process = multiprocessing.get_context("fork").Process(target=child)
                process.start()
                process.join(60)
                process.kill()
                assert process.exitcode == 0
        finally:
            is_over.set()
    assert not any(each.exception() for each in workers)


def test_a_timeout_ends_a_call_and_no_later_one(tiny, embedder):
    wanted = embedder.encode(TEXTS)
    with pytest.raises(symtrace.TimedOut):
        embedder.encode(ENDLESS, timeout=0.05)
    assert np.array_equal(embedder.encode(TEXTS), wanted)
    with pytest.raises(symtrace.TimedOut):  # within one run of the library
        symtrace.pretrained(tiny("wav2vec2")[1]).generate(sound(10**7), timeout=0.5)


def signalled(number, call, seconds=0.05):
    timer = threading.Timer(seconds, os.kill, (os.getpid(), number))
    timer.start()
    try:
        return call()
    finally:
        timer.cancel()
        timer.join()


@pytest.fixture
def handle():
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGUSR1)}
    signal.signal(signal.SIGINT, signal.default_int_handler)
    yield signal.signal
    for number, handler in before.items():
        signal.signal(number, handler)


def interruption_of(number, call):
    """Each of these calls would time out, had the signal not ended it."""
    with pytest.raises(KeyboardInterrupt) as raised:
        signalled(number, call, 0.5)
    assert raised.value.__context__ is None


def test_a_signal_ends_a_long_call(tiny, embedder, handle):
    wanted, hours = embedder.encode(TEXTS), sound(10**7)
    interruption_of(signal.SIGINT, lambda: embedder.encode(ENDLESS * 5, timeout=10))
    speller = symtrace.pretrained(tiny("wav2vec2")[1])
    interruption_of(signal.SIGINT, lambda: speller.generate(hours, timeout=10))
    handle(signal.SIGUSR1, signal.default_int_handler)
    interruption_of(signal.SIGUSR1, lambda: embedder.encode(ENDLESS * 5, timeout=10))
    assert np.array_equal(embedder.encode(TEXTS), wanted)


def test_a_handler_that_returns_lets_the_call_go_on_and_may_use_the_model(embedder, handle):
    heard, wanted = [], embedder.encode(ENDLESS[0])
    handle(signal.SIGINT, lambda *_: heard.append(embedder.encode(ENDLESS[0])))
    rows = signalled(signal.SIGINT, lambda: embedder.encode(ENDLESS[:30_000]), 0.02)
    assert len(heard) == 1 and np.abs(np.vstack([rows, *heard]) - wanted).max() < 1e-5
