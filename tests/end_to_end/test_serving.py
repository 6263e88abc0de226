"""What all routes share, and those of encoders. test_serve_command.py has the tests with Ray."""

import asyncio
import threading

import numpy as np
import openai
import pytest
from sentence_transformers import CrossEncoder, SentenceTransformer

import symtrace
from support.serving import (
    NAME,
    PATIENCE,
    Exchange,
    app_for,
    client_for,
    refusal_of,
    until,
    until_requests,
)
from support.tiny_models import PROSE, TEXTS
from symtrace._serve.app import MOST_JSON_BYTES
from symtrace._serve.settings import settings_of

WORDS = [text for text in TEXTS if text]
LONG = " ".join([PROSE] * 8)


@pytest.fixture(scope="module")
def folder(tiny):
    return tiny("sentences")[1]


@pytest.fixture(scope="module")
def client(folder):
    with client_for(folder) as client:
        yield client


@pytest.fixture(scope="module")
def original(tiny):
    return SentenceTransformer(str(tiny("sentences")[0]), device="cpu")


def rows_of(reply):
    assert [each.index for each in reply.data] == list(range(len(reply.data)))
    return np.array([each.embedding for each in reply.data])


def embed(client, texts, **more):
    return client.embeddings.create(
        model=NAME, input=texts, encoding_format="float", extra_body=more
    )


def test_the_model_is_listed_and_no_other_is_found(client):
    assert [model.id for model in client.models.list()] == [NAME]
    assert client.models.retrieve(NAME).id == NAME
    assert refusal_of(client.models.retrieve, model="other") == (404, "model", "model_not_found")
    found = refusal_of(client.embeddings.create, model="other", input="a")
    assert found == (404, "model", "model_not_found")


def test_a_route_of_another_task_names_those_of_this(client):
    with pytest.raises(openai.NotFoundError, match="/v1/embeddings"):
        client.completions.create(model=NAME, prompt="a")
    reply = client.http.get("/v1/embeddings")
    assert (reply.status_code, reply.headers["allow"]) == (405, "POST")
    assert reply.json()["error"]["code"] == "method_not_allowed"


def test_embeddings_are_those_of_sentence_transformers(client, original):
    reply = embed(client, WORDS)
    assert rows_of(reply) == pytest.approx(original.encode(WORDS), abs=1e-4)
    assert reply.usage.prompt_tokens == original.preprocess(WORDS)["attention_mask"].sum()
    # The client's own types forbid the base64 that it asks for by default.
    lenient = client.with_options(_extra_kwargs={"_strict_response_validation": False})
    assert (rows_of(lenient.embeddings.create(model=NAME, input=WORDS)) == rows_of(reply)).all()


def test_a_request_of_many_parts_keeps_its_order(client, original):
    texts = [PROSE[: 1 + 37 * at % len(PROSE)] for at in range(700)]
    reply = embed(client, texts)
    assert reply.usage.prompt_tokens > 4096
    assert rows_of(reply) == pytest.approx(original.encode(texts), abs=1e-4)


def test_a_prompt_and_a_cut_are_had_by_asking(client, original):
    wanted = original.encode([LONG, "storm"], prompt_name="query")
    reply = embed(client, [LONG, "storm"], prompt_name="query", truncate=True)
    assert rows_of(reply) == pytest.approx(wanted, abs=1e-4)


def test_null_is_absent(client):
    nulls = dict.fromkeys(["encoding_format", "dimensions", "user", "unheard_of"])
    reply = client.http.post("/v1/embeddings", json={"model": NAME, "input": "a"} | nulls)
    assert (
        reply.json()["data"][0]["embedding"] == embed(client, "a", dimensions=24).data[0].embedding
    )


@pytest.mark.parametrize(
    ("fault", "param", "code"),
    [
        ({"input": []}, "input", "empty_array"),
        ({"input": None}, "input", "missing_required_parameter"),
        ({"input": ["a", ""]}, "input[1]", "empty_string"),
        ({"input": ["a", 1]}, "input[1]", "invalid_type"),
        ({"input": [1, 2]}, "input", "unsupported_value"),
        ({"input": [[1, 2]]}, "input", "unsupported_value"),
        ({"input": ["a"] * 2049}, "input", "array_above_max_length"),
        ({"input": ["a", LONG]}, "input", "context_length_exceeded"),
        ({"input": "a " * 38, "prompt_name": "query"}, "input", "context_length_exceeded"),
        ({"prompt_name": "other"}, "prompt_name", "invalid_value"),
        ({"dimensions": 7}, "dimensions", "unsupported_value"),
        ({"dimensions": "24"}, "dimensions", "invalid_type"),
        ({"encoding_format": "int8"}, "encoding_format", "unsupported_value"),
        ({"input_type": "query"}, "input_type", "unknown_parameter"),
        ({"model": None}, "model", "missing_required_parameter"),
    ],
)
def test_a_fault_is_named(client, fault, param, code):
    found = refusal_of(client.embeddings.create, input="a", extra_body=fault)
    assert found == (400, param, code)


@pytest.mark.parametrize(
    "body", [b"", b"[]", b'{"input": "\xff"}', b'{"input": "\\ud800"}', b'{"a": NaN}', b"[" * 10**5]
)
def test_a_body_that_is_no_object_is_refused(client, body):
    reply = client.http.post("/v1/embeddings", content=body)
    assert reply.status_code == 400
    assert "the body is not" in reply.json()["error"]["message"]


def test_a_file_with_a_byte_order_mark_is_read(client):
    body = f'\ufeff{{"model": "{NAME}",\r\n"input": "a"}}\r\n'.encode()
    assert client.http.post("/v1/embeddings", content=body).status_code == 200


def test_a_large_body_is_refused_before_its_end(folder):
    async def main():
        app, length = app_for(folder), b"%d" % (MOST_JSON_BYTES + 1)
        stated = Exchange(app, "/v1/embeddings", headers=[(b"content-length", length)])
        chunked = Exchange(app, "/v1/embeddings", chunks=[b" " * (1 << 20)] * 17)
        for exchange in (stated, chunked):
            status, body = await exchange.answer()
            assert (status, body["error"]["code"]) == (413, "request_too_large")
        await until_requests(app, 0)

    asyncio.run(main())


def test_a_key_is_asked_for_everywhere_but_at_health(folder, monkeypatch):
    monkeypatch.setenv("SYMTRACE_API_KEY", "sesame\r\n")
    settings = settings_of(folder)
    assert "sesame" not in repr(settings)
    with client_for(folder, key="sesame", key_digest=settings.key_digest) as client:
        assert embed(client, "a").data
        wrong = client.with_options(api_key="sesam")
        assert refusal_of(wrong.embeddings.create, input="a") == (401, None, "invalid_api_key")
        statuses = [
            client.http.get(at).status_code for at in ("/v1/models", "/v1/models/a", "/health")
        ]
        assert statuses == [401, 401, 200]


class Gate:
    """Holds each call of `encode` until it is opened, and notes the texts."""

    def __init__(self):
        self.opened, self.batches = threading.Event(), []

    def __call__(self, model):
        encode = model.encode

        def held(texts, **options):
            self.batches.append(texts)
            assert self.opened.wait(PATIENCE)
            if "poison" in texts:
                raise symtrace.InputError("the library refuses it")
            if "fault" in texts:
                raise OSError("/a/secret/path")
            return encode(texts, **options)

        model.encode = held


def queued_parts(app):
    return app.routes[0].app._route.answer.__self__._batcher._waiting


def test_waiting_requests_share_a_batch_and_fail_alone(folder, original):
    async def main():
        app = app_for(folder, gate := Gate())
        first = Exchange(app, "/v1/embeddings", {"input": "first"})
        await until(lambda: gate.batches)
        texts = [*WORDS, "poison", "leaves", LONG]
        *good, poison, leaving, long = (
            Exchange(app, "/v1/embeddings", {"input": at}) for at in texts
        )
        assert (await long.answer())[0] == 400
        await until(lambda: len(queued_parts(app)) == 5)
        leaving.hang_up()
        await until_requests(app, 5)
        gate.opened.set()
        rows = [(await each.answer())[1]["data"][0]["embedding"] for each in [first, *good]]
        assert np.array(rows) == pytest.approx(original.encode(["first", *WORDS]), abs=1e-4)
        assert (await poison.answer())[0] == 400
        assert sorted(gate.batches[1]) == sorted([*WORDS, "poison"])

    asyncio.run(main())


def test_overload_is_refused_until_there_is_room(folder):
    async def main():
        app = app_for(folder, gate := Gate(), max_requests=2)
        taken = [Exchange(app, "/v1/embeddings", {"input": "a"}) for _ in range(2)]
        status, body = await (third := Exchange(app, "/v1/embeddings", {"input": "a"})).answer()
        assert (status, body["error"]["code"]) == (429, "rate_limit_exceeded")
        assert (b"retry-after", b"1") in third.sent[0]["headers"]
        gate.opened.set()
        assert [(await each.answer())[0] for each in taken] == [200, 200]
        again = [Exchange(app, "/v1/embeddings", {"input": "a"}) for _ in range(2)]
        assert [(await each.answer())[0] for each in again] == [200, 200]

    asyncio.run(main())


def test_a_client_that_leaves_within_its_body_is_not_counted(folder):
    async def main():
        app = app_for(folder)
        exchange = Exchange(app, "/v1/embeddings", chunks=[b"{"])
        await until_requests(app, 1)
        exchange.hang_up()
        await until_requests(app, 0)
        assert not exchange.sent

    asyncio.run(main())


def test_a_client_that_stalls_loses_its_place(folder, monkeypatch):
    async def main():
        app = app_for(folder)
        assert (await Exchange(app, "/v1/embeddings", chunks=[b"{"]).answer())[0] == 408
        await until_requests(app, 0)

    monkeypatch.setattr("symtrace._serve.app._MOST_SECONDS_FOR_BODY", 0.01)
    asyncio.run(main())


def test_a_failure_is_logged_and_not_shown(folder, caplog):
    (gate := Gate()).opened.set()
    with client_for(folder, gate) as client:
        with pytest.raises(openai.InternalServerError) as failure:
            embed(client, "fault")
        assert failure.value.type == "server_error"
        assert "secret" in caplog.text and "secret" not in str(failure.value)
        assert embed(client, "a").data


@pytest.fixture(scope="module")
def rerank(tiny):
    with client_for(tiny("reranker")[1]) as client:
        usual = {"model": NAME, "query": "the storm", "documents": WORDS}
        yield lambda path="/v1/rerank", **fields: client.http.post(path, json=usual | fields).json()


def test_ranks_are_those_of_sentence_transformers(rerank, tiny):
    original = CrossEncoder(str(tiny("reranker")[0]), device="cpu")
    wanted, reply = original.rank("the storm", WORDS), rerank()
    assert reply["results"] == [
        {
            "index": each["corpus_id"],
            "relevance_score": pytest.approx(each["score"], abs=1e-4),
            "document": {"text": WORDS[each["corpus_id"]]},
        }
        for each in wanted
    ]
    pairs = original.tokenizer(["the storm"] * len(WORDS), WORDS).input_ids
    assert reply["usage"]["total_tokens"] == sum(map(len, pairs))
    documents = [{"text": text} for text in WORDS]
    [best] = rerank("/v2/rerank", documents=documents, top_n=1, return_documents=False)["results"]
    assert best == {key: reply["results"][0][key] for key in ("index", "relevance_score")}
    [cut] = rerank(documents=[LONG], truncate=True)["results"]
    assert cut["relevance_score"] == pytest.approx(original.predict(("the storm", LONG)), abs=1e-4)


@pytest.mark.parametrize(
    ("fault", "param", "code"),
    [
        ({"documents": [LONG]}, "documents", "context_length_exceeded"),
        ({"query": LONG}, "query", "context_length_exceeded"),
        ({"documents": [{"image": "a.png"}]}, "documents[0]", "invalid_type"),
        ({"top_n": 0}, "top_n", "integer_below_min_value"),
        ({"rank_fields": ["title"]}, "rank_fields", "unsupported_parameter"),
    ],
)
def test_a_fault_in_a_ranking_is_named(rerank, fault, param, code):
    error = rerank(**fault)["error"]
    assert (error["param"], error["code"]) == (param, code)
