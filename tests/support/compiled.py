"""Exports, compiles and loads models, and holds their results against eager PyTorch."""

import copy
import shutil
import subprocess
import zipfile
from collections.abc import Mapping
from pathlib import Path

import torch

import symtrace

BUILD = Path(shutil.which("symtracec")).parents[1]
TOLERANCE = {
    torch.float64: 1e-9,
    torch.float32: 1e-4,
    torch.float16: 4e-3,
    torch.bfloat16: 3e-2,
    torch.complex64: 1e-4,
}


class Wrapped(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def as_module(model):
    return model if isinstance(model, torch.nn.Module) else Wrapped(model)


def run_tool(*command, **options):
    return subprocess.run(
        [str(word) for word in command], capture_output=True, text=True, check=False, **options
    )


def succeed(*command, **options):
    done = run_tool(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def symtracec(*arguments, **options):
    return succeed("symtracec", *arguments, **options)


def refusal(code, *arguments, **options):
    done = run_tool("symtracec", *arguments, **options)
    assert done.returncode == code, done.stderr
    return done.stderr


def export(folder, model, args=(), dynamic=None, kwargs=None, decompose=False):
    """Exports a copy, so that the model's state and the arguments stay as they are."""
    model, args, kwargs = copy.deepcopy((as_module(model), args, kwargs))
    with torch.no_grad():
        program = torch.export.export(model, args, kwargs, dynamic_shapes=dynamic)
    path = folder / "model.pt2"
    torch.export.save(program.run_decompositions() if decompose else program, path)
    return path


def script(folder, model):
    torch.jit.script(copy.deepcopy(model)).save(folder / "model.pt")
    return folder / "model.pt"


def inputs(*signature):
    return [word for port in signature for word in ("--input", port)]


def rezipped(source, target, change=lambda name, data: data, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w", compression) as new:
        for name in old.namelist():
            if (data := change(name, old.read(name))) is not None:
                new.writestr(name, data)
    return target


def compile_file(path, *flags, threads=None):
    library = path.with_suffix(".so")
    symtracec(path, "-o", library, *flags)
    return symtrace.load(library, threads)


def compile_model(folder, model, args=(), dynamic=None, *flags, **options):
    return compile_file(export(folder, model, args, dynamic, **options), *flags)


def compile_trace(folder, text, *flags):
    path = folder / "model.trace"
    path.write_text(text)
    return compile_file(path, *flags)


def assert_same(actual, expected, where="result"):
    """The absolute tolerance follows the typical size of the expected elements."""
    if isinstance(expected, Mapping):
        assert list(actual) == list(expected), where
        for key in expected:
            assert_same(actual[key], expected[key], f"{where}[{key!r}]")
    elif isinstance(expected, tuple | list):
        assert len(actual) == len(expected), where
        for index, item in enumerate(expected):
            assert_same(actual[index], item, f"{where}[{index}]")
    elif isinstance(expected, torch.Tensor):
        relative = TOLERANCE.get(expected.dtype, 0)
        sizes = expected[expected.isfinite()].cdouble().abs()
        typical = max(sizes.median().item(), sizes.mean().item() / 10) if sizes.numel() else 0
        torch.testing.assert_close(
            actual,
            expected,
            rtol=relative,
            atol=relative * (typical + 0.01),
            equal_nan=True,
            msg=lambda text: f"{where}: {text}",
        )
    else:
        assert type(actual) is type(expected), where
        assert actual == expected, where


def relative_error(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    return (
        (actual.double() - expected.double()).norm() / (expected.double().norm() + 1e-30)
    ).item()


def assert_matches_eager(compiled, model, *args, **kwargs):
    """Also compares what the call did to its arguments."""
    theirs = copy.deepcopy((args, kwargs))
    with torch.no_grad():
        expected = model(*theirs[0], **theirs[1])
    assert_same(compiled(*args, **kwargs), expected)
    assert_same((args, kwargs), theirs, "arguments")
