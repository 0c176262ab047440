"""FHIR's data types, as the text of a cell."""

import re
import zlib
from datetime import date, datetime, time, timedelta, tzinfo
from typing import Any

from pgmiss.ingest.column_names import MAX_NAME_BYTES
from pgmiss.ingest.parsing import units

_LOINC = "http://loinc.org"
_ABSENT = "data-absent-reason"
# The codes of FHIR's profile for vital signs, and two more.
_NAMES = {
    "9279-1": "respiratory_rate",
    "8867-4": "heart_rate",
    "2708-6": "oxygen_saturation",
    "59408-5": "oxygen_saturation",
    "8310-5": "body_temperature",
    "8302-2": "body_height",
    "9843-4": "head_circumference",
    "29463-7": "body_weight",
    "39156-5": "bmi",
    "8480-6": "systolic",
    "8462-4": "diastolic",
    "55423-8": "steps",
}


def subject(resource: dict[str, Any]) -> str | None:
    given = resource.get("subject", {})
    if not (reference := given.get("reference")):
        return text(given.get("identifier", {}).get("value"))
    if reference.startswith("#"):
        return None  # It is known only within its own resource.
    reference = reference.split("/_history/")[0].removeprefix("urn:uuid:")
    return text(reference.rpartition("Patient/")[2])


def text(value: Any) -> str | None:
    if value is not None and (not isinstance(value, str) or "\0" in value):
        raise TypeError
    return value


def name_of(concept: dict[str, Any]) -> tuple[str, str | None]:
    """A variable's name, from its code, which unlike its wording is the same in every file; and
    its label."""
    codings = [each for each in concept.get("coding", ()) if "code" in each]
    loinc = [each for each in codings if each.get("system") == _LOINC]
    known = [each for each in loinc if each["code"] in _NAMES]
    if not (chosen := next(iter(known or loinc or codings), None)):
        return column_name(concept["text"].lower()), text(concept["text"])
    label = text(chosen.get("display") or concept.get("text"))
    if known:
        return _NAMES[chosen["code"]], label
    system = "loinc" if loinc else chosen.get("system", "").rstrip("/").rpartition("/")[2]
    return column_name(system, chosen["code"].replace("-", "_") if loinc else chosen["code"]), label


def column_name(*parts: str) -> str:
    name = "_".join(filter(None, (part.strip(" /") for part in parts)))
    if len(str(text(name)).encode()) <= MAX_NAME_BYTES - len("_imputed"):
        return name
    return f"{name.encode()[:46].decode(errors='ignore')}_{zlib.crc32(name.encode()):08x}"


def quantity(given: dict[str, Any]) -> tuple[str | None, str | None]:
    """Its value, as <19 if it is a limit, and its unit."""
    coded = given.get("system") == "http://unitsofmeasure.org" and "code" in given
    unit = units.from_ucum(given["code"]) if coded else text(given.get("unit"))
    return given.get("value") and given.get("comparator", "") + given["value"], unit


def absence(element: dict[str, Any]) -> str | None:
    """The reason why a value is absent, in any of the places that FHIR has for it."""
    if "dataAbsentReason" in element:
        return text((element["dataAbsentReason"].get("coding") or [{}])[0].get("code", "unknown"))
    for key, value in element.items():
        if key.lstrip("_").startswith("value") and isinstance(value, dict):
            for coding in value.get("coding", [value]):
                if coding.get("system", "").endswith(_ABSENT):
                    return text(coding["code"])
            if reason := extension(value, _ABSENT):
                return reason
    return extension(element, _ABSENT)


def extension(element: dict[str, Any], name: str) -> str | None:
    for each in element.get("extension", ()):
        if each["url"].endswith(name):
            return text(
                each.get("valueCode") or each.get("valueDecimal") or each.get("valueInteger")
            )
    return None


def is_date(written: str | None) -> bool:
    return written is not None and len(written) == 10


def moment(
    written: str | None, zone: tzinfo, days: int = 0, identity: str | None = None
) -> str | None:
    """With an offset. A date gives its midnight, `days` later. With `identity`, the microseconds
    are its own, so that two results of one second stay two, and an amended one replaces its own.
    What is no whole date or time stays as it is, to be refused with its row."""
    if written is None or not re.match(r"\d{4}-\d\d-\d\d", written):
        return written
    try:
        if is_date(written):
            at = datetime.combine(date.fromisoformat(written) + timedelta(days), time(), zone)
        else:
            at = datetime.fromisoformat(written)
    except ValueError:
        return written
    if identity and not at.microsecond:
        at = at.replace(microsecond=zlib.crc32(identity.encode(errors="replace")) % 10**6)
    return (at if at.tzinfo else at.replace(tzinfo=zone)).isoformat()
