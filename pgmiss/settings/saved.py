"""A dataset's settings as a TOML file, and how those of several origins are combined."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin

from pgmiss.db import catalog
from pgmiss.db.query import Cursor
from pgmiss.errors import InputError
from pgmiss.settings.options import (
    CODES,
    IN_SQL,
    Description,
    FileOptions,
    TableOptions,
    sql_arguments,
)
from pgmiss.settings.toml import read_toml

_TYPE_LISTS = {"categorical": "categorical", "ordinal": "ordinal", "continuous": "continuous"}
_TYPE_LISTS |= {"integer": "continuous", "carried": "carry"}
_MEASURES = ("level", "amount", "total")


def arguments(given: Mapping[str, Any], allowed: type) -> dict[str, Any]:
    """As SQL takes them, over those in the file that `settings` names."""
    stated = sql_arguments(given, allowed)
    if "settings" not in stated:
        return stated
    saved = read(stated.pop("settings"))
    # Saved settings suit a file and a table alike, so each passes over what is for the other.
    saved = sql_arguments({k: v for k, v in saved.items() if k in allowed.__annotations__}, allowed)
    variables = merged(saved.get("variables", {}), stated.get("variables", {}))
    return saved | stated | {"variables": variables}


def read(path: str | PathLike[str]) -> dict[str, Any]:
    saved = read_toml(Path(path))
    known = TableOptions.__annotations__ | FileOptions.__annotations__
    _check(saved, {key: kind for key, kind in known.items() if key != "settings"}, f"{path}")
    for name, facts in saved.get("variables", {}).items():
        if not isinstance(facts, dict):
            raise InputError(f"{path}: give variable {name!r} as a table, under [variables.NAME].")
        _check(facts, Description.__annotations__, f"{path}, variable {name!r}")
    return saved


def _check(table: Mapping[str, Any], annotations: Mapping[str, Any], where: str) -> None:
    for key, value in table.items():
        if key not in annotations:
            raise InputError(
                f"{where}: there is no setting {key!r}. Use: {', '.join(annotations)}."
            )
        if not _fits(value, annotations[key]):
            raise InputError(
                f"{where}: {key} cannot be {value!r:.60}. Give it as pgmiss settings writes it."
            )


def _fits(value: Any, kind: Any) -> bool:
    """Whether a value of TOML suits an option's annotation. A path is given as text."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin is None:
        wanted = (int, float) if kind is float else (kind,) if isinstance(kind, type) else (str,)
        return kind is Any or type(value) in wanted
    if origin is UnionType or "Union" in repr(origin):
        return any(_fits(value, part) for part in parts)
    if isinstance(value, dict):
        return origin is Mapping and all(_fits(each, parts[1]) for each in value.values())
    if isinstance(value, list):
        return (
            len(parts) == 1
            and isinstance(origin, type)
            and all(_fits(each, parts[0]) for each in value)
        )
    return isinstance(value, str) and value in parts


def merged(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Variables' settings. Those `over` win, but that codes and their labels add up."""
    variables = {}
    for name in [*under, *over]:
        low, high = under.get(name, {}), over.get(name, {})
        variables[name] = facts = {**low, **high}
        if high.get("type", "ordinal") != "ordinal":
            facts.pop("levels", None)
        for key in {*CODES, "value_labels"} & low.keys() & high.keys():
            facts[key] = (
                low[key] | high[key] if key not in CODES else [*dict.fromkeys(low[key] + high[key])]
            )
    return variables


def with_variables(options: Mapping[str, Any], described: Mapping[str, Any]) -> dict[str, Any]:
    """With each variable's type and measure also in the lists that loading and attaching go by.
    What a file has `described` yields to `variables`, and that to the other options."""
    variables, result = merged(described, options.get("variables", {})), dict(options)
    typed = {name for option in _TYPE_LISTS.values() for name in options.get(option, ())}
    measured = {name for option in (*_MEASURES, "carry") for name in options.get(option, ())}
    for name, facts in variables.items():
        if "levels" in facts:
            facts.setdefault("type", "ordinal")
        stated = {
            "type": name in typed or (name in measured and facts.get("type") == "carried"),
            "levels": name in typed and name not in options.get("ordinal", ()),
            "measure": name in measured,
            "rule": facts.get("rule") == "sum" and name in measured - {*options.get("amount", ())},
            "skip_if": name in options.get("skip_if", ()),
            "constant": name in options.get("constant", ()),
        }
        variables[name] = facts = {key: each for key, each in facts.items() if not stated.get(key)}
        if facts.get("type") == "carried" or name in options.get("carry", ()):
            facts.pop("measure", None)
        for option in filter(None, (_TYPE_LISTS.get(facts.get("type", "")), facts.get("measure"))):
            result[option] = [*result.get(option, ()), name]
        for key in set(CODES) & facts.keys() & options.keys():
            facts[key] = [*dict.fromkeys(facts[key] + options[key])]
        if "unit" in facts and ("measure" in facts or name in measured):
            result["units"] = {name: facts.pop("unit")} | result.get("units", {})
    return result | {"variables": variables}


def saved(cursor: Cursor, name: str) -> str:
    import tomli_w

    d = catalog.stored_settings(cursor, name)
    keys = {c["type"]: c for c in d["columns"] if c["type"] in ("subject", "time")}
    given = {
        "kind": d["kind"],
        "subject": keys["subject"]["name"],
        "time_column": keys["time"]["name"],
    }
    if not d["loaded"] and d["reading_columns"]:
        roles = {"finish": "end", "zone": "timezone"}
        given |= {
            f"{roles.get(r, r)}_column": c for r, c in d["reading_columns"].items() if r not in keys
        }
    elif d["answer_columns"]:
        given |= dict(zip(("variable_column", "value_column"), d["answer_columns"], strict=True))
    given |= d["file_options"]
    simple = ("direction", "estimate", "step", "timezone", "keep_fresh", "keep_models")
    given |= {setting: d[setting] for setting in simple}
    if d["max_gap"] is not None:
        given["max_gap"] = (
            f"{d['max_gap']!r} days" if keys["time"]["storage"] == "time" else d["max_gap"]
        )
    outcome = d["outcome"] or {}
    given |= {key: outcome.get(key) for key in ("threshold", "horizon", "until", "confirm")}
    given["outcome"] = outcome.get("column")
    given["outcome_table"] = None if d["loaded_outcomes"] else outcome.get("table")
    given["variables"] = {
        c["name"]: {key: c[key] for key in Description.__annotations__ if c[key] is not None}
        for c in d["columns"]
        if c["type"] not in keys
    }
    in_python = {in_sql: option for option, in_sql in IN_SQL.items()}
    return tomli_w.dumps({in_python.get(k, k): v for k, v in given.items() if v is not None})
