"""Times `symtrace-run FOLDER` beside `symtrace run`, from the start of the process to its end.

Usage: python -m bench.commands FOLDER...
"""

import random
import subprocess
import sys
import time

import symtrace

COMMANDS = {"symtrace-run": ["symtrace-run"], "symtrace run": ["symtrace", "run"]}
PROSE = "the ferry left an hour before a storm, and Zoë played 東京's old radio all winter"
REPEATS = 3


def seconds_of(command: list[str], lines: bytes) -> float:
    start = time.perf_counter()
    subprocess.run(command, input=lines, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def main() -> None:
    print("| task | lines |", " | ".join(f"{name}, ms" for name in COMMANDS), "|")
    print("| --- " * (2 + len(COMMANDS)) + "|")
    draw = random.Random(0)
    for folder in sys.argv[1:]:
        model = symtrace.pretrained(folder)
        more = {"rank": ["When did the ferry leave?"], "generate": ["--max-new-tokens=32"]}
        words = [folder, *more.get(model.methods[0], [])]
        for count in (1, 16 if "generate" in model.methods else 1000):
            lines = "\n".join(
                " ".join(draw.choices(PROSE.split(), k=12)) for _ in range(count)
            ).encode()
            times = [
                min(seconds_of([*command, *words], lines) for _ in range(REPEATS))
                for command in COMMANDS.values()
            ]
            print(f"| {model.task} | {count} |", " | ".join(f"{t * 1e3:.0f}" for t in times), "|")


if __name__ == "__main__":
    main()
