"""What each form and option of `generate` adds to the time of a token.

    python bench/generate_options.py FOLDER

The folder is that of a language model. With a small one, the additions stand out from the noise.
"""

import argparse
import time
import warnings

import symtrace

PROMPT = "Here is a long list of rivers, as JSON:"
OPTIONS = {
    "a whole text": {},
    "a stream": {"stream": True},
    "a stream with details": {"stream": True, "details": True},
    "four stop strings": {"stop": ["\n\n\n\n", "The end.", "<|user|>", "Question:"]},
    "logprobs=5": {"logprobs": 5},
    "a JSON schema": {"json_schema": {"type": "string", "minLength": 100_000}},
}


def microseconds(model, count, options):
    start = time.thread_time()
    made = model.generate(PROMPT, count, **options)
    for _ in made if options.get("stream") else ():
        pass
    return (time.thread_time() - start) * 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--tokens", type=int, nargs="+", default=[64, 512])
    parser.add_argument("--rounds", type=int, default=5)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    model = symtrace.pretrained(given.folder, threads=1)
    endless = dict.fromkeys(model.description["generation"]["end_ids"], float("-inf"))
    shared = {"temperature": 0, "num_beams": 1, "drafts": False, "logit_bias": endless}
    print("| microseconds a token |", " | ".join(f"of {count}" for count in given.tokens), "|")
    for name, options in OPTIONS.items():
        options = shared | options
        cells = []
        for count in given.tokens:
            whole = options | {"stream": False, "details": True}
            written = len(model.generate(PROMPT, count, **whole).tokens)
            best = min(microseconds(model, count, options) for _ in range(given.rounds))
            cells.append(f"{best / written:.1f}")
        print(f"| {name} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
