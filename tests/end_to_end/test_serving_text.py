"""The routes for chats and completions."""

import asyncio
import json
import threading

import openai
import pydantic
import pytest
import torch
import transformers as hf

import symtrace
from support.serving import (
    NAME,
    PATIENCE,
    Exchange,
    app_for,
    client_for,
    edited,
    hooked,
    refusal_of,
    until,
    until_requests,
)

TALK = [{"role": "system", "content": "marta"}, {"role": "user", "content": "the old radio"}]
CONTEXT = 700
ENDLESS = {str(token): -100 for token in range(2, 8)}
CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"


@pytest.fixture(scope="module")
def folder(tiny):
    return tiny("llama")[1]


@pytest.fixture(scope="module")
def client(folder):
    with client_for(folder) as client:
        yield client


@pytest.fixture(scope="module")
def original(tiny):
    source = tiny("llama")[0]
    return hf.AutoModelForCausalLM.from_pretrained(source), hf.AutoTokenizer.from_pretrained(source)


def chat(client, messages=TALK, **fields):
    return client.chat.completions.create(model=NAME, messages=messages, **fields)


def complete(client, prompt="the old radio", **fields):
    return client.completions.create(model=NAME, prompt=prompt, **fields)


def said(reply):
    return [choice.message.content for choice in reply.choices]


def greedy(original, ids, count):
    """The new tokens, their text, and the log-probabilities at each."""
    model, tokenizer = original
    made = model.generate(
        torch.tensor([ids]), max_new_tokens=count, output_logits=True, return_dict_in_generate=True
    )
    new = made.sequences[0, len(ids) :].tolist()
    text = tokenizer.decode([at for at in new if at not in range(2, 8)], skip_special_tokens=True)
    return new, text, torch.cat(made.logits).log_softmax(-1)


def test_a_chat_is_that_of_transformers(client, original):
    ids = original[1].apply_chat_template(TALK, add_generation_prompt=True)["input_ids"]
    new, text, logprobs = greedy(original, ids, 12)
    reply = chat(client, max_completion_tokens=12, logprobs=True, top_logprobs=3)
    [choice] = reply.choices
    assert (choice.message.content, choice.finish_reason) == (text, "length")
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (len(ids), 12)
    assert reply.usage.total_tokens == len(ids) + 12
    for entry, token, row in zip(choice.logprobs.content, new, logprobs, strict=True):
        assert entry.logprob == pytest.approx(row[token].item(), abs=1e-3)
        best = [other.logprob for other in entry.top_logprobs]
        assert best == pytest.approx(row.topk(3).values.tolist(), abs=1e-3)
    spelled = bytes(byte for entry in choice.logprobs.content for byte in entry.bytes or ())
    assert spelled.decode(errors="replace") == text


def test_completions_are_those_of_transformers(client, original):
    prompts = ["the old radio", "marta"]
    ids = original[1](prompts).input_ids
    wanted = [greedy(original, each, 16) for each in ids]
    for given in (prompts, ids):
        reply = complete(client, given, n=2, temperature=0, logprobs=2)
        assert [choice.index for choice in reply.choices] == [0, 1, 2, 3]
        assert [choice.text for choice in reply.choices] == [wanted[at][1] for at in (0, 0, 1, 1)]
        assert reply.usage.prompt_tokens == sum(map(len, ids))
        assert reply.usage.completion_tokens == 2 * sum(len(new) for new, *_ in wanted)
    new, text, rows = wanted[0]
    found = reply.choices[0].logprobs
    own = [
        row[token].item() for token, row in zip(new, rows, strict=True) if token not in range(2, 8)
    ]
    assert found.token_logprobs == pytest.approx(own, abs=1e-3)
    assert found.text_offset[0] == len(prompts[0])
    assert all(token in top for token, top in zip(found.tokens, found.top_logprobs, strict=True))
    assert complete(client, ids[0], echo=True).choices[0].text == prompts[0] + text
    assert complete(client, echo=True, max_tokens=0).choices[0].text == prompts[0]


def test_an_encoder_decoder_completes(tiny):
    source, folder = tiny("t5")
    tokenizer = hf.AutoTokenizer.from_pretrained(source)
    given = tokenizer("the old radio", return_tensors="pt")
    made = hf.AutoModelForSeq2SeqLM.from_pretrained(source).generate(**given, max_new_tokens=9)
    with client_for(folder) as client:
        reply = complete(client, max_tokens=9)
        assert reply.choices[0].text == tokenizer.decode(made[0], skip_special_tokens=True)
        assert reply.usage.prompt_tokens == given.input_ids.numel()
        with pytest.raises(openai.NotFoundError):
            chat(client)


def test_a_stream_adds_up_to_the_whole(client):
    fields = {"n": 3, "seed": -5, "temperature": 1.5, "max_tokens": 20, "logprobs": True}
    whole = chat(client, **fields)
    assert len(set(said(whole))) == 3
    *chunks, last = chat(client, stream=True, stream_options={"include_usage": True}, **fields)
    assert (last.choices, last.usage.total_tokens) == ([], whole.usage.total_tokens)
    assert {(chunk.id, chunk.usage) for chunk in chunks} == {(last.id, None)}
    for choice in whole.choices:
        own = [each.choices[0] for each in chunks if each.choices[0].index == choice.index]
        assert own[0].delta.role == "assistant"
        assert "".join(each.delta.content or "" for each in own) == choice.message.content
        assert [each.finish_reason for each in own] == [None] * (len(own) - 1) + [
            choice.finish_reason
        ]
        scored = [entry for each in own if each.logprobs for entry in each.logprobs.content]
        assert scored == choice.logprobs.content


def test_events_are_framed_as_openai_frames_them(client):
    fields = {"model": NAME, "prompt": "the old radio", "stream": True}
    reply = client.http.post(COMPLETIONS, json=fields)
    assert reply.headers["content-type"].startswith("text/event-stream")
    *events, done, rest = reply.text.split("\n\n")
    assert (done, rest) == ("data: [DONE]", "")
    chunks = [json.loads(event.removeprefix("data: ")) for event in events]
    assert not any("usage" in chunk for chunk in chunks)
    assert "".join(at["choices"][0]["text"] for at in chunks) == complete(client).choices[0].text


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({"presence_penalty": -2}, {}),
        ({"frequency_penalty": -1.5}, {}),
        ({"repetition_penalty": 0.5}, {}),
        ({"num_beams": 3}, {}),
        ({"logit_bias": {"80": 100}}, {"logit_bias": {80: 100}}),
        ({"temperature": 2, "seed": 3, "top_k": 0}, {}),
        ({"top_p": 0.9, "seed": 3}, {"do_sample": True}),
        ({"min_p": 0.01, "seed": 3}, {"do_sample": True}),
    ],
    ids=str,
)
def test_each_option_reaches_the_engine(client, folder, fields, options):
    wanted = symtrace.pretrained(folder, 1).generate(TALK, 24, **fields | options)
    assert said(chat(client, max_tokens=24, extra_body=fields)) == [wanted]
    assert said(chat(client, max_tokens=24)) != [wanted]


def test_a_stop_string_and_an_end_token_stop(client):
    fields = {"max_tokens": 60, "logit_bias": ENDLESS}
    [text] = said(chat(client, **fields))
    stop = next(letter for letter in text[5:] if letter.isalpha() and letter not in text[:5])
    for given in (stop, ["never said", stop]):
        [choice] = chat(client, stop=given, **fields).choices
        assert (choice.message.content, choice.finish_reason) == (text[: text.index(stop)], "stop")
    [choice] = chat(client, logit_bias={"2": 100}, logprobs=True).choices
    assert (choice.message.content, choice.finish_reason, choice.logprobs.content) == (
        "",
        "stop",
        [],
    )


def test_a_chat_with_no_length_runs_to_the_context(client):
    reply = chat(client, logit_bias=ENDLESS)
    assert (reply.usage.total_tokens, reply.choices[0].finish_reason) == (CONTEXT, "length")
    room = reply.usage.completion_tokens
    assert said(chat(client, logit_bias=ENDLESS, max_tokens=room)) == said(reply)
    found = refusal_of(client.chat.completions.create, messages=TALK, max_tokens=room + 1)
    assert found == (400, "messages", "context_length_exceeded")
    assert complete(client, [9] * (CONTEXT - 3), logit_bias=ENDLESS).usage.completion_tokens == 3


def test_a_small_cache_is_a_short_context(folder):
    with client_for(folder, cache_bytes=60_000) as client:
        reply = chat(client, logit_bias=ENDLESS)
        assert 100 < reply.usage.total_tokens < CONTEXT
        with pytest.raises(openai.BadRequestError, match=f"is {reply.usage.total_tokens} tokens"):
            chat(client, max_tokens=reply.usage.completion_tokens + 1)
    with pytest.raises(symtrace.InputError, match="cache_bytes is 1;"):
        app_for(folder, cache_bytes=1)


def test_the_next_turn_reports_its_cached_tokens(folder):
    with client_for(folder) as client:
        first = chat(client, talk := [{"role": "user", "content": "storm " * 80}], max_tokens=3)
        second = chat(client, [*talk, first.choices[0].message, TALK[1]], max_tokens=3)
    assert first.usage.prompt_tokens_details.cached_tokens == 0
    cached = second.usage.prompt_tokens_details.cached_tokens
    assert 64 <= cached < second.usage.prompt_tokens


def test_parts_and_the_developer_read_as_strings_and_the_system(client):
    parts = [{"type": "text", "text": text} for text in ("the old ", "radio")]
    other = [{"role": "developer", "content": "marta"}, {"role": "user", "content": parts}]
    inert = {"user": "a", "store": False, "metadata": {"a": "b"}, "modalities": ["text"]}
    nulls = dict.fromkeys(["n", "stop", "tools", "audio", "stream", "response_format", "seed"])
    reply = chat(client, other, max_tokens=12, extra_body=inert | nulls)
    assert said(reply) == said(chat(client, max_tokens=12))


def test_a_last_answer_goes_on_only_if_asked(client, original):
    talk = [*TALK, {"role": "assistant", "content": "the"}]
    ids = original[1].apply_chat_template(talk, add_generation_prompt=True)["input_ids"]
    assert chat(client, talk, max_tokens=1).usage.prompt_tokens == len(ids)
    begun = chat(client, talk, max_tokens=1, extra_body={"continue_final_message": True})
    assert begun.usage.prompt_tokens < len(ids)


IMAGE = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "a.png"}}]}
CALL = {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}
TOOLS = [{"type": "function", "function": {"name": "f"}}]


@pytest.mark.parametrize(
    ("fault", "param", "code"),
    [
        ({"messages": []}, "messages", "empty_array"),
        ({"messages": ["a"]}, "messages[0]", "invalid_type"),
        ({"messages": [{"role": "user"}]}, "messages[0].content", "missing_required_parameter"),
        ({"messages": [{"role": "king", "content": "a"}]}, "messages[0].role", "unsupported_value"),
        ({"messages": [IMAGE]}, "messages[0].content[0].type", "unsupported_value"),
        ({"messages": [TALK[1] | {"content": "?" * 701}]}, "messages", "context_length_exceeded"),
        (
            {"messages": [TALK[1] | {"role": "tool", "tool_call_id": "a"}]},
            "messages",
            "invalid_value",
        ),
        (
            {"messages": [{"role": "assistant", "tool_calls": [CALL]}]},
            "messages[0].tool_calls",
            "unsupported_value",
        ),
        ({"temperature": 2.5}, "temperature", "decimal_above_max_value"),
        ({"temperature": "1"}, "temperature", "invalid_type"),
        ({"n": 0}, "n", "integer_below_min_value"),
        ({"n": True}, "n", "invalid_type"),
        ({"max_tokens": 10**30}, "messages", "context_length_exceeded"),
        ({"max_tokens": 1, "max_completion_tokens": 2}, "max_tokens", "invalid_value"),
        ({"logit_bias": {"99999": 1}}, "logit_bias", "invalid_value"),
        ({"logit_bias": {"a": 1}}, "logit_bias.a", "invalid_value"),
        ({"stop": ""}, "stop[0]", "empty_string"),
        ({"stop": "a" * 5000}, "stop", "invalid_value"),
        ({"top_logprobs": 2}, "top_logprobs", "invalid_value"),
        ({"stream_options": {"include_usage": True}}, "stream_options", "invalid_value"),
        ({"stream": True, "repetition_penalty": 0}, "repetition_penalty", "invalid_value"),
        ({"tools": TOOLS}, "tools", "invalid_value"),
        ({"tool_choice": "required"}, "tool_choice", "invalid_value"),
        ({"functions": [{"name": "f"}]}, "functions", "unsupported_parameter"),
        ({"reasoning_effort": "low"}, "reasoning_effort", "unsupported_parameter"),
        ({"modalities": ["audio"]}, "modalities[0]", "unsupported_value"),
        ({"store": True}, "store", "unsupported_value"),
        (
            {"response_format": {"type": "json_schema"}},
            "response_format.json_schema",
            "invalid_value",
        ),
        (
            {"chat_template_kwargs": {"_hooks": {}}},
            "chat_template_kwargs._hooks",
            "unsupported_parameter",
        ),
        ({"typical_p": 0.5}, "typical_p", "unknown_parameter"),
    ],
)
def test_a_fault_in_a_chat_is_named(client, fault, param, code):
    found = refusal_of(client.chat.completions.create, messages=TALK, extra_body=fault)
    assert found == (400, param, code)


@pytest.mark.parametrize(
    ("fault", "param"),
    [
        ({"prompt": []}, "prompt"),
        ({"prompt": [99999]}, "prompt"),
        ({"prompt": [[1], "a"]}, "prompt[1]"),
        ({"prompt": ["a"] * 17, "n": 128}, "n"),
        ({"suffix": "a"}, "suffix"),
        ({"best_of": 2}, "best_of"),
        ({"echo": True, "logprobs": 0}, "echo"),
    ],
)
def test_a_fault_in_a_completion_is_named(client, fault, param):
    assert refusal_of(client.completions.create, prompt="a", extra_body=fault)[:2] == (400, param)


def test_an_answer_keeps_to_its_schema(folder, tmp_path):
    class Verdict(pydantic.BaseModel):
        is_calm: bool
        winds: int = pydantic.Field(ge=0, le=12)

    # The model's other end tokens are punctuation that JSON needs.
    copy = edited(folder, tmp_path, lambda at: at["generation"].update(end_ids=[2]))
    with client_for(copy) as client:
        reply = client.chat.completions.parse(
            model=NAME, messages=TALK, response_format=Verdict, n=3, seed=1
        )
        assert all(isinstance(choice.message.parsed, Verdict) for choice in reply.choices)
        closing = {str(symtrace.pretrained(copy).tokenize("}")[0]): 100}
        reply = chat(client, response_format={"type": "json_object"}, logit_bias=closing)
        assert said(reply) == ["{}"]
        odd = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"type": "colour"}}}
        found = refusal_of(client.chat.completions.create, messages=TALK, response_format=odd)
        assert found == (400, "response_format", "invalid_value")


class Steps:
    """Notes whose token each is, and holds the engine at the third of all until it is opened."""

    def __init__(self):
        self.seen, self.opened = [], threading.Event()

    def __call__(self, inputs, *_):
        self.seen.append(str(inputs))
        if len(self.seen) == 3:
            assert self.opened.wait(PATIENCE)


@pytest.mark.parametrize("is_cancelled", [False, True], ids=["told", "cancelled"])
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_a_client_that_hangs_up_frees_its_request(folder, stream, is_cancelled):
    async def main():
        app = app_for(folder, hooked(steps := Steps()))
        exchange = Exchange(app, CHAT, {"messages": TALK, "logit_bias": ENDLESS, "stream": stream})
        await until(lambda: len(steps.seen) == 3 and (len(exchange.sent) > 1 or not stream))
        exchange.task.cancel() if is_cancelled else exchange.hang_up()
        await until(exchange.task.done)
        steps.opened.set()
        await until_requests(app, 0)
        # If the engine still had the text, it would write on in the steps of the next.
        fields = {"prompt": "storm", "logit_bias": ENDLESS, "max_tokens": 30}
        assert (await Exchange(app, COMPLETIONS, fields).answer())[0] == 200
        assert 3 <= steps.seen.count(steps.seen[0]) < 15

    asyncio.run(main())


def test_requests_share_steps_and_get_the_texts_that_they_get_alone(folder, client):
    fields = {"logit_bias": ENDLESS, "max_tokens": 60, "temperature": 1, "seed": 7}
    prompts, submitted = ["the old radio", "storm", "marta left"], []

    def watch(model):
        hooked(steps)(model)
        generate = model.generate
        model.generate = lambda *given, **more: (generate(*given, **more), submitted.append(given))[
            0
        ]

    async def main():
        app = app_for(folder, watch)
        asked = [Exchange(app, COMPLETIONS, {"prompt": prompt} | fields) for prompt in prompts]
        await until(lambda: all(([prompt], 60) in submitted for prompt in prompts))
        steps.opened.set()
        return [(await each.answer())[1]["choices"][0]["text"] for each in asked]

    steps = Steps()
    assert asyncio.run(main()) == [complete(client, at, **fields).choices[0].text for at in prompts]
    assert len(set(steps.seen[:50])) == 3


def test_a_failure_within_a_stream_is_an_event(folder):
    def fail(inputs, prompt, count, scores):
        if count == 4:
            raise MemoryError

    with client_for(folder, hooked(fail)) as client:
        stream = chat(client, stream=True, logit_bias=ENDLESS)
        assert next(stream).choices[0].delta.role == "assistant"
        with pytest.raises(openai.APIError, match="the server failed"):
            list(stream)
