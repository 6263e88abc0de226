"""Exports a tiny random model of every architecture that transformers has for our tasks.

    python -m bench.census                                 # all, at a few seconds each
    python -m bench.census 'generation/.*mamba' --keep     # some, whose files then stay

Each case is a process of its own, forked from one that has only imported the libraries. Outcomes
are kept in --folder, and a case that was right is not run again unless a pattern names it. It fails
if a case is wrong, or ends in a traceback or a crash.
"""

import argparse
import collections
import contextlib
import json
import multiprocessing
import os
import re
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.census.cases import TASKS, run_case

_MOST_SECONDS = 240
_DEFECTS = "wrong", "traceback", "crash"
_PRELOADED = [
    *("bench.census.cases", "sentence_transformers", "torch._export.serde.serialize"),
    *("torch.export._trace", "transformers.pipelines", "symtrace._export.building"),
    *("symtrace._export.generation", "symtrace._export.encoders", "symtrace._export.sentences"),
]


def _outcome(place: Path) -> tuple[str, str]:
    with contextlib.suppress(FileNotFoundError):
        return tuple(json.loads((place / "outcome.json").read_text()))
    return "not run", ""


def _run(case: str, folder: Path, keeps: bool) -> None:
    shutil.rmtree(place := folder / case, ignore_errors=True)
    place.mkdir(parents=True)
    started = time.monotonic()
    process = multiprocessing.get_context("forkserver").Process(target=run_case, args=(case, place))
    process.start()
    process.join(_MOST_SECONDS)
    if _outcome(place)[0] == "not run":
        late = "failed", f"it takes over {_MOST_SECONDS} s"
        outcome = late if process.is_alive() else ("crash", f"exit code {process.exitcode}")
        (place / "outcome.json").write_text(json.dumps(outcome))
    process.kill()
    for part in ("source", "export") * (not keeps):
        shutil.rmtree(place / part, ignore_errors=True)
    kind, reason = _outcome(place)
    shown = " ".join(reason.replace(str(place / "source"), "it").split())
    shown = shown[-300:] if kind == "traceback" else shown[:300]
    print(f"{kind:10}{case:44}{time.monotonic() - started:4.0f} s  {shown}", flush=True)


def _summarize(cases: list[str], folder: Path) -> bool:
    print("\n| task | architectures | that transformers runs | that export | share |")
    print("| --- | --- | --- | --- | --- |")
    kinds = {case: _outcome(folder / case)[0] for case in cases}
    for task in TASKS:
        counts = collections.Counter(
            at for case, at in kinds.items() if case.startswith(f"{task}/")
        )
        if built := counts.total() - counts["not built"] - counts["not run"]:
            share = f"{counts['right'] / built:.0%}"
            print(f"| `{task}` | {counts.total()} | {built} | {counts['right']} | {share} |")
    defects = [f"{kind}: {case}" for case, kind in kinds.items() if kind in _DEFECTS]
    print("\n".join(defects))
    return not defects


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("patterns", nargs="*", help="each must match the end of TASK/MODEL_TYPE")
    parser.add_argument("--folder", type=Path, default=Path("build/census"))
    parser.add_argument("--keep", action="store_true", help="leave the models and their exports")
    parser.add_argument("--rest", action="store_true", help="with patterns too, skip the right")
    options = parser.parse_args()
    cases = [f"{task}/{name}" for task, about in TASKS.items() for name in about.architectures()]
    wanted = [at for at in cases if re.search(f"({'|'.join(options.patterns)})$", at)]
    if options.rest or not options.patterns:
        wanted = [at for at in wanted if _outcome(options.folder / at)[0] != "right"]
    os.environ |= {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
    multiprocessing.set_forkserver_preload(_PRELOADED)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(lambda case: _run(case, options.folder.absolute(), options.keep), wanted))
    return 0 if _summarize(cases, options.folder) else 1


if __name__ == "__main__":
    sys.exit(main())
