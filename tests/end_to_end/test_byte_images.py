"""With calibration, the images of a CNN stay in bytes, and a call that clips is computed again."""

import re

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn, randn
from torch.export import Dim

import symtrace
from support.compiled import compile_file, export, refusal, relative_error, symtracec
from support.image_models import Joining, Residual

ANY = Dim.AUTO
INT8 = ("--activations=int8", "--drop-guard=all")
ALL_IN_BYTES = ("--kernel=conv.bytes.narrow", "--kernel=conv.byte_depthwise.narrow")
MOST_ERROR = 0.06


def calibrating(folder, x):
    np.savez(folder / "images.npz", x=x.numpy())
    return *INT8, "--calibrate", folder / "images.npz"


@pytest.fixture(scope="module", params=[Residual, Joining])
def built(request, tmp_path_factory):
    torch.manual_seed(0)
    model, folder = request.param().eval().requires_grad_(False), tmp_path_factory.mktemp("bytes")
    source = export(folder, model, (randn(2, 3, 64, 56),), ({0: ANY, 2: ANY, 3: ANY},))
    flags = (*calibrating(folder, randn(8, 3, 48, 48)), *ALL_IN_BYTES)
    return model, source, flags, compile_file(source, *flags, threads=5)


def test_it_is_near_at_every_size_and_on_any_threads(built):
    model, source, _, compiled = built
    alone = symtrace.load(source.with_suffix(".so"), 1)
    for shape in [(1, 3, 9, 8), (3, 3, 33, 47), (1, 3, 120, 17)]:
        x = randn(shape)
        assert 1e-3 < relative_error(compiled(x), model(x)) < MOST_ERROR
        assert torch.equal(compiled(x), alone(x))


def test_no_image_between_the_layers_is_stored_in_floats(built):
    plan = symtracec(built[1], *built[2], "--emit=plan").stdout
    usual = plan[: plan.index("= bytes.fit")]
    assert len(re.findall(r": u8\[.* = conv\.byte", usual)) >= 4
    assert not re.search(r"= conv\.(?!byte)", plan)
    assert len(re.findall(r"= bytes\.round", usual)) == 1 and "= bytes.resample" in usual


@pytest.mark.parametrize("scale", [3, 50, 1e6, 1e-3])
def test_an_input_outside_the_calibrated_range_is_still_right(built, scale):
    model, _, _, compiled = built
    x = randn(3, 3, 40, 40)
    x[1] *= scale
    for found, wanted in zip(compiled(x), model(x), strict=True):
        assert relative_error(found, wanted) < 2 * MOST_ERROR


def test_clipping_inside_the_model_is_found_too(built):
    model, _, _, compiled = built
    # No pixel is unusual, but all of them suit one filter of the first layer.
    pattern = model.stem[0].weight[model.stem[1].weight.argmax()].sign() * 3
    x = nn.functional.pad(pattern, (0, 1, 0, 1)).repeat(1, 1, 8, 8)
    assert relative_error(compiled(x), model(x)) < 2 * MOST_ERROR


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_value_that_is_no_number_spoils_its_own_image_alone(built, value):
    model, _, _, compiled = built
    x = randn(2, 3, 24, 24)
    x[0, 1, 5, 5] = value
    result = compiled(x)
    assert not result[0].isfinite().any()
    assert relative_error(result[1], model(x)[1]) < 2 * MOST_ERROR


def test_strict_math_keeps_a_nan_where_pytorch_has_it(tmp_path):
    model, x = Wide(32, 32, 1).requires_grad_(False), randn(1, 32, 20, 20)
    source = export(tmp_path, model, (x,))
    compiled = compile_file(source, *calibrating(tmp_path, x), "--strict-math")
    x[0, 3, 5, 5] = torch.nan
    assert torch.equal(compiled(x).isnan(), model(x).isnan())


def test_the_printed_trace_says_that_it_lacks_the_ranges(built, tmp_path):
    symtracec(built[1], *built[2], "--emit=trace", "-o", trace := tmp_path / "lowered.trace")
    assert "--calibrate made this weight" in refusal(2, trace, "-o", tmp_path / "a.so")


def test_other_weights_are_refused(built, tmp_path):
    model, source, flags, _ = built
    symtracec(source, "-o", tmp_path / "a.so", "--weights-file", *flags)
    save_file(model.state_dict(), tuned := tmp_path / "tuned.safetensors")
    weights = tmp_path / "a.so.weights"
    before = weights.read_bytes()
    assert "compile the new model with --calibrate" in refusal(
        2, weights, "--load-weights", tuned, "-o", weights
    )
    assert weights.read_bytes() == before


def test_ranges_are_data_and_not_source(built, tmp_path):
    flags = (built[1], "--emit=source", *ALL_IN_BYTES)
    first, second = (
        symtracec(*flags, *calibrating(tmp_path, scale * randn(4, 3, 32, 32))).stdout
        for scale in (1, 7)
    )
    assert first == second


class Wide(nn.Conv2d):
    def forward(self, x):
        return super().forward(x)


@pytest.mark.parametrize("is_calibrated", [False, True])
def test_a_layer_that_is_quicker_in_floats_stays_so(tmp_path, is_calibrated):
    x = randn(1, 128, 96, 96)
    source = export(tmp_path, Wide(128, 128, 3, padding=1), (x,))
    flags = calibrating(tmp_path, x) if is_calibrated else INT8
    text = symtracec(source, *flags, "--target=x86-64-v3", "--explain", "-v").stdout
    assert "f32, since that is quicker" in text and "conv.winograd" in text
