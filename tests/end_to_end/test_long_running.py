"""What a service needs of the Python package: stopping calls, memory, and its share of the CPUs."""

import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import symtrace
from conftest import ROOT
from support.compiled import compile_trace, succeed, symtracec

SPIN = ROOT / "tests" / "unit" / "runtime" / "spin.trace"
FOR_EVER = 2**62
X = np.array([2, 1], np.float32)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    symtracec(SPIN, "-o", path := tmp_path_factory.mktemp("spin") / "spin.so")
    return path


def test_cancel_and_timeout(tmp_path, back_end):
    model = compile_trace(tmp_path, SPIN.read_text(), *back_end)

    def cancel():
        while not model.cancel():
            pass

    (thread := threading.Thread(target=cancel)).start()
    with pytest.raises(symtrace.Cancelled, match="was cancelled; nothing has changed"):
        model(X, FOR_EVER)
    thread.join()
    model.timeout = 0.01
    with pytest.raises(symtrace.TimedOut, match="ran past its timeout"):
        model(X, FOR_EVER)
    model.timeout = None
    model.trim()
    assert model(X, 1).tolist() == [3, 5]
    with pytest.raises(symtrace.Error, match="timeout: got 0"):
        model.timeout = 0


COUNTS = """symtrace trace 2
prologue(counter: f32[n], trips: int):
computation:
  last: f32[n] = for(counter, counter=trip, trips=trips)
    region(now: f32[n]):
      one: f32[n] = fill(value=1.0)
      next: f32[n] = add(now, one)
      yield(next)
epilogue:
  store counter = last
  return last: f32[n]
"""


def test_waiting_callers_are_served_in_order(tmp_path):
    model, places = compile_trace(tmp_path, COUNTS), {}
    counter = np.zeros(1, np.float32)

    def call(name, trips=1):
        places[name] = model(counter, trips).item()

    def hog():
        with pytest.raises(symtrace.Cancelled):
            call("first", FOR_EVER)
        call("again")

    threads = [threading.Thread(target=hog)]
    threads += [threading.Thread(target=call, args=[name]) for name in range(5)]
    for thread in threads:
        thread.start()
        time.sleep(0.2)
    model.cancel()
    for thread in threads:
        thread.join()
    assert sorted(places, key=places.get) == [*range(5), "again"]


@pytest.fixture
def on_ctrl_c():
    """Sets a handler, and has Ctrl-C pressed a little later."""
    timer = threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT))
    before = signal.getsignal(signal.SIGINT)
    yield lambda handler: (signal.signal(signal.SIGINT, handler), timer.start())
    timer.join()
    signal.signal(signal.SIGINT, before)


def test_ctrl_c(library, on_ctrl_c):
    model = symtrace.load(library)
    model.timeout = 20
    model(X, 1)  # setting a handler right after a call must not lose ours
    on_ctrl_c(signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt) as raised:
        model(X, FOR_EVER)
    assert raised.value.__context__ is None  # it did not wait for the timeout
    assert model(X, 1).tolist() == [3, 5]


def test_ctrl_c_while_waiting_for_a_turn(library, on_ctrl_c):
    model = symtrace.load(library)
    model.timeout = 20
    with ThreadPoolExecutor(1) as pool:
        endless = pool.submit(model, X, FOR_EVER)
        time.sleep(0.2)
        on_ctrl_c(signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            model(X, FOR_EVER)
        while not (endless.done() or model.cancel()):
            pass
    assert isinstance(endless.exception(), symtrace.Cancelled)
    assert model(X, 1).tolist() == [3, 5]


def test_a_handler_that_returns_may_use_the_model_and_the_call_goes_on(library, on_ctrl_c):
    model, seen = symtrace.load(library), []
    model.timeout = 20

    def handler(*_):
        seen.append(model(X, 1).tolist())
        model.timeout = 0.0123

    on_ctrl_c(handler)
    with pytest.raises(symtrace.TimedOut):
        model(X, FOR_EVER)
    assert seen == [[3, 5]]


CHAINED = """
import faulthandler, os, signal, sys, threading, numpy, symtrace
model, x = symtrace.load(sys.argv[1]), numpy.ones(2, "f")
model.timeout = 20
for step in sys.argv[2:]:
    if step == "call":
        model(x, 1)
    elif step == "register":
        faulthandler.register(signal.SIGINT, all_threads=False, chain=True)
    elif step == "unregister":
        faulthandler.unregister(signal.SIGINT)
    elif step == "signal":
        signal.signal(signal.SIGINT, signal.default_int_handler)
    else:
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            model(x, 2**62)
        except KeyboardInterrupt as stop:
            print("stopped" if stop.__context__ is None else "late")
"""


@pytest.mark.parametrize(
    ("steps", "dumps"),
    [
        ("call register call press press", 2),
        ("register call press press", 2),
        ("call register call unregister press register press call press", 2),
        ("register call unregister call register call signal press", 0),
    ],
)
def test_ctrl_c_beside_faulthandler(library, steps, dumps):
    done = succeed(sys.executable, "-c", CHAINED, library, "signal", *steps.split())
    assert done.stdout == "stopped\n" * steps.count("press")
    assert done.stderr.count("most recent call first") == dumps


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20


def test_memory_goes_back_to_the_system(library):
    model, large = symtrace.load(library), np.ones(5_000_000, np.float32)
    for give_back in (model.trim, lambda: [model(X, 1) for _ in range(8)]):
        model(large, 1)
        held = resident_megabytes()
        give_back()
        assert held - resident_megabytes() > 50


BOUND = """
import ctypes, os, pathlib, sys
cpus = os.sched_getaffinity(0)
ctypes.CDLL(sys.argv[2])
assert len(os.sched_getaffinity(0)) == 1
import numpy, symtrace
symtrace.load(sys.argv[1])(numpy.ones(10**6, "f"), 1)
tasks = pathlib.Path("/proc/self/task").iterdir()
workers = [int(task.name) for task in tasks if (task / "comm").read_text() == "symtrace\\n"]
masks = [os.sched_getaffinity(worker) for worker in workers]
# Where there are several cache domains, a worker keeps to one.
assert masks and all(len(mask) > 1 and mask <= cpus for mask in masks)
"""


def test_workers_are_not_pinned_though_openmp_has_bound_the_main_thread(library):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("there is one CPU")
    binding = {"OMP_PROC_BIND": "CLOSE", "OMP_PLACES": "threads"}
    openmp = succeed("g++", "-print-file-name=libgomp.so").stdout.strip()
    succeed(sys.executable, "-c", BOUND, library, openmp, env=os.environ | binding)
