"""The time of each row of an export: from its event, from date fields, or its instance number."""

from pgmiss.errors import InputError
from pgmiss.ingest.batch import Options
from pgmiss.ingest.formats.redcap.branching import EVENT, Column, Mask
from pgmiss.ingest.formats.redcap.export import INSTANCE, INSTRUMENT, Export

_UNFINISHED_SURVEY = "[not completed]"


def row_times(export: Export, used: Mask, options: Options) -> Column:
    """As text, and null where a row has no time. Of several time fields, the first that has a value
    counts. Only the rows that are `used` are checked."""
    names, days, cells = options["time_fields"], options.get("events"), export.cells
    events = ", ".join(export.get(EVENT).dropna().unique()[:60])
    if days:
        if unknown := sorted(set(export.events) - days.keys() - {""}):
            raise InputError(f"Event {unknown[0]!r} has no time. Give each in --event: {events}.")
        return export.events.map({event: str(day) for event, day in days.items()}).astype("str")
    if names == ["day"] and not events and not {"day", INSTANCE} & cells.keys():
        return export.nulls.fillna("0")
    if EVENT in names or not cells.keys() >= set(names):
        raise InputError(
            "Say what the time of each row is. Name one or more fields in --time, of: "
            f"{_date_fields(export)}; or use --time {INSTANCE}; or give each event's day, as in "
            f"--event baseline_arm_1=0. The events are: {events or 'none'}. To leave out an "
            "instrument whose rows have no time, name the others in --forms."
        )
    if INSTANCE in names:
        _check_one_series(export, used & cells[INSTANCE].notna())
    time = export.nulls
    for name in names:
        is_missing = cells[name].isin([*export.missing_codes(name), _UNFINISHED_SURVEY])
        time = time.fillna(cells[name].mask(is_missing))
    return time


def _date_fields(export: Export) -> str:
    return ", ".join(f.name for f in export.fields if f.validation.startswith("date")) or "none"


def _check_one_series(export: Export, numbered: Mask) -> None:
    """REDCap numbers instances from 1 in each event and instrument, so a record that has several
    series has equal numbers at different times."""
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
                "each counted from 1, so their numbers are not times. Name fields of dates in "
                f"--time, of: {_date_fields(export)}; or {remedy}."
            )
