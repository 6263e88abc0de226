"""`symtrace-run FOLDER`, which is held to `symtrace run`."""

import json
import os
import pty
import re
import select
import shlex
import signal
import subprocess
import sys

import pytest

import symtrace
from support import folders, plain_chat
from support.compiled import run_tool, succeed

NATIVE, PYTHON = ["symtrace-run"], [sys.executable, "-m", "symtrace", "run"]
TEXTS = [
    "Größe à l'été",
    "東京 🙂 storm",
    "",
    'a "b"\\\t\x01\x7f\u2028',
    "[a,b]",
    "-5",
    "- a b",
    "++",
]
SAMPLING = "--temperature 1.5 --seed 0 --top-k 40 --top-p .9 --min-p 0.01 --max-new-tokens 012"
PENALTIES = "--repetition-penalty 2 --presence-penalty -1.5 --frequency-penalty=1 --no-drafts"
BEAMS = "--num-beams 3 --num-return-sequences 2 --length-penalty 0 --early-stopping"
TYPED = "\ufeffthe storm\r\n\r\n \u3000\n\ufeffGröße\x00 東京\rand\n🙂".encode()


@pytest.fixture(scope="module")
def folder_of(tiny, tmp_path_factory):
    chatting = plain_chat.folder(tiny, tmp_path_factory.mktemp("chatting"))
    return lambda name: chatting if name == "chatting" else tiny(name)[1]


def run(command, *words, typed=b""):
    done = subprocess.run([*command, *words], input=typed, capture_output=True, check=False)
    return done.returncode, done.stdout, done.stderr.decode().replace("symtrace-run:", "symtrace:")


def printed_by_both(*words, typed=b""):
    ours = run(NATIVE, *words, typed=typed)
    assert ours == run(PYTHON, *words, typed=typed)
    assert ours[0] == 0, ours[2]
    return ours[1]


@pytest.mark.parametrize(
    ("name", "flags", "texts"),
    [
        ("sentences", "", TEXTS),
        ("sentences", "--prompt-name query --batch-size 2 --threads 1 --no-check --json", TEXTS),
        ("reranker", "", TEXTS),
        ("classifier", "", [*TEXTS, "storm " * 100]),
        ("convbert", "--top-k 2", TEXTS),
        ("tagger", "", TEXTS),
        ("masked", "", ["[MASK]", "東京 [MASK] left the [MASK]"]),
        ("masked", "--top-k 200", ["the [MASK]"]),
        ("llama", "", TEXTS[:1]),
        ("llama", "--max-new 4", TEXTS),
        ("llama", "--max-new-tokens 0 --details", ["the"]),
        ("llama", "--top-p 0.5", TEXTS[:2]),
        ("llama", f"{SAMPLING} --json", TEXTS),
        ("llama", f"{SAMPLING} --num-return-sequences 3", ["the"]),
        ("llama", f"{PENALTIES} --logit-bias 270=4.5 --logit-bias=271=-Infinity", ["the"]),
        ("llama", "--logit-bias 270=9 --stop e --stop 'a b' --details --timeout 500", ["the"]),
        ("llama", "--logprobs 0 --cache-bytes 1000000", ["the"]),
        ("llama", "--logprobs 3 --temperature 0", TEXTS[:2]),
        ("llama", f"{BEAMS} never --details", TEXTS[:2]),
        ("t5", f"{BEAMS} True", TEXTS[:2]),
        ("t5", "--no-timestamps", ["the ferry"]),
        ("chatting", "--chat", TEXTS[:1]),
        ("chatting", "--chat --system ' Sei kürzer. ' --details", TEXTS),
    ],
)
def test_texts_after_the_folder(folder_of, name, flags, texts):
    assert printed_by_both(folder_of(name), *texts, *shlex.split(flags)).endswith(b"\n")


def test_flags_go_anywhere_and_dashes_end_them(folder_of):
    words = ["--batch-size", "1", folder_of("sentences"), "a", "--threads=1", "--", "--help", "-x"]
    assert printed_by_both(*words).count(b"\n") == 3


@pytest.mark.parametrize(
    ("name", "words"), [("sentences", []), ("reranker", ["storm"]), ("llama", ["--json"])]
)
def test_lines_as_editors_save_them(folder_of, name, words):
    assert printed_by_both(folder_of(name), *words, typed=TYPED).count(b"\n") == 5
    assert printed_by_both(folder_of(name), *words, typed="\ufeff".encode()) == b""


@pytest.mark.filterwarnings("ignore:text 0 stops")
def test_a_chat_remembers(folder_of):
    words = [folder_of("chatting"), "--chat", "--system", "Be brief."]
    answers = printed_by_both(*words, "--details", typed=TYPED).splitlines()
    model, talk = symtrace.pretrained(words[0]), [{"role": "system", "content": "Be brief."}]
    for line, answer in zip(["the storm", "\ufeffGröße\x00 東京\rand", "🙂"], answers, strict=True):
        talk.append({"role": "user", "content": line})
        talk.append({"role": "assistant", "content": model.generate(talk, writes_long=True)})
        assert json.loads(answer)["text"] == talk[-1]["content"]
    streamed = printed_by_both(*words, typed=TYPED).decode()
    assert streamed == "".join(f"{message['content']}\n" for message in talk[2::2])


@pytest.mark.parametrize(
    ("name", "words", "typed", "message"),
    [
        ("sentences", "", b"fine\nGr\xf6\xdfe\n", "standard input is not UTF-8: line 2"),
        ("sentences", "", "a\n".encode("utf-16"), "standard input is not UTF-8: line 1"),
        ("sentences", "", b"\xed\xa0\x80", "standard input is not UTF-8: line 1"),
        ("sentences", "a Gr\udcf6", b"", "text 2 after the folder is not UTF-8"),
        ("sentences", "a --chat", b"", "--chat does not apply to a model for embedding"),
        ("sentences", "a --prompt-name nope", b"", "nope"),
        ("sentences", "a --threads 0", b"", "--threads: got '0', expected an int of at least 1"),
        ("sentences", "a --batch-size 1.5", b"", "--batch-size: got '1.5', expected an int"),
        ("sentences", "a --bench", b"", "the flags for a library need"),
        ("sentences", "a --batch-size", b"", "--batch-size needs a value"),
        ("sentences", "a --json=1", b"", "--json=1 takes no value"),
        ("sentences", "a --t 1", b"", "--t is short for several flags"),
        ("reranker", "", b"a\n", "give the query, and then the passages"),
        ("classifier", "a --top-k 0", b"", "expected an int of at least 1"),
        ("tagger", "a --top-k 2", b"", "--top-k does not apply"),
        ("tagger", "a " + "a," * 99, b"", "input 1: got"),
        ("llama", "a --system b", b"", "--system needs --chat"),
        ("llama", "a --stop=", b"", "stop: got"),
        ("llama", "a --seed -1", b"", "--seed: got '-1'"),
        ("llama", "a --timeout 0", b"", "expected a number of seconds above 0"),
        ("llama", "a --timeout 1e-9", b"", "time"),
        ("llama", "a --temperature 0,7", b"", "--temperature: got '0,7', expected a number"),
        ("llama", "a --temperature nan", b"", "temperature"),
        ("llama", "a --logit-bias the=1", b"", "--logit-bias: got 'the'"),
        ("llama", "a --early-stopping maybe", b"", "expected true, false or never"),
        ("t5", "a --language de", b"", "no option 'language'"),
    ],
)
def test_both_refuse(folder_of, name, words, typed, message):
    ours = run(NATIVE, folder_of(name), *words.split(), typed=typed)
    assert ours[:2] == run(PYTHON, folder_of(name), *words.split(), typed=typed)[:2] == (2, b"")
    assert message in ours[2]


@pytest.mark.parametrize(
    ("name", "words", "reason"),
    [
        ("resnet", "a.png", "this model reads images"),
        ("whisper", "a.wav --timestamps", "this model reads sound"),
        ("llama", "a --chat", "the model's chat template needs Jinja"),
        ("llama", "a --json-schema a.json", "--json-schema needs Python"),
        ("chatting", "a --chat --tools a.json", "--tools needs Python"),
        ("chatting", "a --chat --variable a=1", "--variable needs Python"),
    ],
)
def test_what_needs_python_is_refused_by_name(folder_of, name, words, reason):
    status, printed, said = run(NATIVE, folder_of(name), *words.split())
    assert (status, printed) == (2, b"")
    assert reason in said
    assert "give the same arguments to `symtrace run`" in said
    assert "SYMTRACE_" not in said


def test_each_flag_of_python_is_known(folder_of):
    def flags_in(command):
        return set(re.findall(r"--[a-z][a-z-]+", succeed(*command, "--help").stdout))

    theirs = flags_in(PYTHON)
    assert flags_in([*NATIVE, folder_of("t5")]) <= theirs
    for flag in theirs:
        assert "is no flag" not in run(NATIVE, folder_of("sentences"), flag, "1")[2]


def test_a_description_that_only_python_would_call_json(folder_of, tmp_path):
    odd = folders.changed(
        folder_of("sentences"), tmp_path, lambda about: about.update(source="\udcff", a=-1e999)
    )
    assert printed_by_both(odd, "a") == run(NATIVE, folder_of("sentences"), "a")[1]


def test_a_library_is_told_from_a_folder(tmp_path, demo_library):
    for name in ("forward", "empty"):
        (tmp_path / name).mkdir()
    succeed(*NATIVE, "--entry", "forward", demo_library, "--random", cwd=tmp_path)
    for path in ("empty", "absent"):
        done = run_tool(*NATIVE, path, "a text", cwd=tmp_path)
        assert (done.returncode, "make one with: symtrace export" in done.stderr) == (2, True)
    assert "symtrace export" not in run_tool(*NATIVE, "absent", "--info", cwd=tmp_path).stderr


def start(command, *words, **streams):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE) | streams
    return subprocess.Popen(
        [*command, *words],
        bufsize=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **pipes,
    )


@pytest.mark.parametrize("command", [NATIVE, PYTHON])
def test_at_a_terminal_a_chat_answers_each_line_until_ctrl_c(folder_of, command):
    keyboard, terminal = pty.openpty()
    with start(command, folder_of("sentences"), stdin=terminal) as idle:
        assert (idle.wait(60), b"give the inputs after" in idle.stderr.read()) == (2, True)
    with start(command, folder_of("chatting"), "--chat", "--json", stdin=terminal) as chat:
        assert chat.stderr.read(2) == b"> "
        os.write(keyboard, b"the storm\n")
        assert select.select([chat.stdout], [], [], 60)[0]
        assert json.loads(chat.stdout.readline())
        chat.send_signal(signal.SIGINT)
        assert (chat.wait(60), b"Traceback" in chat.stderr.read()) == (130, False)
    os.close(keyboard)
    os.close(terminal)


@pytest.mark.parametrize("command", [NATIVE, PYTHON])
def test_a_reader_that_leaves_ends_it_quietly(folder_of, command):
    with start(command, folder_of("sentences"), *["storm"] * 2000) as running:
        assert running.stdout.read(1) == b"["
        running.stdout.close()
        assert (running.wait(60), running.stderr.read()) == (141, b"")
