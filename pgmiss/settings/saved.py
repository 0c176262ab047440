"""A dataset's stored settings, as the TOML that `--settings` reads."""

from collections.abc import Mapping
from typing import Any

import tomli_w

from pgmiss.settings import DATASET, FILE, VARIABLE
from pgmiss.settings.merging import own_settings

# The catalog's words for two of the columns of readings.
_ROLES = {"finish": "end", "zone": "timezone"}


def as_toml(stored: Mapping[str, Any]) -> str:
    """`stored` is what `catalog.stored_settings` gives."""
    keys = {c["type"]: c for c in stored["columns"] if c["type"] in ("subject", "time")}
    given = {"kind": stored["kind"], "subject": keys["subject"]["name"]}
    given |= {"time_column": keys["time"]["name"]} | _columns(stored) | stored["file_options"]
    given |= {name: stored.get(name) for name in DATASET} | stored["shared"]
    given["max_gap"] = _max_gap(stored, dated=keys["time"]["storage"] == "time")
    given |= _outcome(stored)
    given["variables"] = {
        c["name"]: own_settings({n: c[n] for n in VARIABLE if c[n] is not None}, c["inherited"])
        for c in stored["columns"]
        if c["type"] not in keys
    }
    names = {each.sql_name: name for name, each in FILE.items()}
    return tomli_w.dumps(
        {names[k]: v for k, v in given.items() if k in names and v not in (None, [])}
    )


def _columns(stored: Mapping[str, Any]) -> dict[str, str]:
    """Which column is which, in long rows. A loaded table's own names are not the file's."""
    if stored["reading_columns"] and not stored["loaded"]:
        roles = stored["reading_columns"].items()
        return {f"{_ROLES.get(r, r)}_column": name for r, name in roles if r != "subject"}
    names = stored["answer_columns"] or ()
    return dict(zip(("variable_column", "value_column"), names, strict=False))


def _max_gap(stored: Mapping[str, Any], dated: bool) -> str | float | None:
    """None while it follows the step."""
    length: float | None = stored["max_gap"]
    if not stored["max_gap_stated"]:
        return None
    if length is None:
        return "none"
    if not dated:
        return length
    # PostgreSQL keeps microseconds, so these give the same number of days back.
    seconds = f"{length * 86400:f}".rstrip("0").rstrip(".")
    return f"{length:.0f} days" if length.is_integer() else f"{seconds} seconds"


def _outcome(stored: Mapping[str, Any]) -> dict[str, Any]:
    outcome = stored["outcome"] or {}
    given = {name: outcome[name] for name in DATASET if name in outcome}
    given["outcome"] = outcome.get("column")
    given["outcome_table"] = None if stored["loaded_outcomes"] else outcome.get("table")
    if (outcome.get("type"), outcome.get("storage")) == ("categorical", "number"):
        given["categorical"] = [outcome["column"]]
    return given
