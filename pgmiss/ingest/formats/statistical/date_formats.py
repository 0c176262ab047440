"""Dates in SPSS, Stata and SAS: numbers that only their display format marks as dates."""

import re
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from pgmiss.core.panel import Floats
from pgmiss.errors import InputError

Column: TypeAlias = "pd.Series[Any]"

_SECOND, _DAY = 1000, 86_400_000
_1960, _1582 = np.datetime64("1960-01-01", "ms"), np.datetime64("1582-10-14", "ms")
_WIDTH = r"\d*\.?\d*"
# For each program: a pattern of formats, what they show, and the stored unit. That is a number of
# milliseconds; or for a period such as a quarter, how many there are in a year.
_SAS = (
    (r"DATE(TIME|AMPM)|MDYAMPM|NLDATM[A-Z]*|[A-Z]{3}DFDT", "datetime", _SECOND),
    (r"DT(DATE|MONYY|WKDATX|WEEKV|YEAR|YYQC)|(B|E|IS)8601(D[NTXZ]|LX)", "datetime", _SECOND),
    (r"TIME(AMPM)?|TOD|HHMM|NLTIM(E|AP)|(B|E|IS)8601(T[MXZ]|LZ)", "time", _SECOND),
    (r"(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|(WEEK|WORD)DAT[EX]", "date", _DAY),
    (r"H?DATE|DAY|DOWNAME|JUL(DAY|IAN)|MON(NAME|TH|YY)|QTRR?|WEEKDAY|(YY)?WEEK[UVW]", "date", _DAY),
    (r"YEAR|YYMON|YYQZ|NLDATE[A-Z]*|[A-Z]{3}DF(DD|DE|DN|DWN|MN|MY|WDX|WKX)", "date", _DAY),
    (r"(B|E|IS)8601DA|MINGUO|NENGO|HEBDATE|PDJUL[GI]", "date", _DAY),
)
_SPSS = (
    ("[AEJS]?DATE|QYR|MOYR|WKYR", "date", _SECOND),
    ("DATETIME|YMDHMS", "datetime", _SECOND),
    ("D?TIME", "time", _SECOND),
)
_STATA = (
    (r"%-?t[cC]([Hh][Hh]|MM|SS|mm|ss|[aApP]\.?[mM]|[.:_ !sh])+", "time", 1),
    ("%-?tc.*", "datetime", 1),
    ("%-?tC.*", "leap datetime", 1),
    ("%-?t?d.*", "date", _DAY),
    ("%-?tw.*", "period", 52),
    ("%-?tm.*", "period", 12),
    ("%-?tq.*", "period", 4),
    ("%-?th.*", "period", 2),
    ("%-?tb.*", "business day", 1),
)
# The months that began after a leap second.
_LEAP_MONTHS = """1972-07 1973-01 1974-01 1975-01 1976-01 1977-01 1978-01 1979-01 1980-01 1981-07
    1982-07 1983-07 1985-07 1988-01 1990-01 1991-01 1992-07 1993-07 1994-07 1996-01 1997-07 1999-01
    2006-01 2009-01 2012-07 2015-07 2017-01"""
_FIRST, _LAST = np.datetime64("0001-01-01", "ms"), np.datetime64("9999-12-31T23:59:59", "ms")


class DateFormat(NamedTuple):
    name: str  # as the file has it, such as %td or DATE9
    shows: str
    unit: int
    origin: np.datetime64

    def for_values(self, column: Column) -> "DateFormat":
        """A format that shows only the time of day is also used on values that have a date."""
        if self.shows == "time" and (column.abs() * self.unit > 1000 * _DAY).any():
            return self._replace(shows="leap datetime" if "tC" in self.name else "datetime")
        return self

    def read(self, column: Column) -> Column:
        """Dates, timestamps, or times as text. `column` has the stored numbers, NaN if missing."""
        # The calendar of business days is in another file. An empty column of times stays numeric,
        # since later values may turn out to have dates.
        if self.shows == "business day" or (self.shows == "time" and column.isna().all()):
            return column
        column = column.clip(-1e15, 1e15)
        if self.shows == "time":
            return (column * self.unit).map(_as_time, na_action="ignore").astype("string")
        times = self._times(column.fillna(0).to_numpy())
        if (wrong := (times < _FIRST) | (times > _LAST)).any():
            raise InputError(
                f"Column {column.name!r}, row {column.index[wrong][0]}: its format {self.name} is "
                "for dates, and this value is out of range. Give the column its right format."
            )
        unit = "us" if self.shows.endswith("datetime") else "D"
        dates = pa.array(times.astype(f"datetime64[{unit}]"), mask=column.isna().to_numpy())
        return pd.Series(pd.arrays.ArrowExtensionArray(dates), column.index)

    def _times(self, numbers: Floats) -> np.ndarray:
        if self.shows == "period":
            years, part = np.divmod(np.floor(numbers.clip(-1e6, 1e6)).astype(np.int64), self.unit)
            weeks, months = (part, 0) if self.unit == 52 else (0, part * 12 // self.unit)
            starts: np.ndarray = np.datetime64("1960-01") + years * 12 + months
            return np.asarray(starts.astype("datetime64[ms]") + weeks * 7 * _DAY)
        elapsed = np.round(numbers * self.unit).clip(-1e18, 1e18).astype("timedelta64[ms]")
        times: np.ndarray = self.origin + elapsed
        if self.shows == "leap datetime":
            leaps = np.array(_LEAP_MONTHS.split(), "datetime64[ms]")
            leaps += _SECOND * np.arange(len(leaps))
            times -= _SECOND * np.searchsorted(leaps, times, "right")
        return times


def find(suffix: str, name: str | None) -> DateFormat | None:
    """The display format `name`, in a file with that extension. None if it is not for dates."""
    is_spss, is_stata = suffix in (".sav", ".zsav", ".por"), suffix == ".dta"
    for pattern, shows, unit in _SPSS if is_spss else _STATA if is_stata else _SAS:
        if name and re.fullmatch(pattern if is_stata else f"(?i)({pattern}){_WIDTH}", name):
            return DateFormat(name, shows, unit, _1582 if is_spss else _1960)
    return None


def _as_time(milliseconds: float) -> str:
    """Hours run on past 24, since the value may be a duration."""
    minutes, seconds = divmod(round(abs(milliseconds)) / _SECOND, 60)
    return f"{'-' * (milliseconds < 0)}{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
