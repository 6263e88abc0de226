"""The tokens from which a decoder starts. Whisper's name the language and the task."""

from typing import Any

from symtrace._errors import InputError


def first_tokens(settings: dict[str, Any], options: dict[str, Any]) -> list[int | None]:
    """Takes its own from `options`. None stands for a language that is yet to be detected.

    As in transformers, a language or a task from anyone sets all of the forced tokens aside.
    """
    first, *last = settings["start"]
    language, task = settings.get("language"), settings.get("task")
    if languages := settings.get("languages"):
        if (code := options.pop("language", None)) is not None:
            if isinstance(code, str):
                code = settings.get("language_names", {}).get(code.lower(), code)
            if not isinstance(code, str) or code not in languages:
                raise InputError(f"language: got {code!r}, expected one of {sorted(languages)}")
            language = code
        if (translates := options.pop("translate", None)) is not None:
            task = "translate" if translates else "transcribe"
        # A folder of version 1 has no forced tokens, and always names the task.
        if language or task or "forced" not in settings:
            return [first, languages.get(language), settings["tasks"][task or "transcribe"], *last]
    return [first, *settings.get("forced", ()), *last]
