"""The serving sample, on a free port of the loopback address."""

import contextlib
import socket


@contextlib.contextmanager
def serving(load, replicas):
    """Gives the address for OpenAI's client."""
    from ray import serve

    from samples.serving.embeddings import start

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    try:
        start(load, port, replicas)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        serve.shutdown()
