"""What drafts gain and cost, through `generate`. Usage: drafts.py [FOLDER]

FOLDER is an export of a chat model; without one SmolLM2 is exported first. A speed is that of the
new tokens: the prompt is in the cache. It is the best of several rounds, with and without drafts
in turn. The run fails if the tokens differ, if drafts give less than 1.5 times the speed on
rewriting, or if they cost over 3% on a text in which no guess can hit.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import symtrace

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROUNDS, NEW_TOKENS = 7, 200
LEAST_GAIN, MOST_COST = 1.5, 0.03

PASSAGE = (
    "The harbour town wakes early. Before the sun is up, the fishing boats have alredy come back, "
    "and their crews are stacking crates of mackerel on the quay. Buyers from the restaurants walk "
    "between the rows, lifting a lid here and there, while the gulls wait on the roof of the "
    "custom house. By seven o'clock the auction is over, and the ice has begun to melt into the "
    "gutters. The bakery on the corner opens it's shutters, the first bus leaves for the station, "
    "and children in yellow coats climb the steep lane to the school. In the afternoon the wind "
    "turns to the west, and the older men sit down outside the chapel to mend there nets."
)
CODE = '''def median(values):
    """The middle value, or the mean of the two in the middle."""
    if not values:
        raise ValueError("the list is empty")
    ordered = sorted(values)
    middle = len(ordered) // 2
    if len(ordered) % 2 == 1:
        return ordered[middle]
    return (ordered[middle - 1] + ordered[middle]) / 2
'''
GREEDY: dict[str, Any] = {"temperature": 0}
SAMPLED: dict[str, Any] = {"temperature": 0.8, "top_p": 0.95, "seed": 1}
REWRITING, NEVER = "rewriting a passage", "no guess can hit"
CASES = {
    REWRITING: (f"Rewrite this passage with its spelling corrected:\n\n{PASSAGE}", GREEDY),
    "editing code": (f"Rename `values` to `numbers` in this function:\n\n{CODE}", GREEDY),
    "a story, sampled": ("Write a story about a lighthouse keeper.", SAMPLED),
    "an explanation": ("Explain how a bicycle's gears work.", GREEDY),
    NEVER: (f"Write more about this town:\n\n{PASSAGE}", GREEDY),
}


def without_repeats(folder: Path, copy: Path) -> Any:
    """Each guess repeats a pair of tokens, and this model may repeat none."""
    copy.mkdir()
    description = json.loads((folder / "symtrace.json").read_text())
    description["generation"]["rules"]["no_repeat_ngram_size"] = 2
    (copy / "symtrace.json").write_text(json.dumps(description))
    for file in folder.iterdir():
        if not (copy / file.name).exists():
            (copy / file.name).symlink_to(file.resolve())
    return symtrace.pretrained(copy)


def measure(model: Any, prompt: str, options: dict[str, Any]) -> tuple[int, float, float]:
    """The number of new tokens, and the tokens a second without drafts and with them."""

    def write(drafts: bool) -> Any:
        return model.generate(prompt, NEW_TOKENS, chat=True, tokens=True, drafts=drafts, **options)

    expected = write(False)
    best = {False: 0.0, True: 0.0}
    for _ in range(ROUNDS):
        for drafts in best:
            start = time.perf_counter()
            tokens = write(drafts)
            best[drafts] = max(best[drafts], len(tokens) / (time.perf_counter() - start))
            if tokens != expected:
                sys.exit(f"the tokens differ with drafts={drafts}, for {prompt!r}")
    return len(expected), best[False], best[True]


def main(scratch: Path) -> None:
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else scratch / "model"
    if len(sys.argv) == 1:
        flags = ["--weights", "int8", "--activations", "int8", "--quiet"]
        subprocess.run(["symtrace", "export", NAME, "-o", str(folder), *flags], check=True)
    usual, strict = symtrace.pretrained(folder), without_repeats(folder, scratch / "strict")
    print("| tokens a second | tokens | drafts=False | drafts | speed-up |")
    print("| --- | --- | --- | --- | --- |")
    gains = {}
    for name, (prompt, options) in CASES.items():
        count, plain, drafted = measure(strict if name == NEVER else usual, prompt, options)
        gains[name] = drafted / plain
        print(f"| {name} | {count} | {plain:.0f} | {drafted:.0f} | {gains[name]:.2f} |", flush=True)
    sys.exit(gains[REWRITING] < LEAST_GAIN or gains[NEVER] < 1 - MOST_COST)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
