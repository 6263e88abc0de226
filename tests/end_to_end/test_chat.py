"""Chat templates from Python, from C and from a shell, and texts that keep to a JSON schema."""

import json
import random

import jsonschema
import numpy as np
import pytest

import symtrace
from support import c_caller
from support.compiled import run_tool, succeed
from support.tiny_models import byte_pairs
from support.variants import copy_of, edit
from symtrace._export import chat

QUESTION = [{"role": "user", "content": "the storm"}]
TOOL = {"type": "function", "function": {"name": "ferry", "description": "<é>"}}


def each_message(shown, before="", opening="<bot>"):
    loop = "{% for m in messages %}" + shown + "{% endfor %}"
    return before + loop + "{% if add_generation_prompt %}" + opening + "{% endif %}"


PLAIN = "<{{ m.role }}>{{ m.content }}</s>"
WITH_VARIABLES = each_message(
    PLAIN,
    "{{ bos_token }}{% if tools %}{{ tools | tojson }}{% endif %}",
    "<bot>{% if thinks is defined and not thinks %}<quick>{% endif %}",
)


def with_template(tiny, place, template):
    tokenizer, folder = byte_pairs(), copy_of(tiny("llama"), place)
    tokenizer.chat_template = template
    edit(folder / "symtrace.json", lambda about: about.update(chat=chat.describe(tokenizer)))
    return tokenizer, folder


def prompt_of(model, *given, **options):
    lines = []
    model.generate(*given, 1, _hooks={"inspect": lambda *seen: lines.append(seen[2])}, **options)
    return np.frombuffer(lines[0], np.int32).tolist()


def ferry(hour: int):
    """Says when it leaves.

    Args:
        hour: From then on.
    """


@pytest.mark.parametrize(
    "variables",
    [
        *({}, {"tools": [TOOL]}, {"tools": [ferry]}, {"thinks": False}, {"bos_token": "start"}),
        {"chat_template": "rag", "documents": [{"text": "a page"}]},
        {"chat_template": "default", "tools": [TOOL]},
    ],
    ids=lambda each: "-".join(each),
)
def test_variables_reach_the_template(tiny, tmp_path, variables):
    templates = {"default": WITH_VARIABLES, "tool_use": f"use {WITH_VARIABLES}"}
    templates["rag"] = each_message(PLAIN, "{{ documents[0].text }}")
    tokenizer, folder = with_template(tiny, tmp_path, templates)
    wanted = tokenizer.apply_chat_template(QUESTION, add_generation_prompt=True, **variables)
    assert prompt_of(symtrace.pretrained(folder), QUESTION, **variables) == wanted["input_ids"]


def test_a_variable_that_no_template_would_read_is_refused(tiny, tmp_path):
    model = symtrace.pretrained(with_template(tiny, tmp_path, WITH_VARIABLES)[1])
    for given, options, message in [
        (QUESTION, {"think": False}, "no option 'think'.*thinks"),
        (QUESTION, {"messages": []}, "no option 'messages'"),
        (QUESTION, {"documents": [{}]}, "no place for documents"),
        (QUESTION, {"tools": TOOL}, "tools: got .* expected a list of dicts"),
        (QUESTION, {"chat_template": "rag"}, "chat_template: got 'rag'"),
        ("the", {"tools": [TOOL]}, "tools is for the chat template"),
    ]:
        with pytest.raises(symtrace.InputError, match=message):
            model.generate(given, 1, **options)


@pytest.fixture(scope="module")
def caller(tmp_path_factory):
    return c_caller.built(tmp_path_factory.mktemp("c"))


def ask_in_c(caller, folder, talk):
    return run_tool(caller, "chat", folder, *(word for each in talk for word in each.values()))


LAYOUTS = {
    "a default system message": each_message(
        PLAIN, "{% if messages[0].role != 'system' %}<system>Be kind.</s>{% endif %}"
    ),
    "trimming and a date": each_message(
        "<{{ m.role }}>\n{{ m.content | trim }}</s>", "{{ bos_token }}{{ strftime_now('%b %Y') }}%"
    ),
    "a system message within the user's": (
        "{% set ns = namespace(first='', rest=messages) %}{% if messages[0].role == 'system' %}"
        "{% set ns.first = messages[0].content + '|' %}{% set ns.rest = messages[1:] %}{% endif %}"
        "{% for m in ns.rest %}{% if (m.role == 'user') != loop.index is odd %}"
        "{{ raise_exception('take turns') }}{% endif %}"
        "[{{ ns.first if loop.first }}{{ m.content.lstrip('\n') }}]{% endfor %}"
    ),
    "thoughts that are dropped": each_message(
        "{% if m.content %}<{{ m.role }}>{{ m.content.split('</think>')[-1] }}</s>{% endif %}"
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_c_lays_out_a_conversation_as_jinja_does_or_refuses(tiny, tmp_path, caller, name):
    tokenizer, folder = with_template(tiny, tmp_path, LAYOUTS[name])
    generator, done = random.Random(0), 0
    parts = ["the", "storm", " ", "\n", "\u2003", "東京", "%d", "</s>"]
    for count in range(40):
        roles = ["system"] * (count % 2) + (["user", "assistant"] * 3)[: 1 + count % 5]
        roles = roles if count < 30 else generator.sample(roles, len(roles))
        texts = ["".join(generator.choices(parts, k=4)) + "a" + parts[count % 8] for _ in roles]
        texts[0] = texts[0] if count < 20 else generator.choice(["", " ", "a</think>b", "the"])
        talk = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)]
        ours, goes_on = ask_in_c(caller, folder, talk), roles[-1] == "assistant"
        if count >= 20 and ours.returncode:
            assert "SYMTRACE_PROMPT_RENDERED" in ours.stdout
            continue
        options = {"add_generation_prompt": not goes_on, "continue_final_message": goes_on}
        wanted = tokenizer.apply_chat_template(talk, **options)["input_ids"]
        assert ours.stdout.split() == list(map(str, wanted)), talk
        done += 1
    assert done > 20


@pytest.mark.parametrize(
    ("template", "role", "message"),
    [
        (each_message("{{ m.content | tojson }}"), "user", "needs Jinja"),
        (each_message("{{ loop.index }}. {{ m.content }}"), "user", "needs Jinja"),
        (each_message("{{ m.content if loop.revindex < 8 }};"), "user", "needs Jinja"),
        (each_message(PLAIN, "{{ strftime_now('%Y') | int + 1 }}"), "user", "needs Jinja"),
        (each_message(PLAIN), "tool", "got the role 'tool'"),
        (None, "user", "no chat template"),
    ],
)
def test_c_refuses_what_needs_jinja(tiny, tmp_path, caller, template, role, message):
    folder = with_template(tiny, tmp_path, template)[1]
    done = ask_in_c(caller, folder, [{"role": role, "content": "the"}])
    assert done.returncode == 1 and message in done.stdout


def test_the_command_remembers_a_conversation(tiny, tmp_path):
    folder = with_template(tiny, tmp_path, WITH_VARIABLES)[1]
    (tmp_path / "tools.json").write_text(json.dumps([TOOL]), "utf-8-sig")
    words = ["symtrace", "run", folder, "--chat", "--max-new-tokens=9", "--json", "--system=Hush."]
    words += ["--variable=thinks=false", "--tools", tmp_path / "tools.json"]
    done = succeed(*words, input="\ufeffthe storm\r\n\r\nthe ferry")
    model, talk = symtrace.pretrained(folder), [{"role": "system", "content": "Hush."}]
    for line, answer in zip(["the storm", "the ferry"], done.stdout.split("\n")[:-1], strict=True):
        talk.append({"role": "user", "content": line})
        wanted = model.generate(talk, 9, tools=[TOOL], thinks=False)
        assert json.loads(answer) == wanted
        talk.append({"role": "assistant", "content": wanted})


def test_the_flags_of_the_command(tiny):
    folder = tiny("llama")[1]
    flags = ["--max-new-tokens=5", "--num-beams=3", "--num-return-sequences=2", "--no-drafts"]
    flags += ["--logprobs=1", "--logit-bias=40=3", "--early-stopping=never", "--timeout=600"]
    lines = succeed("symtrace", "run", folder, "the", *flags).stdout.split("\n")[:-1]
    options = {"num_beams": 3, "num_return_sequences": 2, "early_stopping": "never"}
    wanted = symtrace.pretrained(folder).generate("the", 5, logit_bias={40: 3}, **options)
    assert [json.loads(line)["text"] for line in lines] == wanted
    assert len(json.loads(lines[0])["logprobs"][0]["top"]) == 1
    for flag, message in [
        ("--system=a", "needs --chat"),
        ("--timestamps", "--timestamps does not"),
    ]:
        done = run_tool("symtrace", "run", folder, "the", flag)
        assert done.returncode == 2 and message in done.stderr


SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 6},
        "sky": {"enum": ["storm .", "東京"]},
        "hours": {"type": "array", "items": {"$ref": "#/$defs/hour"}, "maxItems": 3},
    },
    "required": ["name", "sky", "hours"],
    "additionalProperties": False,
    "$defs": {"hour": {"type": "integer", "minimum": 0, "maximum": 23}},
}


@pytest.mark.parametrize(
    "options",
    [{}, {"temperature": 2.0, "seed": 0, "num_return_sequences": 9}, {"num_beams": 3}],
    ids=str,
)
def test_a_text_keeps_to_its_schema(tiny, tmp_path, options):
    """None of the model's own settings may spoil it."""
    own = {"rules": {"min_length": 600, "no_repeat_ngram_size": 1}, "stop_strings": [","]}
    folder = copy_of(tiny("llama"), tmp_path, end_ids=[2], **own)
    edit(folder / "symtrace.json", lambda about: about["text"].update(cleans_up_spaces=True))
    rows = symtrace.pretrained(folder).generate(["the", QUESTION], json_schema=SCHEMA, **options)
    for text in np.ravel(rows):
        jsonschema.validate(json.loads(text), SCHEMA)


def test_a_schema_that_is_bad_or_cut_short(tiny, tmp_path):
    with pytest.raises(symtrace.InputError, match="no token of the model can go on"):
        symtrace.pretrained(tiny("llama")[1]).generate("the", json_schema=SCHEMA)  # " ends a text
    model = symtrace.pretrained(copy_of(tiny("llama"), tmp_path, end_ids=[2]))
    with pytest.warns(UserWarning, match="text 0 is cut short by its length"):
        assert model.generate("the", 4, json_schema=json.dumps(SCHEMA)).startswith('{"')
    for schema, message in [
        ({"type": "word"}, "word"),
        ({"type": "array", "uniqueItems": True}, "uniqueItems"),
        ({"$ref": "#/nowhere"}, "nowhere"),
        ({"type": "integer", "minimum": 3, "maximum": 2}, "minimum"),
        ("{", "line 1"),
        ([], "expected a dict"),
    ]:
        with pytest.raises(symtrace.InputError, match=f"json_schema: .*{message}"):
            model.generate("the", json_schema=schema)


def test_a_schema_needs_only_its_extra(tiny, tmp_path, installed):
    (tmp_path / "schema.json").write_text('{"type": "boolean"}')
    words = "run", tiny("llama")[1], "the", "--json-schema", tmp_path / "schema.json"
    assert installed("json").symtrace(*words).stdout in ("true\n", "false\n")
    assert "pip install 'symtrace[json]'" in installed("pretrained").symtrace(*words).stderr
