"""What a server is told at its start."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from symtrace._errors import Error, InputError
from symtrace._pretrained import pretrained, read_description
from symtrace._pretrained.base import Pretrained, check_count

KEY_VARIABLE = "SYMTRACE_API_KEY"
MOST_REQUESTS = 128
_TASKS = ("embedding", "reranking", "generation", "image-chat", "encoder-decoder", "ctc")


class Settings(NamedTuple):
    folder: Path
    name: str
    replicas: int = 1
    threads: int | None = None
    cache_bytes: int | None = None
    max_requests: int = MOST_REQUESTS
    key_digest: bytes | None = None
    """Ray stores and shows a deployment's arguments, so it never gets the key itself."""
    adapters: tuple[tuple[str, str], ...] = ()
    """The folder of each LoRA, by the name of the model that it makes."""

    def load(self) -> Pretrained:
        check_folder(self.folder)
        model = pretrained(self.folder, self.threads, cache_bytes=self.cache_bytes)
        for _, adapter in self.adapters:  # one that does not fit is refused now
            if "adapters" not in model.description:
                raise Error(f"'{self.folder}' takes no adapter; export it with --adapters")
            model.generate([], adapter=adapter)
        return model


def digest_of(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()


def settings_of(
    folder: str | os.PathLike[str], name: str | None = None, adapters: Any = None, **counts: Any
) -> Settings:
    """It does not look into the folder, which may be on another machine."""
    counts = {option: count for option, count in counts.items() if count is not None}
    for option, count in counts.items():
        if option not in (known := ("replicas", "threads", "cache_bytes", "max_requests")):
            raise InputError(f"got {option!r}, expected folder, name, adapters, {', '.join(known)}")
        check_count(option, count)
    path = Path(os.path.abspath(os.path.expanduser(folder)))
    name = path.name if name is None else str(name)
    if not (name and name.isprintable()):
        raise InputError(f"name: got {name!r}, expected a name for the model")
    return Settings(
        path, name, key_digest=_key_digest(), adapters=_named(adapters or {}, name), **counts
    )


def _named(adapters: Any, base: str) -> tuple[tuple[str, str], ...]:
    """From a mapping, or from words like NAME=FOLDER."""
    if not isinstance(adapters, Mapping):
        words = [adapters] if isinstance(adapters, str) else adapters
        pairs = [str(word).partition("=")[::2] for word in words]
    else:
        pairs = [(str(name), str(folder)) for name, folder in adapters.items()]
    names = [base, *(name for name, _ in pairs)]
    for name, folder in pairs:
        if not (name and name.isprintable() and folder) or names.count(name) > 1:
            raise InputError(
                f"adapter: got the name {name!r} and the folder {folder!r}, "
                "expected NAME=FOLDER, with a name of its own"
            )
    return tuple((name, os.path.abspath(os.path.expanduser(folder))) for name, folder in pairs)


def _key_digest() -> bytes | None:
    if (key := os.environ.get(KEY_VARIABLE)) is None:
        return None
    if not key.strip():  # as when the file that should have held it is missing
        raise Error(f"{KEY_VARIABLE} is empty; give it a key, or unset it to ask for none")
    return digest_of(os.fsencode(key).strip())


def check_folder(folder: Path) -> None:
    description = read_description(folder)
    if (task := description["task"]) not in _TASKS or (
        "image" in description and task != "image-chat"
    ):
        what = "reads images" if task in _TASKS else f"is for {task}"
        raise Error(
            f"'{folder}' {what}, which has no route; "
            "the routes embed texts, rerank, generate text and transcribe"
        )
