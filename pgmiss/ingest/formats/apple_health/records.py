"""The Record elements of an export, as rows. Each is either a row or counted as left out."""

import re
import zlib
from collections import Counter
from collections.abc import Collection
from datetime import datetime
from typing import Any, NamedTuple

from pgmiss.errors import InputError
from pgmiss.ingest.batch import WITHDRAWN, Batch, MalformedRow, Metadata, Remark
from pgmiss.ingest.formats.json_records import MAX_DEPTH

_COLUMNS = ("time", "end_time", "variable", "device", "value", "unit", WITHDRAWN)
_QUANTITY = "HKQuantityTypeIdentifier"
# By the aggregation styles in HealthKit's HKTypeIdentifiers.h, of iOS 18. Two records of steps
# for one time are the same steps, but two foods, doses or falls are two.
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
# Nobody has under 2% of these, so a number above that is already a percentage.
_NEVER_SMALL = ("oxygen_saturation", "body_fat_percentage")


class Sample(NamedTuple):
    name: str
    start: str | None
    end: str | None
    value: str | None


class Samples:
    """Takes an XML parser's calls. `asked` are the variables that the user has given a measure."""

    def __init__(self, asked: Collection[str]) -> None:
        self._asked, self._described = asked, Metadata()
        self._names: dict[str, str | None] = {}
        # These keep hashes, since an export may have millions of foods and doses.
        self._unmatched: dict[int, int] = {}
        self._in_source: Counter[int] = Counter()
        self._in_any_source: Counter[int] = Counter()
        self._taken_times: set[int] = set()
        self.count = self.elements = self._depth = 0
        self._start_batch()

    def _start_batch(self) -> None:
        self._rows: list[tuple[Any, ...]] = []
        self._broken: list[MalformedRow] = []
        self._remarks: Counter[Remark] = Counter()

    def batch(self, done: float) -> Batch:
        facts = {"metadata": dict(self._described), "remarks": self._remarks, "progress": done}
        table = Batch.from_rows(_COLUMNS, self._rows, malformed=self._broken, **facts)
        self._start_batch()
        return table

    def end(self, _: str) -> None:
        self._depth -= 1

    def start(self, element: str, given: dict[str, str]) -> None:
        self._depth, self.elements = self._depth + 1, self.elements + 1
        if self._depth > MAX_DEPTH:
            raise InputError(f"The XML is nested over {MAX_DEPTH} deep. Export it again.")
        if element == "Record":
            self.count += 1
            self._add(given)
        elif self._depth == 2 and element not in ("ExportDate", "Me", "Correlation"):
            self._leave_out(element)

    def _leave_out(self, what: str) -> None:
        self._remarks[Remark(f"left out: {what[:80]}.", "record")] += 1

    def _add(self, given: dict[str, str]) -> None:
        kind, value, unit = given.get("type", ""), given.get("value"), given.get("unit")
        start, end = _iso(given.get("startDate")), _iso(given.get("endDate"))
        name: str | None
        if kind == "HKCategoryTypeIdentifierSleepAnalysis":
            name = "in_bed_minutes" if value and value.endswith("InBed") else "sleep_minutes"
            self._described.setdefault(name, {"measure": "amount"})
            value, unit = "0" if value and value.endswith("Awake") else _minutes(start, end), "min"
        elif (name := self._variable(kind)) is None or not value:
            self._leave_out(kind if name is None else "no value")
            return
        if unit == "%" and value and (value := self._in_percent(name, value)) is None:
            return
        if unit and "<" in unit:
            unit = re.sub(r"<.*>", "", unit)  # A molar mass, as in mmol<180.16>/L.
        self._keep(Sample(name, start, end, value), unit, given)

    def _keep(self, sample: Sample, unit: str | None, given: dict[str, str]) -> None:
        name, start, end, value = sample
        facts, source, withdrawn = self._described[name], given.get("sourceName"), None
        is_event = facts.get("rule") == "sum"
        if (is_event or name.startswith("blood_pressure")) and self._is_copy(sample, source):
            self._leave_out("a copy within a Correlation")
            return
        if is_event and self._is_relayed(sample, source):
            self._leave_out("the same time and amount as in another source")
            withdrawn = "yes"  # An earlier file may have stored it.
        if start and facts.get("measure") == "amount" and (is_event or start == end):
            tick = self._tick(sample, given, is_event)
            moved = f"{start[:19]}.{tick:06}{start[19:]}" if tick else start
            start, end = moved, moved if start == end else end
        self._rows.append((self.count, start, end, name, source, value, unit, withdrawn))

    def _variable(self, kind: str) -> str | None:
        """None for what is no quantity, or is of a type whose measure nobody has stated."""
        if kind not in self._names:
            if len(self._names) > 5000:
                raise InputError("The export has over 5,000 types of record. Check the file.")
            short = kind.removeprefix(_QUANTITY)
            name = re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", short).lower()
            facts = next(
                (_SETTINGS[types] for types in _SETTINGS if re.fullmatch(types, short)), {}
            )
            usable = kind.startswith(_QUANTITY) and (facts or name in self._asked)
            self._names[kind] = name if usable else None
            if usable:
                self._described[name] = dict(facts)
        return self._names[kind]

    def _in_percent(self, name: str, value: str) -> str | None:
        """HealthKit keeps 97% as 0.97, but some apps hand it 97. None is a bad row."""
        try:
            number = float(value)
        except ValueError:
            return value
        if 0 <= number < 1.001:
            return f"{number * 100:.15g}"
        if name in _NEVER_SMALL and 2 <= number <= 100:
            said = f"of {name!r} already in percent, and not a fraction of 1: kept as written."
            self._remarks[Remark(said, "value")] += 1
            return value
        problem = f"has a {name} outside 0 to 1, where HealthKit's percentages lie. Correct it."
        self._broken.append(MalformedRow(self.count, f"{name} {value}", problem))
        return None

    def _is_copy(self, sample: Sample, source: str | None) -> bool:
        """A Correlation, such as a meal or a blood pressure, mostly repeats records that are at the
        top too. Each one within is paired with an equal one at the top, whichever comes first."""
        key, side = hash((sample, source)), 1 if self._depth == 2 else -1
        unmatched = self._unmatched.pop(key, 0)
        if unmatched + side:
            self._unmatched[key] = unmatched + side
        return unmatched * side < 0

    def _is_relayed(self, sample: Sample, source: str | None) -> bool:
        """Apps pass foods and doses on to each other, and each writes them to HealthKit. So equal
        ones count as often as any one source has them."""
        own, shared = hash((sample, source)), hash(sample)
        self._in_source[own] += 1
        if self._in_source[own] <= self._in_any_source[shared]:
            return True
        self._in_any_source[shared] += 1
        return False

    def _tick(self, sample: Sample, given: dict[str, str], is_event: bool) -> int:
        """Readings of one source, start and end would correct each other. So each amount at an
        instant, and each event, starts at a microsecond of its own, the same in every export."""
        content = (given.get("value"), given.get("creationDate"))
        tick = zlib.crc32(repr(content).encode()) % 10**6 if sample.start == sample.end else 0
        if is_event:
            span = (sample.name, given.get("sourceName"), sample.start, sample.end)
            while (time := hash((span, tick))) in self._taken_times:
                tick = (tick + 1) % 10**6
            self._taken_times.add(time)
        return tick


def _iso(time: str | None) -> str | None:
    return time[:19] + time[20:] if time and len(time) == 25 else time


def _minutes(start: str | None, end: str | None) -> str:
    try:
        length = datetime.fromisoformat(end or "") - datetime.fromisoformat(start or "")
    except (ValueError, TypeError):
        return "of unknown length"
    return repr(length.total_seconds() / 60)
