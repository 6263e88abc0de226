"""ONNX's operators against ONNX Runtime, with dynamic sizes. Each family is one model."""

import itertools
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

from support.compiled import compile_file, run_tool, symtracec
from support.onnx_models import BOOL, F16, F32, I32, I64, U8, Graph, check, original, saved

ROOT = Path(__file__).parents[2]
END = 2**63 - 1


def below(limit, least=0):
    random = np.random.default_rng(1)
    return lambda shape, sizes: random.integers(least, sizes.get(limit, limit), shape)


def test_pointwise(tmp_path):
    g = Graph(22)
    x, y = g.input("x", "n", 5), g.input("y", "n", 1)
    i, j = (g.input(name, "n", 5, dtype=I32, make=below(9, -9)) for name in "ij")
    odd = g.BitwiseOr(j, np.int32(1))
    half = g.Cast(x, to=F16)
    plain = (
        "Abs Ceil Erf Floor Gelu HardSigmoid HardSwish Mish Neg Round Selu Sign Softplus Softsign"
    )
    outputs = [
        *(getattr(g, name)(g.Mul(x, 3.0)) for name in plain.split()),
        *(
            getattr(g, name)(x, alpha=0.3)
            for name in ("Elu", "Celu", "LeakyRelu", "ThresholdedRelu")
        ),
        *(getattr(g, name)(x, y, 0.1) for name in ("Sum", "Mean", "Max", "Min")),
        *(g.Div(i, odd), g.Mod(i, odd), g.Mod(i, odd, fmod=1), g.Mod(x, y, fmod=1)),
        *(g.Pow(x, 3.0), g.Pow(g.Abs(x), y), g.Pow(i, 2.0), g.Pow(x, np.int64(2))),
        *(g.Clip(x, None, 0.2), g.Clip(x, 0.3, -0.3), g.Shrink(x, bias=0.1, lambd=0.2)),
        *(g.Where(g.Xor(g.Less(x, y), g.Equal(i, j)), x, y), g.PRelu(x, g.noise(5))),
        *(g.Cast(g.Mul(x, 9.0), to=I32), g.Cast(i, to=BOOL), g.Add(half, half), g.CastLike(i, x)),
        *(g.ms_BiasGelu(x, g.noise(5)), g.ms_FastGelu(x, g.noise(5)), g.ms_QuickGelu(x)),
    ]
    check(tmp_path, g, outputs, [{"n": 1}, {"n": 37}])


def test_moving_and_indexing(tmp_path):
    g = Graph()
    x = g.input("x", "n", 4, "m")
    at = g.input("at", "n", 2, "m", dtype=I64, make=below(4, -4))
    bounds = [
        (1, END, 1),
        (-1, -END, -1),
        (-3, 2**31 - 1, 2),
        (9, 0, -2),
        (2, -1, 1),
        (0, 10**9, 1),
        (-1, END, -1),
    ]
    places = g.Transpose(g.NonZero(g.Greater(x, 0.5)))
    outputs = [
        *(g.Slice(x, [a], [b], [2], [step]) for a, b, step in bounds),
        *(g.Pad(x, [0, 2, 1, 0, 1, 1], mode=mode) for mode in ("reflect", "edge", "wrap")),
        *(g.Pad(x, [1, -1, 0, 2], 1.5, [1, -1]), g.CenterCropPad(x, [3, 5], axes=[1, 2])),
        *(g.Reshape(x, [0, -1]), g.Flatten(x, axis=2), g.Tile(x, [2, 1, 3]), g.Transpose(x)),
        *(g.Split(x, axis=2, num_outputs=2, outputs=2), g.Split(x, [1, 3], axis=1, outputs=2)),
        *(g.Gather(x, -1, axis=2), g.Gather(x, [[3, -4]], axis=1), g.GatherElements(x, at, axis=1)),
        g.ScatterElements(x, at, g.Cast(at, to=F32), axis=1, reduction="add"),
        g.ScatterND(x, places, g.Neg(g.GatherND(x, places))),
        g.GatherND(x, g.Slice(at, [0], [1], [2]), batch_dims=1),
        *(g.Trilu(x, 1), g.OneHot(at, 4, [2.0, 5.0], axis=1), g.TopK(x, [2], axis=1, outputs=2)),
        *(g.Unique(at, sorted=0, outputs=4), g.Compress(x, [True, False, True], axis=1)),
    ]
    check(tmp_path, g, outputs, [{"n": 1, "m": 2}, {"n": 3, "m": 11}])


@pytest.mark.parametrize("version", [11, 21])
def test_reductions_and_norms(tmp_path, version):
    g = Graph(version)
    x = g.input("x", "n", 6, "m")
    scales = [g.noise(6), g.noise(6)]

    def along(name, axes, **more):
        add = getattr(g, f"Reduce{name}")
        return add(x, axes=axes, **more) if version < 13 else add(x, axes, **more)

    outputs = [
        *(along(name, [0, -1], keepdims=0) for name in ("Sum", "Max", "L2", "LogSumExp")),
        *(along("Mean", [1]), g.ReduceMin(x), g.ArgMax(x, axis=2)),
        *(getattr(g, name)(x, axis=1) for name in ("Softmax", "LogSoftmax", "Hardmax")),
        g.CumSum(x, 2, exclusive=1, reverse=1),
        g.BatchNormalization(x, *scales, g.noise(6), np.abs(g.noise(6))),
        *(g.InstanceNormalization(x, *scales), g.LpNormalization(x, axis=1, p=1)),
        g.LRN(g.Transpose(g.Tile(g.Reshape(x, [0, 0, 0, 1]), [1, 1, 1, 2])), size=3, alpha=0.5),
    ]
    if version > 11:
        rows = g.Transpose(x, perm=[0, 2, 1])
        outputs += [
            g.GroupNormalization(x, *scales, num_groups=2),
            g.LayerNormalization(rows, *scales, outputs=3),
            g.SimplifiedLayerNormalization(rows, scales[0]),
            g.ms_SkipLayerNormalization(rows, g.Abs(rows), *scales, g.noise(6), outputs=4)[::3],
            g.ms_SkipSimplifiedLayerNormalization(rows, rows, *scales, outputs=4)[::3],
        ]
    check(tmp_path, g, outputs, [{"n": 1, "m": 3}, {"n": 2, "m": 21}])


def test_windows(tmp_path):
    g = Graph()
    x = g.input("x", "n", 4, "h", "w")
    uneven = {"pads": [1, 0, 0, 2], "strides": [2, 1]}
    pooling = {"kernel_shape": [2, 3]}
    outputs = [
        g.Conv(x, g.noise(6, 2, 3, 2), g.noise(6), group=2, dilations=[1, 2], **uneven),
        g.Conv(x, g.noise(3, 4, 4, 3), auto_pad="SAME_LOWER", strides=[2, 3]),
        g.ConvTranspose(x, g.noise(4, 3, 3, 3), g.noise(3), output_padding=[1, 0], **uneven),
        g.ConvTranspose(x, g.noise(4, 1, 4, 3), pads=[0, 2, 3, 0], strides=[3, 2], group=2),
        g.ConvTranspose(x, g.noise(4, 2, 3, 3), auto_pad="SAME_UPPER", strides=[2, 2]),
        g.MaxPool(x, ceil_mode=1, outputs=2, **pooling, **uneven),
        g.MaxPool(x, auto_pad="SAME_UPPER", strides=[2, 2], **pooling),
        *(g.AveragePool(x, count_include_pad=each, **pooling, **uneven) for each in (0, 1)),
        g.AveragePool(x, dilations=[2, 2], ceil_mode=1, **pooling, **uneven),
        *(g.LpPool(x, p=3, **pooling), g.GlobalAveragePool(x), g.DepthToSpace(x, blocksize=2)),
        g.ms_FusedConv(
            x, g.noise(4, 4, 1, 1), None, x, activation="Clip", activation_params=[0.0, 1.0]
        ),
    ]
    check(tmp_path, g, outputs, [{"n": 1, "h": 5, "w": 6}, {"n": 2, "h": 12, "w": 17}])


def test_resizing(tmp_path):
    g = Graph()
    x = g.input("x", 1, 2, "h", "w")
    places = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    ways = [{"mode": "nearest", "nearest_mode": each} for each in ("floor", "round_prefer_floor")]
    outputs = [
        g.Resize(x, None, *size, coordinate_transformation_mode=place, **way)
        for (way, size), place in zip(
            itertools.product(
                [*ways, {"mode": "linear"}, {"mode": "cubic"}],
                [([1, 1, 2.0, 0.7],), (None, [1, 2, 7, 13])],
            ),
            itertools.cycle([*places, places[0]]),
        )
    ]
    outputs.append(g.Resize(x, None, None, [1, 2, 3, 4], mode="linear", antialias=1))
    check(tmp_path, g, outputs, [{"h": 3, "w": 10}, {"h": 14, "w": 30}, {"h": 21, "w": 26}])


def test_recurrent_layers(tmp_path):
    g = Graph()
    x, start = g.input("x", "t", "n", 3), g.input("start", 2, "n", 4)
    lengths = g.input("lengths", "n", dtype=I32, make=below("t", 1))

    def weights(gates, ways=2):
        return g.noise(ways, 4 * gates, 3), g.noise(ways, 4 * gates, 4), g.noise(ways, 8 * gates)

    both = {"direction": "bidirectional", "hidden_size": 4}
    outputs = [
        g.LSTM(x, *weights(4), lengths, start, start, g.noise(2, 12), outputs=3, **both),
        g.LSTM(x, *weights(4, 1), hidden_size=4, input_forget=1, clip=0.4, outputs=3),
        g.GRU(x, *weights(3), None, start, linear_before_reset=1, outputs=2, **both),
        g.GRU(x, *weights(3, 1), lengths, hidden_size=4, direction="reverse", outputs=2),
        g.RNN(
            x, *weights(1), activations=["Relu", "Elu"], activation_alpha=[0.5], outputs=2, **both
        ),
    ]
    check(tmp_path, g, outputs, [{"t": 2, "n": 1}, {"t": 9, "n": 5}])


def test_quantized_layers(tmp_path):
    g = Graph()
    weights = g.whole(np.int8, 2, 3, 16) // 2, g.whole(np.int8, 2, 4, 16) // 2, g.noise(2, 32)
    scales = np.abs(g.noise(2, 16)) / 50, np.zeros((2, 16), np.int8), [0.01, 0.02], np.int8([0, 0])
    inputs = g.input("x", "t", 1, 3), *weights, *[None] * 4, *scales
    outputs = g.ms_DynamicQuantizeLSTM(*inputs, direction="bidirectional", hidden_size=4, outputs=3)
    ids, mask = (g.input(name, 1, "t", dtype=I32, make=below(2)) for name in ("ids", "mask"))
    tables = [g.whole(np.uint8, *shape) for shape in [(4, 8)] * 3 + [(8,)] * 2]
    zeros = map(np.uint8, (120, 130, 100, 90, 128))
    rows, _ = g.ms_QEmbedLayerNormalization(ids, ids, *tables, mask, *[0.01] * 5, *zeros, outputs=2)
    layer = g.whole(np.int8, 8, 24) // 2, g.noise(24), 0.02, 0.003, None, np.uint8(128), np.int8(0)
    attended = g.ms_QAttention(g.QuantizeLinear(rows, 0.02, np.uint8(128)), *layer, num_heads=2)
    check(tmp_path, g, [outputs, rows, attended], [{"t": 1}, {"t": 4}])


def test_signals_and_boxes(tmp_path):
    g = Graph()
    x = g.input("x", "n", "m", 1)
    boxes, scores = g.input("boxes", "n", "m", 4), g.input("scores", "n", 3, "m")
    spectrum = g.DFT(x, onesided=1)
    image = g.Reshape(boxes, [0, 1, -1, 4])
    regions = g.Mul(g.Abs(g.Gather(boxes, 0, axis=1)), 4.0)
    first = g.Range(0, g.Squeeze(g.Shape(x, end=1)), 1)
    outputs = [
        *(spectrum, g.DFT(spectrum, 12, inverse=1), g.STFT(x, 3, g.HannWindow(8))),
        g.NonMaxSuppression(boxes, scores, [4], [0.2], [0.1]),
        g.RoiAlign(image, regions, first, output_height=2, sampling_ratio=2),
        g.GridSample(image, g.Reshape(boxes, [0, 0, 2, 2]), padding_mode="border"),
    ]
    check(tmp_path, g, outputs, [{"n": 1, "m": 8}, {"n": 2, "m": 45}])


def test_attention(tmp_path):
    g = Graph(23)
    x, past = g.input("x", "n", "t", 32), g.input("past", "n", 2, "p", 8)
    mask = g.input("mask", "n", "t", dtype=I32, make=lambda shape, _: np.tri(*shape, 1))
    ids = g.input("ids", "n", "t", dtype=I32, make=below(16))
    lengths, places = g.ReduceSum(mask, [1], keepdims=0), g.Cast(ids, to=I64)
    keys = g.Slice(x, [8], [24], [2])
    tables = g.noise(16, 4), g.noise(16, 4)
    heads = {"q_num_heads": 4, "kv_num_heads": 2}
    layer = x, g.noise(32, 96) / 3, g.noise(96)
    embeddings = g.noise(16, 8), g.noise(16, 8), g.noise(16, 8), g.noise(8), g.noise(8)
    outputs = [
        g.Attention(x, keys, keys, None, past, past, is_causal=1, outputs=3, **heads),
        g.Attention(x, keys, keys, softcap=0.5, **heads),
        g.RotaryEmbedding(x, *tables, places, num_heads=4, interleaved=1),
        g.ms_RotaryEmbedding(x, places, *tables),
        g.ms_RotaryEmbedding(x, [1], *tables, num_heads=2, rotary_embedding_dim=8),
        *(g.ms_Attention(*layer, each, num_heads=4) for each in (mask, lengths)),
        g.ms_Attention(*layer, num_heads=2, unidirectional=1, scale=0.2, outputs=2),
        g.ms_MultiHeadAttention(x, g.Abs(x), x, layer[2], mask, num_heads=4),
        g.ms_MultiHeadAttention(
            keys, keys, keys, None, None, None, past, past, num_heads=2, outputs=3
        ),
        g.ms_EmbedLayerNormalization(ids, mask, *embeddings, mask, outputs=2),
    ]
    check(tmp_path, g, outputs, [{"n": 1, "t": 1, "p": 3}, {"n": 3, "t": 9, "p": 5}])


def test_grouped_query_attention(tmp_path):
    g = Graph()
    x, past = g.input("x", "n", "t", 128), g.input("past", "n", 2, "p", 16)
    total = g.input("total", dtype=I32, make=lambda _, sizes: sizes["t"] + sizes["p"])
    last = g.input(
        "last", "n", dtype=I32, make=lambda shape, s: np.full(shape, s["t"] + s["p"] - 1)
    )
    apart = g.Split(x, [64, 32, 32], axis=2, outputs=3)
    rest = past, g.Neg(past), last, total
    heads = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3}
    tables = g.noise(32, 8), g.noise(32, 8)
    outputs = [
        g.ms_GroupQueryAttention(*apart, *rest, local_window_size=3, softcap=2.0, **heads),
        g.ms_GroupQueryAttention(x, None, None, *rest, *tables, do_rotary=1, **heads),
    ]
    steps = [{"n": 2, "t": 7, "p": 0}, {"n": 2, "t": 1, "p": 7}, {"n": 1, "t": 3, "p": 4}]
    check(tmp_path, g, outputs, steps)


def test_quantized(tmp_path):
    g = Graph()
    x, image = g.input("x", "n", 64), g.input("image", 1, 8, "n", 5, dtype=U8, make=below(256))
    given, result = (0.02, np.uint8(120)), (0.05, np.uint8(131))
    rounded = g.QuantizeLinear(x, *given)
    dynamic, scale, zero = g.DynamicQuantizeLinear(x, outputs=3)
    columns = np.abs(g.noise(24)) / 100 + 0.001
    signed, unsigned = g.whole(np.int8, 64, 24) // 2, g.whole(np.uint8, 64, 24)
    filters, no_zeros = g.whole(np.int8, 24, 8, 3, 3) // 2, np.zeros(24, np.int8)
    nibbles = (g.whole(np.int8, 64, 24) // 16).astype(ml_dtypes.int4)
    blocks = g.noise(2, 24) / 10
    packed = {"K": 64, "N": 24, "bits": 4, "block_size": 32}
    bias = g.whole(np.int16, 24).astype(np.int32)
    outputs = [
        *(rounded, dynamic, scale, zero, g.QuantizeLinear(x, np.abs(g.noise(64)) + 0.01)),
        g.DequantizeLinear(g.QuantizeLinear(x, 0.001, np.uint16(300)), 0.001, np.uint16(300)),
        g.MatMul(g.DequantizeLinear(rounded, *given), g.DequantizeLinear(signed, columns)),
        g.MatMul(x, g.DequantizeLinear(nibbles, blocks, axis=0, block_size=32)),
        *(
            g.MatMulInteger(dynamic, signed, zero),
            g.MatMulInteger(dynamic, unsigned, zero, np.uint8(97)),
        ),
        g.ConvInteger(image, g.whole(np.uint8, 24, 8, 3, 3), given[1], np.uint8(128), pads=[1] * 4),
        g.ConvInteger(image, g.whole(np.uint8, 24, 8, 3, 3), given[1], np.uint8(141), pads=[1] * 4),
        g.QLinearMatMul(rounded, *given, signed, columns, no_zeros, *result),
        g.QLinearConv(image, *given, filters, columns, no_zeros, *result, bias, pads=[1] * 4),
        g.ms_QGemm(rounded, *given, signed, columns, no_zeros, bias, *result),
        g.ms_DynamicQuantizeMatMul(x, signed, columns, None, g.noise(24)),
        g.ms_MatMulIntegerToFloat(dynamic, signed, scale, columns, zero),
        g.ms_MatMulNBits(x, g.whole(np.uint8, 24, 2, 16), blocks.ravel(), **packed),
        g.ms_MatMulNBits(
            x, g.whole(np.uint8, 24, 2, 16), blocks.ravel(), g.whole(np.uint8, 24), **packed
        ),
        g.ms_GatherBlockQuantized(nibbles, [3, -1], g.noise(64, 2), block_size=16),
        g.ms_GatherBlockQuantized(
            unsigned, [5], g.noise(64, 3), g.whole(np.uint8, 64, 2), block_size=16
        ),
        g.ms_QLinearAdd(rounded, *given, rounded, 0.013, np.uint8(7), *result),
        g.ms_QLinearSigmoid(rounded, *given, 1 / 256, np.uint8(0)),
        g.ms_QLinearGlobalAveragePool(image, *given, *result),
    ]
    check(tmp_path, g, outputs, [{"n": 1}, {"n": 19}], steps=1)
    done = symtracec(tmp_path / "model.onnx", "--emit=plan", "--explain", "--verbose")
    said = done.stdout + done.stderr
    assert said.count("with the model's own scales") == 13 and "widened at compile" not in said


def test_branches_and_loops(tmp_path):
    g = Graph()
    x = g.input("x", "n", 3)
    count = g.Squeeze(g.Shape(x, end=1))

    def body(*inputs):
        inner = Graph(outer=g)
        return inner, *(inner.input(inner.fresh(), *shape, dtype=kind) for kind, *shape in inputs)

    (shorter,), (doubled,) = body(), body()
    sides = {
        "then_branch": shorter.graph(shorter.Slice(x, [1], [END])),
        "else_branch": doubled.graph(doubled.Concat(x, x, axis=0)),
    }
    counted, trip, goes_on, total = body((I64,), (BOOL,), (F32, 3))
    summed = counted.Add(total, counted.Gather(x, trip))
    growing, step, _, rows = body((I64,), (BOOL,), (F32, None, 3))
    more = growing.Concat(rows, x, axis=0)
    is_short = growing.Less(growing.Size(more), 40)
    scanned, state, row = body((F32, 3), (F32, 3))
    mixed = scanned.Tanh(scanned.Add(state, row))
    listed, number, flag = body((I64,), (BOOL,))
    listed.inputs.append(onnx.helper.make_tensor_sequence_value_info("items", F32, None))
    longer = listed.SequenceInsert("items", listed.Add(x, listed.Cast(number, to=F32)))
    listing = listed.graph(listed.Identity(flag), longer)
    items, many = (g.Loop(trips, True, g.SequenceEmpty(), body=listing) for trips in (3, count))
    outputs = [
        g.If(g.Greater(g.ReduceSum(x, keepdims=0), 0.0), **sides),
        g.Loop(
            count,
            True,
            g.noise(3),
            outputs=2,
            body=counted.graph(counted.Identity(goes_on), summed, counted.Neg(summed)),
        ),
        g.Loop(9, True, x, outputs=2, body=growing.graph(is_short, more, growing.Neg(step))),
        g.Scan(
            g.noise(3),
            x,
            num_scan_inputs=1,
            scan_input_directions=[1],
            scan_output_axes=[1],
            body=scanned.graph(mixed, scanned.Neg(mixed)),
            outputs=2,
        ),
        g.ConcatFromSequence(items, axis=1, new_axis=1),
        *(g.ConcatFromSequence(many, axis=1), g.SequenceAt(many, -1), g.SequenceLength(many)),
        g.SequenceAt(g.SplitToSequence(x, axis=1, keepdims=0), -1),
    ]
    check(tmp_path, g, outputs, [{"n": n} for n in (1, 2, 3, 4, 20)])


def test_the_angle_that_pytorch_writes_is_zero_at_the_origin(tmp_path):
    g = Graph()
    y, x = g.input("y", "n"), g.input("x", "n")
    slope = g.Atan(g.Div(y, x))
    behind = g.Where(g.Greater(y, 0.0), g.Add(slope, np.pi), g.Sub(slope, np.pi))
    alike = g.Where(g.Less(x, 1.0), g.Where(g.Greater(y, 0.0), y, 7.0), slope)
    model = g.model(g.Where(g.Less(x, 0.0), behind, slope), slope, alike)
    library = compile_file(saved(tmp_path, model))
    points = np.float32([[0, 1, -2, 3], [0, 0, -1, 2]])
    angles, slopes, others = library(*points).values()
    np.testing.assert_allclose(angles, np.arctan2(*points), rtol=1e-6)
    assert np.isnan(slopes[0]) and others[0] == 7


def test_random_numbers(tmp_path):
    g = Graph()
    x = g.input("x", "n")
    drawn = g.RandomNormalLike(x, mean=3.0, scale=2.0), g.RandomUniformLike(x, low=-1.0, high=5.0)
    library = compile_file(saved(tmp_path, g.model(*drawn)))
    normal, uniform = library(np.zeros(40000, np.float32)).values()
    np.testing.assert_allclose([normal.mean(), normal.std(), uniform.mean()], [3, 2, 2], atol=0.05)
    assert -1 <= uniform.min() < -0.99 and 4.99 < uniform.max() < 5


def test_the_manual_lists_the_operators():
    assert symtracec("--list-onnx-ops").stdout in (ROOT / "docs" / "onnx-operators.md").read_text()


@pytest.mark.slow
def test_the_cases_of_onnx_itself(tmp_path):
    """Each is right or refused as unsupported."""
    from onnx.backend.test.case.node import collect_testcases

    passed, wrong = 0, []
    for case in collect_testcases(None):
        given, expected = case.data_sets[0]
        if "_expanded" in case.name or not all(
            isinstance(each, np.ndarray) for each in (*given, *expected)
        ):
            continue
        (folder := tmp_path / case.name).mkdir()
        path = saved(folder, case.model)
        inputs = dict(zip((each.name for each in case.model.graph.input), given, strict=True))

        def agrees(model, case=case, inputs=inputs, expected=expected):
            return all(
                found.shape == wanted.shape
                and np.allclose(found, wanted, case.rtol, 1e-5, equal_nan=True)
                for found, wanted in zip(model(**inputs).values(), expected, strict=True)
            )

        try:
            counts = agrees(original(path))
        except Exception:  # ONNX Runtime lacks it
            counts = False
        if counts and run_tool("symtracec", path, "--emit=trace").returncode != 3:
            passed += 1
            wrong += [] if agrees(compile_file(path)) else [case.name]
    assert passed > 800 and not wrong
