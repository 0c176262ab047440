"""Reading a TOML file of schedules."""

from pathlib import Path
from typing import Any

from pgmiss.errors import InputError
from pgmiss.settings.toml import read_toml

_KEYS = {"dataset": str, "task": str, "cron": str, "timezone": str, "method": str, "options": dict}
_KEYS |= {"predictor": str, "predictor_options": dict}
_REQUIRED = ("dataset", "task", "cron")


def read(path: Path) -> list[dict[str, Any]]:
    document = read_toml(path)
    entries = document.get("schedule")
    if list(document) != ["schedule"] or not isinstance(entries, list):
        raise InputError(f"{path} must hold [[schedule]] tables, and nothing else.")
    for number, entry in enumerate(entries, 1):
        where = f"{path}, schedule {number}"
        if not isinstance(entry, dict) or any(key not in entry for key in _REQUIRED):
            raise InputError(f"{where}: give each of {', '.join(_REQUIRED)}.")
        for key, value in entry.items():
            if key not in _KEYS:
                raise InputError(f"{where}: there is no key {key!r}. Use: {', '.join(_KEYS)}.")
            if not isinstance(value, _KEYS[key]):
                kind = "a table" if _KEYS[key] is dict else "text in quotes"
                raise InputError(f"{where}: give {key} as {kind}.")
    return entries
