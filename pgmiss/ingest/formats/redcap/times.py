"""When each row of an export was: by its event, a field, or its instance's number."""

from collections.abc import Mapping
from typing import Any

from pgmiss.errors import InputError
from pgmiss.ingest.formats.redcap.branching import EVENT
from pgmiss.ingest.formats.redcap.export import INSTANCE, INSTRUMENT, Column, Export, Rows

_UNFINISHED_SURVEY = "[not completed]"


def of_rows(export: Export, used: Rows, options: Mapping[str, Any]) -> Column:
    """Blank where a row has none. Only the rows that are `used` have to make sense."""
    names, days, cells = options["time_fields"], options.get("events"), export.cells
    events = ", ".join(export.get(EVENT).dropna().unique()[:60])
    if days:
        if unknown := sorted(set(export.events) - days.keys() - {""}):
            raise InputError(f"Event {unknown[0]!r} has no time. Give each in --event: {events}.")
        return export.events.map({event: str(day) for event, day in days.items()}).astype("str")
    if names == ["day"] and not events and not {"day", INSTANCE} & cells.keys():
        return export.blank.fillna("0")
    if EVENT in names or not cells.keys() >= set(names):
        raise InputError(
            f"Say when each row was. Name one or more fields in --time, of: {_dates(export)}; "
            f"or use --time {INSTANCE}; or give each event's day, as in --event "
            f"baseline_arm_1=0. The events are: {events or 'none'}. To leave out an instrument "
            "whose rows have no time, name the others in --forms."
        )
    if INSTANCE in names:
        _check_one_series(export, used & cells[INSTANCE].notna())
    time = export.blank
    for name in names:
        time = time.fillna(
            cells[name].mask(cells[name].isin([*export.codes(name), _UNFINISHED_SURVEY]))
        )
    return time


def _dates(export: Export) -> str:
    return ", ".join(f.name for f in export.fields if f.validation.startswith("date")) or "none"


def _check_one_series(export: Export, numbered: Rows) -> None:
    """REDCap counts from 1 in each event and instrument, so equal numbers are not equal times."""
    remedies = {
        EVENT: "give each event's day in --event",
        INSTRUMENT: "load one instrument at a time, with --forms",
    }
    for column, remedy in remedies.items():
        series = export.get(column).fillna("a whole event")[numbered]
        firsts = series.groupby(export.records[numbered]).transform("first")
        for row in series.index[series != firsts][:1]:
            raise InputError(
                f"Row {row}: its record has instances of both {firsts[row]} and {series[row]}, "
                "each counted from 1, so their numbers are no times. Name fields of dates in "
                f"--time, of: {_dates(export)}; or {remedy}."
            )
