"""The routes that embed and that rerank."""

import base64
import uuid
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from symtrace._serve.batching import Batcher
from symtrace._serve.calls import Call, Json
from symtrace._serve.fields import ONE_OR_MORE, Fields, Lacked, Text, items, not_supported, read
from symtrace._serve.refusals import blaming, invalid, unsupported

# OpenAI's limits for one request.
_MOST_TEXTS = 2048
_MOST_TOKENS = 300_000


def _no_tokens(value: Any) -> Any:
    if isinstance(value, list) and value and isinstance(value[0], int | list):
        # Clients that send ids make them with OpenAI's tokenizer, whose ids mean other words here.
        raise not_supported(
            "got token ids, expected texts; in LangChain, set check_embedding_ctx_length=False"
        )
    return value


class _Embedding(Fields):
    INERT = frozenset({"user"})

    input: Annotated[list[Text], items(1, _MOST_TEXTS), ONE_OR_MORE, BeforeValidator(_no_tokens)]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = None
    prompt_name: str | None = None
    truncate: bool = False


def _total_of(counts: list[int], param: str) -> int:
    if (total := sum(counts)) > _MOST_TOKENS:
        reason = f"got {total} tokens, expected at most {_MOST_TOKENS} in one request"
        raise invalid(param, reason, "max_tokens_per_request")
    return total


class Embedder:
    def __init__(self, model: Any) -> None:
        self._model, self._width = model, model.description["width"]
        self._batcher = Batcher(lambda name, texts: model.encode(texts, prompt_name=name))

    def embed(self, fields: Json, call: Call) -> Json:
        asked = read(_Embedding, fields)
        if asked.dimensions not in (None, self._width):
            reason = f"got {asked.dimensions}, but this model's embeddings have {self._width}"
            raise unsupported("dimensions", reason)
        with blaming("input", {"prompt_name": "prompt_name"}):
            counts = self._model.count_tokens(
                asked.input, prompt_name=asked.prompt_name, truncate=asked.truncate
            )
            tokens = _total_of(counts, "input")
            rows = self._batcher.rows_of(asked.prompt_name, asked.input, counts, call)
        if asked.encoding_format == "base64":
            shown = [base64.b64encode(row).decode() for row in rows.astype("<f4", copy=False)]
        else:
            shown = rows.tolist()
        return {
            "object": "list",
            "model": call.model_name,
            "data": [
                {"object": "embedding", "index": index, "embedding": row}
                for index, row in enumerate(shown)
            ],
            "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
        }


def _bare_text(value: Any) -> Any:
    return value["text"] if isinstance(value, dict) and value.keys() == {"text"} else value


class _Ranking(Fields):
    INERT = frozenset({"user", "priority"})

    query: Text
    documents: Annotated[list[Annotated[str, BeforeValidator(_bare_text)]], items(1, _MOST_TEXTS)]
    top_n: Annotated[int, Field(ge=1)] | None = None
    return_documents: bool = True
    truncate: bool = False
    max_tokens_per_doc: Lacked = None
    max_chunks_per_doc: Lacked = None
    rank_fields: Lacked = None


class Reranker:
    def __init__(self, model: Any) -> None:
        self._model, self._batcher = model, Batcher(model.rank)

    def rerank(self, fields: Json, call: Call) -> Json:
        asked = read(_Ranking, fields)
        with blaming("query"):  # once, and not again with each document
            self._model.count_tokens(asked.query, ["."], truncate=asked.truncate)
        with blaming("documents"):
            counts = self._model.count_tokens(asked.query, asked.documents, truncate=asked.truncate)
            tokens = _total_of(counts, "documents")
            scores = self._batcher.rows_of(asked.query, asked.documents, counts, call)
        results = [
            {"index": at, "relevance_score": float(scores[at])}
            | ({"document": {"text": asked.documents[at]}} if asked.return_documents else {})
            for at in np.argsort(-scores, kind="stable")[: asked.top_n].tolist()
        ]
        return {
            "id": f"rerank-{uuid.uuid4().hex}",
            "object": "list",
            "model": call.model_name,
            "results": results,
            "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
        }
