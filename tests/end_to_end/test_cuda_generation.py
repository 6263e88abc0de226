"""A decoder's cache on the GPU: the kernels of its pages, and folders that keep it there."""

import pytest
import torch
import transformers as hf

import symtrace
from support.compiled import relative_error, run_tool, symtracec
from support.paged_step import TOLERANCE, arguments, export_step, step
from symtrace._export.command import export_model

PROMPTS = ["The ferry leaves at nine.", "Why?"]


@pytest.mark.parametrize("bits", TOLERANCE)
def test_it_reads_the_pages_that_eager_writes_and_eager_reads_its(tmp_path, cuda, bits):
    symtracec(export_step(tmp_path), "-o", tmp_path / "step.so", *cuda)
    library = symtrace.load(tmp_path / "step.so")
    torch.manual_seed(0)
    cache = torch.full_like(arguments(bits, range(1))["cache"], 255)
    # The longest has too many rows for its keys to be split.
    for spans in ([range(260), range(1)], [range(260, 261)], [range(261, 263), range(1, 4)]):
        ours, theirs = ({"cache": cache.clone()} for _ in range(2))
        given = arguments(bits, *spans)
        assert relative_error(library(**given | ours), step(**given | theirs)) < TOLERANCE[bits]
        cache = (ours if len(spans[0]) > 1 else theirs)["cache"]
        assert (cache[[8, 10]] == 255).all()


@pytest.mark.parametrize(
    ("name", "kind"), [("llama", hf.AutoModelForCausalLM), ("t5", hf.AutoModelForSeq2SeqLM)]
)
def test_a_folder_writes_the_originals_text(tmp_path, tiny, cuda, name, kind):
    source = tiny(name)[0]
    export_model(str(source), str(tmp_path / "folder"), flags=cuda)
    model = symtrace.pretrained(tmp_path / "folder", cache_bytes=1 << 24)
    original, tokenizer = kind.from_pretrained(source), hf.AutoTokenizer.from_pretrained(source)
    for beams in (1, 2):
        made = model.generate(PROMPTS, 4, temperature=0, num_beams=beams, tokens=True)
        for prompt, ours in zip(PROMPTS, made, strict=True):
            ids = tokenizer(prompt, return_tensors="pt").input_ids
            theirs = original.generate(ids, max_new_tokens=4, do_sample=False, num_beams=beams)
            assert ours == theirs[0, -len(ours) :].tolist()


def test_nvrtc_compiles_the_kernels_of_pages_without_spills(tmp_path):
    done = run_tool("symtracec", export_step(tmp_path), "-o", tmp_path / "a.so", "--target=cuda")
    if "needs NVRTC" in done.stderr:
        pytest.skip("NVRTC is not installed")
    assert done.returncode == 0, done.stderr
    assert "spill" not in done.stderr
