"""Builds the C program that calls symtrace/tasks/generation.h."""

from pathlib import Path

from support.compiled import BUILD, succeed

ROOT = Path(__file__).parents[2]


def built(place):
    program, source = place / "caller", ROOT / "tests" / "end_to_end" / "generation_caller.c"
    flags = ["-std=c99", "-Wall", "-Werror", "-pedantic", f"-I{ROOT}/runtime/include"]
    libraries = [f"-L{BUILD}/lib", f"-Wl,-rpath,{BUILD}/lib", "-lsymtrace_tasks", "-lsymtrace"]
    succeed("cc", *flags, source, "-o", program, *libraries)
    return program
