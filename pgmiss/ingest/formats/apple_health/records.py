"""The Record elements of an export, as rows. Each is either a row or counted as left out."""

import re
import zlib
from collections import Counter
from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from pgmiss.errors import InputError
from pgmiss.ingest.batch import MAX_DEPTH, WITHDRAWN, BatchBuilder, MalformedRow, Remark

_COLUMNS = ("time", "end_time", "variable", "device", "value", "unit", WITHDRAWN)
_QUANTITY = "HKQuantityTypeIdentifier"
# HealthKit's types, grouped by their aggregation style in HKTypeIdentifiers.h of iOS 18. Events
# differ from other amounts: two records of steps for one time are the same steps, but two foods,
# doses or falls add up.
_EVENT = r"Dietary\w+|InsulinDelivery|InhalerUsage|NumberOf\w+"
_AMOUNT = (
    r"Distance\w+|\w+EnergyBurned|Apple(Exercise|Move|Stand)Time|FlightsClimbed|NikeFuel"
    r"|(Push|Step|SwimmingStroke)Count|TimeInDaylight"
)
_LEVEL = (
    r"\w*(HeartRate\w*|Temperature|Speed|Power|Percentage|Mass(Index)?|EffortScore|Exposure)"
    r"|Blood\w+|Running\w+|Walking\w+|Forced\w+|Height|WaistCircumference|CyclingCadence|VO2Max"
    r"|ElectrodermalActivity|PhysicalEffort|UnderwaterDepth|EnvironmentalSoundReduction"
    r"|AtrialFibrillationBurden|PeripheralPerfusionIndex|AppleWalkingSteadiness|RespiratoryRate"
    r"|SixMinuteWalkTestDistance|AppleSleepingBreathingDisturbances|OxygenSaturation"
    r"|PeakExpiratoryFlowRate"
)
_SETTINGS = {
    _EVENT: {"measure": "amount", "rule": "sum"},
    _AMOUNT: {"measure": "amount"},
    _LEVEL: {"measure": "level"},
}
# Few people are asleep at 18:00. A day that starts then keeps a late sleeper's night whole, and
# gives an afternoon nap to the date on which it was taken.
_SLEEP = {"measure": "amount", "day_starts": "18:00"}
# Nobody has under 2% of these, so a number above that is already a percentage.
_NEVER_SMALL = ("oxygen_saturation", "body_fat_percentage")


class Sample(NamedTuple):
    """What two records have in common if they are the same reading."""

    name: str
    start: str | None
    end: str | None
    value: str | None


class RecordHandler(BatchBuilder):
    """Expat's element handlers. A quantity of a type that is not listed above is read only if the
    user has `declared` it a level, an amount or a total."""

    def __init__(self, declared: Collection[str]) -> None:
        super().__init__(_COLUMNS)
        self._declared, self._variables = declared, dict[str, str | None]()
        # These hold hashes, since an export may have millions of foods and doses.
        self._unpaired, self._used_times = dict[int, int](), set[int]()
        self._count_in_source, self._count_kept = Counter[int](), Counter[int]()
        self.records = self.elements = self._depth = 0

    def end(self, _: str) -> None:
        self._depth -= 1

    def start(self, element: str, attributes: dict[str, str]) -> None:
        self._depth, self.elements = self._depth + 1, self.elements + 1
        if self._depth > MAX_DEPTH:
            raise InputError(f"The XML is nested over {MAX_DEPTH} levels deep. Export it again.")
        if element == "Record":
            self.records += 1
            self._read(attributes)
        elif self._depth == 2 and element not in ("ExportDate", "Me", "Correlation"):
            self.leave_out(element)

    def _read(self, record: dict[str, str]) -> None:
        kind, value, unit = record.get("type", ""), record.get("value"), record.get("unit")
        start, end = _iso(record.get("startDate")), _iso(record.get("endDate"))
        name: str | None
        if kind == "HKCategoryTypeIdentifierSleepAnalysis":
            name = "in_bed_minutes" if value and value.endswith("InBed") else "sleep_minutes"
            self.metadata.setdefault(name, dict(_SLEEP))
            value, unit = "0" if value and value.endswith("Awake") else _minutes(start, end), "min"
        elif (name := self._variable(kind)) is None or not value:
            self.leave_out(kind if name is None else "no value")
            return
        if unit == "%" and value and (value := self._in_percent(name, value)) is None:
            return
        if unit and "<" in unit:
            unit = re.sub(r"<.*>", "", unit)  # A molar mass, as in mmol<180.16>/L.
        self._add_row(Sample(name, start, end, value), unit, record)

    def _add_row(self, sample: Sample, unit: str | None, record: dict[str, str]) -> None:
        name, start, end, value = sample
        settings, source, withdrawn = self.metadata[name], record.get("sourceName"), None
        is_event = settings.get("rule") == "sum"
        if (is_event or name.startswith("blood_pressure")) and self._is_copy(sample, source):
            self.leave_out("a copy within a Correlation")
            return
        if is_event and self._is_relayed(sample, source):
            self.leave_out("the same time and amount as in another source")
            withdrawn = "yes"  # An earlier file may have stored it.
        if start and settings.get("measure") == "amount" and (is_event or start == end):
            microsecond = self._own_microsecond(sample, record, is_event)
            moved = f"{start[:19]}.{microsecond:06}{start[19:]}" if microsecond else start
            start, end = moved, moved if start == end else end
        self.rows.append((self.records, start, end, name, source, value, unit, withdrawn))

    def _variable(self, kind: str) -> str | None:
        """The variable for a type, such as step_count. None if the type is not read."""
        if kind not in self._variables:
            if len(self._variables) > 5000:
                raise InputError("The export has over 5,000 types of record. Check the file.")
            short = kind.removeprefix(_QUANTITY)
            name = re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", short).lower()
            settings = next((s for types, s in _SETTINGS.items() if re.fullmatch(types, short)), {})
            is_read = kind.startswith(_QUANTITY) and (settings or name in self._declared)
            self._variables[kind] = name if is_read else None
            if is_read:
                self.metadata[name] = dict(settings)
        return self._variables[kind]

    def _in_percent(self, name: str, value: str) -> str | None:
        """HealthKit stores 97% as 0.97, but some apps write 97. None if the row is malformed."""
        try:
            number = float(value)
        except ValueError:
            return value  # It is refused later, like any value that is not a number.
        if 0 <= number < 1.001:
            return f"{number * 100:.15g}"
        if name in _NEVER_SMALL and 2 <= number <= 100:
            text = f"of {name!r} already in percent, and not a fraction of 1: kept as written."
            self.remarks[Remark(text, "value")] += 1
            return value
        problem = f"has a {name} outside 0 to 1, where HealthKit's percentages lie. Correct it."
        self.malformed.append(MalformedRow(self.records, f"{name} {value}", problem))
        return None

    def _is_copy(self, sample: Sample, source: str | None) -> bool:
        """A Correlation, such as a meal or a blood pressure, mostly repeats top-level records. Each
        nested record is paired with an equal top-level one, and the later of a pair is the copy."""
        key, side = hash((sample, source)), 1 if self._depth == 2 else -1
        unpaired = self._unpaired.pop(key, 0)
        if unpaired + side:
            self._unpaired[key] = unpaired + side
        return unpaired * side < 0

    def _is_relayed(self, sample: Sample, source: str | None) -> bool:
        """Apps pass foods and doses on to each other, and each writes them to HealthKit. So equal
        events count only as many times as any one source has them."""
        own, shared = hash((sample, source)), hash(sample)
        self._count_in_source[own] += 1
        if self._count_in_source[own] <= self._count_kept[shared]:
            return True
        self._count_kept[shared] += 1
        return False

    def _own_microsecond(self, sample: Sample, record: dict[str, str], is_event: bool) -> int:
        """A reading overwrites another of the same source, start and end. So each event, and each
        amount at an instant, starts at a microsecond of its own, the same in every export."""
        content = repr((record.get("value"), record.get("creationDate"))).encode()
        microsecond = zlib.crc32(content) % 10**6 if sample.start == sample.end else 0
        if is_event:
            span = (sample.name, record.get("sourceName"), sample.start, sample.end)
            while (time := hash((span, microsecond))) in self._used_times:
                microsecond = (microsecond + 1) % 10**6
            self._used_times.add(time)
        return microsecond


def _iso(time: str | None) -> str | None:
    """Drop the space before the offset in 2024-01-31 08:30:00 +0100."""
    return time[:19] + time[20:] if time and len(time) == 25 else time


def _minutes(start: str | None, end: str | None) -> str:
    """The length of a span, or words that get its row refused."""
    try:
        length = datetime.fromisoformat(end or "") - datetime.fromisoformat(start or "")
    except (ValueError, TypeError):  # TypeError: only one of them has an offset.
        return "of unknown length"
    return repr(length.total_seconds() / 60)
