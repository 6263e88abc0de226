"""What PyTorch's quantisers made runs on integers, with the model's own scales."""

import importlib
import os
import re
import sys

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import nn, randint, randn
from torch.export import Dim
from torchao import quantization as ao
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

import symtrace
from support.compiled import (
    assert_matches_eager,
    compile_file,
    compile_model,
    export,
    refusal,
    succeed,
    symtracec,
)

importlib.import_module("torch.ao.quantization.fx._decomposed")  # registers its operators
DECOMPOSED, BATCH = torch.ops.quantized_decomposed, ({0: Dim.DYNAMIC},)


def kernels_of(source):
    """As "gemm.i8" for a product of integers, and "gemm.i8.widened" for one of floats."""
    plan = symtracec(source, "--emit=plan").stdout
    return re.findall(r"= ((?:gemm|conv)\.\w+(?:\.widened)?)", plan)


class SideBySide(nn.ModuleList):
    """Each layer reads the input, so that no last bit of one decides how the next rounds."""

    def forward(self, x):
        return [layer(x) for layer in self]


class Lookup(nn.Embedding):
    def forward(self, x):
        return super().forward(x[:, :3].abs().long())


@pytest.mark.parametrize("decompose", [False, True])
def test_torchao(tmp_path, decompose):
    uneven = ao.MappingType.ASYMMETRIC
    configs = [
        ao.Int8WeightOnlyConfig(),
        ao.Int8DynamicActivationInt8WeightConfig(),
        ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32)),
        ao.IntxWeightOnlyConfig(torch.int8, ao.PerGroup(64), uneven),
        ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerGroup(64), uneven),
        ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(64), uneven),
    ]
    model = SideBySide([*(nn.Linear(448, 41) for _ in configs[1:]), Lookup(9, 448)])
    for layer, config in zip(model, configs, strict=True):
        ao.quantize_(layer, config, filter_fn=lambda *_: True)
    source = export(tmp_path, model, (randn(5, 448),), BATCH, decompose=decompose)
    narrow = [name for name in kernels_of(source) if ".i" in name]
    assert narrow == ["gemm.i8.widened", "gemm.i8", "gemm.i4.widened", "gemm.i8.widened", "gemm.i4"]
    compiled = compile_file(source)
    assert compiled.manifest["weight_bytes"] < 1.3 * 5 * 448 * 48
    for rows in (1, 3, 40):
        assert_matches_eager(compiled, model, randn(rows, 448))


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_pt2e(tmp_path, is_dynamic):
    layers = [nn.Conv2d(40, 20, 3, 2, (1, 2)), nn.Conv2d(40, 40, 3, groups=40), nn.Linear(7, 33)]
    example = (randn(2, 40, 6, 7) + 1,)
    config = x86.get_default_x86_inductor_quantization_config(is_dynamic=is_dynamic)
    program = torch.export.export(SideBySide(layers).eval(), example, dynamic_shapes=BATCH)
    observed = prepare_pt2e(program.module(), x86.X86InductorQuantizer().set_global(config))
    observed(*example)
    model = convert_pt2e(observed)
    source = export(tmp_path, model, example, BATCH)
    assert {"conv.bytes", "conv.byte_depthwise", "gemm.i8"} <= set(kernels_of(source))
    for flags in ((), ("--executors=reference",)):
        assert_matches_eager(compile_file(source, *flags), model, randn(3, 40, 6, 7))


def roundings(x, scales, zeros):
    signed, results = (-128, 127, torch.int8), []
    for choose in (DECOMPOSED.choose_qparams, DECOMPOSED.choose_qparams_symmetric):
        parameters = choose.tensor(x, -128, 127, 1e-7, torch.int8)
        results += [*parameters, DECOMPOSED.quantize_per_tensor.tensor(x, *parameters, *signed)]
    parameters = DECOMPOSED.choose_qparams_per_token_asymmetric(x, torch.int8)
    tokens = DECOMPOSED.quantize_per_token(x, *parameters, *signed)
    channels = DECOMPOSED.quantize_per_channel(x, scales[:, 0], zeros[:, 0], 0, *signed)
    groups = DECOMPOSED.quantize_per_channel_group(x, scales, zeros, *signed, 8)
    return [
        *results,
        DECOMPOSED.dequantize_per_token(tokens, *parameters, *signed, torch.float32),
        DECOMPOSED.dequantize_per_channel(channels, scales[:, 0], None, 0, *signed),
        DECOMPOSED.dequantize_per_channel_group(groups, scales, zeros, *signed, 8, torch.float32),
        *ao.choose_qparams_affine(x, ao.MappingType.SYMMETRIC_NO_CLIPPING_ERR, (2, 8), torch.int8),
        torch._int_mm(tokens, channels.T),
        torch._weight_int8pack_mm(x, channels, scales[:, 0].contiguous()),
    ]


def test_the_operators_that_round(tmp_path, back_end):
    inputs = randn(6, 32), randn(6, 4).abs() / 50, randint(-9, 9, (6, 4))
    assert_matches_eager(
        compile_model(tmp_path, roundings, inputs, None, *back_end), roundings, *inputs
    )


NIBBLES = """
import sys, torch, symtrace
class Nibbles(torch.nn.Module):
    def __init__(self):
        super().__init__()
        whole = torch.randint(16, (112, 128), dtype=torch.int32)
        self.packed = torch.nn.Buffer(torch._convert_weight_to_int4pack_for_cpu(whole, 1))
        self.scales = torch.nn.Buffer(torch.rand(2, 112, 2))
    def forward(self, x):
        return torch._weight_int4pack_mm_for_cpu(x, self.packed, 64, self.scales)
model, x = Nibbles(), torch.randn(3, 128)
torch.export.save(program := torch.export.export(model, (x,)), "model.pt2")
symtrace.save(program, "known.pt2")
torch.save((x, model(x), torch.backends.cpu.get_cpu_capability().lower()), "call.pt")
"""


@pytest.mark.parametrize("capability", [{}, {"ATEN_CPU_CAPABILITY": "default"}])
def test_nibbles_that_pytorch_packed_for_a_cpu(tmp_path, capability):
    succeed(sys.executable, "-c", NIBBLES, cwd=tmp_path, env=os.environ | capability)
    plain, known = tmp_path / "model.pt2", tmp_path / "known.pt2"
    x, expected, packing = torch.load(tmp_path / "call.pt")
    assert "gemm.i4.widened" in kernels_of(known)
    given = f"--int4-packing={packing if packing.startswith('avx') else 'default'}"
    for compiled in (compile_file(known), compile_file(plain, given)):
        torch.testing.assert_close(compiled(x), expected, rtol=1e-4, atol=1e-3)
    traces = [
        symtracec(plain, "--emit=trace", given).stdout,
        symtracec(plain, "--emit=trace", env=os.environ | {"ATEN_CPU_CAPABILITY": packing}).stdout,
    ]
    assert traces[0] == traces[1]
    for executors in ("cpu", "aten"):
        assert "--int4-packing" in refusal(2, plain, "--emit=trace", "--executors", executors)
    with pytest.raises(symtrace.CompileError, match="--int4-packing"):
        symtrace.compile(torch.export.load(plain), tmp_path / "loaded.so")


class Small(nn.Module):
    def __init__(self):
        super().__init__()
        self.whole = nn.Buffer(randint(-8, 8, (16, 32), dtype=torch.int8))

    def forward(self, x):
        return x @ self.whole.float().T


def test_new_weights_that_need_more_bits_are_refused(tmp_path):
    model = Small()
    symtracec(export(tmp_path, model, (randn(2, 32),)), "-o", tmp_path / "a.so", "--weights-file")
    save_file({"whole": model.whole * 9}, tmp_path / "new.safetensors")
    flags = ("--load-weights", tmp_path / "new.safetensors", "-o", tmp_path / "b.weights")
    assert "does not fit the 4 bits" in refusal(2, tmp_path / "a.so.weights", *flags)


class ByHand(nn.Module):
    def __init__(self):
        super().__init__()
        self.filters = nn.Buffer(randint(-128, 128, (8, 16, 3), dtype=torch.int8))

    def forward(self, image):
        filters = self.filters.float() * 0.01
        return [
            F.conv1d((image.float() - zero) * 0.1, filters, padding=1) for zero in (3, 127.5, 300)
        ]


def test_a_zero_point_that_is_no_byte_leaves_a_convolution_in_floats(tmp_path):
    model, image = ByHand(), randint(256, (2, 16, 5), dtype=torch.uint8)
    source = export(tmp_path, model, (image,))
    assert kernels_of(source).count("conv.bytes") == 1
    assert_matches_eager(compile_file(source), model, image)
