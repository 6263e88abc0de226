"""The application, as Ray Serve takes it."""

import warnings
from collections.abc import Callable
from typing import Any

from ray import serve

from symtrace._serve.app import app_of
from symtrace._serve.settings import Settings

QUIET = {"enable_access_log": False, "log_level": "WARNING"}
_DRAIN_SECONDS = 5  # for the requests that are running when a replica is told to stop


def deployment_of(settings: Settings, load: Callable[[], Any]) -> Any:
    """Each replica calls `load`. They map the library, so a machine holds its weights once."""

    def build() -> Any:
        # A client learns from its finish_reason what these would tell a caller of `generate`.
        warnings.filterwarnings("ignore", category=UserWarning, module=r"symtrace\._serve")
        return app_of(load(), settings)

    return serve.deployment(
        serve.ingress(build)(),
        name="symtrace",
        num_replicas=settings.replicas,
        # Ray's refusal is no JSON. So it lets more through than a replica takes, which answers 429.
        max_ongoing_requests=2 * settings.max_requests + 64,
        max_queued_requests=settings.max_requests + 64,
        graceful_shutdown_wait_loop_s=0.2,
        graceful_shutdown_timeout_s=_DRAIN_SECONDS,
        ray_actor_options={"num_cpus": settings.threads},
        logging_config=QUIET,
    ).bind()
