"""Runs clang-tidy once on each of the project's sources. Usage: tidy.py BUILD

Parsing the standard library takes most of the time, so a source that passed is skipped for as long
as it, its headers, its flags and the checks stay the same.
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
GNU_ONLY_FLAGS = re.compile(
    r" -fno-(gnu-unique|align-\w+|reorder-blocks-and-partition)"
    r"| -fpch-\w+| -Winvalid-pch| -include \S*cmake_pch\S*"
)


def fingerprint(entry: dict[str, str]) -> str:
    words = shlex.split(entry["command"])
    built = words[words.index("-o") + 1]
    listing = subprocess.check_output(
        ["ninja", "-C", entry["directory"], "-t", "deps", built], text=True
    )
    digest = hashlib.sha256(entry["command"].encode() + (ROOT / ".clang-tidy").read_bytes())
    for name in [
        entry["file"],
        *(line.strip() for line in listing.splitlines() if line.startswith(" ")),
    ]:
        if (path := Path(entry["directory"], name)).is_relative_to(ROOT):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def passes(entry: dict[str, str], folder: Path) -> bool:
    stamp = folder / fingerprint(entry)
    if not stamp.exists():
        command = ["clang-tidy", "--quiet", "-p", str(folder), entry["file"]]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            print(done.stdout or done.stderr, flush=True)
            return False
        stamp.touch()
    return True


def main() -> int:
    build = Path(sys.argv[1]).resolve()
    # A kernel is built for several instruction sets; the last is enough.
    entries = {
        entry["file"]: entry | {"command": GNU_ONLY_FLAGS.sub("", entry["command"])}
        for entry in json.loads((build / "compile_commands.json").read_text())
        if Path(entry["file"]).is_relative_to(ROOT)
        and not Path(entry["file"]).is_relative_to(build)
    }
    folder = build / "tidy"
    folder.mkdir(exist_ok=True)
    (folder / "compile_commands.json").write_text(json.dumps(list(entries.values())))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failures = list(pool.map(lambda entry: passes(entry, folder), entries.values())).count(
            False
        )
    print(f"clang-tidy: {failures} of {len(entries)} sources failed")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
