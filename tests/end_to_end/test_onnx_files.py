"""ONNX as an input: reading files, their sizes, refusals, and `symtrace verify`."""

import random

import numpy as np
import onnx
import pytest
import safetensors.numpy
from onnx import helper, numpy_helper

import symtrace
from support.compiled import compile_file, refusal, run_tool, symtracec
from support.onnx_models import F32, I32, I64, Graph, assert_alike, check, original, saved


def layers(bias=0.0):
    g = Graph()
    x = g.input("x", "n", 16)
    for depth in range(3):
        x = g.Tanh(g.Gemm(x, g.noise(16, 16), g.noise(16) + bias * (depth == 1)))
    return g, x


def refused(folder, code, model, *flags):
    return refusal(code, saved(folder, model), "--emit=trace", *flags)


def test_inputs_and_outputs_keep_their_names_and_order(tmp_path):
    g = Graph()
    x, y = g.input("input:0", "batch size", -1), g.input("y.1", "batch size", "?", None)
    filled = g.constant([1.0, 2.0])
    g.inputs.append(helper.make_tensor_value_info(filled, F32, [2]))
    model = g.model(g.Neg(y), x, g.Abs(filled), filled)
    model.graph.output[0].CopyFrom(
        helper.make_tensor_value_info(model.graph.output[0].name, F32, [7, 7, 7])
    )
    library = compile_file(path := saved(tmp_path, model))
    sizes = [each["name"] for each in library.manifest["entries"][0]["symbols"]]
    assert sizes == ["batch_size", "input_0_1", "y_1_1", "y_1_2"]
    a, b = g.noise(2, 3), g.noise(2, 4, 5)
    assert list(library(a, b)) == [each.name for each in model.graph.output]
    wanted = dict(zip(library(a, b), [-b, a, *[np.float32([1, 2])] * 2], strict=True))
    assert_alike(library(**{y: b, x: a}), wanted)
    with pytest.raises(symtrace.InputError, match=r"'y\.1', dimension 0: got 1, expected 2"):
        library(a, b[:1])
    flags = "--input", f"{filled}: f32[k]", "--input", "y.1: f32[1, w, w]", "--rename=batch size=b"
    trace = symtracec(path, "--emit=trace", *flags).stdout
    assert all(words in trace for words in ("f32[k]", "f32[1, w, w]", "f32[b, "))


def test_size_arithmetic_stays_symbolic(tmp_path):
    g = Graph()
    x = g.input("x", "n", "m")
    shape = g.Cast(g.Shape(x), to=I32)
    n, m = (g.Cast(g.Slice(shape, [axis], [axis + 1]), to=I64) for axis in (0, 1))
    half = g.Cast(g.Floor(g.Div(g.Cast(m, to=F32), 2.0)), to=I64)
    wanted = g.Concat(g.Neg([1]), n, half, axis=0)
    sizes = g.Where(
        g.Equal(wanted, -1),
        g.ConstantOfShape([3], value=numpy_helper.from_array(np.array([2]))),
        wanted,
    )
    part = g.Expand(g.Slice(x, [0], half, [1]), sizes)
    outputs = [
        g.Reshape(part, g.Unsqueeze(g.ReduceProd(sizes, keepdims=0), [0])),
        g.Div(g.Sub(m, 9), 2),
    ]
    check(tmp_path, g, outputs, [{"n": 1, "m": 2}, {"n": 3, "m": 7}, {"n": 2, "m": 14}])
    assert "item(" not in symtracec(tmp_path / "model.onnx", "--emit=trace").stdout


def test_sizes_that_floats_round_or_that_data_gives(tmp_path):
    g = Graph()
    x = g.input("x", "n")
    given = g.input("given", 2, dtype=I64, make=lambda _, sizes: sizes["given"])
    rounded = g.Cast(g.Mul(g.Cast(g.Shape(x), to=F32), 0.7), to=I64)  # 10 * 0.7 is under 7 in f64
    picked = g.Compress(x, g.Greater(x, 9.0))
    outputs = [g.Slice(x, [0], rounded), g.Reshape(x, given), g.Reshape(picked, g.Shape(picked))]
    shapes = {10: [2, 5], 20: [-1, 4], 30: [3, -1], 7: [0, 1]}
    check(tmp_path, g, outputs, [{"n": n, "given": shape} for n, shape in shapes.items()])


def test_bounds_and_shapes_that_are_inputs(tmp_path):
    g = Graph()
    x = g.input("x", "n", 3)
    names = ["start", "end", "step"]
    start, end, step = (
        g.input(at, 1, dtype=I64, make=lambda _, given, at=at: [given[at]]) for at in names
    )
    shape = g.input("shape", 3, dtype=I64, make=lambda _, given: [2, 1, given["last"]])
    outputs = [g.Slice(x, start, end, [0], step), g.Slice(x, start, end), g.Expand(x, shape)]
    calls = [
        (1, 2**63 - 1, 2, 1),
        (-1, -(2**63), -1, 3),
        (9, 1, -2, 1),
        (-(2**63), -1, 1, 3),
        (2, 4, -1, 1),
    ]
    check(
        tmp_path,
        g,
        outputs,
        [dict(zip([*names, "last"], call, strict=True), n=6) for call in calls],
    )


def test_dynamic_sizes_that_broadcast_are_right_or_refused(tmp_path):
    g = Graph()
    x, y = g.input("x", "n", 4), g.input("y", "m", "k")
    library = check(tmp_path, g, [g.Add(x, y)], [{"n": 3, "m": 3, "k": k} for k in (1, 4)])
    for shape in (1, 4), (3, 2):
        with pytest.raises(symtrace.InputError, match=r"input 'y'.*required by Add in v1_Add_node"):
            library(g.noise(3, 4), g.noise(*shape))


def branching(then, otherwise, use):
    g = Graph()
    x = g.input("x", "n", "m")
    sides = {}
    for name, make in ("then_branch", then), ("else_branch", otherwise):
        side = Graph(outer=g)
        sides[name] = side.graph(make(side, x))
    return g, use(g, g.If(g.Equal(g.Gather(g.Shape(x), 1), 1), **sides))


@pytest.mark.parametrize(
    ("use", "required"),
    [(lambda g, y: g.Neg(y), "m == 1"), (lambda g, y: g.Transpose(y, perm=[1, 0]), "m != 1")],
)
def test_a_rank_that_depends_on_a_size_becomes_a_requirement(tmp_path, use, required):
    g, y = branching(lambda g, x: g.Squeeze(x, [1]), lambda g, x: g.Identity(x), use)
    done = symtracec(saved(tmp_path, g.model(y)), "--emit=trace")
    assert f"require {required}" in done.stdout


@pytest.mark.parametrize(("recorded", "required"), [([], "n == 1"), ([5], "n != 1")])
def test_the_recorded_rank_chooses_what_is_squeezed(tmp_path, recorded, required):
    g = Graph()
    model = g.model(y := g.Squeeze(g.input("x", "n", 1)))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info(y, F32, recorded))
    assert f"require {required}" in symtracec(saved(tmp_path, model), "--emit=trace").stdout


def test_a_branch_that_sizes_decide_leaves_no_trace(tmp_path):
    g, y = branching(lambda g, x: g.Abs(x), lambda g, x: g.Unheard(x), lambda g, y: y)
    assert "Unheard (1 use)" in refused(tmp_path, 3, g.model(y))
    trace = symtracec(tmp_path / "model.onnx", "--emit=trace", "--input=x: f32[n, 1]").stdout
    assert "abs" in trace and "branch(" not in trace


def test_functions(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 18, "own": 1]>
        graph (float[n] x) => (float[n] a, float[n] b, float[n] c) {
            a = own.Twice(x)  b = own.Twice<slope = 0.5>(x)  c = own.Leak:plain(x)
        }
        <domain: "own", opset_import: ["own": 1]>
        Twice<slope: float = 0.25>(x) => (z) {
            y = own.Leak<alpha: float = @slope>(x)  z = own.Leak(y)
        }
        <domain: "own", opset_import: ["": 18]>
        Leak<alpha>(x) => (y) { y = LeakyRelu<alpha: float = @alpha>(x) }
        <domain: "own", overload: "plain", opset_import: ["": 18]>
        Leak(x) => (y) { k = Constant<value_floats = [2.0, 3.0]>()  y = Mul(x, k) }
    """)
    found = compile_file(saved(tmp_path, model))(x := np.float32([-8, 1]))
    wanted = {"a": np.float32([-0.02, 1]), "b": np.float32([-0.04, 1]), "c": x * np.float32([2, 3])}
    assert_alike(found, wanted)
    model.functions[1].node[0].CopyFrom(helper.make_node("Twice", ["x"], ["y"], domain="own"))
    assert "nested over 100 deep" in refused(tmp_path, 2, model)


def test_unsorted_and_dead_nodes_and_every_form_of_constant(tmp_path):
    g, y = layers()
    g.Unheard(y)
    lists = [(F32, [1.5, 2]), (onnx.TensorProto.FLOAT16, [3, 4]), (onnx.TensorProto.INT8, [-5, 6])]
    listed = [g.Constant(value=helper.make_tensor("", kind, [2], each)) for kind, each in lists]
    model = g.model(y, listed, g.Neg("sparse"))
    parts = (
        numpy_helper.from_array(np.float32([7]), "sparse"),
        numpy_helper.from_array(np.array([[1, 0]])),
    )
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 2]))
    model.graph.node.reverse()
    first, *rest = compile_file(saved(tmp_path, model))(x := g.noise(3, 16)).values()
    assert [each.tolist() for each in rest] == [[1.5, 2], [3, 4], [-5, 6], [[0, 0], [-7, 0]]]
    assert_alike({y: first}, original(saved(tmp_path, layers()[0].model(y)))(x=x))


def with_external_data(folder):
    folder.mkdir()
    g, y = layers()
    path = folder / "model.onnx"
    onnx.save(g.model(y), path, save_as_external_data=True, location="data.bin", size_threshold=0)
    return path


def test_external_data(tmp_path):
    path = with_external_data(tmp_path / "blobs")
    (links := tmp_path / "snapshot").mkdir()
    for name in "model.onnx", "data.bin":
        (links / name).symlink_to(path.with_name(name))
    x = Graph().noise(2, 16)
    library = compile_file(links / "model.onnx", "--depfile", tmp_path / "model.d")
    assert_alike(library(x), original(path)(x=x))
    assert "snapshot/data.bin" in (tmp_path / "model.d").read_text()
    data = path.with_name("data.bin").read_bytes()
    refusal(2, path, "-o", path.with_name("data.bin"))
    assert path.with_name("data.bin").read_bytes() == data
    symtracec(path, "--emit=trace", "-o", trace := tmp_path / "again.trace")
    assert_alike(compile_file(trace)(x), library(x))


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("location", "../other.bin", "outside the model's folder"),
        ("location", "{folder}/other.bin", "outside the model's folder"),
        ("location", "link.bin", "outside the model's folder"),
        ("location", "gone.bin", "'gone.bin' beside the model, which is missing"),
        ("offset", str(2**63 - 1), "past the end of 'data.bin'"),
        ("offset", "-4", "no offset or length"),
        ("length", "8", "it has 8 bytes, and its shape needs 1024"),
    ],
)
def test_bad_external_data(tmp_path, key, value, message):
    path = with_external_data(tmp_path / "own")
    (tmp_path / "other.bin").write_bytes(bytes(4096))
    path.with_name("link.bin").symlink_to(tmp_path / "other.bin")
    model = onnx.load(path, load_external_data=False)
    entries = model.graph.initializer[0].external_data
    next(each for each in entries if each.key == key).value = value.format(folder=tmp_path)
    path.write_bytes(model.SerializeToString())
    assert message in refusal(2, path, "--emit=trace")


def test_all_that_is_unsupported_is_listed_at_once(tmp_path):
    g = Graph()
    x = g.input("x", 1, 1, 4)
    outputs = [
        g.Second(g.Relu(g.First(x))),
        g.Relu(x, slope=2),
        g.Resize(x, None, [1.0, 1, 2], mode="area"),
        g.Cast(x, to=onnx.TensorProto.STRING),
        g.ms_Gelu(x, x),
    ]
    printed = refused(tmp_path, 3, g.model(*outputs))
    for words in (
        "6 operators that are not supported",
        "First (1 use)\n    in v1_First_node",
        "Second (1 use)",
        "Relu (1 use): its attribute 'slope' is not supported",
        "mode='area'",
        "tensors of string",
        "com.microsoft.Gelu (1 use): its input 1 is not supported",
    ):
        assert words in printed, printed


def test_what_a_signature_cannot_have(tmp_path):
    g, y = layers()
    for version in 6, 999:
        g.version = version
        assert f"operator set {version}, and 7 to" in refused(tmp_path, 3, g.model(y))
    g.version = 21
    model = g.model(y)
    assert "no input 'z'; its inputs are x" in refused(tmp_path, 2, model, "--input=z: f32[n]")
    model.graph.input[0].type.tensor_type.ClearField("shape")
    assert 'as in --input "x: f32[' in refused(tmp_path, 3, model)
    assert (
        "f32[n, 16]"
        in symtracec(tmp_path / "model.onnx", "--emit=trace", "--input=x: f32[n, 16]").stdout
    )
    model.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.UINT64
    assert "input 'x': tensors of uint64" in refused(tmp_path, 3, model)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda graph: graph.node[0].input.__setitem__(0, "gone"),
            "nothing gives the tensor 'gone'",
        ),
        (lambda graph: graph.node[0].input.__setitem__(0, graph.node[1].output[0]), "a cycle"),
        (lambda graph: graph.node.append(graph.node[0]), "two nodes give"),
        (lambda graph: graph.initializer[0].dims.append(2**62), "its shape is negative, or past"),
        (
            lambda graph: graph.initializer[0].dims.__setitem__(slice(None), [8, 32]),
            "Gemm in v3_Gemm_node",
        ),
    ],
)
def test_an_invalid_graph(tmp_path, spoil, message):
    g, y = layers()
    spoil((model := g.model(y)).graph)
    assert message in refused(tmp_path, 2, model)


def test_a_damaged_file_is_never_a_crash(tmp_path):
    g, y = branching(
        lambda g, x: g.Softmax(x, axis=0),
        lambda g, x: g.Tile(x, [1, 2]),
        lambda g, y: g.Pad(y, [0, 1, 2, 0]),
    )
    data, generator = g.model(y).SerializeToString(), random.Random(0)
    path = tmp_path / "model.onnx"
    for length in range(3, len(data) // 2, 37):
        path.write_bytes(data[:length])
        assert "not a valid ONNX model" in refusal(2, path, "--emit=trace")
    for _ in range(150):
        changed = bytearray(data)
        changed[generator.randrange(len(data))] = generator.randrange(256)
        path.write_bytes(changed)
        done = run_tool("symtracec", path, "--emit=source", errors="replace")
        assert done.returncode in (0, 2, 3), done.stderr


def test_weights_can_lie_in_a_file_but_not_be_replaced(tmp_path):
    g, y = layers()
    check(tmp_path, g, [y], [{"n": 2}], "--weights-file")
    safetensors.numpy.save_file({"v1": g.noise(16, 16)}, new := tmp_path / "new.safetensors")
    flags = "--load-weights", new, "-o", tmp_path / "new.weights"
    assert "compiled from ONNX" in refusal(3, tmp_path / "model.so.weights", *flags)


def test_keep_float_takes_parts_of_the_names_of_nodes(tmp_path):
    g = Graph()
    y = g.MatMul(g.MatMul(g.input("x", "n", 256), g.noise(256, 256)), g.noise(256, 256))
    g.nodes[0].name = "/encoder/layer.0/MatMul"
    flags = "--emit=plan", "--weights=int8", "--keep-float=encoder.layer.0"
    plan = symtracec(saved(tmp_path, g.model(y)), *flags).stdout
    assert (plan.count("= gemm.f32("), plan.count("= gemm.i8")) == (1, 1)


def test_names_stay_text(tmp_path):
    name = '*/ "\\\n#error x\\'
    g = Graph()
    node = helper.make_node(
        "Mul", [g.input(name, name), g.constant([1.0, 2.0])], [name + "2"], name
    )
    g.nodes.append(node)
    found = compile_file(saved(tmp_path, g.model(name + "2")))(**{name: np.float32([3, 4])})
    assert found[name + "2"].tolist() == [3, 8]


def test_verify_names_the_first_node_that_diverges(tmp_path):
    g, y = layers()
    compile_file(path := saved(tmp_path, g.model(y)))
    command = "symtrace", "verify", path, path.with_suffix(".so"), "--count=2"
    done = run_tool(*command)
    assert done.returncode == 0 and "n=1\n" in done.stdout, done.stdout + done.stderr
    saved(tmp_path, layers(bias=0.05)[0].model(y))
    np.save(tmp_path / "x.npy", g.noise(5, 16))
    done = run_tool(*command, "--input", tmp_path / "x.npy")
    assert done.returncode == 1
    assert "the first layer that diverges is v7_Gemm_node (Gemm)" in done.stdout, done.stdout
