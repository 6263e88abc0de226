"""The ASGI application: keys, limits and hang-ups. Each request gets a thread for its route."""

import asyncio
import contextlib
import hmac
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any

import pydantic_core
from starlette import routing
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from symtrace._errors import Cancelled, InputError
from symtrace._pretrained.base import Pretrained
from symtrace._serve.calls import Call, Document, Events, Json, Route
from symtrace._serve.fields import fields_in
from symtrace._serve.refusals import Refusal, invalid
from symtrace._serve.routes import routes_of
from symtrace._serve.settings import Settings, digest_of

MOST_JSON_BYTES = 16 << 20
MOST_FORM_BYTES = 26 << 20  # OpenAI's 25 MB of sound, and the other fields
_MOST_FORM_FIELDS = 64
_MOST_SECONDS_FOR_BODY = 300  # or a client that has stalled would keep its place for ever
_HEADERS = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}}
_EVENT_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
]

# A whole answer, or some bytes of a stream, of which the last are empty. None is a hang-up.
_Part = Response | bytes


def app_of(model: Pretrained, settings: Settings) -> Starlette:
    service = _Service(settings)
    routes = [
        routing.Route(path, _Endpoint(service, route), methods=["POST"])
        for path, route in routes_of(model).items()
    ]
    routes += [
        routing.Route("/v1/models", service.models),
        routing.Route("/v1/models/{name:path}", service.model),
        routing.Route("/health", service.health),
    ]
    served = ", ".join(route.path for route in routes if "{" not in route.path)

    async def refuse(request: Request, error: Exception) -> Response:
        if not isinstance(error, HTTPException):
            return _response_to(error)
        if error.status_code == 400:
            return _response_to(Refusal(f"the form is damaged: {error.detail}"))
        message = f"there is no {request.method} {request.url.path}; this model has {served}"
        code = "unknown_url" if error.status_code == 404 else "method_not_allowed"
        response = _response_to(Refusal(message, None, code, error.status_code))
        response.headers.update(error.headers or {})
        return response

    return Starlette(routes=routes, exception_handlers={Refusal: refuse, HTTPException: refuse})


class _Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.threads = ThreadPoolExecutor(settings.max_requests, "request")
        self.requests = 0  # only the event loop touches it
        self._adapters = {settings.name: None, **dict(settings.adapters)}
        self._about = {"object": "model", "owned_by": "symtrace", "created": int(time.time())}

    def check_key(self, request: Request) -> None:
        if self.settings.key_digest is None:
            return
        scheme, _, key = request.headers.get("authorization", "").partition(" ")
        digest = digest_of(key.encode("latin-1").strip())
        if not (
            hmac.compare_digest(digest, self.settings.key_digest) and scheme.lower() == "bearer"
        ):
            message = "the API key is wrong or missing; send it as 'Authorization: Bearer KEY'"
            raise Refusal(message, None, "invalid_api_key", 401)

    def adapter_of(self, name: Any) -> str | None:
        """It refuses a name that is none of the server's models."""
        if name is None:
            raise invalid("model", "it is required", "missing_required_parameter")
        if not isinstance(name, str):
            raise invalid("model", "expected a string", "invalid_type")
        if name not in self._adapters:
            known = ", ".join(map(repr, self._adapters))
            message = f"there is no model {name[:200]!r}; this server has {known}"
            raise Refusal(message, "model", "model_not_found", 404)
        return self._adapters[name]

    def admit(self) -> None:
        if self.requests >= self.settings.max_requests:
            message = f"the server is busy with {self.requests} requests; try again"
            raise Refusal(message, None, "rate_limit_exceeded", 429)
        self.requests += 1

    def release(self, _: object = None) -> None:
        self.requests -= 1

    async def models(self, request: Request) -> Response:
        self.check_key(request)
        return _json(
            {"object": "list", "data": [{"id": name} | self._about for name in self._adapters]}
        )

    async def model(self, request: Request) -> Response:
        self.check_key(request)
        self.adapter_of(name := request.path_params["name"])
        return _json({"id": name} | self._about)

    async def health(self, _: Request) -> Response:
        return _json({"status": "ok", "requests": self.requests})


class _Endpoint:
    def __init__(self, service: _Service, route: Route) -> None:
        self._service, self._route = service, route

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        most = MOST_FORM_BYTES if self._route.takes_form else MOST_JSON_BYTES
        request = Request(scope, _limited(receive, most))
        self._service.check_key(request)
        if (length := request.headers.get("content-length", "")).isdecimal():
            _check_size(int(length), most)
        call, loop = Call(self._service.settings.name), asyncio.get_running_loop()
        parts: asyncio.Queue[_Part | None] = asyncio.Queue()

        def put(part: _Part) -> None:
            loop.call_soon_threadsafe(parts.put_nowait, part)

        with contextlib.ExitStack() as unless_begun:
            self._service.admit()
            unless_begun.callback(self._service.release)
            try:
                body = await self._body_of(request)
            except ClientDisconnect:
                return
            work = loop.run_in_executor(self._service.threads, self._work, body, call, put)
            unless_begun.pop_all()
        # A request counts until its thread is free, whenever its client leaves.
        work.add_done_callback(self._service.release)
        watch = asyncio.ensure_future(receive())  # after the body, only a hang-up can come
        watch.add_done_callback(lambda _: parts.put_nowait(None))
        try:
            if isinstance(first := await parts.get(), Response):
                await asyncio.shield(work)
                await first(scope, receive, send)
            elif first is not None:
                await _send_events(first, parts, send)
        finally:  # Ray tells of a hang-up by cancelling this task
            watch.cancel()
            call.end()

    async def _body_of(self, request: Request) -> bytes | Json:
        read: Awaitable[bytes | Json]
        read = _form_of(request) if self._route.takes_form else request.body()
        try:
            return await asyncio.wait_for(read, _MOST_SECONDS_FOR_BODY)
        except asyncio.TimeoutError:
            message = f"the body did not come within {_MOST_SECONDS_FOR_BODY} s"
            raise Refusal(message, None, "request_timeout", 408) from None

    def _work(self, body: bytes | Json, call: Call, put: Callable[[_Part], Any]) -> None:
        try:
            fields = fields_in(body) if isinstance(body, bytes) else body
            call.adapter = self._service.adapter_of(fields.get("model"))
            call.model_name = fields.pop("model")
            answer = self._route.answer(fields, call)
            if isinstance(answer, Events):
                for event in _events_of(answer.items):
                    put(event)
            elif isinstance(answer, Document):
                put(Response(answer.text, media_type=answer.media_type))
            else:
                put(_json(answer))
        except Exception as error:
            put(_response_to(error))
        finally:
            call.end()


def _check_size(size: int, most: int) -> None:
    if size > most:
        raise Refusal(f"the body has more than {most} bytes", None, "request_too_large", 413)


def _limited(receive: Receive, most: int) -> Receive:
    size = 0

    async def limited() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        _check_size(size, most)
        return message

    return limited


async def _form_of(request: Request) -> Json:
    """A file gives its bytes, and its name is never used. A field with no text is absent."""
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise Refusal("the body must be multipart/form-data", code="invalid_type")
    fields: Json = {}
    async with request.form(max_files=1, max_fields=_MOST_FORM_FIELDS) as form:
        for key in form:
            given = form.getlist(key)
            values = [at if isinstance(at, str) else await at.read() for at in given if at != ""]
            is_list = key.endswith("[]") or len(values) > 1
            fields[key.removesuffix("[]")] = values if is_list else next(iter(values), None)
    return fields


def _events_of(items: Iterator[Json]) -> Iterator[bytes]:
    """The status has gone out with the first, so a later failure is an event."""
    try:
        for item in items:
            yield b"data: %s\n\n" % _bytes_of(item)
    except Exception as error:
        yield b"data: %s\n\n" % _bytes_of(_refusal_of(error).body())
    yield b"data: [DONE]\n\n"
    yield b""


async def _send_events(first: bytes, parts: "asyncio.Queue[_Part | None]", send: Send) -> None:
    await send({"type": "http.response.start", "status": 200, "headers": _EVENT_HEADERS})
    ready: list[Any] = [first]
    while True:
        # Each message costs a call between processes, so the events that wait share one.
        ready += [parts.get_nowait() for _ in range(parts.qsize())]
        if None in ready:
            return
        goes_on = bool(ready[-1])
        await send({"type": "http.response.body", "body": b"".join(ready), "more_body": goes_on})
        if not goes_on:
            return
        ready = [await parts.get()]


def _bytes_of(value: Json) -> bytes:
    return pydantic_core.to_json(value, inf_nan_mode="null")


def _json(value: Json, status: int = 200) -> Response:
    return Response(_bytes_of(value), status, _HEADERS.get(status), "application/json")


def _response_to(error: Exception) -> Response:
    refusal = _refusal_of(error)
    return _json(refusal.body(), refusal.status)


def _refusal_of(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, InputError):
        return Refusal(str(error))
    if isinstance(error, Cancelled | CancelledError):
        return Refusal("the request was cancelled", None, "cancelled", 503)
    logging.getLogger(__name__).error("a request failed", exc_info=error)
    return Refusal("the server failed; its log says why", None, None, 500)
