"""A call stops in any loop, whatever its example was, and leaves no half-written state in use."""

import ctypes
import os
import pickle
import signal
import threading
from ctypes import byref, c_void_p

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional

import symtrace
from support.compiled import (
    BUILD,
    assert_matches_eager,
    compile_file,
    compile_trace,
    export,
    symtracec,
)

# At this length each of them would take hours, and needs a few megabytes.
LENGTH = 3_000_000
ENDLESS = {
    "one sum": lambda x: (x[:, None] * x).cos().sum(),
    "one maximum": lambda x: (x[:, None] * x).sin().amax(),
    "integers": lambda x: (x.long()[:, None] ^ x.long()).sum(),
    "three loops": lambda x: (x[:, None, None] * x[:, None] + x[:8]).cos().sum((0, 1)),
    "a few rows": lambda x: (x[:3, None, None] + x[:, None] * x).cos().sum((1, 2)),
    "nested sums": lambda x: (x[:, None] * x).cos().sum(1).tanh().sum(),
    "a repeated term": lambda x: x.cos()[:, None].expand(-1, x.size(0)).sum(),
    "one repeated value": lambda x: x[0].expand(x.size(0), x.size(0)).sum(),
    "a repeated truth": lambda x: (x[0] >= 0).expand(x.size(0), x.size(0)).all(),
    "a constant": lambda x: x.new_ones(x.size(0), x.size(0), 3).sum((0, 1)) * x[:3],
    "repeats in columns": lambda x: x[:40].expand(x.size(0), x.size(0), -1).sum((0, 1)),
    "attention": lambda x: functional.scaled_dot_product_attention(*[x[None, None, :, None]] * 3),
}


@pytest.mark.parametrize("name", ENDLESS)
def test_a_call_stops_whatever_its_example(tmp_path, name):
    function, x = ENDLESS[name], torch.rand(43)
    symtracec(export(tmp_path, function, (x,), ({0: Dim.DYNAMIC},)), "-o", tmp_path / "a.so")
    for threads in (1, 3):
        model = symtrace.load(tmp_path / "a.so", threads)
        model.timeout = 0.02
        with pytest.raises(symtrace.TimedOut, match="nothing has changed"):
            model(torch.rand(LENGTH))
        model.timeout = None
        assert_matches_eager(model, function, torch.rand(301))


def test_the_reference_executor_stops_inside_a_product(tmp_path):
    path = export(tmp_path, lambda x: x @ x, (torch.rand(3, 3),), ({0: (n := Dim("n")), 1: n},))
    model = compile_file(path, "--executors=reference")
    model.timeout = 0.02
    with pytest.raises(symtrace.TimedOut):
        model(torch.rand(12_000, 12_000))  # it would take hours


def test_every_thread_leaves_its_endless_task(tmp_path):
    def function(x, n):
        steps = torch.arange(n, dtype=torch.float32)
        return (x[:, None] * steps).cos().sum(1)

    path = export(tmp_path, function, (torch.rand(64), 50), (None, Dim.DYNAMIC))
    model = compile_file(path, threads=3)
    threading.Timer(0.1, lambda: [None for _ in iter(model.cancel, True)]).start()
    with pytest.raises(symtrace.Cancelled):
        model(torch.rand(64), 2**44)
    assert_matches_eager(model, function, torch.rand(64), 100)


def test_loops_that_are_proved_short_never_ask(tmp_path):
    def source(length):
        path = export(tmp_path, lambda x: x.softmax(1), (torch.rand(2, 9),), ({1: length},))
        return symtracec(path, "--emit=source").stdout

    assert "pace.step" in source(Dim("n"))
    assert "pace.step" not in source(Dim("n", max=4096))


class Caches(nn.Module):
    """Writes to one cache, works for as long as the square of its input, and writes to another."""

    def __init__(self):
        super().__init__()
        self.first = nn.Buffer(torch.zeros(8))
        self.second = nn.Buffer(torch.zeros(8))

    def forward(self, x, at):
        self.first[at] = x[0]
        work = (x[:, None] * x + self.first.sum()).cos().sum()
        self.second[at] = work * 0 + x[0]
        return self.first + self.second


SHORT, AT = np.ones(2, "f"), np.array([3])
ENDLESS_X = np.ones(LENGTH, "f")
HALF_WRITTEN = "may be half written; reset the model"


@pytest.fixture(scope="module")
def caches(tmp_path_factory):
    folder = tmp_path_factory.mktemp("caches")
    path = export(folder, Caches(), (torch.rand(9), torch.tensor([1])), ({0: Dim.DYNAMIC}, None))
    symtracec(path, "-o", folder / "a.so")
    return folder / "a.so"


def stop_halfway(model):
    model.timeout = 0.3
    with pytest.raises(symtrace.TimedOut, match="may be partly changed, so reset the model"):
        model(ENDLESS_X, AT)
    model.timeout = None


def test_half_written_state_is_refused_until_it_is_reset(caches):
    model = symtrace.load(caches)
    stop_halfway(model)
    for each in (model, model, model.entry("forward"), pickle.loads(pickle.dumps(model))):
        with pytest.raises(symtrace.Error, match=HALF_WRITTEN):
            each(SHORT, AT)
    assert model.query(SHORT, AT).outputs.shape == (8,)
    model.reset()
    assert model(SHORT, AT - 1).tolist() == [0, 0, 2, 0, 0, 0, 0, 0]


def test_restoring_a_whole_state_does_as_well(caches):
    model = symtrace.load(caches)
    model(SHORT, AT - 2)
    saved = model._session.state()
    stop_halfway(model)
    model._session.set_state(saved)
    assert model(SHORT, AT - 1).tolist() == [0, 2, 2, 0, 0, 0, 0, 0]


def test_a_refusal_or_an_early_stop_needs_no_reset(caches):
    model = symtrace.load(caches)
    with pytest.raises(symtrace.InputError):
        model(SHORT, AT + 100)
    assert model(SHORT, AT).tolist() == [0, 0, 0, 2, 0, 0, 0, 0]


def test_ctrl_c_in_the_middle_of_an_update(caches):
    model = symtrace.load(caches)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        model(ENDLESS_X, AT)
    signal.signal(signal.SIGINT, before)
    with pytest.raises(symtrace.Error, match=HALF_WRITTEN):
        model(SHORT, AT)


def test_an_input_that_is_half_written(tmp_path):
    model = compile_trace(
        tmp_path,
        """symtrace trace 2
        prologue(cache: f32[4], row: f32[1], x: f32[n]):
        computation:
          written: f32[4] = update(cache, row, axis=0, start=1, step=1)
          cell: f32[1] = slice(written, axis=0, start=1, length=1, step=1)
          square: f32[1, 1] = reshape(cell)
          spread: f32[n, n] = broadcast(square)
          column: f32[n, 1] = reshape(x)
          line: f32[1, n] = reshape(x)
          down: f32[n, n] = broadcast(column)
          across: f32[n, n] = broadcast(line)
          greater: f32[n, n] = maximum(down, across)
          waves: f32[n, n] = multiply(greater, spread)
          total: f32[n, 1] = reduce(waves, how=sum, axes=[1])
        epilogue:
          store cache = written
          return total: f32[n, 1]""",
    )
    cache, row, model.timeout = np.zeros(4, "f"), np.array([2], "f"), 0.5
    with pytest.raises(symtrace.TimedOut, match="may be partly changed"):
        model(cache, row, ENDLESS_X)
    assert cache.tolist() == [0, 2, 0, 0]
    with pytest.raises(symtrace.Error, match=HALF_WRITTEN):
        model(cache, row, SHORT)
    model.reset()
    assert model(cache, row, SHORT).tolist() == [[4], [4]]


@pytest.mark.parametrize("back_end", ["cpu", "cuda"], indirect=True)
def test_a_hook_that_fails_in_the_middle_of_an_update(tmp_path, back_end):
    class Marks(nn.Module):
        def __init__(self):
            super().__init__()
            self.cache = nn.Buffer(torch.zeros(8))

        def forward(self):
            self.cache[2:3] = 5
            return self.cache.sum()

    symtracec(export(tmp_path, Marks()), "-o", tmp_path / "a.so", *back_end)
    runtime, armed = ctypes.CDLL(BUILD / "lib" / "libsymtrace.so"), [True]
    runtime.symtrace_last_error.restype = ctypes.c_char_p

    @ctypes.CFUNCTYPE(None, c_void_p, c_void_p)
    def on_step(_user, step):
        if step is None and armed:
            runtime.symtrace_hook_fail(5, b"no luck")

    options = (c_void_p * 7)(56, 1, 0, 0, 0, 0, ctypes.cast(on_step, c_void_p))
    model, context, output = c_void_p(), c_void_p(), (c_void_p * 8)()
    assert runtime.symtrace_model_load(bytes(tmp_path / "a.so"), byref(model)) == 0
    assert runtime.symtrace_context_create(model, options, byref(context)) == 0

    def call():
        status = runtime.symtrace_run(context, None, c_void_p(0), output, c_void_p(1))
        runtime.symtrace_value_release(output)
        return runtime.symtrace_last_error().decode() if status else "done"

    assert "no luck; the state, and any input that the model writes to, may be partly" in call()
    armed.clear()
    assert HALF_WRITTEN in call()
    assert runtime.symtrace_context_reset(context) == 0
    assert call() == "done"
    runtime.symtrace_context_free(context)
    runtime.symtrace_model_free(model)


@pytest.mark.filterwarnings("ignore:.*use of fork")
@pytest.mark.parametrize("has_state", [False, True])
def test_a_fork_does_not_wait_for_an_endless_call(tmp_path, caches, has_state):
    def function(x, at):
        return (x[:, None] * x).cos().sum() * 0 + at

    example, dynamic = (torch.rand(9), torch.tensor([1])), ({0: Dim.DYNAMIC}, None)
    model = (
        symtrace.load(caches)
        if has_state
        else compile_file(export(tmp_path, function, example, dynamic))
    )
    x, stopped = ENDLESS_X.copy(), threading.Event()

    def call():
        while not stopped.is_set():
            with pytest.raises(symtrace.Cancelled):
                model(x, AT)
            model.reset()

    def in_child():
        signal.alarm(60)
        assert not model.cancel()
        if has_state:
            with pytest.raises(symtrace.Error, match=HALF_WRITTEN):
                model(SHORT, AT)
            model.reset()
        assert model(SHORT, AT).sum() == (2 if has_state else 3)

    (thread := threading.Thread(target=call)).start()
    while not model.cancel():
        pass
    stopped.wait(0.5)  # for the thread to be in its second call
    if (child := os.fork()) == 0:
        try:
            in_child()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitpid(child, 0)[1]
    stopped.set()
    assert model.cancel()
    thread.join()
    assert status == 0
