"""Units of measurement, as clinicians write them.

Pint does the arithmetic, but reads symbols as a physicist would: rpm in radians, gr in grains, and
mmol/mol as a plain number. So a unit is converted only if each of its symbols is listed here.
"""

import re
import unicodedata
from collections import Counter
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from pgmiss.core.panel import Floats
from pgmiss.errors import InputError

_POWERS = {"3": "thousand", "6": "million", "9": "billion", "12": "trillion"}
_DEFINITIONS = (
    # Each is a dimension of its own, so that IU never convert to grams, nor mEq to mmol.
    "international_unit = [biological_activity] = IU",
    "equivalent = [equivalent] = Eq",
    *(f"{name} = 1e{power}" for power, name in _POWERS.items()),
)
# Pint's names for the units that convert. No prefix is above kilo, since M is as often a mistyped
# milli, and seconds have few, since hs and ds are as often hours and days.
_PREFIXES = ("", "kilo", "deci", "centi", "milli", "micro", "nano", "pico", "femto")
_METRIC = """gram liter meter mole molar equivalent international_unit enzyme_unit katal joule watt
    newton pascal bar meter_Hg meter_H2O hertz volt ampere ohm siemens gray sievert becquerel curie
    lux"""
_OTHERS = """pound ounce stone inch foot yard mile microsecond millisecond second minute hour day
    week month year mile_per_hour kilometer_per_hour hectopascal inch_Hg torr standard_atmosphere
    force_pound force_kilogram pound_force_per_square_inch cubic_centimeter kilocalorie degree
    radian percent permille degree_Celsius degree_Fahrenheit kelvin delta_degree_Celsius
    delta_degree_Fahrenheit count thousand million billion trillion"""
_CONVERTIBLE = {prefix + name for prefix in _PREFIXES for name in _METRIC.split()}
_CONVERTIBLE |= set(_OTHERS.split())
# Symbols that Pint reads differently, or not at all.
_SYMBOLS = {"C": "degC", "F": "degF", "Cel": "degC", "Cal": "kcal", "Calorie": "kcal"}
_SYMBOLS |= {"%": "percent", "‰": "permille", "°": "degree"}
_SYMBOLS |= {"u": "U", "y": "year", "mo": "month", "wk": "week"}
# These mean the same in any letter case. Not G, MM, MU or MIU, which may be giga, molar or mega.
_ANY_CASE = """kg mg ug ng pg lb lbs oz L dL mL uL fL cm km mol mmol umol nmol pmol mEq IU uIU
    mmHg kPa cmH2O kcal kJ min hr sec day""".split()  # noqa: SIM905
_SPELLINGS = {symbol.lower(): symbol for symbol in _ANY_CASE}
_SPELLINGS |= {"mcg": "ug", "gm": "g", "unit": "U", "units": "U", "hrs": "hr", "mins": "min"}
# On a food label or a fitness tracker, this is what "calories" means.
_SPELLINGS |= {"calories": "kcal"}
# What each abbreviated rate may be counting.
_RATES = {"bpm": {"beat", "breath"}, "rpm": {"breath", "revolution"}}
_COUNTED = r"(beat|breath|step|cell|revolution)s?"
# Units that Pint would convert to plain numbers or to temperatures, but that must stay apart.
_KINDS = {"percent": "percent", "permille": "percent", "degree": "angle", "radian": "angle"}
_KINDS |= dict.fromkeys(("delta_degree_Celsius", "delta_degree_Fahrenheit"), "difference")

_TERM = re.compile(
    r"[ *.·()]*(?:x?10[*^](?P<tens>\d\d?)|(?P<number>(?!0(?!\.\d*[1-9]))\d{1,7}(?:\.\d{1,3})?)"
    r"|(?P<symbol>\{[^{}]*\}|[%‰°]|[^\W\d]+?H2O|[^\W\d]+)(?:(?:\^|\*\*)?(?P<power>-?[1-9])(?!\d))?)"
    r"[ .)]*"
)
# Pint evaluates arithmetic, so anything but a plain unit is kept from it.
_PLAIN = re.compile(r"(?:[^\W\d]|[%°/*. ()]|\^?-?(?<![\d*])\d(?![\d^*])){1,40}")
_REMEDY = "Convert those rows first, or make them another variable."
_HINTS = {
    "mmol/mol": "For HbA1c, % is 0.09148 * mmol/mol + 2.152.",
    "cal": "If cal means food calories, write kcal.",
}

_UCUM = {
    "mm[Hg]": "mmHg",
    "[lb_av]": "lb",
    "[oz_av]": "oz",
    "[in_i]": "in",
    "[ft_i]": "ft",
    "[mi_i]": "mi",
    "[degF]": "degF",
    "Cel": "degC",
    "[iU]": "IU",
    "[IU]": "IU",
    "meq": "mEq",
    "/m2": "/m^2",
    **{f"10*{power}": name for power, name in _POWERS.items()},
}


@lru_cache(1024)
def from_ucum(code: str) -> str:
    """A UCUM code in plain spelling. An annotation such as {packs} stays, as what is counted."""
    code = re.sub(rf"(?i)^(\{{({_COUNTED}|count|#)\}}|1)(?=/|$)|^(?=/)", "count", code)
    for ucum, spelled in _UCUM.items():
        code = code.replace(ucum, spelled)
    return {"mo": "month", "wk": "week"}.get(code, code)


@cache
def _registry() -> Any:
    import pint

    registry: Any = pint.UnitRegistry(on_redefinition="ignore")
    for definition in _DEFINITIONS:
        registry.define(definition)
    return registry


class _Unit(NamedTuple):
    """A unit whose meaning in health data is certain."""

    pint_unit: Any
    scale: float  # such as the 1/24 of g/24h
    kinds: set[tuple[str, int]]  # what the dimension hides, such as moles in mmol/mol
    counted: set[str]  # what it may count, such as beats; empty if it does not say

    def converts_to(self, other: "_Unit") -> bool:
        return bool(
            self.pint_unit.dimensionality == other.pint_unit.dimensionality
            and self.kinds == other.kinds
            and (self.counted & other.counted or not (self.counted and other.counted))
        )


def _terms(unit: str) -> list[tuple[str | float, int]] | None:
    """Each symbol or number, with its power. All that follows a slash divides, as in mL/min·kg."""
    unit = re.sub("[⁻⁰¹²³⁴-⁹]+", r"^\g<0>", unit.replace("º", "°"))
    unit = unicodedata.normalize("NFKC", unit).replace("\u03bc", "u").replace("\u2212", "-")
    unit = re.sub(r"(?i)(?:°|\bdeg(?:rees?)?) ?([CF])\b", lambda t: f"deg{t[1].upper()}", unit)
    unit = re.sub(r"\b([cm]m) (Hg|H2O)\b", r"\1\2", unit).replace(" per ", "/")
    if len(unit) > 40 or re.search(r"\([^)]*/", unit):
        return None
    terms: list[tuple[str | float, int]] = []
    for place, part in enumerate(unit.split("/")):
        at, sign = 0, -1 if place else 1
        while at < len(part):
            if not (term := _TERM.match(part, at)):
                return None
            number = term["number"] or f"1e{term['tens']}"
            terms.append((term["symbol"] or float(number), sign * int(term["power"] or 1)))
            at = term.end()
    return terms if any(isinstance(symbol, str) for symbol, _ in terms) else None


def _pint_name(symbol: str) -> str | None:
    """None if it is unknown, or could mean something else in health data."""
    symbol = _SYMBOLS.get(symbol) or _SPELLINGS.get(symbol.lower(), symbol)
    names = [prefix + name for prefix, name, _ in _registry().parse_unit_name(symbol)]
    return str(names[0]) if names and names[0] in _CONVERTIBLE else None


@cache
def _interpret(unit: str) -> _Unit | None:
    """None if the unit is unknown or ambiguous, and so must not be converted."""
    if (terms := _terms(unit)) is None:
        return None
    scale, powers, counted = 1.0, Counter[str](), set[str]()
    numerator, denominator = set[str](), set[str]()  # their dimensions
    for symbol, power in terms:
        if isinstance(symbol, float):
            scale *= symbol**power
        elif re.match(r"(?i)\{(log|ln)", symbol):
            return None  # A logarithm of a count does not scale with its volume.
        elif symbol.lower() in _RATES:
            counted |= _RATES[symbol.lower()]
            powers["minute"] -= power
        elif symbol.startswith("{") or re.fullmatch(_COUNTED, symbol.lower()):
            if power != 1 or counted or powers:
                return None  # In mg/{tablet}, tablets are not what is counted.
            counted.add(symbol.strip("{}").lower().removesuffix("s"))
        elif name := _pint_name(symbol):
            powers[name] += power
            dimension = (_registry().Unit(name) ** abs(power)).dimensionality
            (numerator if power > 0 else denominator).add(str(dimension))
        else:
            return None
    pint_unit = _registry().Unit(_registry().UnitsContainer({n: p for n, p in powers.items() if p}))
    return _Unit(pint_unit, scale, _kinds(powers, numerator & denominator), counted)


def _kinds(powers: Counter[str], cancelled: set[str]) -> set[tuple[str, int]]:
    """A percentage may be of moles, mass or anything else, so a ratio such as mmol/mol does not
    convert to one. The exception is a ratio of volumes, such as a haematocrit in L/L."""
    kinds = {(_KINDS[name], power) for name, power in powers.items() if name in _KINDS}
    ratios = cancelled - {"dimensionless"}
    return kinds | {("percent" if r == "[length] ** 3" else r, 1) for r in ratios}


@cache
def parse(unit: str) -> None:
    """Raises InputError if it is not a unit. An ambiguous unit passes, but is never converted."""
    if not (_interpret(unit) or (_PLAIN.fullmatch(unit) and _pint_knows(unit))):
        examples = "kg, lb, mmHg, degC, mg/dL, bpm or %"
        raise InputError(f"{unit!r} is not a known unit. Write it as in {examples}.")


def _pint_knows(unit: str) -> bool:
    parse_units = _registry().parse_units
    try:
        return parse_units(unit) is not None
    except Exception:  # Pint's parser raises a dozen unrelated types, and only it runs here.
        return False


def convert(values: Floats, unit: str, to: str) -> Floats:
    """Raises InputError unless the conversion is known to be right."""
    parse(unit), parse(to)
    if unit == to:
        return values
    given, wanted = _interpret(unit), _interpret(to)
    if not (given and wanted and given.converts_to(wanted)):
        doubt = "" if given and wanted else f", since {to if given else unit!r} is ambiguous"
        hints = [_HINTS[each] for each in (unit, to) if each in _HINTS]
        problem = f"{unit!r} cannot be converted to {to!r}{doubt}."
        raise InputError(" ".join([problem, *hints, _REMEDY]))
    quantity = _registry().Quantity
    try:
        zero = quantity(0.0, given.pint_unit).m_as(wanted.pint_unit)
    except TypeError:  # Pint refuses degrees within a compound unit, such as degC/min.
        raise InputError(f"{unit!r} cannot be converted to {to!r}. {_REMEDY}") from None
    # A temperature scale has an offset, which must not be applied to differences.
    if zero and (np.abs(values) < (9 if "Fahrenheit" in str(given.pint_unit) else 5)).all():
        raise InputError(
            f"Its values in {unit!r} are so near 0 that they may be differences, which convert "
            f"differently. If they are, write their units as delta_degC and delta_degF. {_REMEDY}"
        )
    converted: Floats = quantity(values * given.scale, given.pint_unit).m_as(wanted.pint_unit)
    return converted / wanted.scale
