"""The Ray Serve sample, on a real local Ray, through OpenAI's client."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import symtrace
from samples.serving.local_ray import local_ray
from support.serving import serving
from support.tiny_models import PROSE, TEXTS

pytestmark = pytest.mark.ship


@pytest.fixture(scope="module")
def service(tiny, tmp_path_factory):
    """A client, the model's folder, and a file with each batch's process and size."""
    import openai

    folder, log = tiny("sentences")[1], tmp_path_factory.mktemp("serving") / "batches"

    def load():
        import time

        model = symtrace.pretrained(folder, threads=1)
        encode = model.encode

        def slowly(texts):
            with open(log, "a") as file:
                print(os.getpid(), len(texts), file=file)
            time.sleep(0.2)  # as a real model would, so that requests queue
            return encode(texts)

        model.encode = slowly
        return model

    with local_ray(cpus=2), serving(load, replicas=2) as address:
        yield openai.OpenAI(base_url=address, api_key="unused", max_retries=0), folder, log


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}], ids=["base64", "float"])
def test_embeddings_are_those_of_sentence_transformers(service, tiny, options):
    from sentence_transformers import SentenceTransformer

    original = SentenceTransformer(str(tiny("sentences")[0]), device="cpu")
    reply = service[0].embeddings.create(model="tiny", input=TEXTS, **options)
    assert [each.index for each in reply.data] == [0, 1, 2, 3]
    rows = np.array([each.embedding for each in reply.data])
    assert rows == pytest.approx(original.encode(TEXTS), abs=1e-4)
    assert reply.usage.prompt_tokens == original.preprocess(TEXTS)["attention_mask"].sum()


def test_requests_share_batches_and_replicas_share_weights(service):
    client, folder, log = service
    texts = [PROSE[: 3 + 2 * index] for index in range(32)]
    log.write_text("")
    with ThreadPoolExecutor(32) as pool:
        replies = pool.map(lambda text: client.embeddings.create(model="tiny", input=text), texts)
        rows = np.array([reply.data[0].embedding for reply in replies])
    assert rows == pytest.approx(symtrace.pretrained(folder).encode(texts), abs=1e-5)
    processes, sizes = np.loadtxt(log, int).T
    assert (len(set(processes)), sum(sizes)) == (2, 32)
    assert max(sizes) > 1
    for process in set(processes):
        mappings = Path(f"/proc/{process}/smaps").read_text().split("VmFlags")
        largest = max(
            (each for each in mappings if str(folder / "model.so") in each),
            key=lambda each: int(each.split("Rss:")[1].split()[0]),
        )
        assert largest.split("Anonymous:")[1].split()[0] == "0"


@pytest.mark.parametrize(
    "fault", [{"input": []}, {"input": [1, 2]}, {"input": "a", "dimensions": 7}], ids=str
)
def test_a_bad_request_fails_alone(service, fault):
    import openai

    with pytest.raises(openai.BadRequestError) as refusal:
        service[0].embeddings.create(model="tiny", **fault)
    assert refusal.value.param == list(fault)[-1]
    assert len(service[0].embeddings.create(model="tiny", input="a").data) == 1
