"""The routes of each task."""

from symtrace._pretrained.base import Pretrained
from symtrace._serve.calls import Route
from symtrace._serve.chat import Chatter
from symtrace._serve.completions import complete
from symtrace._serve.encoders import Embedder, Reranker
from symtrace._serve.writing import Writer


def routes_of(model: Pretrained) -> dict[str, Route]:
    if model.task == "embedding":
        return {"/v1/embeddings": Route(Embedder(model).embed)}
    if model.task == "reranking":
        return dict.fromkeys(["/v1/rerank", "/v2/rerank"], Route(Reranker(model).rerank))
    if "audio" in model.description:
        from symtrace._serve.speech import Listener  # only this needs libsndfile

        listener = Listener(model)
        return {
            "/v1/audio/transcriptions": Route(listener.transcribe, takes_form=True),
            "/v1/audio/translations": Route(listener.translate, takes_form=True),
        }
    writer = Writer(model)
    routes = {"/v1/completions": Route(lambda fields, call: complete(writer, fields, call))}
    if model.description.get("chat"):
        routes["/v1/chat/completions"] = Route(Chatter(writer).chat)
    return routes
