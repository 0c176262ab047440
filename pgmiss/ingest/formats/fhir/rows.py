"""Observations and QuestionnaireResponses as long rows."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from pgmiss.errors import InputError
from pgmiss.ingest.batch import DAY_END, WITHDRAWN, Batch, MalformedRow, Metadata, Remark
from pgmiss.ingest.formats import json_records
from pgmiss.ingest.formats.fhir import elements, modifiers
from pgmiss.ingest.parsing import units

_VOID = ("entered-in-error", "cancelled")
_OTHERS = "neither Observation nor QuestionnaireResponse"
_CODES = {"asked-declined": "refused_codes", "asked-unknown": "dont_know_codes"}
_PLAIN = ("Decimal", "Integer", "String", "Date", "DateTime", "Time", "Uri")


class BadResourceError(Exception):
    """Says what is wrong, after the words "Row 7"."""


class _Rows:
    columns: tuple[str, ...]

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._zone = ZoneInfo(options.get("timezone") or "UTC")
        stored = options["stored"] if options.get("appending") else {}
        self._units = {name: row.unit for name, row in stored.items() if row.unit}
        self._described = Metadata()
        self._start()

    def _start(self) -> None:
        self.rows: list[tuple[Any, ...]] = []
        self.broken: list[MalformedRow] = []
        self._remarks: Counter[Remark] = Counter()

    def batch(self, done: float) -> Batch:
        facts = {"metadata": self._described, "malformed": self.broken, "remarks": self._remarks}
        table = Batch.from_rows(self.columns, self.rows, progress=done, **facts)
        self._start()
        return table

    def _leave_out(self, what: str) -> None:
        self._remarks[Remark(f"left out: {what[:100]}.", "record")] += 1

    def _is_modified(self, element: dict[str, Any]) -> bool:
        if reason := modifiers.of_element(element):
            self._leave_out(reason)
        return reason is not None

    def _describe(self, name: str, label: str | None) -> dict[str, Any]:
        return self._described.setdefault(name, {"label": label} if label else {})

    def _parts(
        self, observation: dict[str, Any]
    ) -> Iterator[tuple[str, str | None, dict[str, Any]]]:
        """The name, label and element of each value: a blood pressure has two."""
        parts = [observation, *observation.get("component", ())]
        named = [
            (*elements.name_of(part["code"]), part)
            for part in parts
            if any(key.lstrip("_").startswith("value") for key in part)
            or part is not observation
            or len(parts) == 1
        ]
        times = Counter[str]()
        for name, label, part in named:
            times[name] += 1
            yield name if times[name] == 1 else f"{name}_{times[name]}", label, part

    def _effective(self, observation: dict[str, Any]) -> tuple[str | None, str | None]:
        period = observation.get("effectivePeriod", {})
        instant = observation.get("effectiveDateTime") or observation.get("effectiveInstant")
        return instant or period.get("start") or period.get("end"), period.get("end")


class Readings(_Rows):
    columns = (
        "subject",
        "time",
        "end_time",
        "variable",
        "device",
        "value",
        "unit",
        DAY_END,
        WITHDRAWN,
    )

    def add(self, number: str, resource: dict[str, Any]) -> None:
        if (kind := resource["resourceType"]) != "Observation":
            asked = kind == "QuestionnaireResponse"
            self._leave_out(f"{kind}, which --kind surveys reads" if asked else _OTHERS)
            return
        start, end = self._effective(resource)
        if start == end and not elements.is_date(end):
            end = None
        times = (
            elements.moment(start, self._zone, 0, None if end else resource.get("id")),
            elements.moment(end, self._zone, 1),
        )
        day_end = elements.moment(start, self._zone, 1) if elements.is_date(start) else None
        device, subject = resource.get("device", {}), elements.subject(resource)
        source = elements.text(device.get("reference") or device.get("display"))
        void = f"status {resource['status']}" if resource.get("status") in _VOID else None
        # A time that is not the resource's own may be that of another, which has to stand.
        has_own_time = times[0] != elements.moment(start, self._zone)
        for name, label, part in self._parts(resource):
            value, unit = self._number(part)
            modifier = modifiers.of_resource(resource) or modifiers.of_element(part)
            absent = (code := elements.absence(part)) and f"absent as {code}"
            if reason := void or modifier or absent:
                self._leave_out(reason)
                # An earlier file may have had its value.
                if subject and start and (has_own_time or not modifier):
                    self.rows.append(
                        (number, subject, *times, name, source, "0", None, day_end, "yes")
                    )
            elif value is not None:
                self._describe(name, label)
                self.rows.append(
                    (number, subject, *times, name, source, value, unit, day_end, None)
                )
            elif form := next((key for key in part if key.startswith("value")), None):
                self._leave_out(f"{form}, which is no number")

    def _number(self, part: dict[str, Any]) -> tuple[str | None, str | None]:
        if "valueBoolean" in part:
            return str(int(part["valueBoolean"] is True)), None
        if "valueQuantity" in part:
            return elements.quantity(part["valueQuantity"])
        return elements.text(part.get("valueInteger")), None


class Answers(_Rows):
    columns = ("subject", "time", "question", "answer")

    def add(self, number: str, resource: dict[str, Any]) -> None:
        kind = resource["resourceType"]
        if kind not in ("Observation", "QuestionnaireResponse"):
            self._leave_out(_OTHERS)
            return
        if resource.get("status") in _VOID:
            self._leave_out(f"status {resource['status']}")
            return
        if modifier := modifiers.of_resource(resource):
            self._leave_out(modifier)
            return
        if kind == "Observation":
            time, answers = self._effective(resource)[0], self._observed(resource)
        else:
            form = resource.get("questionnaire", "").partition("|")[0].rpartition("/")[2]
            time, answers = (
                resource.get("authored"),
                self._items(resource, form.lstrip("#"), "", number, 0),
            )
        keys = (number, elements.subject(resource), elements.moment(time, self._zone))
        self.rows += [(*keys, *answer) for answer in answers]

    def _observed(self, observation: dict[str, Any]) -> Iterator[tuple[str, str | None]]:
        sorts = [
            c.get("code")
            for each in observation.get("category", ())
            for c in each.get("coding", ())
        ]
        for name, label, part in self._parts(observation):
            if self._is_modified(part):
                continue
            if "survey" in sorts or "valueCodeableConcept" in part:
                yield name, self._answer(name, label, [part])
            else:
                self._leave_out("Observation of a measurement, which --kind readings reads")

    def _items(
        self, parent: dict[str, Any], form: str, repeat: str, number: str, depth: int
    ) -> Iterator[tuple[str, str | None]]:
        """Questionnaires share linkIds such as 1, so a question's name has its questionnaire's."""
        if depth > json_records.MAX_DEPTH:
            raise json_records.too_deep(number)
        times = Counter[str]()
        for item in parent.get("item", ()):
            times[link := item["linkId"]] += 1
            again = repeat if times[link] == 1 else f"{repeat}_{times[link]}"
            answers = item.get("answer", [])
            # One answer of several would be another level, so all go with it.
            if any(map(self._is_modified, [item, *answers])):
                continue
            if answers or "item" not in item:
                name = elements.column_name(form, link + again)
                yield name, self._answer(name, elements.text(item.get("text")), answers or [item])
            yield from self._items(item, form, again, number, depth + 1)
            for at, answer in enumerate(answers, 1):
                under = again if at == 1 else f"{again}_{at}"
                yield from self._items(answer, form, under, number, depth + 1)

    def _answer(self, name: str, label: str | None, answers: list[dict[str, Any]]) -> str | None:
        """Several answers to one question make one level."""
        facts = self._describe(name, label)
        given = sorted(filter(None, (self._value(name, facts, answer) for answer in answers)))
        if len(given) > 1 and facts.get("type") != "carried":
            facts["type"] = "categorical" if "value_labels" in facts else "carried"
        return "; ".join(given) or None

    def _value(self, name: str, facts: dict[str, Any], answer: dict[str, Any]) -> str | None:
        if reason := elements.absence(answer):
            if reason not in _CODES:
                return None
            facts[_CODES[reason]] = [reason]
            return reason
        if "valueQuantity" in answer:
            return self._in_one_unit(name, facts, *elements.quantity(answer["valueQuantity"]))
        if "valueBoolean" in answer:
            return "true" if answer["valueBoolean"] is True else "false"
        concept = answer.get("valueCodeableConcept", {})
        if coding := answer.get("valueCoding") or next(iter(concept.get("coding", ())), None):
            score = elements.extension(coding, "ordinalValue") or elements.extension(
                answer, "ordinalValue"
            )
            code = elements.text(score or coding.get("code") or coding.get("display"))
            facts.setdefault("type", "ordinal" if score else "categorical")
            labels = facts.setdefault("value_labels", {})
            if code and "display" in coding and len(labels) < 1000:
                labels.setdefault(code, elements.text(coding["display"]))
            return code
        plain = (answer[key] for kind in _PLAIN if (key := f"value{kind}") in answer)
        if (value := next(plain, concept.get("text"))) is None and any(
            k.startswith("value") for k in answer
        ):
            self._leave_out("an answer that is an attachment, a reference or a range")
        return elements.text(value)

    def _in_one_unit(
        self, name: str, facts: dict[str, Any], value: str | None, unit: str | None
    ) -> str | None:
        if unit is None or value is None:
            return value
        facts["unit"] = wanted = self._units.setdefault(name, unit)
        if unit == wanted:
            return value
        try:
            return repr(float(units.convert(np.array([float(value)]), unit, wanted)[0]))
        except (InputError, ValueError) as error:
            why = error if isinstance(error, InputError) else f"Write it in {wanted}."
            raise BadResourceError(f"has {name!r} in {unit}. {why}") from None
