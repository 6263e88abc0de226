"""Calls of tools, with templates in each of the usual styles. A hook leads the model's text."""

import contextlib
import json
import math
import random

import openai
import pytest
import transformers as hf
from openai.lib.streaming.chat import ChatCompletionStreamState

import symtrace
from support.serving import NAME, client_for, edited, hooked, refusal_of

END = 2
TURNS = (
    "{% if tools %}tools: {{ tools | map(attribute='function.name') | join(' ') }}\n{% endif %}"
    "{% if mood %}{{ mood }}\n{% endif %}"
    "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}"
    "{% if m.tool_calls %}CALLS{% endif %}</s>{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)
EACH = "{% for call in m.tool_calls %}{% set f = call.function %}"
PLAIN = '{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }}}'
STYLES = {
    "tags": EACH + "{{ '\n' if not loop.first }}<call>\n" + PLAIN + "\n</call>{% endfor %}",
    "special token": "<pad>[" + EACH + "{{ ', ' if not loop.first }}" + PLAIN + "{% endfor %}]",
    "special tokens": EACH + "<pad>{{ f.name }}<s>{{ f.arguments | tojson }}{% endfor %}",
    "plain": EACH + "{{ raise_exception('one') if not loop.first }}" + PLAIN + "{% endfor %}",
}
XML = (
    EACH
    + "<{{ f.name }}{% for k, v in f.arguments.items() %} {{ k }}={{ v }}{% endfor %}>{% endfor %}"
)
PLACE = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "parameters": PLACE}},
    {"type": "function", "function": {"name": "weather_now"}},
]
CALLS = [("weather", {"city": '東京 }\\"{ <call>'}), ("weather_now", {})]
QUESTION = [{"role": "user", "content": "storm?"}]


class Script:
    """Leads the model through a text, in tokens of its own choice, as far as the grammar allows."""

    def __init__(self, source, template):
        self._tokenizer = hf.AutoTokenizer.from_pretrained(source)
        self._tokenizer.chat_template, self.tokens, self.was_refused = template, [], False

    def render(self, messages, **options):
        return self._tokenizer.apply_chat_template(messages, tokenize=False, **options)

    def count(self, messages):
        return len(
            self._tokenizer(
                self.render(messages, tools=TOOLS, add_generation_prompt=True)
            ).input_ids
        )

    def text_of(self, calls):
        calls = [{"function": {"name": name, "arguments": given}} for name, given in calls]
        whole = self.render([{"role": "assistant", "content": "", "tool_calls": calls}])
        return whole.removeprefix("<s>assistant\n").removesuffix("</s>")

    def write(self, text):
        self.tokens = [*self._tokenizer(text).input_ids, END]

    def __call__(self, inputs, prompt, count, scores):
        self.was_refused &= count > 0
        if count < len(self.tokens) and not self.was_refused:
            self.was_refused = scores[self.tokens[count]] == -math.inf
            return None if self.was_refused else self.tokens[count]
        return None


@pytest.fixture(scope="module")
def serving(tiny, tmp_path_factory):
    @contextlib.contextmanager
    def serve(calls):
        def edit(description):
            description["generation"]["end_ids"] = [END]
            description["chat"]["template"] = template

        (source, folder), template = tiny("llama"), TURNS.replace("CALLS", calls)
        copy = edited(folder, tmp_path_factory.mktemp("tools"), edit)
        with client_for(copy, hooked(script := Script(source, template))) as client:
            yield client, script

    return serve


@pytest.fixture(scope="module", params=STYLES)
def styled(request, serving):
    with serving(STYLES[request.param]) as (client, script):
        yield client, script, request.param


def ask(client, messages=QUESTION, **fields):
    """The content, the calls and the finish_reason, which must be the same in a stream."""
    fields = {"model": NAME, "messages": messages, "tools": TOOLS, "max_tokens": 300} | fields

    def told(choice):
        calls = [
            (at.function.name, at.function.arguments) for at in choice.message.tool_calls or ()
        ]
        return choice.message.content or None, calls, choice.finish_reason

    state = ChatCompletionStreamState()
    for chunk in client.chat.completions.create(stream=True, **fields):
        state.handle_chunk(chunk)
    whole = told(client.chat.completions.create(**fields).choices[0])
    assert told(state.current_completion_snapshot.choices[0]) == whole
    return whole


def shown(calls):
    return [(name, json.dumps(given, ensure_ascii=False)) for name, given in calls]


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_calls_are_told_from_the_text(styled, choice):
    client, script, style = styled
    for calls in [CALLS[:1], CALLS[1:]] + [CALLS + CALLS] * (style != "plain"):
        script.write(script.text_of(calls))
        assert ask(client, tool_choice=choice) == (None, shown(calls), "tool_calls")


def test_text_may_come_before_a_call_that_has_a_tag(styled):
    client, script, style = styled
    script.write(text := "a <cal look\n\n" + script.text_of(CALLS[:1]))
    if style == "plain":
        assert ask(client) == (text, [], "stop")
    else:
        assert ask(client) == ("a <cal look", shown(CALLS[:1]), "tool_calls")


def test_a_text_with_no_call_comes_whole(styled):
    client, script, _ = styled
    pieces, draws = (
        ["<", "<cal", "call>", " ", "\n", '{"', '{"name"', "é", "[", "a"],
        random.Random(0),
    )
    texts = ["", *("".join(draws.choices(pieces, k=draws.randint(1, 5))) for _ in range(12))]
    for text in (text for text in texts if "<call>" not in text):
        script.write(text)
        assert ask(client) == (text or None, [], "stop")


@pytest.mark.parametrize(
    ("calls", "fields"),
    [
        ([("other", {})], {}),
        ([("weather", {"city": 1})], {}),
        ([("weather_now", {"city": "a"})], {}),
        (CALLS[:1], {"tool_choice": {"type": "function", "function": {"name": "weather_now"}}}),
        (CALLS, {"parallel_tool_calls": False}),
        ([], {"tool_choice": "required"}),
    ],
)
def test_the_model_cannot_write_what_was_not_asked(styled, calls, fields):
    client, script, style = styled
    twice = len(calls) > 1 and style == "plain"
    script.write(
        "".join(script.text_of([at]) for at in calls) if twice else script.text_of(calls) or "a"
    )
    ask(client, max_tokens=len(script.tokens), **fields)
    assert script.was_refused


def test_a_random_model_makes_a_valid_call_if_it_must(styled):
    client, script, _ = styled
    script.tokens = []
    unit = {"properties": {"unit": {"enum": ["C", "F"]}}, "required": ["unit"]}
    function = {"name": "f", "strict": True, "parameters": unit | {"additionalProperties": False}}
    tools = [{"type": "function", "function": function}]
    _, [(name, given)], reason = ask(
        client, tools=tools, tool_choice="required", parallel_tool_calls=False
    )
    assert (name, reason) == ("f", "tool_calls")
    assert json.loads(given) in ({"unit": "C"}, {"unit": "F"})


def test_a_call_that_is_cut_short_says_so(styled):
    client, script, _ = styled
    script.write(script.text_of([("weather", {"city": "?" * 100})]))
    _, [(name, given)], reason = ask(client, max_tokens=80)
    assert (name, given[:12], reason) == ("weather", '{"city": "??', "length")


def test_a_call_and_its_result_go_back_as_transformers_lays_them_out(styled):
    client, script, _ = styled
    script.write(script.text_of(CALLS[:1]))
    first = client.chat.completions.create(model=NAME, messages=QUESTION, tools=TOOLS)
    answer = first.choices[0].message
    result = {"role": "tool", "tool_call_id": answer.tool_calls[0].id, "content": "rain"}
    reply = client.chat.completions.create(
        model=NAME, messages=[*QUESTION, answer, result], tools=TOOLS, max_tokens=1
    )
    call = {"function": {"name": CALLS[0][0], "arguments": CALLS[0][1]}}
    same = {"role": "assistant", "content": "", "tool_calls": [call]}
    assert reply.usage.prompt_tokens == script.count([*QUESTION, same, result])


def test_tools_go_with_a_format_if_the_two_can_be_told_apart(styled):
    client, script, style = styled
    form = {"response_format": {"type": "json_object"}}
    if style == "plain":
        found = refusal_of(client.chat.completions.create, messages=QUESTION, tools=TOOLS, **form)
        assert found == (400, "response_format", "unsupported_value")
        return
    script.write(text := '{"a": "<call>"}')
    assert ask(client, **form) == (text, [], "stop")
    script.write(script.text_of(CALLS))
    assert ask(client, **form) == (None, shown(CALLS), "tool_calls")


def test_another_style_is_refused_unless_no_call_is_wanted(serving):
    with serving(XML) as (client, script):
        found = refusal_of(client.chat.completions.create, messages=QUESTION, tools=TOOLS)
        assert found == (400, "tools", "unsupported_value")
        script.write("a")
        assert ask(client, tool_choice="none") == ("a", [], "stop")


def test_only_a_strict_schema_is_refused_for_a_keyword_that_cannot_be_kept(serving):
    def tools(strict):
        listed = {"type": "array", "uniqueItems": True}
        function = {"name": "f", "strict": strict, "parameters": {"properties": {"a": listed}}}
        return [{"type": "function", "function": function}]

    with serving(STYLES["tags"]) as (client, script):
        script.write(script.text_of(calls := [("f", {"a": [1]})]))
        assert ask(client, tools=tools(False))[1] == shown(calls)
        with pytest.raises(openai.BadRequestError, match="uniqueItems"):
            ask(client, tools=tools(True))


def test_variables_reach_the_template(serving, tiny):
    with serving(XML) as (client, script):
        variables = {"chat_template_kwargs": {"mood": "all winter"}}
        reply = client.chat.completions.create(
            model=NAME, messages=QUESTION, max_tokens=1, extra_body=variables
        )
    text = script.render(QUESTION, add_generation_prompt=True, mood="all winter")
    assert reply.usage.prompt_tokens == len(symtrace.pretrained(tiny("llama")[1]).tokenize(text))
