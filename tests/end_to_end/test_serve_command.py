"""`symtrace serve`. The tests marked `ship` start a real Ray, on free ports of loopback."""

import contextlib
import http.client
import ipaddress
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import psutil
import pytest

import symtrace
from support.compiled import run_tool
from support.serving import PATIENCE
from support.tiny_models import PROSE, sound
from symtrace._serve.command import deployed, free_address, listen
from symtrace._serve.local_ray import local_ray
from symtrace._serve.settings import settings_of

COMMAND = [sys.executable, "-m", "symtrace", "serve"]
TALK = [{"role": "user", "content": "the old radio"}]
ENDLESS = {str(token): -100 for token in range(2, 8)}


def only_line(done):
    assert (done.returncode, done.stdout) == (2, "")
    [line] = done.stderr.splitlines()
    return line


def test_what_cannot_be_served_gets_one_line(tiny, tmp_path):
    def refusal(folder, *flags, **variables):
        words = [*COMMAND, folder, "--port", "0", *flags]
        return only_line(run_tool(*words, env=os.environ | variables))

    assert str(tmp_path) in refusal(tmp_path)
    assert "is for text-classification, which has no route" in refusal(tiny("classifier")[1])
    folder = tiny("sentences")[1]
    assert "replicas: got 0" in refusal(folder, "--replicas", "0")
    assert "--port: got 70000" in refusal(folder, "--port", "70000")
    assert "SYMTRACE_API_KEY is empty" in refusal(folder, SYMTRACE_API_KEY="")
    # Ray itself would share a port with a listener like this, which is like its own.
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        port = str(taken.getsockname()[1])
        assert f"port {port}: Address already in use" in refusal(folder, "--port", port)


def test_a_missing_ray_gets_one_line(tiny, installed):
    done = installed("pretrained").symtrace("serve", tiny("sentences")[1], "--port", "0")
    assert only_line(done).endswith("needs the package ray: pip install 'symtrace[serve]'")


def client_at(address, key="unused"):
    return openai.OpenAI(base_url=f"{address}/v1", api_key=key, max_retries=0, timeout=PATIENCE)


@contextlib.contextmanager
def command(folder, *flags, stop, environment=os.environ):
    """Gives its address and its processes. At the end it must stop quietly, and leave none."""
    server = subprocess.Popen(
        [*COMMAND, folder, "--port", "0", *flags],
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        process_group=0,
    )
    try:
        lines = []
        while not (
            found := re.search(r"serving .* at (http://\S+):", line := server.stdout.readline())
        ):
            assert line, "".join(lines)
            lines.append(line)
        processes = psutil.Process(server.pid).children(recursive=True)
        yield found[1], processes
        processes += psutil.Process(server.pid).children(recursive=True)
        # A terminal sends Ctrl-C to the whole group.
        (os.killpg if stop == signal.SIGINT else os.kill)(server.pid, stop)
        assert server.wait(PATIENCE) == 0
        assert not [at for at in processes if at.is_running() and at.status() != "zombie"]
        assert "Traceback" not in "".join(lines) + server.stdout.read()
    finally:
        server.terminate()
        server.wait(PATIENCE)


@pytest.mark.ship
def test_replicas_embed_on_loopback_behind_a_key(tiny):
    folder = tiny("sentences")[1]
    flags = ["--replicas", "2", "--name", "mine"]
    environment = os.environ | {"SYMTRACE_API_KEY": "sesame"}
    with command(folder, *flags, stop=signal.SIGTERM, environment=environment) as (
        address,
        started,
    ):
        client, texts = client_at(address, "sesame"), [PROSE[: 3 + 2 * at] for at in range(32)]
        with ThreadPoolExecutor(32) as pool:
            replies = pool.map(
                lambda text: client.embeddings.create(model="mine", input=text), texts
            )
            rows = np.array([reply.data[0].embedding for reply in replies])
        assert rows == pytest.approx(symtrace.pretrained(folder).encode(texts), abs=1e-5)
        with pytest.raises(openai.AuthenticationError):
            client_at(address).models.list()
        with pytest.raises(openai.APIStatusError, match="413"):
            client.embeddings.create(model="mine", input="a" * (17 << 20))
        hosts = {
            ipaddress.ip_address(each.laddr.ip.removeprefix("::ffff:"))
            for process in started
            if process.is_running()
            for each in process.net_connections()
        }
        assert hosts and all(host.is_loopback for host in hosts), hosts
        weights = [
            max(maps, key=lambda each: each.rss)
            for process in started
            if process.is_running()
            and (
                maps := [
                    at for at in process.memory_maps(False) if at.path == str(folder / "model.so")
                ]
            )
        ]
        assert [each.anonymous for each in weights] == [0, 0]


@pytest.mark.ship
def test_a_chat_streams_until_ctrl_c(tiny):
    folder = tiny("llama")[1]
    wanted = symtrace.pretrained(folder).generate(TALK, 30)
    with command(folder, "--cache-bytes", "1000000", stop=signal.SIGINT) as (address, _):
        fields = {"model": folder.name, "messages": TALK, "max_tokens": 30}
        create = client_at(address).chat.completions.create
        assert create(**fields).choices[0].message.content == wanted
        chunks = create(**fields, stream=True)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == wanted
        scored = {"logprobs": True, "top_logprobs": 20, "logit_bias": ENDLESS, "max_tokens": 600}
        large = client_at(address).chat.completions.with_raw_response.create(**fields | scored, n=8)
        assert len(large.content) > 4 << 20  # gRPC's usual limit
        unread = create(**fields | {"max_tokens": None}, n=128, logit_bias=ENDLESS, stream=True)
    unread.close()


@pytest.fixture(scope="module")
def address():
    """Of a Ray that this process has started."""
    with local_ray(cpus=2):
        yield listen(*free_address("127.0.0.1", 0))


def requests_at(address):
    with contextlib.closing(http.client.HTTPConnection(address.removeprefix("http://"))) as link:
        link.request("GET", "/health")
        return json.load(link.getresponse())["requests"]


def wait_until(is_so):
    deadline = time.monotonic() + PATIENCE
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.ship
def test_a_client_that_hangs_up_frees_its_place(tiny, tmp_path, address):
    settings, log = settings_of(tiny("llama")[1], "a", threads=1, max_requests=1), tmp_path / "log"

    def load():
        def slowly(*_):
            with open(log, "a") as file:
                file.write(".")
            time.sleep(0.1)

        model = settings.load()
        generate = model.generate
        model.generate = lambda *given, **more: generate(
            *given, **more | {"_hooks": {"choose": slowly}}
        )
        return model

    with deployed(settings, load):
        for stream in (False, True):
            log.write_text("")
            fields = {"model": "a", "messages": TALK, "logit_bias": ENDLESS, "stream": stream}
            with contextlib.closing(http.client.HTTPConnection(address[len("http://") :])) as link:
                link.request("POST", "/v1/chat/completions", json.dumps(fields))
                wait_until(log.read_text)
                with pytest.raises(openai.RateLimitError):
                    client_at(address).completions.create(model="a", prompt="a")
            wait_until(lambda: requests_at(address) == 0)
            assert len(log.read_text()) < 600  # the context has room for more


@pytest.mark.ship
def test_the_application_deploys_on_a_running_cluster(tiny, tmp_path, address):
    import soundfile
    from ray import serve

    from symtrace.serving import application

    folder = tiny("whisper")[1]
    soundfile.write(path := tmp_path / "a.wav", sound(40000), 16000)
    try:
        arguments = {"folder": str(folder), "name": "ears", "threads": "1"}
        serve.run(application(arguments), name="speech", route_prefix="/speech")
        client = client_at(f"{address}/speech")
        reply = client.audio.transcriptions.create(model="ears", file=path)
        assert reply.text == symtrace.pretrained(folder).generate(path).strip()
    finally:
        serve.delete("speech")
