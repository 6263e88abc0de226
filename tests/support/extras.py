"""Runs commands as a user does who has installed one extra of the package, and nothing else."""

import os
import re
import sys
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

import symtrace
from support.compiled import run_tool

PROJECT = Path(__file__).parents[2] / "pyproject.toml"


def _declared(extra):
    [listed] = re.findall(rf"^{extra} = \[(.*?)\]$", PROJECT.read_text(), re.M | re.S)
    return re.findall(r'"(.*?)"', listed)


def _needed(requirements, extras=()):
    for each in map(Requirement, requirements):
        if each.marker is None or any(each.marker.evaluate({"extra": x}) for x in ("", *extras)):
            yield each


def _distributions(extra):
    found, queue = {}, list(_needed(_declared(extra))) if extra else []
    while queue:
        wanted = queue.pop()
        key = wanted.name, frozenset(wanted.extras)
        if wanted.name == "symtrace":
            queue += [each for name in wanted.extras for each in _needed(_declared(name))]
        elif key not in found:
            found[key] = metadata.distribution(wanted.name)
            queue += _needed(found[key].requires or (), wanted.extras)
    return found.values()


class Installation:
    """`folder` becomes a site-packages of links."""

    def __init__(self, folder, extra):
        for distribution in _distributions(extra):
            for name in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
                if not (folder / name).is_symlink():
                    (folder / name).symlink_to(distribution.locate_file(name))
        (folder / "symtrace").symlink_to(Path(symtrace.__file__).parent)
        self.environment = os.environ | {"PYTHONPATH": str(folder)}

    def python(self, *words, **options):
        return run_tool(sys.executable, "-S", *words, env=self.environment, **options)

    def symtrace(self, *words, **options):
        return self.python("-m", "symtrace", *words, **options)
