"""Units of measurement, through Pint."""

import re
from functools import cache
from typing import Any

from pgmiss.errors import InputError
from pgmiss.panel import Floats

_POWERS = {"3": "thousand", "6": "million", "9": "billion", "12": "trillion"}
# Each is a dimension of its own, so that steps never convert to percent, nor IU to grams.
_DEFINITIONS = (
    "step = [step]",
    "breath = count",
    "beat = count",
    "beats_per_minute = beat / minute = bpm = BPM",
    "international_unit = [biological_activity] = IU",
    "equivalent = [equivalent] = Eq",
    # On a food label or a fitness tracker, this is what "calories" means.
    "food_calorie = kilocalorie = Cal = calories = Calories = Calorie",
    "@alias degree_Celsius = Cel",
    *(f"{name} = 1e{power}" for power, name in _POWERS.items()),
)
# Pint evaluates arithmetic, so anything but a plain unit is kept from it.
_PLAIN = re.compile(r"(?:[^\W\d]|[%°/*. ()]|\^?-?(?<![\d*])\d(?![\d^*])){1,40}")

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


def from_ucum(code: str) -> str:
    """A UCUM code as Pint spells it. An annotation, as in {beats}/min, stands for a count."""
    for ucum, spelled in _UCUM.items():
        code = code.replace(ucum, spelled)
    code = re.sub(r"^(\{[^}]*\}|1)?(?=/)|^(\{[^}]*\}|1)$", "count", code)
    return {"mo": "month", "wk": "week"}.get(code, code)


@cache
def _registry() -> Any:
    import pint

    registry: Any = pint.UnitRegistry(on_redefinition="ignore")
    for definition in _DEFINITIONS:
        registry.define(definition)
    return registry


@cache
def parse(unit: str) -> Any:
    try:
        if _PLAIN.fullmatch(unit):
            return _registry().parse_units(unit)
    except Exception:  # Pint's parser raises a dozen unrelated kinds.
        pass
    raise InputError(
        f"{unit!r} is not a known unit. Write it as in kg, lb, mmHg, degC, mg/dL, bpm or %."
    )


def convert(values: Floats, unit: str, to: str) -> Floats:
    given, wanted = parse(unit), parse(to)
    if {str(given), str(wanted)} == {"step", "count"}:
        return values
    if not given.is_compatible_with(wanted) or (
        given.dimensionless and "count" in (str(given), str(wanted)) and given != wanted
    ):
        raise InputError(
            f"{unit!r} cannot be converted to {to!r}. Convert those rows first, or make them "
            "another variable."
        )
    converted: Floats = _registry().Quantity(values, given).m_as(wanted)
    return converted
