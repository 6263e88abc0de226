"""`symtrace serve`: one folder, on a Ray of its own."""

import contextlib
import importlib.util
import ipaddress
import logging
import os
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from symtrace._errors import Error
from symtrace._serve.settings import KEY_VARIABLE, Settings, check_folder, settings_of

_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_NEEDED = ("ray", "fastapi", "uvicorn", "python_multipart", "psutil", "llguidance", "jinja2")


def serve(folder: str, host: str, port: int, **options: Any) -> None:
    settings = settings_of(folder, **options)
    check_folder(settings.folder)
    host, port = free_address(host, port)
    for package in _NEEDED:
        if importlib.util.find_spec(package) is None:
            raise Error(f"serving needs the package {package}: pip install 'symtrace[serve]'")
    from symtrace._serve.local_ray import local_ray
    from symtrace._serve.routes import routes_of

    threads = settings.threads or max(1, len(os.sched_getaffinity(0)) // settings.replicas)
    settings = settings._replace(threads=threads)
    paths = list(routes_of(settings.load()))  # a fault is found here, and not in every replica
    if settings.key_digest is None and not ipaddress.ip_address(host).is_loopback:
        _say(f"warning: anyone who reaches {host} can use the model; set {KEY_VARIABLE}")
    _on_stop(_interrupt)
    # While Ray starts, its own handler turns SIGTERM into SystemExit.
    with contextlib.suppress(KeyboardInterrupt, SystemExit), contextlib.ExitStack() as stack:
        with _explained():
            stack.enter_context(local_ray(settings.replicas * threads))
        _on_stop(_interrupt)
        address = listen(host, port)
        stack.enter_context(deployed(settings, settings.load))
        _say(f"serving {settings.name!r} at {address}: {', '.join(paths)}")
        while True:
            time.sleep(1)  # a signal that one of Ray's threads takes would not end a pause


def free_address(host: str, port: int) -> tuple[str, int]:
    """Ray would share a port with another Ray, and each would get some of the requests."""
    if not 0 <= port < 1 << 16:
        raise Error(f"--port: got {port}, expected 0 to 65535")
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        with socket.create_server(address, family=family) as probe:
            host, port = probe.getsockname()[:2]
    except (socket.gaierror, UnicodeError) as error:
        raise Error(f"--host: cannot find {host!r}: {error}") from error
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise Error(f"cannot listen on {host}, port {port}: {reason}") from error
    return host, port


def listen(host: str, port: int) -> str:
    """Once, within a local Ray. It gives the address."""
    import ray.serve

    from symtrace._serve.deployment import QUIET

    logging.getLogger("ray.serve").setLevel(logging.WARNING)
    with _explained():
        ray.serve.start(http_options={"host": host, "port": port}, logging_config=QUIET)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@contextlib.contextmanager
def deployed(settings: Settings, load: Callable[[], Any]) -> Iterator[None]:
    """Within a local Ray that listens. Meanwhile the routes answer."""
    import ray.serve

    from symtrace._serve.deployment import deployment_of
    from symtrace._serve.local_ray import keep_replica_on_loopback

    def load_locally() -> Any:
        keep_replica_on_loopback()
        return load()

    with _explained():
        ray.serve.run(deployment_of(settings, load_locally), name="symtrace")
    try:
        yield
    finally:
        # A service manager may have stopped Ray's own processes first.
        with contextlib.suppress(Exception):
            ray.serve.delete("symtrace")


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    """Ray's errors have no common class, and hold the tracebacks of other processes."""
    try:
        yield
    except Exception as error:
        reason = (str(error).strip() or type(error).__name__).splitlines()[-1]
        raise Error(f"Ray cannot serve: {reason}") from error


def _on_stop(handler: Callable[..., None]) -> None:
    for number in _STOPS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as by nohup
            signal.signal(number, handler)


def _interrupt(*_: Any) -> None:
    _on_stop(lambda *_: None)  # a second signal must not cut the clearing up short
    raise KeyboardInterrupt


def _say(message: str) -> None:
    print(f"symtrace: {message}", file=sys.stderr, flush=True)
