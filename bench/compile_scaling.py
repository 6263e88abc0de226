"""Compiles traces of n and of 10 n inputs, layers, lines of size arithmetic and branches.

The ratio of the processor times should be about ten, or less where fixed costs count.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path


def inputs(count):
    """A concatenation of inputs that each have their own length, and some work on the whole."""
    names = [f"x{index}" for index in range(count)]
    signature = ", ".join(f"{name}: f32[b, n{name}, 8]" for name in names)
    lines = [
        f"total = {' + '.join('n' + name for name in names)}",
        f"joined: f32[b, total, 8] = concat({', '.join(names)}, axis=1)",
        "y: f32[b, total, 8] = tanh(joined)",
    ]
    return signature, lines, "y: f32[b, total, 8]"


def layers(count):
    lines = []
    for index in range(count):
        lines.append(f"p{index}: f32[n, 16] = matmul(x{index}, w)")
        lines.append(f"x{index + 1}: f32[n, 16] = tanh(p{index})")
    return "x0: f32[n, 16], w: f32[16, 16]", lines, f"x{count}: f32[n, 16]"


def nesting(count):
    """Written out, the size doubles in length with each line."""
    lines = [f"k{index + 1} = max(k{index} // m, k{index} % m)" for index in range(count)]
    lines.append(f"y: f32[k{count}] = fill(value=1.0)")
    return "x: f32[k0], z: f32[m]", lines, f"y: f32[k{count}]"


def branches(count):
    lines = []
    for index in range(count):
        lines.append(f"x{index + 1}: f32[n] = branch(condition=k > {index})")
        lines += ["region():", f"t: f32[n] = tanh(x{index})", "yield(t)"]
        lines += ["region():", f"yield(x{index})"]
    return "x0: f32[n], k: int", lines, f"x{count}: f32[n]"


def trace(kind, count):
    signature, lines, result = kind(count)
    head = ["symtrace trace 2", f"prologue({signature}):", "computation:"]
    return "\n".join([*head, *lines, "epilogue:", f"return {result}", ""])


def seconds(kind, count, *flags):
    """Of symtracec and the programs that it runs."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "a.trace")).write_text(trace(kind, count))
        command = ["symtracec", path, "-o", path.with_suffix(".out"), "-q", "--no-cache", *flags]
        _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    for kind, count in [(inputs, 20), (layers, 100), (nesting, 11), (branches, 20)]:
        small, large = (seconds(kind, each, *sys.argv[1:]) for each in (count, 10 * count))
        print(
            f"{count} and {10 * count} {kind.__name__}: {small:.2f} s and {large:.2f} s, "
            f"{large / small:.1f} times",
            flush=True,
        )
