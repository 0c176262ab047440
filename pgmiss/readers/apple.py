"""Apple Health's export.zip, or the export.xml in it, as readings in constant memory."""

import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import IO, Any
from xml.parsers import expat

from pgmiss.errors import InputError
from pgmiss.readers import raw
from pgmiss.readers.raw import Described, RawTable, Remark
from pgmiss.readers.records import MAX_DEPTH

_COLUMNS = ("time", "end_time", "variable", "device", "value", "unit")
_CHUNK = 1 << 22
_MAX_BYTES = 100 << 30
_ROOT = b"<HealthData"
_QUANTITY = "HKQuantityTypeIdentifier"
# By the aggregation styles in HealthKit's HKTypeIdentifiers.h, of iOS 18.
_AMOUNT = re.compile(
    r"Dietary\w+|Distance\w+|\w+EnergyBurned|Apple(Exercise|Move|Stand)Time|FlightsClimbed|NikeFuel"
    r"|(Push|Step|SwimmingStroke)Count|InsulinDelivery|NumberOf\w+|TimeInDaylight|InhalerUsage"
)
_LEVEL = re.compile(
    r"\w*(HeartRate\w*|Temperature|Speed|Power|Percentage|Mass(Index)?|EffortScore|Exposure)"
    r"|Blood\w+|Running\w+|Walking\w+|Forced\w+|Height|WaistCircumference|CyclingCadence|VO2Max"
    r"|ElectrodermalActivity|PhysicalEffort|UnderwaterDepth|EnvironmentalSoundReduction"
    r"|AtrialFibrillationBurden|PeripheralPerfusionIndex|AppleWalkingSteadiness|RespiratoryRate"
    r"|SixMinuteWalkTestDistance|AppleSleepingBreathingDisturbances|OxygenSaturation"
    r"|PeakExpiratoryFlowRate"
)
# Some releases of iOS write control characters, and give these elements one attribute twice.
_CONTROLS = bytes(set(range(32)) - set(b"\t\r\n"))
_WORKOUT_STATISTICS = re.compile(rb"(<WorkoutStatistics) [^<>]*?(/?>)")


def defaults(path: Path, options: Mapping[str, Any], appending: bool) -> dict[str, Any]:
    if appending and "subject_id" not in options:
        raise InputError("An Apple Health export does not say whose it is. Give --subject-id.")
    if options.get("kind", "readings") != "readings":
        raise InputError("An Apple Health export holds readings. Leave --kind out.")
    implied = {"kind": "readings", "subject": "subject", "time_column": "time"}
    return implied | {"subject_id": options.get("subject_id", "me")}


def batches(path: Path, keys: Collection[str], options: Mapping[str, Any]) -> Iterator[RawTable]:
    asked = {name for option in ("level", "amount", "total") for name in options.get(option, ())}
    found, parser = _Records(asked), expat.ParserCreate("utf-8")
    parser.StartElementHandler, parser.EndElementHandler = found.start, found.end
    with _export(path) as (file, size):
        chunk, done = _from_root(file, path), 0
        try:
            while chunk:
                done, elements = done + len(chunk), found.elements
                parser.Parse(_WORKOUT_STATISTICS.sub(rb"\1\2", chunk.translate(None, _CONTROLS)))
                if found.elements == elements and len(chunk) >= _CHUNK:
                    raise InputError(f"{path} has an element of over 4 MB. Export it again.")
                yield found.batch(done / size)
                chunk = file.read(_CHUNK) + file.readline(_CHUNK)
            parser.Parse(b"", True)
        except expat.ExpatError as error:
            raise InputError(
                f"{path} is damaged after record {found.count}: {expat.ErrorString(error.code)}. "
                "Export it again."
            ) from None
    yield found.batch(1)


@contextmanager
def _export(path: Path) -> Iterator[tuple[IO[bytes], int]]:
    if path.suffix.lower() != ".zip":
        with path.open("rb") as file:
            yield file, max(path.stat().st_size, 1)
        return
    with zipfile.ZipFile(path) as archive:
        # Its name is in the phone's language.
        parts = [
            part
            for part in archive.infolist()
            if re.fullmatch(r"(?i)(?!__MACOSX)([^/]+/)?[^/]+(?<!_cda)\.xml", part.filename)
        ]
        if len(parts) != 1 or parts[0].flag_bits & 1:
            raise InputError(f"{path} is no Apple Health export. Unzip it, and load a file of it.")
        if parts[0].file_size > _MAX_BYTES:
            raise InputError(f"{path} unpacks to over 100 GB, which is the limit.")
        with archive.open(parts[0]) as file:
            yield file, max(parts[0].file_size, 1)


def _from_root(file: IO[bytes], path: Path) -> bytes:
    """The parser never sees the DTD, so it knows no entity and has nothing to fetch."""
    prolog, root, rest = (file.read(_CHUNK) + file.readline(_CHUNK)).partition(_ROOT)
    if not root or b"<!ENTITY" in prolog:
        why = "declares XML entities" if root else "has no element HealthData"
        raise InputError(f"{path} {why}, so it is no Apple Health export. Check the file.")
    return root + rest


class _Records:
    def __init__(self, asked: Collection[str]) -> None:
        self._asked, self._described = asked, Described()
        self._rows: list[tuple[Any, ...]] = []
        self._remarks: Counter[Remark] = Counter()
        self._names: dict[str, str | None] = {}
        self._before: tuple[Any, int] = (None, 0)
        self.count = self.elements = self._depth = 0

    def batch(self, done: float) -> RawTable:
        facts = {"described": dict(self._described), "remarks": self._remarks, "done": done}
        table = raw.from_rows(_COLUMNS, self._rows, **facts)
        self._rows, self._remarks = [], Counter()
        return table

    def end(self, _: str) -> None:
        self._depth -= 1

    def start(self, element: str, given: dict[str, str]) -> None:
        self._depth, self.elements = self._depth + 1, self.elements + 1
        if self._depth > MAX_DEPTH:
            raise InputError(f"The XML is nested over {MAX_DEPTH} deep. Export it again.")
        # A record within a Correlation, such as a blood pressure, is also at the top.
        if self._depth != 2:
            return
        if element == "Record":
            self.count += 1
            self._add(given)
        elif element not in ("ExportDate", "Me", "Correlation"):
            self._remarks[Remark(f"left out: {element[:60]}.", "record")] += 1

    def _add(self, given: dict[str, str]) -> None:
        kind, value, unit = given.get("type", ""), given.get("value"), given.get("unit")
        start, end = _iso(given.get("startDate")), _iso(given.get("endDate"))
        name: str | None
        if kind == "HKCategoryTypeIdentifierSleepAnalysis":
            name = "in_bed_minutes" if value and value.endswith("InBed") else "sleep_minutes"
            self._described.setdefault(name, {"measure": "amount"})
            value, unit = "0" if value and value.endswith("Awake") else _minutes(start, end), "min"
        elif (name := self._variable(kind)) is None:
            self._remarks[Remark(f"left out: {kind[:80]}.", "record")] += 1
            return
        if unit == "%" and value:
            value = _in_percent(value)
        elif unit and "<" in unit:
            unit = re.sub(r"<.*>", "", unit)  # A molar mass, as in mmol<180.16>/L.
        if start == end and start and self._described[name].get("measure") == "amount":
            start = end = self._told_apart(start, (name, start, value, given.get("creationDate")))
        self._rows.append((self.count, start, end, name, given.get("sourceName"), value, unit))

    def _variable(self, kind: str) -> str | None:
        """None for what is no quantity, or is of a type whose measure nobody has stated."""
        if kind not in self._names:
            if len(self._names) > 5000:
                raise InputError("The export has over 5,000 types of record. Check the file.")
            short = kind.removeprefix(_QUANTITY)
            name = re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", short).lower()
            measure = (
                "amount"
                if _AMOUNT.fullmatch(short)
                else "level"
                if _LEVEL.fullmatch(short)
                else None
            )
            usable = kind.startswith(_QUANTITY) and (measure or name in self._asked)
            self._names[kind] = name if usable else None
            if usable:
                self._described[name] = {"measure": measure} if measure else {}
        return self._names[kind]

    def _told_apart(self, time: str, entry: tuple[Any, ...]) -> str:
        """Two foods that were logged for one second both count, so each gets its own
        microsecond."""
        repeats = self._before[1] + 1 if self._before[0] == entry else 0
        self._before = entry, repeats
        return (
            f"{time[:19]}.{(zlib.crc32(repr(entry[2:]).encode()) + repeats) % 10**6:06}{time[19:]}"
        )


def _iso(time: str | None) -> str | None:
    return time[:19] + time[20:] if time and len(time) == 25 else time


def _in_percent(value: str) -> str:
    """HealthKit writes 97% as 0.97."""
    try:
        return f"{float(value) * 100:.15g}"
    except ValueError:
        return value


def _minutes(start: str | None, end: str | None) -> str:
    try:
        length = datetime.fromisoformat(end or "") - datetime.fromisoformat(start or "")
    except (ValueError, TypeError):
        return "of unknown length"
    return repr(length.total_seconds() / 60)
