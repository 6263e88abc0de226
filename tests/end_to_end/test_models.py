"""Whole architectures, small and with random weights, in both forms of the graph."""

import pytest
import torch

import symtrace
from samples.demo import export as demo
from support.compiled import assert_matches_eager, compile_file, symtracec
from support.inputs import padded_text
from support.small_models import bert, export_image_model, export_text_model, llama, resnet, text


@pytest.mark.parametrize("decompose", [False, True])
def test_bert(tmp_path, decompose):
    model = bert()
    compiled = compile_file(export_text_model(tmp_path, model, decompose), "--executors=cpu")
    for size in [(1, 1), (1, 16), (3, 77), (1, 200)]:
        assert_matches_eager(compiled, model, **text(*size))


def test_llama(tmp_path):
    model = llama()
    compiled = compile_file(export_text_model(tmp_path, model))
    for size in [(1, 1), (3, 131)]:
        assert_matches_eager(compiled, model, **text(*size))


@pytest.mark.parametrize("decompose", [False, True])
def test_resnet(tmp_path, decompose):
    model = resnet()
    path = export_image_model(tmp_path, model, decompose)
    compiled = compile_file(path, "--executors=cpu", "--drop-guard=all")
    for size in [(1, 3, 64, 48), (3, 3, 37, 91)]:
        assert_matches_eager(compiled, model, torch.randn(size))
    # Images keep one layout, so at most the input is transposed.
    for kernel, transpositions in [("conv.patches.f32", 1), ("conv.direct", 0)]:
        trace = symtracec(path, "--emit", "trace", "--kernel", kernel).stdout
        assert trace.partition("computation:")[2].count("= permute(") == transpositions


def test_committed_sample_is_what_its_script_exports(demo_library):
    assert_matches_eager(
        symtrace.load(demo_library), demo.build(), *padded_text(3, 20, 100).values()
    )


def test_results_do_not_depend_on_the_thread_count(demo_library):
    call = padded_text(9, 333, 100).values()
    results = [symtrace.load(demo_library, threads)(*call)["scores"] for threads in (1, 2, 7)]
    assert all(torch.equal(result, results[0]) for result in results)


def test_thousands_of_steps_are_written_in_parts(tmp_path):
    text = ["symtrace trace 1", "prologue(x0: f32[n, 4], total: f32[n, 4]):", "computation:"]
    for step in range(1100):
        text += [
            f"s{step}: f32[n, 4] = softmax(x{step}, axis=1)",
            f"x{step + 1}: f32[n, 4] = add(s{step}, x0)",
        ]
        text += [f"t{step}: f32[n, 4] = scan(x{step + 1}, how=max, axis=0)"] if step == 500 else []
    text += [
        "sum: f32[n, 4] = add(total, t500)",
        "epilogue:",
        "store total = sum",
        "return x1100: f32[n, 4]",
    ]
    (path := tmp_path / "long.trace").write_text("\n".join(text))
    assert "SYMTRACE_PART" in symtracec(path, "--emit=source").stdout

    def model(first, total):
        x = first
        for step in range(1100):
            x = x.softmax(1) + first
            if step == 500:
                total += x.cummax(0)[0]
        return x

    assert_matches_eager(compile_file(path), model, torch.randn(5, 4), torch.randn(5, 4))
