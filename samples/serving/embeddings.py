"""Serves an embedding model with Ray Serve, on OpenAI's route.

Every replica maps the model's library, so a machine holds the weights once however many it runs.
"""

import asyncio
import base64
import itertools
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError
from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse

Text = Annotated[str, Field(max_length=100_000)]


class Question(BaseModel):
    model: str
    input: Text | Annotated[list[Text], Field(min_length=1, max_length=2048)]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = None


def refusal(message: str, field: str | None) -> JSONResponse:
    error = {"message": message, "type": "invalid_request_error", "param": field, "code": None}
    return JSONResponse({"error": error}, 400)


class Embeddings:
    def __init__(self, load: Callable[[], Any]) -> None:
        self.model = load()
        self.width = self.model.encode(["warm up"]).shape[1]

    # Requests that arrive during one call make up the next, so none waits for a batch to fill.
    @serve.batch(max_batch_size=32, batch_wait_timeout_s=0)  # type: ignore[untyped-decorator]
    async def embed(self, requests: list[list[str]]) -> list[tuple[Any, int]]:
        texts = [text for request in requests for text in request]
        # The library gives up the GIL, so the replica goes on taking requests meanwhile.
        rows = await asyncio.to_thread(self.model.encode, texts)
        counts = self.model.count_tokens(texts)
        ends = itertools.accumulate(map(len, requests), initial=0)
        return [(rows[a:b], sum(counts[a:b])) for a, b in itertools.pairwise(ends)]

    async def __call__(self, request: Request) -> JSONResponse:
        if request.method != "POST":
            return JSONResponse({"error": {"message": "expected a POST"}}, 405)
        # A fault is found here, before it could fail the other requests of a batch.
        try:
            question = Question.model_validate_json(await request.body())
        except ValidationError as error:
            fault = error.errors()[-1]
            return refusal(fault["msg"], str(fault["loc"][0]) if fault["loc"] else None)
        if question.dimensions not in (None, self.width):
            return refusal(f"this model has {self.width} dimensions", "dimensions")
        texts = [question.input] if isinstance(question.input, str) else question.input
        rows, tokens = await self.embed(texts)
        data = [
            {
                "object": "embedding",
                "index": index,
                "embedding": base64.b64encode(row.astype("<f4").tobytes()).decode()
                if question.encoding_format == "base64"
                else row.tolist(),
            }
            for index, row in enumerate(rows)
        ]
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return JSONResponse(
            {"object": "list", "model": question.model, "data": data, "usage": usage}
        )


def start(load: Callable[[], Any], port: int, replicas: int) -> None:
    """Each replica takes one CPU. It listens on the loopback address."""
    serve.start(http_options={"host": "127.0.0.1", "port": port})
    deployment = serve.deployment(
        Embeddings,
        num_replicas=replicas,
        max_ongoing_requests=64,
        ray_actor_options={"num_cpus": 1},
        logging_config={"enable_access_log": False},
    )
    serve.run(deployment.bind(load), route_prefix="/v1/embeddings")
