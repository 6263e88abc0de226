"""Starts a Ray that stays on this machine."""

import contextlib
import logging
import os
import secrets
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import psutil

# Ray remembers its token for the life of the process, and so a later cluster must have it too.
_TOKEN = secrets.token_hex(32)

_FIXED = {
    "RAY_AUTH_MODE": "token",  # whoever reaches Ray's ports without one could run code
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this means loopback only
    # Either of these would have the replicas listen on ports of their own.
    "RAY_SERVE_ENABLE_HA_PROXY": "0",
    "RAY_SERVE_ENABLE_DIRECT_INGRESS": "0",
}
_DEFAULTS = {
    "PYTHONWARNINGS": "ignore::DeprecationWarning",  # Ray warns of its own calls
    # The application never blocks its event loop, so it needs no loop of its own.
    "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
    "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "0",
    # It is the cheaper way from the proxy to a replica. By default it takes no answer over 4 MiB.
    "RAY_SERVE_PROXY_USE_GRPC": "1",
    "RAY_SERVE_REPLICA_GRPC_MAX_MESSAGE_LENGTH": str(2**31 - 1),
    "RAY_SERVE_QUEUE_LENGTH_RESPONSE_DEADLINE_S": "1",  # the model keeps every CPU busy
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",  # so that a library for CUDA finds its device
}


@contextlib.contextmanager
def local_ray(cpus: int) -> Iterator[None]:
    """Enter it before anything imports Ray, which reads these settings once."""
    with tempfile.TemporaryDirectory() as home:
        # Even with usage reports off, Ray asks the clouds' metadata services where it runs, unless
        # this file in the home folder tells it.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        defaults = _DEFAULTS | {
            "XDG_CACHE_HOME": str(Path.home() / ".cache"),
            "PYTHONUSERBASE": str(Path.home() / ".local"),
            "RAY_AUTH_TOKEN": _TOKEN,
        }
        settings = {name: os.environ.get(name) or value for name, value in defaults.items()}
        with mock.patch.dict(os.environ, settings | _FIXED | {"HOME": home}):
            import ray

            others = set(psutil.Process().children(recursive=True))
            try:
                ray.init(
                    "local",
                    num_cpus=cpus,
                    include_dashboard=False,
                    logging_level=logging.ERROR,
                    _node_ip_address="127.0.0.1",
                )
                yield
            finally:
                started = set(psutil.Process().children(recursive=True)) - others
                ray.shutdown()
                _end(started)


def keep_replica_on_loopback() -> None:
    """Once it is built, a replica opens a port for other deployments on every interface.

    Ray has no setting for that, so this changes the address as gRPC gets it.
    """
    from grpc.aio._server import Server

    def narrowed(add: Callable[..., int]) -> Callable[..., int]:
        def add_port(server: Any, address: str, *more: Any) -> int:
            return add(server, f"127.0.0.1:{address.rpartition(':')[2]}", *more)

        return add_port

    for name in ("add_insecure_port", "add_secure_port"):
        setattr(Server, name, narrowed(getattr(Server, name)))


def _end(processes: set[psutil.Process]) -> None:
    """Ray's agents and workers take seconds to notice that their cluster is gone."""
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()  # psutil first checks that the number is still that process's
    psutil.wait_procs(list(processes), timeout=1)
