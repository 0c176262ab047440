"""Combining the settings of several origins: keywords, a TOML file, and what a data file says."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pgmiss.settings import CODES, FILE, SOURCE, TABLE
from pgmiss.settings.checking import checked
from pgmiss.settings.definition import Setting
from pgmiss.settings.toml import read_toml

# The shorthand, such as `carry`, that gives a variable's setting each of its values.
_SHORTHANDS = {each.means: name for name, each in SOURCE.items() if each.means}
_SHORTHANDS[("type", "integer")] = "continuous"
_NOT_SUMMED = ("level", "total", "carried")


def with_file(given: Mapping[str, object], scope: Mapping[str, Setting]) -> dict[str, Any]:
    """Checked keywords, over those in the TOML file that the keyword `settings` names."""
    stated = checked(given, scope)
    if "settings" not in stated:
        return stated
    saved = from_file(Path(stated.pop("settings")), scope)
    variables = merged(saved.get("variables", {}), stated.get("variables", {}))
    return saved | stated | {"variables": variables}


def from_file(path: Path, scope: Mapping[str, Setting]) -> dict[str, Any]:
    """Those of `scope`. One file suits `load`, `attach` and `set`, so others are passed over."""
    saved = read_toml(path)
    others = {name: each for name, each in (TABLE | FILE).items() if name not in scope}
    known = {name: each for name, each in (others | dict(scope)).items() if name != "settings"}
    if saved.get("format") in FILE["format"].choices and scope is not FILE:
        del saved["format"]
    settings = checked(saved, known, f"{path}: ")
    settings["variable_order"] = list(settings.get("variables", ()))
    return {name: value for name, value in settings.items() if name not in others}


def merged(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Variables' settings. Those `over` win, except that codes and their labels add up."""
    variables = {}
    for name in [*under, *over]:
        low, high = under.get(name, {}), over.get(name, {})
        variables[name] = own = {**low, **high}
        if high.get("type", "ordinal") != "ordinal":
            own.pop("levels", None)
        for key in {*CODES, "value_labels"} & low.keys() & high.keys():
            own[key] = (
                low[key] | high[key] if key not in CODES else [*dict.fromkeys(low[key] + high[key])]
            )
    return variables


def own_settings(stored: Mapping[str, Any], inherited: Mapping[str, Any]) -> dict[str, Any]:
    """A variable's `stored` settings, without what it has `inherited` from its dataset."""
    own = {name: value for name, value in stored.items() if name not in inherited}
    for name in set(CODES) & stored.keys() & inherited.keys():
        if codes := [code for code in stored[name] if code not in inherited[name]]:
            own[name] = codes
    return own


def with_variables(options: Mapping[str, Any], described: Mapping[str, Any]) -> dict[str, Any]:
    """`options`, with each variable's type and measure also in the shorthands, which readers go by.

    What a data file has `described` yields to `variables`, and that to the shorthands.
    """
    variables = merged(merged(described, options.get("variables", {})), _listed_codes(options))
    options = {name: value for name, value in options.items() if name != "codes"}
    result = dict(options)
    for name, own in variables.items():
        if "levels" in own:
            own.setdefault("type", "ordinal")
        variables[name] = own = _not_overruled(name, own, options)
        for key in ("type", "measure"):
            if shorthand := _SHORTHANDS.get((key, own.get(key, ""))):
                result[shorthand] = [*result.get(shorthand, ()), name]
        if "unit" in own and ("measure" in own or _stated(name, options).get("measure")):
            result["units"] = {name: own.pop("unit")} | result.get("units", {})
    return result | {"variables": variables}


def _listed_codes(options: Mapping[str, Any]) -> dict[str, Any]:
    """The shorthand `codes` as variables' settings, since readers need those that are words."""
    return {
        name: {"missing_codes": [code for each in codes.split(",") if (code := each.strip())]}
        for name, codes in options.get("codes", {}).items()
    }


def _stated(name: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """The variable's settings by the shorthands."""
    return {
        each.means[0]: each.means[1]
        for shorthand, each in SOURCE.items()
        if each.means and name in options.get(shorthand, ())
    }


def _not_overruled(name: str, own: dict[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    stated = _stated(name, options)
    overruled = set(stated)
    if "measure" in stated and own.get("type") == "carried":
        overruled.add("type")
    if stated.get("type", "ordinal") != "ordinal":
        overruled.add("levels")
    if own.get("rule") == "sum" and stated.get("measure", stated.get("type")) in _NOT_SUMMED:
        overruled.add("rule")
    if stated.get("type", None if "type" in overruled else own.get("type")) == "carried":
        overruled.add("measure")
    return {key: value for key, value in own.items() if key not in overruled}
