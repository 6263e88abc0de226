"""Starts a Ray that stays on this machine."""

import contextlib
import os
import secrets
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

# Ray remembers its token for the life of the process, and so a later cluster must have it too.
_TOKEN = secrets.token_hex(32)


@contextlib.contextmanager
def local_ray(cpus: int) -> Iterator[None]:
    """Enter it before anything imports Ray, which reads these settings once."""
    with tempfile.TemporaryDirectory() as home:
        # Even with usage reports off, Ray asks the clouds' metadata services where it runs, unless
        # this file in the home folder tells it.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        settings = {
            "HOME": home,
            "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"),
            "PYTHONUSERBASE": os.environ.get("PYTHONUSERBASE") or str(Path.home() / ".local"),
            "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or _TOKEN,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this means loopback only
        }
        with mock.patch.dict(os.environ, settings):
            import ray

            with ray.init(
                "local", num_cpus=cpus, include_dashboard=False, _node_ip_address="127.0.0.1"
            ):
                yield
