"""Checks of whole columns, for a change of unit, an undeclared missing code, or serial dates."""

import re
import shlex
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from pgmiss.core.panel import Floats
from pgmiss.db import datasets
from pgmiss.db.catalog import source_view
from pgmiss.db.query import scalar
from pgmiss.ingest.load.request import Request
from pgmiss.ingest.parsing.dates import NUMBER_FORMAT, SERIAL_FORMAT
from pgmiss.ingest.parsing.numbers import is_word

# Pounds are 2.2 to the kilogram, and inches 2.54 centimetres. Few real changes come near.
_FACTOR = 1.8
# As a spreadsheet numbers its days: the years 1982 to 2064, and from 1908 for births.
_SERIALS, _FIRST_BIRTH = (30_000, 60_000), 3000
_DATE_NAME = r"(?i)(^|[^a-z])(dob|dod|dt|datum|fecha)($|[^a-z])|date($|[^a-z])|^date"
_STAND_INS = (-999999997, -999999998)


class Sample(NamedTuple):
    """Some of a variable's values, with the subject of each."""

    subjects: np.ndarray
    values: Floats


def usable(
    request: Request, name: str, subjects: np.ndarray, values: Floats, settings: Mapping[str, Any]
) -> Sample:
    """Without gaps and without the codes of the variable, which has these `settings`."""
    declared = request.codes(name, request.options, settings)
    codes = [float(code) for code in declared if not is_word(code)]
    kept = np.isfinite(values) & ~np.isin(values, [*codes, *_STAND_INS])
    return Sample(subjects[kept], values[kept])


def check_codes(request: Request, suspect_before: int) -> None:
    """Refuse spikes of codes, such as 999, all at once and with the options that settle them.

    An append is not refused for the `suspect_before` cells that were written to the table with SQL.
    """
    cursor, name = request.cursor, request.name
    if request.append:
        datasets.review_appended(cursor, name)
    rulings = datasets.open_rulings(cursor, name)
    if not rulings or datasets.suspect_cells(cursor, name) <= suspect_before:
        return

    def option(flag: str, variable: str, values: list[str]) -> str:
        return f"{flag} {shlex.quote(f'{variable}=' + ','.join(values))}"

    found = "".join(f"\n  {each.variable!r} has {', '.join(each.suspect)}" for each in rulings)
    as_codes = " ".join(option("--codes", each.variable, each.as_codes) for each in rulings)
    as_real = " ".join(option("--real-values", each.variable, each.as_real) for each in rulings)
    request.report.fail(
        f"Some values look like codes for missing, since they repeat apart from the rest:{found}\n"
        "Nothing was loaded. For each variable, say which they are.\n"
        f"If they mean missing: {as_codes}\nIf they are real: {as_real}"
    )


def check_serial_times(request: Request) -> None:
    """A spreadsheet writes a date as a number, such as 45322, if its cell is not styled a date."""
    source = source_view(request.cursor, request.name)
    query = f"""select pg_typeof("time") in ('int8', 'float8') from {source} limit 1"""
    if "time_format" in request.options or not scalar(request.cursor, query):
        return
    # Not all, since a formula gives 0 for an empty date.
    query = f'select avg(("time" between %s and %s)::integer) > 0.75 from {source}'
    if scalar(request.cursor, query, _SERIALS):
        request.report.fail(
            "The times are numbers that look like a spreadsheet's dates, as 45322 is 2024-01-31. "
            f"If they are, give --time-format {SERIAL_FORMAT}; if they are not, "
            f"--time-format {NUMBER_FORMAT}."
        )


def check_serial_column(request: Request, name: str, values: Floats) -> None:
    """Refuse serial dates in a variable whose name says date, or whose file has such times."""
    is_named = re.search(_DATE_NAME, name)
    if not len(values) or not (is_named or request.options.get("time_format") == SERIAL_FORMAT):
        return
    first = _FIRST_BIRTH if is_named else _SERIALS[0]
    if np.mean((values >= first) & (values <= _SERIALS[1])) > 0.75:
        request.report.fail(
            f"Column {name!r} looks like dates that are written as numbers of days, such as 45322. "
            "If it is, give it a date's format, or name it in --carry; if not, in --continuous."
        )


def check_scale(request: Request, name: str, new: Sample, stored: Sample) -> None:
    """Compare appended values with the stored ones, for a change of unit.

    A certain change stops the load. One that a few very ill patients could explain gets a remark.
    """
    if (
        not len(new.values)
        or len(stored.values) < 3
        or name in request.options.get("same_scale", ())
    ):
        return
    now, before = (np.percentile(each.values, [10, 25, 50, 75, 90]) for each in (new, stored))
    small, large = sorted((now, before), key=lambda each: each[2])
    if small[2] <= 0 or large[2] < _FACTOR * small[2] or large[1] <= small[3]:
        return
    said = (
        f"Column {name!r} seems to be in another unit or scale: its median is {now[2]:.4g} in the "
        f"file, and {before[2]:.4g} in the dataset."
    )
    # A count that has simply grown, such as the day of the study, has kept its spread.
    spreads, factor = (large[3] - large[1], small[3] - small[1]), large[2] / small[2]
    stretched = (
        spreads[1] > 0
        and factor / 2 < spreads[0] / spreads[1] < factor * 2
        and spreads[0] > 1.3 * spreads[1]
    )
    people = len(set(new.subjects)) >= min(5, len(set(stored.subjects)))
    if (
        stretched
        and people
        and min(len(new.values), len(stored.values)) >= 20
        and large[1] > small[4]
    ):
        request.report.fail(
            f"{said} Nothing was loaded. Convert it; or if the values are right, give "
            f"--same-scale {name!r}."
        )
    elif len(np.unique(stored.values)) > 2:
        request.report.remark(f"{said} Check it.")
