"""Runs clang-tidy on the project's sources, or on those named. Usage: tidy.py BUILD [SOURCE...]

Nearly all its time goes into the standard library's headers. So sources with the same flags are
checked several at once, as one text, and one that passed is skipped for as long as it, its headers,
its flags and the checks stay the same. A batch that fails is halved: only a source that fails on
its own is reported.
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CHECKS = ROOT / ".clang-tidy"
MOST_IN_BATCH = 16
GNU_ONLY_FLAGS = re.compile(
    r" -fno-(gnu-unique|align-\w+|reorder-blocks-and-partition|tree-ch|schedule-insns2)"
    r"| -freorder-blocks-algorithm=\w+"
    r"| -fpch-\w+| -Winvalid-pch| -include \S*cmake_pch\S*"
)
# clang-format starts what a namespace declares in the first column.
DECLARATION = re.compile(
    r"^(?:(?:class|struct|union|enum class|enum|using|concept) (\w+)"
    r"|(?!template|namespace|static_assert|[A-Z_]+\()"
    r"(?:[\w\[][^=({;\n]*?[ *&])?(\w+)(?:[(\[{;]| =))",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Source:
    path: Path
    flags: tuple[str, ...]
    stamp: Path
    names: frozenset[str]
    """Two sources that declare one name are unlikely to compile as one text."""


def read_source(entry: dict[str, str], folder: Path) -> Source:
    words = shlex.split(GNU_ONLY_FLAGS.sub("", entry["command"]))
    output = words.index("-o")
    listing = subprocess.check_output(
        ["ninja", "-C", entry["directory"], "-t", "deps", words[output + 1]], text=True
    )
    digest = hashlib.sha256(entry["command"].encode() + CHECKS.read_bytes())
    for name in [
        entry["file"],
        *(line.strip() for line in listing.splitlines() if line.startswith(" ")),
    ]:
        if (path := Path(entry["directory"], name)).is_relative_to(ROOT):
            digest.update(path.read_bytes())
    path = Path(entry["file"])
    names = frozenset(kind or other for kind, other in DECLARATION.findall(path.read_text()))
    return Source(path, tuple(words[1:output]), folder / digest.hexdigest(), names)


def each_source(entry: dict[str, str]) -> list[dict[str, str]]:
    """The build compiles several sources as one, which only includes them."""
    path = Path(entry["file"])
    if path.parent.name != "Unity":
        return [entry]
    return [entry | {"file": name} for name in re.findall(r'#include "(.*)"', path.read_text())]


def in_batches(sources: list[Source]) -> list[list[Source]]:
    batches: list[list[Source]] = []
    for source in sources:
        for batch in batches:
            if len(batch) < MOST_IN_BATCH and all(
                other.flags == source.flags and not other.names & source.names for other in batch
            ):
                batch.append(source)
                break
        else:
            batches.append([source])
    return sorted(batches, key=len, reverse=True)


def count_failures(batch: list[Source], build: Path) -> int:
    with tempfile.NamedTemporaryFile("w", suffix=batch[0].path.suffix) as joined:
        # Pasted and not included, since some checks look only at the main file.
        joined.writelines(source.path.read_text() for source in batch)
        joined.flush()
        path = joined.name if len(batch) > 1 else str(batch[0].path)
        beside = [f"-iquote{source.path.parent}" for source in batch]
        done = subprocess.run(
            [
                "clang-tidy",
                "--quiet",
                f"--config-file={CHECKS}",
                path,
                "--",
                *batch[0].flags,
                *beside,
            ],
            capture_output=True,
            text=True,
            check=False,
            cwd=build,
        )
    if done.returncode == 0:
        for source in batch:
            source.stamp.touch()
        return 0
    if len(batch) == 1:
        print(done.stdout or done.stderr, flush=True)
        return 1
    middle = len(batch) // 2
    return count_failures(batch[:middle], build) + count_failures(batch[middle:], build)


def main() -> int:
    build = Path(sys.argv[1]).resolve()
    named = {Path(name).resolve() for name in sys.argv[2:]}
    # A kernel is built for several instruction sets; the last is enough.
    entries = {
        path: entry
        for compiled in json.loads((build / "compile_commands.json").read_text())
        for entry in each_source(compiled)
        if (path := Path(entry["file"])).is_relative_to(ROOT)
        and not path.is_relative_to(build)
        and (not named or path in named)
    }
    if unknown := named - entries.keys():
        sys.exit(f"the build does not compile {', '.join(map(str, sorted(unknown)))}")
    folder = build / "tidy"
    folder.mkdir(exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        sources = pool.map(lambda entry: read_source(entry, folder), entries.values())
        batches = in_batches([source for source in sources if not source.stamp.exists()])
        failures = sum(pool.map(lambda batch: count_failures(batch, build), batches))
    print(f"clang-tidy: {failures} of {len(entries)} sources failed")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
