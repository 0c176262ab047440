"""Observations and QuestionnaireResponses as long rows: one for each reading, or each answer."""

from collections.abc import Iterator
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from pgmiss.errors import InputError
from pgmiss.ingest.batch import DAY_END, WITHDRAWN, BatchBuilder, Options
from pgmiss.ingest.formats import stored_variables
from pgmiss.ingest.formats.fhir import elements, schema
from pgmiss.ingest.formats.fhir.elements import Element, timestamp
from pgmiss.ingest.parsing import units

_VOID_STATUSES = ("entered-in-error", "cancelled")
_OTHER_TYPE = "neither Observation nor QuestionnaireResponse"
_SETTING_OF_REASON = {"asked-declined": "refused_codes", "asked-unknown": "dont_know_codes"}
_READING_COLUMNS = ("subject", "time", "end_time", "variable", "device", "value", "unit")


class Readings(BatchBuilder):
    """Numeric Observations, for a dataset of readings."""

    def __init__(self, options: Options) -> None:
        super().__init__((*_READING_COLUMNS, DAY_END, WITHDRAWN))
        self._zone = _zone(options)

    def rows_of(self, number: str, resource: Element) -> Iterator[tuple[Any, ...]]:
        if (kind := resource["resourceType"]) != "Observation":
            is_survey = kind in schema.SURVEYS
            self.leave_out(f"{kind}, which --kind surveys reads" if is_survey else _OTHER_TYPE)
            return
        resource, zone = schema.validate(resource, schema.READING, kind), self._zone
        start, end = elements.effective_period(resource)
        if start == end and not elements.is_date(end):
            end = None
        time = timestamp(start, zone, 0, None if end else resource.get("id"))
        day_end = timestamp(start, zone, 1) if elements.is_date(start) else None
        subject = elements.patient_id(resource.get("subject", {}))
        keys = (number, subject, time, timestamp(end, zone, 1))
        device = resource.get("device", {})
        device = device.get("reference") or device.get("display")
        for name, label, part in _values(resource):
            modifier = elements.resource_modifier(resource, subject) or elements.modifier(part)
            absent = (code := elements.absent_reason(part)) and f"absent as {code}"
            if reason := _void_status(resource) or modifier or absent:
                self.leave_out(reason)
                # Retract the value that an earlier file may have stored. A modified result does so
                # only if its time is marked with its id: else it could retract another's.
                if subject and start and (not modifier or time != timestamp(start, zone)):
                    yield *keys, name, device, "0", None, day_end, "yes"
            elif (measured := _number_and_unit(part))[0] is not None:
                self.metadata.setdefault(name, {"label": label} if label else {})
                yield *keys, name, device, *measured, day_end, None
            elif other := next((key for key in part if key.startswith("value")), None):
                self.leave_out(f"{other}, which is not a number")


class Answers(BatchBuilder):
    """QuestionnaireResponses and coded Observations, for a dataset of surveys."""

    def __init__(self, options: Options) -> None:
        super().__init__(("subject", "time", "question", "answer"))
        stored = stored_variables(options)
        self._zone, self._units = _zone(options), {n: v.unit for n, v in stored.items() if v.unit}

    def rows_of(self, number: str, resource: Element) -> Iterator[tuple[Any, ...]]:
        kind = resource["resourceType"]
        if reason := _void_status(resource) if kind in schema.SURVEYS else _OTHER_TYPE:
            self.leave_out(reason)
            return
        resource = schema.validate(resource, schema.SURVEYS[kind], kind)
        subject = elements.patient_id(resource.get("subject", {}))
        if reason := elements.resource_modifier(resource, subject):
            self.leave_out(reason)
            return
        if kind == "Observation":
            time, answers = elements.effective_period(resource)[0], self._observed(resource)
        else:
            form = resource.get("questionnaire", "").partition("|")[0].rpartition("/")[2]
            time, answers = resource.get("authored"), self._items(resource, form.lstrip("#"), "")
        time = timestamp(time, self._zone)
        yield from ((number, subject, time, *answer) for answer in answers)

    def _observed(self, observation: Element) -> Iterator[tuple[str, str | None]]:
        categories = observation.get("category", ())
        codes = [coding.get("code") for each in categories for coding in each.get("coding", ())]
        for name, label, part in _values(observation):
            if modifier := elements.modifier(part):
                self.leave_out(modifier)
            elif "survey" in codes or "valueCodeableConcept" in part:
                yield name, self._cell(name, label, [part])
            else:
                self.leave_out("Observation of a measurement, which --kind readings reads")

    def _items(self, parent: Element, form: str, suffix: str) -> Iterator[tuple[str, str | None]]:
        """The questions under `parent`, at any depth, each with its answer.

        Questionnaires share linkIds such as 1, so a name starts with its `form`. A repeated group
        or answer adds a `suffix` such as _2 to the names under it.
        """
        repeats: dict[str, int] = {}
        for item in parent.get("item", ()):
            link, answers = item["linkId"], item.get("answer", [])
            repeats[link] = repeats.get(link, 0) + 1
            own = _numbered(suffix, repeats[link])
            # The other answers alone would make a different level, so all are left out.
            if modifier := next(filter(None, map(elements.modifier, [item, *answers])), None):
                self.leave_out(modifier)
                continue
            if answers or "item" not in item:
                name = elements.column_name(form, link + own)
                yield name, self._cell(name, item.get("text"), answers or [item])
            yield from self._items(item, form, own)
            for at, answer in enumerate(answers, 1):
                yield from self._items(answer, form, _numbered(own, at))

    def _cell(self, name: str, label: str | None, answers: list[Element]) -> str | None:
        """Several answers to one question are joined into one level."""
        settings = self.metadata.setdefault(name, {"label": label} if label else {})
        values = sorted(filter(None, (self._value(name, answer) for answer in answers)))
        if len(values) > 1 and settings.get("type") != "carried":
            settings["type"] = "categorical" if "value_labels" in settings else "carried"
        return "; ".join(values) or None

    def _value(self, name: str, answer: Element) -> Any:
        """One answer as text, or None. What it shows of its variable goes into the metadata."""
        settings, concept = self.metadata[name], answer.get("valueCodeableConcept", {})
        if reason := elements.absent_reason(answer):
            if reason not in _SETTING_OF_REASON:
                return None
            settings[_SETTING_OF_REASON[reason]] = [reason]
            return reason
        if "valueQuantity" in answer:
            return self._in_first_unit(name, *elements.quantity(answer["valueQuantity"]))
        if "valueBoolean" in answer:
            return "true" if answer["valueBoolean"] else "false"
        if coding := answer.get("valueCoding") or next(iter(concept.get("coding", ())), None):
            score = elements.extension(coding, "ordinalValue")
            score = score or elements.extension(answer, "ordinalValue")
            code = score or coding.get("code") or coding.get("display")
            settings.setdefault("type", "ordinal" if score else "categorical")
            labels = settings.setdefault("value_labels", {})
            if code and "display" in coding and len(labels) < 1000:
                labels.setdefault(code, coding["display"])
            return code
        values = (answer[key] for key in schema.PRIMITIVE_VALUES if key in answer)
        value = next(values, concept.get("text"))
        if value is None and any(key.startswith("value") for key in answer):
            self.leave_out("an answer that is an attachment, a reference or a range")
        return value

    def _in_first_unit(self, name: str, value: str | None, unit: str | None) -> str | None:
        """Convert to the variable's stored unit, or else to the first that it was seen in."""
        if unit is None or value is None:
            return value
        self.metadata[name]["unit"] = wanted = self._units.setdefault(name, unit)
        if unit == wanted:
            return value
        problem = f"has {name!r} in {unit}."
        try:
            number = np.array([float(value)])
        except ValueError:
            raise schema.InvalidResourceError(f"{problem} Write it in {wanted}.") from None
        try:
            return repr(float(units.convert(number, unit, wanted)[0]))
        except InputError as error:
            raise schema.InvalidResourceError(f"{problem} {error}") from None


def _zone(options: Options) -> ZoneInfo:
    try:
        return ZoneInfo(name := options.get("timezone") or "UTC")
    except (ZoneInfoNotFoundError, ValueError):
        raise InputError(f"{name!r} is not a time zone. Use a name such as Europe/Oslo.") from None


def _void_status(resource: Element) -> str | None:
    return f"status {resource['status']}" if resource.get("status") in _VOID_STATUSES else None


def _numbered(name: str, occurrence: int) -> str:
    return name if occurrence == 1 else f"{name}_{occurrence}"


def _values(observation: Element) -> list[tuple[str, str | None, Element]]:
    """The name, label and element of each value. A blood pressure has two, in its components."""
    parts = observation.get("component", [])
    if not parts or any(key.startswith(schema.VALUE_PREFIXES) for key in observation):
        parts = [observation, *parts]
    values = []
    repeats: dict[str, int] = {}
    for part in parts:
        name, label = elements.name_and_label(part.get("code", {}))
        repeats[name] = repeats.get(name, 0) + 1
        values.append((_numbered(name, repeats[name]), label, part))
    return values


def _number_and_unit(part: Element) -> tuple[str | None, str | None]:
    if "valueBoolean" in part:
        return str(int(part["valueBoolean"])), None
    if "valueQuantity" in part:
        return elements.quantity(part["valueQuantity"])
    return part.get("valueInteger"), None
