"""Checking the settings that a user gives, and putting them in the one form that pgmiss reads."""

import math
from collections.abc import Iterable, Mapping
from datetime import timedelta
from os import PathLike, fspath
from typing import Any

import msgspec

from pgmiss.errors import InputError
from pgmiss.settings import VARIABLE
from pgmiss.settings.definition import Setting


def checked(
    given: Mapping[str, object], scope: Mapping[str, Setting], where: str = ""
) -> dict[str, Any]:
    """The settings by their names in SQL, with values that JSON can hold. None is left out.

    Raises InputError, whose message starts with `where`, for one that `scope` lacks or refuses.
    """
    settings = {}
    for name, value in given.items():
        if name not in scope:
            raise InputError(f"{where}there is no setting {name!r}. Use: {', '.join(scope)}.")
        if value is not None:
            settings[scope[name].sql_name] = _converted(scope[name], value, where)
    for name, own in settings.get("variables", {}).items():
        settings["variables"][name] = checked(own, VARIABLE, f"{where}variable {name!r}: ")
    if isinstance(ordinals := given.get("ordinal"), Mapping):
        for name, levels in zip(settings["ordinal"], ordinals.values(), strict=True):
            # Numbers have their order already.
            if any(isinstance(level, str) for level in levels):
                own = settings.setdefault("variables", {}).setdefault(name, {})
                own["levels"] = settings["ordinal"][name]
        settings["ordinal"] = list(settings["ordinal"])
    return settings


def _converted(setting: Setting, value: object, where: str) -> Any:
    form = setting.form
    if form.valid is Any:
        return value
    try:
        valid = msgspec.convert(_plain(value), form.valid, strict=False)
    except msgspec.ValidationError:
        raise InputError(
            f"{where}{setting.name} cannot be {value!r:.60}. Give {form.described}."
        ) from None
    is_typed = form.sql in ("boolean", "integer", "float8") and math.isfinite(valid)
    return valid if is_typed or setting.name == "variables" else _as_text(valid)


def _plain(value: object) -> object:
    """With built-in types only: text in place of a path or a timedelta, and a list of any array."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, timedelta):
        return f"{value.total_seconds():f} seconds"
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, Iterable):
        return [_plain(each) for each in value]
    return str(fspath(value) if isinstance(value, PathLike) else value)


def _as_text(value: object) -> object:
    """With each scalar as text, and booleans as PostgreSQL writes them."""
    if isinstance(value, dict):
        return {key: _as_text(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_as_text(each) for each in value]
    return str(value).lower() if isinstance(value, bool) else str(value)
