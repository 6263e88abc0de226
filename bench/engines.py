"""How each engine prepares a model and runs it. Each is given its own kind of array."""

import os
import subprocess
import time
from pathlib import Path

THREADS = 2
FOLDER = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "symtrace", "bench")


def build_model(name):
    import torch

    from bench.cases import CASES

    torch.manual_seed(0)
    return CASES[name].build()


def prepare_peers(name):
    """Exports the model, converts it, and stores eager's results. The files are kept."""
    import torch

    from bench.cases import CASES

    if (FOLDER / f"{name}.calls").exists():
        return
    FOLDER.mkdir(parents=True, exist_ok=True)
    case, model = CASES[name], build_model(name)
    program = case.export(model)
    torch.export.save(program, FOLDER / f"{name}.pt2")
    with torch.no_grad():
        torch.onnx.export(program, (), FOLDER / f"{name}.onnx", dynamo=True, verbose=False)
        torch._inductor.aoti_compile_and_package(
            case.export(model),
            package_path=str(FOLDER / f"{name}.aoti.pt2"),
            inductor_configs={"freezing": True, "cpp.threads": THREADS},
        )
        inputs = {size: case.inputs(*size) for size in case.sizes}
        torch.save({size: (x, model(*x)) for size, x in inputs.items()}, FOLDER / f"{name}.calls")


def compile_model(name, *flags, library=None):
    """Gives the seconds that symtracec took, and the most memory that it or g++ held, in MB."""
    start = time.perf_counter()
    output = FOLDER / f"{library or name}.so"
    child = subprocess.Popen(
        ["symtracec", FOLDER / f"{name}.pt2", "-o", output, "-q", "--no-cache", *flags]
    )
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def load_eager(name):
    return build_model(name)


def load_inductor(name):
    import torch

    return torch._inductor.aoti_load_package(str(FOLDER / f"{name}.aoti.pt2"))


def load_onnx_runtime(name):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(FOLDER / f"{name}.onnx", options)
    names = [port.name for port in session.get_inputs()]
    return lambda *inputs: session.run(None, dict(zip(names, inputs, strict=True)))


def load_openvino(name):
    import openvino

    settings = {
        "INFERENCE_NUM_THREADS": THREADS,
        "INFERENCE_PRECISION_HINT": "f32",
        "KV_CACHE_PRECISION": "f32",
        "PERFORMANCE_HINT": "LATENCY",
    }
    model = openvino.Core().compile_model(FOLDER / f"{name}.onnx", "CPU", settings)
    request = model.create_infer_request()
    return lambda *inputs: request.infer(inputs, share_inputs=True, share_outputs=True).to_tuple()


def load_symtrace(name):
    import symtrace

    return symtrace.load(FOLDER / f"{name}.so", THREADS)


ENGINES = {
    "eager": load_eager,
    "AOTInductor": load_inductor,
    "ONNX Runtime": load_onnx_runtime,
    "OpenVINO": load_openvino,
    "symtrace": load_symtrace,
}
TAKES_NUMPY = {"ONNX Runtime", "OpenVINO", "symtrace"}
