"""The SQL types that text is parsed to. A column of any other type is stored as it is written."""

from typing import NamedTuple

import pyarrow as pa

from pgmiss.ingest.parsing.dates import ISO_DATE, ISO_TIME, ISO_ZONE
from pgmiss.ingest.parsing.numbers import NUMBER

FLOAT, TEXT = "double precision", "text"
TIMESTAMP, TIMESTAMPTZ = "timestamp without time zone", "timestamp with time zone"
NUMBER_TYPES = ("smallint", "integer", "bigint", FLOAT, "real", "numeric")
UTC = pa.timestamp("us", "UTC")
_LOCAL, _ZONED = f"^{ISO_DATE}({ISO_TIME})?$", f"^{ISO_DATE}{ISO_TIME}{ISO_ZONE}$"
_DURATION = r"^-?\d{1,18} microseconds$"  # as `as_text` writes one


class SqlType(NamedTuple):
    pattern: str  # of a value, once it is normalized
    arrow: pa.DataType
    description: str


SQL_TYPES = {
    "smallint": SqlType(r"^-?\d{1,5}$", pa.int16(), "a small whole number"),
    "integer": SqlType(r"^-?\d{1,10}$", pa.int32(), "a whole number"),
    "bigint": SqlType(r"^-?\d{1,19}$", pa.int64(), "a whole number"),
    FLOAT: SqlType(NUMBER, pa.float64(), "a number"),
    "real": SqlType(NUMBER, pa.float32(), "a number"),
    "numeric": SqlType(NUMBER, pa.float64(), "a number"),
    "boolean": SqlType(r"(?i)^(true|false)$", pa.bool_(), "true or false"),
    "date": SqlType(f"^{ISO_DATE}$", pa.date32(), "a date such as 2024-01-31"),
    TIMESTAMP: SqlType(_LOCAL, pa.timestamp("us"), "a time such as 2024-01-31 08:30"),
    TIMESTAMPTZ: SqlType(_ZONED, UTC, "a time with an offset, such as +01:00"),
    "interval": SqlType(_DURATION, pa.duration("us"), "a length of time, such as 47:59"),
}
