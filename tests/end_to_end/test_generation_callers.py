"""`generate` among threads, signals and forks, and from C."""

import concurrent.futures
import gc
import sys
import threading

import pytest

import symtrace
from support import c_caller
from support.compiled import succeed
from support.tiny_models import PROSE
from support.variants import copy_of

SAMPLING = {"max_new_tokens": 40, "temperature": 0.4, "repetition_penalty": 0.7, "tokens": True}
# More than any test waits for.
ENDLESS = {"max_new_tokens": 690, "stream": True, "tokens": True, "batch_size": 2}
MANY = ["the"] * 5000


@pytest.fixture
def folder(tiny, tmp_path):
    """Its texts have no end."""
    return copy_of(tiny("llama"), tmp_path, end_ids=[])


def test_a_seed_gives_the_same_tokens_however_it_is_run(folder):
    prompts = [" ".join([PROSE] * count) + PROSE[:count] for count in (1, 9, 2, 5, 1, 7, 3, 12)]

    def ask(model, seed, **options):
        return model.generate(prompts[seed], seed=seed, **SAMPLING, **options)

    seeds = range(len(prompts))
    alone = [ask(symtrace.pretrained(folder), seed, drafts=False) for seed in seeds]
    assert [ask(symtrace.pretrained(folder), seed) for seed in seeds] == alone
    model = symtrace.pretrained(folder)
    with concurrent.futures.ThreadPoolExecutor(len(prompts)) as pool:
        assert list(pool.map(lambda seed: list(ask(model, seed, stream=True)), seeds)) == alone
    warm = [ask(model, seed, details=True) for seed in seeds]
    assert [each.tokens for each in warm] == alone
    assert all(each.cached_tokens == each.prompt_tokens - 1 for each in warm)
    assert model.generate(prompts, seed=0, **SAMPLING)[0] == alone[0]


def test_a_timeout(folder):
    model = symtrace.pretrained(folder)
    with pytest.raises(symtrace.TimedOut):
        model.generate(MANY, 690, timeout=0.01)
    assert len(model.generate("the", 5, tokens=True, timeout=600)) == 5


def test_another_thread_closes_a_stream(folder):
    stream, begun = symtrace.pretrained(folder).generate(MANY, **ENDLESS), threading.Event()
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        count = pool.submit(sum, (begun.set() is None for _ in stream))
        begun.wait()
        stream.close()
        assert 0 < count.result() < 690 * len(MANY)
    assert list(stream) == []


@pytest.mark.parametrize("closes", [True, False])
def test_an_abandoned_stream_is_written_no_further(folder, closes):
    model, steps = symtrace.pretrained(folder), []
    stream = model.generate("the", **ENDLESS, _hooks={"inspect": lambda *_: steps.append(0)})
    next(stream)
    model.generate("storm", 5)
    assert len(steps) > 1
    stream = stream.close() if closes else None
    steps.clear()
    model.generate("storm", 5)
    assert not steps


def test_a_stream_outlives_its_model(folder):
    stream = symtrace.pretrained(folder).generate("the", 9, stream=True)
    gc.collect()
    assert "".join(stream) == symtrace.pretrained(folder).generate("the", 9)


def test_a_hook_that_fails_or_drops_its_stream_spares_the_others(folder):
    model, streams = symtrace.pretrained(folder), []
    wanted = model.generate("storm", 9)
    failing = model.generate("the", **ENDLESS, _hooks={"inspect": lambda *_: 1 / 0})
    streams.append(model.generate("the", **ENDLESS, _hooks={"inspect": lambda *_: streams.clear()}))
    assert model.generate("storm", 9) == wanted and not streams
    with pytest.raises(ZeroDivisionError):
        next(failing)


PRELUDE = """
import os, signal, sys, threading, time, warnings
import symtrace
warnings.simplefilter("ignore")
model, many = symtrace.pretrained(sys.argv[1]), ["the"] * 50000
wanted = model.generate("storm", 9)
def keep_busy(**options):
    begun = threading.Event()
    def write():
        for _ in model.generate(many, 690, stream=True, tokens=True, **options):
            begun.set()
    threading.Thread(target=write, daemon=True).start()
    begun.wait()
"""
PROGRAMS = {
    "ctrl-c": """
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
for hooks in None, {"inspect": lambda *_: time.sleep(0.001)}:
    try:
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        model.generate(many, 690, _hooks=hooks)
        sys.exit("it ran to its end")
    except KeyboardInterrupt:
        assert model.generate("storm", 9) == wanted
""",
    "a handler that returns": """
heard = []
signal.signal(signal.SIGINT, lambda *_: heard.append(model.generate("storm", 9)))
threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
while not heard:
    assert len(model.generate(many[:99], 99)) == 99
assert heard == [wanted]
""",
    "fork": """
stream = model.generate("storm", 9, stream=True)
first = next(stream)
for is_busy in [False] + [True] * 9:
    if (child := os.fork()) == 0:
        is_right = is_busy or first + "".join(stream) == wanted
        stream.close()
        os._exit(0 if is_right and model.generate("storm", 9) == wanted else 1)
    assert os.waitpid(child, 0)[1] == 0
    if not is_busy:
        keep_busy(batch_size=2, _hooks={"inspect": lambda *_: None})
""",
    "exit": """
left = model.generate(many[:2], 690, stream=True, _hooks={"inspect": lambda *_: time.sleep(0.001)})
keep_busy(batch_size=2)
keep_busy(batch_size=2, _hooks={"inspect": lambda *_: time.sleep(0.001)})
""",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_process_survives(folder, name):
    assert succeed(sys.executable, "-c", PRELUDE + PROGRAMS[name], folder, timeout=300).stderr == ""


def test_the_c_interface(tiny, folder, tmp_path):
    """The program checks what needs no original, and prints a text."""
    done = succeed(c_caller.built(tmp_path), "check", folder, tiny("t5")[1])
    assert done.stdout == symtrace.pretrained(folder).generate("the é東京", 12)


def test_a_second_reader_leaves_the_stream_to_the_first(folder):
    model, refusals = symtrace.pretrained(folder), []

    def intrude(*_):
        with concurrent.futures.ThreadPoolExecutor() as pool:
            refusals.append(str(pool.submit(next, stream).exception()))

    stream = model.generate("the", 5, stream=True, tokens=True, _hooks={"inspect": intrude})
    assert list(stream) == model.generate("the", 5, tokens=True)
    assert set(refusals) == {"another thread is reading this stream"}


def test_a_small_cache_refuses_no_length_that_nobody_gave(tiny, tmp_path):
    folder = copy_of(tiny("llama"), tmp_path, max_length=None, max_new_tokens=None)
    page = sum(symtrace.pretrained(folder).description["generation"]["paged"]["page_bytes"])
    model = symtrace.pretrained(folder, cache_bytes=2 * page)
    stop = model.generate("the", 30)[-3:]
    made = model.generate("the", writes_long=True, stop=stop, details=True)
    assert made.finish_reason == "stop"
    with pytest.raises(symtrace.InputError, match="bytes of cache"):
        model.generate("the", 500, stop=stop)
