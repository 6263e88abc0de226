"""LoRAs, merged at the export or brought by each call. PEFT is the oracle."""

import json
import shutil

import numpy as np
import openai
import peft
import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file

import symtrace
from support.compiled import BUILD, succeed
from support.serving import NAME, client_for, refusal_of
from support.tiny_models import PROSE, TEXTS
from symtrace._export.command import export_model
from symtrace._serve.settings import settings_of

KINDS = {
    "plain": {"r": 16, "target_modules": ["q_proj", "v_proj"]},
    "odd": {"r": 3, "target_modules": "all-linear", "use_rslora": True},
    "patterns": {
        "r": 128,
        "target_modules": ["down_proj", "k_proj"],
        "rank_pattern": {"k_proj": 20},
        "alpha_pattern": {"layers.1.mlp.down_proj": 100},
    },
}


def save_adapter(source, folder, kind=hf.AutoModelForCausalLM, loading=None, **settings):
    config = peft.LoraConfig(init_lora_weights=False, **settings)
    peft.get_peft_model(kind.from_pretrained(source, **loading or {}), config).save_pretrained(
        folder
    )
    return folder


def greedy(source, adapter, text, count=10):
    model = hf.AutoModelForCausalLM.from_pretrained(source)
    model = peft.PeftModel.from_pretrained(model, adapter) if adapter else model
    given = hf.AutoTokenizer.from_pretrained(source)(text, return_tensors="pt")
    return model.generate(**given, max_new_tokens=count)[0, given.input_ids.shape[1] :].tolist()


@pytest.fixture(scope="module")
def service(tiny, tmp_path_factory):
    source, folder = tiny("llama")[0], tmp_path_factory.mktemp("adapters")
    torch.manual_seed(0)
    export_model(str(source), str(folder / "export"), adapters=True)
    adapters = [save_adapter(source, folder / name, **kind) for name, kind in KINDS.items()]
    return source, folder / "export", adapters


def test_each_request_of_a_batch_has_its_own_adapter(service):
    source, folder, adapters = service
    model, every = symtrace.pretrained(folder), [*adapters, None, adapters[0]]
    streams = [model.generate(PROSE * 5, 10, adapter=at, stream=True, details=True) for at in every]
    pieces = list(map(list, streams))
    wanted = [greedy(source, each, PROSE * 5) for each in every]
    assert [[token for piece in text for token in piece.tokens] for text in pieces] == wanted
    assert len(set(map(tuple, wanted))) == 4
    assert [text[-1].cached_tokens > 0 for text in pieces] == [False] * 4 + [True]
    flags = "--max-new-tokens=10", "--details", f"--adapter={adapters[1]}"
    printed = succeed(BUILD / "bin" / "symtrace-run", folder, PROSE * 5, *flags).stdout
    assert json.loads(printed)["tokens"] == wanted[1]


def test_a_client_asks_for_an_adapter_by_its_name(service, tmp_path):
    _, folder, adapters = service
    own = shutil.copytree(adapters[1], tmp_path / "ada")
    named = settings_of(folder, adapters=[f"ada={own}"]).adapters
    with client_for(folder, adapters=named) as client:
        assert [each.id for each in client.models.list()] == [NAME, "ada"]
        for name, adapter in [("ada", adapters[1]), (NAME, None)]:
            made = client.completions.create(model=name, prompt=PROSE, max_tokens=9)
            wanted = symtrace.pretrained(folder).generate(PROSE, 9, adapter=adapter)
            assert (made.model, made.choices[0].text) == (name, wanted)
        assert refusal_of(client.completions.create, model=str(adapters[1]), prompt="a")[0] == 404
        shutil.rmtree(own)
        with pytest.raises(openai.InternalServerError) as caught:
            client.completions.create(model="ada", prompt="a")
        assert str(own) not in str(caught.value)
    with pytest.raises(symtrace.InputError, match="no folder with a file"):
        settings_of(folder, adapters={"ada": folder}).load()


def test_an_adapter_that_is_saved_again_is_read_again(service, tmp_path):
    source, folder, adapters = service
    model = symtrace.pretrained(folder)
    for each in adapters[:2]:
        shutil.copytree(each, tmp_path, dirs_exist_ok=True)
        assert model.generate(PROSE, 10, adapter=tmp_path, tokens=True) == greedy(
            source, each, PROSE
        )


def test_an_adapter_beside_quantised_weights(service, tmp_path):
    source, folder, adapters = service
    flags = ["--weights=int8", "--activations=int8"]
    export_model(str(source), str(tmp_path), flags=flags, adapters=True)

    def scores(at, adapter):
        made = symtrace.pretrained(at).generate(PROSE, 1, adapter=adapter, logprobs=250)
        return np.exp([made.logprobs[0].top.get(token, -99) for token in range(300)])

    exact = scores(folder, adapters[1])
    apart = [np.abs(scores(tmp_path, each) - exact).sum() for each in (adapters[1], None)]
    assert apart[0] < apart[1] / 4


def test_an_adapter_that_does_not_fit_is_refused(service, tiny, tmp_path):
    _, folder, adapters = service
    model, stem = symtrace.pretrained(folder), "base_model.model.model.layers.0.self_attn.q_proj"
    down, up = f"{stem}.lora_A.weight", f"{stem}.lora_B.weight"
    for settings, weights, message in [
        ({"use_dora": True}, {}, "it sets use_dora to true"),
        ({"init_lora_weights": "pissa"}, {}, "it sets init_lora_weights"),
        ({"peft_type": "IA3"}, {}, 'its peft_type is "IA3"'),
        ({"lora_alpha": "much"}, {}, "a file is damaged"),
        ({}, {down: torch.ones(16, 33)}, r"are \[16, 33\] and \[32, 16\], but that layer has 32"),
        ({}, {down: torch.ones(129, 32), up: torch.ones(32, 129)}, "is 129, expected 1 to 128"),
        ({}, {down: torch.full((16, 32), np.nan)}, "not finite"),
        ({}, {down.replace(".0.", ".7."): torch.ones(1)}, r"layers\.7\..* has no place"),
    ]:
        config = json.loads((adapters[0] / "adapter_config.json").read_text())
        (tmp_path / "adapter_config.json").write_text(json.dumps(config | settings))
        file = tmp_path / "adapter_model.safetensors"
        save_file(load_file(adapters[0] / file.name) | weights, file)
        with pytest.raises(symtrace.InputError, match=f"adapter '{tmp_path}': .*{message}"):
            model.generate("a", 1, adapter=tmp_path)
    file.write_bytes(file.read_bytes()[:-4000])
    for each, adapter, message in [
        (model, tmp_path, "does not hold all of"),
        (model, tmp_path / "none", "no folder with a file adapter_config.json"),
        (symtrace.pretrained(tiny("llama")[1]), adapters[0], "export it with --adapters"),
    ]:
        with pytest.raises(symtrace.InputError, match=message):
            each.generate("a", 1, adapter=adapter)


def test_a_folder_of_peft_exports_merged(tiny, tmp_path):
    source = tiny("llama")[0]
    adapter = save_adapter(
        source, tmp_path / "lora", r=4, use_dora=True, target_modules="all-linear"
    )
    export_model(str(adapter), str(tmp_path / "export"))
    found = symtrace.pretrained(tmp_path / "export").generate(PROSE, 10, tokens=True)
    assert found == greedy(source, adapter, PROSE) != greedy(source, None, PROSE)
    weights = load_file(adapter / "adapter_model.safetensors")
    del weights[min(weights)]
    save_file(weights, adapter / "adapter_model.safetensors")
    with pytest.raises(symtrace.CompileError, match=r"its adapter lacks model\.layers\.0"):
        export_model(str(adapter), str(tmp_path / "export"))


def test_an_adapter_brings_its_own_head(tiny, tmp_path):
    source, kind = tiny("masked")[0], hf.AutoModelForSequenceClassification
    adapter = save_adapter(
        source,
        tmp_path / "lora",
        kind,
        {"num_labels": 3},
        task_type="SEQ_CLS",
        modules_to_save=["pooler"],
    )
    export_model(str(adapter), str(tmp_path / "export"))
    original = peft.PeftModel.from_pretrained(kind.from_pretrained(source, num_labels=3), adapter)
    given = hf.AutoTokenizer.from_pretrained(source)(TEXTS[0], return_tensors="pt")
    wanted = original(**given).logits.softmax(1)[0].tolist()
    found = symtrace.pretrained(tmp_path / "export").classify(TEXTS[0])
    assert [found[f"LABEL_{at}"] for at in range(3)] == pytest.approx(wanted, abs=1e-4)
