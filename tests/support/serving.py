"""The routes of `symtrace serve` with no Ray and no socket, behind OpenAI's client."""

import asyncio
import contextlib
import json
import shutil

import openai
import pytest
from starlette.testclient import TestClient

from symtrace._serve.app import app_of
from symtrace._serve.settings import Settings

NAME = "tiny/model"
PATIENCE = 120  # seconds, after which a test fails rather than hangs


def app_for(folder, change=lambda model: None, **settings):
    settings = Settings(folder, NAME, threads=1, **settings)
    change(model := settings.load())
    return app_of(model, settings)


@contextlib.contextmanager
def client_for(folder, *change, key="unused", **settings):
    """It checks each answer against OpenAI's types. Its `http` makes plain requests."""
    with TestClient(app_for(folder, *change, **settings)) as http:
        client = openai.OpenAI(
            base_url=f"{http.base_url}/v1",
            api_key=key,
            max_retries=0,
            http_client=http,
            _strict_response_validation=True,
        )
        client.http = http
        yield client


def refusal_of(create, **fields):
    """The status, param and code."""
    with pytest.raises(openai.APIStatusError) as caught:
        create(**{"model": NAME} | fields)
    assert caught.value.type == "invalid_request_error"
    assert caught.value.body["message"]
    return caught.value.status_code, caught.value.param, caught.value.code


def edited(folder, copy, edit):
    """A copy of an export, whose description `edit` has changed."""
    shutil.copytree(folder, copy, ignore=shutil.ignore_patterns("*.pt2"), dirs_exist_ok=True)
    description = json.loads((copy / "symtrace.json").read_text())
    edit(description)
    (copy / "symtrace.json").write_text(json.dumps(description))
    return copy


def hooked(choose):
    """Changes a model so that `choose(inputs, prompt, new count, scores)` sees each step."""

    def change(model):
        generate = model.generate

        def with_hook(inputs, *args, _hooks=None, **options):
            starts = {}

            def hook(prompt, _, tokens, scores):
                count = (len(tokens) - starts.setdefault(prompt, len(tokens))) // 4
                return choose(inputs, prompt, count, memoryview(scores).cast("f"))

            return generate(inputs, *args, _hooks=(_hooks or {}) | {"choose": hook}, **options)

        with_hook.__wrapped__ = generate
        model.generate = with_hook

    return change


class Exchange:
    """One request to an application, as a server would pass it on. It begins at once."""

    def __init__(self, app, path, fields=None, headers=(), chunks=None):
        self.sent, self._incoming = [], asyncio.Queue()
        if fields is not None:
            self.give(json.dumps({"model": NAME} | fields).encode())
        for chunk in chunks or ():
            self.give(chunk, more_body=True)
        scope = {"type": "http", "method": "GET" if path == "/health" else "POST", "path": path}
        scope |= {"headers": list(headers), "query_string": b""}
        self.task = asyncio.create_task(app(scope, self._incoming.get, self._send))

    async def _send(self, message):
        self.sent.append(message)

    def give(self, body, more_body=False):
        self._incoming.put_nowait({"type": "http.request", "body": body, "more_body": more_body})

    def hang_up(self):
        self._incoming.put_nowait({"type": "http.disconnect"})

    async def answer(self):
        """The status and the JSON."""
        await asyncio.wait_for(self.task, PATIENCE)
        return self.sent[0]["status"], json.loads(self.sent[1]["body"])


async def until(is_so):
    async def poll():
        while not is_so():
            await asyncio.sleep(0.005)

    await asyncio.wait_for(poll(), PATIENCE)


async def until_requests(app, count):
    async def poll():
        while (await Exchange(app, "/health").answer())[1]["requests"] != count:
            await asyncio.sleep(0.005)

    await asyncio.wait_for(poll(), PATIENCE)
