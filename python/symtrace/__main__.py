"""The `symtrace` command."""

import argparse
import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from symtrace._errors import Error
from symtrace._pretrained import TASKS
from symtrace._tools import find_tool

EXAMPLES = """examples:
  symtrace export sentence-transformers/all-MiniLM-L6-v2 -o minilm
  symtrace export HuggingFaceTB/SmolLM2-135M -o smol --weights int8
  symtrace run smol "The tallest mountain on Earth is" --max-new-tokens 20
  symtrace serve minilm --port 8000
  symtrace verify model.pt2 model.so --input batch.npz
  cmake -B build -DCMAKE_PREFIX_PATH="$(symtrace prefix)"

exit codes: 0 done; 1 the library and its original disagree, or the system failed;
2 wrong flags, files or inputs; 3 the model has something that is not supported"""


def _export_flags(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Any other flag after MODEL goes to symtracec, such as --weights int8."
    parser.add_argument("name", metavar="MODEL", help="its name on Hugging Face, or its folder")
    parser.add_argument("-o", "--output", required=True, metavar="FOLDER")
    parser.add_argument("--task", help=f"if not the model's own: {', '.join(TASKS)}")
    calibration = parser.add_mutually_exclusive_group()
    calibration.add_argument(
        "--calibrate",
        nargs="+",
        action="extend",
        default=[],
        metavar="FILE",
        help="texts, images or recordings to fit a lossy build to, or folders of them; "
        "the default is inputs that the export makes",
    )
    calibration.add_argument(
        "--no-calibrate",
        dest="calibrate",
        action="store_const",
        const=None,
        help="round each weight alone, which is quicker and loses more",
    )
    parser.add_argument(
        "--adapters", action="store_true", help="let each call of a language model bring a LoRA"
    )
    parser.add_argument(
        "--keep-exports",
        action="store_true",
        help="leave the .pt2 files in the folder, for symtracec and symtrace verify",
    )
    parser.add_argument("-q", "--quiet", action="store_true", help="print only warnings and errors")


def _early_stopping(word: str) -> bool | str:
    return {"true": True, "false": False}.get(word.lower(), word)


def _json_file(path: str) -> Any:
    try:
        return json.loads(Path(path).read_bytes())
    except (OSError, ValueError) as error:
        raise argparse.ArgumentTypeError(f"cannot read '{path}' as JSON: {error}") from error


def _assignment(word: str) -> tuple[str, Any]:
    name, _, value = word.partition("=")
    try:
        return name, json.loads(value)
    except ValueError as error:
        raise argparse.ArgumentTypeError(
            f"got {word!r}, expected JSON after the =, such as false, -2 or '\"text\"'"
        ) from error


def _run_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", help="what symtrace export wrote")
    parser.add_argument(
        "inputs",
        nargs="*",
        help="texts, or files of images or audio; a query or a question comes first. "
        "The default is the lines of standard input",
    )
    valued: list[tuple[str, Callable[[str], Any], str]] = [
        ("--max-new-tokens", int, "the most tokens to generate"),
        ("--temperature", float, "0 is greedy; the default is the model's own"),
        ("--top-k", int, "sample among so many tokens, or print so many labels (5)"),
        ("--top-p", float, "sample among the best tokens that have this much probability"),
        ("--min-p", float, "sample among the tokens with this share of the best's probability"),
        ("--repetition-penalty", float, "1 is none; the default is the model's own"),
        ("--presence-penalty", float, "is taken from the score of a token that was written"),
        ("--frequency-penalty", float, "the same, for each time that it was written"),
        ("--num-beams", int, "1 is no beam search; the default is the model's own"),
        ("--num-return-sequences", int, "how many texts each input gets"),
        ("--length-penalty", float, "a higher one makes beams prefer longer texts"),
        ("--early-stopping", _early_stopping, "for beams: true, false or never"),
        ("--logprobs", int, "print --details with each token's, and those of so many others"),
        ("--timeout", float, "the most seconds for generating"),
        ("--json-schema", _json_file, "a file with the schema that the text must keep to"),
        ("--system", str, "with --chat, the system's message"),
        ("--tools", _json_file, "with --chat, a file with a JSON list of tools"),
        ("--prompt", str, "the text that came before the speech"),
        ("--cache-bytes", int, "the most memory for a decoder's keys and values"),
        ("--seed", int, "makes sampling repeatable"),
        ("--language", str, "the code of the speech's language; the default is to detect it"),
        ("--prompt-name", str, "one of an embedding model's prompts, such as query"),
        ("--hypothesis-template", str, "the sentence in which a label replaces {}"),
        ("--stride", int, "the tokens that two windows of a long text share"),
        ("--max-answer-tokens", int, "the default is 15"),
        ("--adapter", str, "a PEFT LoRA, for a model that was exported to take one"),
        ("--source-language", str, "the language to translate from, such as eng_Latn"),
        ("--target-language", str, "the language to translate to"),
        ("--threshold", float, "the least probability of a detected object (0.5)"),
        ("--batch-size", int, "the most inputs in one call of the library"),
        ("--threads", int, "the default is one for each CPU"),
    ]
    for flag, kind, meaning in valued:
        parser.add_argument(flag, type=kind, help=meaning)
    for flag, name, meaning in [
        ("--stop", "stop", "a string that ends the text"),
        ("--label", "labels", "a class of your own, for a model of entailment or of image-text"),
        ("--image", "images", "with --chat, a file to show with the first message"),
    ]:
        parser.add_argument(flag, dest=name, action="append", help=f"{meaning}; may be repeated")
    for flag, name, shown, meaning in [
        ("--logit-bias", "logit_bias", "TOKEN=BIAS", "is added to the score of a token id"),
        ("--variable", "variables", "NAME=JSON", "with --chat, a variable of the template"),
    ]:
        pairs: dict[str, Any] = {"action": "append", "type": _assignment, "metavar": shown}
        parser.add_argument(flag, dest=name, **pairs, help=f"{meaning}; may be repeated")
    for flag, meaning in [
        ("--chat", "each text is a user's message; those of standard input are one conversation"),
        ("--details", "print JSON with the tokens, their counts and the reason for the end"),
        ("--no-drafts", "guess no tokens ahead; the text is the same"),
        ("--multi-label", "judge each label alone"),
        ("--group", "print entities and not tokens, for a text of any length"),
        ("--translate", "translate speech to English"),
        ("--timestamps", "print JSON with the start and end of each stretch of speech"),
        ("--no-timestamps", "does without the timestamps that a model asks for"),
    ]:
        name, value = flag.removeprefix("--").removeprefix("no-"), not flag.startswith("--no-")
        parser.add_argument(
            flag, dest=name.replace("-", "_"), action="store_const", const=value, help=meaning
        )
    parser.add_argument(
        "--no-check", dest="check", action="store_false", help="skips the check of the weights"
    )
    parser.add_argument("--json", dest="as_json", action="store_true", help="generated text too")


def _serve_flags(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "If SYMTRACE_API_KEY is set, clients must send it as their key."
    parser.add_argument("folder", help="what symtrace export wrote")
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (127.0.0.1)")
    parser.add_argument("--port", type=int, default=8000, help="0 takes a free one (8000)")
    parser.add_argument("--name", help="the model's name in requests; the default is the folder's")
    parser.add_argument(
        "--adapter",
        dest="adapters",
        action="append",
        metavar="NAME=FOLDER",
        help="a LoRA, which requests ask for as the model NAME; may be repeated",
    )
    for flag, meaning in [
        ("--replicas", "how many processes run the model (1)"),
        ("--threads", "of each replica; by default they share out the CPUs"),
        ("--cache-bytes", "the most memory for each replica's keys and values"),
        ("--max-requests", "a replica that has so many answers 429 (128)"),
    ]:
        parser.add_argument(flag, type=int, help=meaning)


def _verify_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("export", help="the .pt2 or .onnx file")
    parser.add_argument("library", help="what symtracec made of it")
    parser.add_argument(
        "--input",
        dest="inputs",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="your own inputs in place of random ones, as symtrace-run takes them; may be repeated",
    )
    parser.add_argument("--entry", help="the entry point; the default is the first")
    parser.add_argument("--count", type=int, default=10, help="random sizes, besides the edges")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--largest", type=int, default=4096, help="no size is tried above this")
    parser.add_argument("--slack", type=float, default=1, help="multiplies the tolerance")
    parser.add_argument(
        "--cosine", type=float, help="the least that passes; for a lossy build the default is 0.99"
    )
    parser.add_argument(
        "--kl",
        type=float,
        help="the most KL divergence that passes; the default is 10 (1 - cosine)",
    )


_COMMANDS = {
    "export": ("compile a Hugging Face, sentence-transformers or timm model", _export_flags),
    "run": ("run a model that was exported so", _run_flags),
    "serve": ("serve such a model at OpenAI's routes, on Ray Serve", _serve_flags),
    "verify": (
        "compare a library with its original, and find the layer that differs",
        _verify_flags,
    ),
    "prefix": ("print the folder for CMAKE_PREFIX_PATH", lambda _: None),
}


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        """A build folder has no metadata of a package, so the tools are asked."""
        asked = subprocess.check_output([find_tool("symtracec"), "--version"], text=True)
        print("symtrace", asked.split()[1])
        parser.exit()


def _parse(words: list[str]) -> tuple[str, dict[str, Any]]:
    parser = argparse.ArgumentParser(
        "symtrace", epilog=EXAMPLES, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, (meaning, add_flags) in _COMMANDS.items():
        # symtracec's flags must not be taken for short forms of export's own.
        add_flags(commands.add_parser(name, help=meaning, allow_abbrev=name != "export"))
    if not words or words[0] not in _COMMANDS:
        parser.parse_args(words)  # it exits, with the usage
    command, own = words[0], commands.choices[words[0]]
    if command != "export":
        return command, vars(own.parse_intermixed_args(words[1:]))
    options, flags = own.parse_known_args(words[1:])
    if flags and words.index(flags[0]) < words.index(options.name):
        own.error(f"name the model before the flags of symtracec, such as {flags[0]}")
    return command, vars(options) | {"flags": flags}


def _act(command: str, options: dict[str, Any]) -> bool:
    if command == "prefix":
        print(find_tool("symtracec").parents[1])
    elif command == "export":
        from symtrace._export.command import export_model

        # Unwinding removes the gigabytes that are half written.
        earlier = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        try:
            export_model(**options)
        finally:
            signal.signal(signal.SIGTERM, earlier)
    elif command == "run":
        from symtrace._pretrained.command import run

        run(**options)
    elif command == "serve":
        from symtrace._serve.command import serve

        serve(**options)
    else:
        from symtrace._verify import verify_library

        return verify_library(**options)
    return True


def main() -> int:
    try:
        succeeded = _act(*_parse(sys.argv[1:]))
        sys.stdout.flush()
        return 0 if succeeded else 1
    except (Error, ModuleNotFoundError) as error:
        print(f"symtrace: {error}", file=sys.stderr)
        return getattr(error, "status", 2)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:  # as under `head`; Python would complain again at its exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE


if __name__ == "__main__":
    sys.exit(main())
