"""Reading FHIR's data types as the text of a cell. Every element here has passed `validate`."""

import re
import zlib
from datetime import date, datetime, time, timedelta, tzinfo
from functools import lru_cache
from typing import Any, TypeAlias

from pgmiss.ingest.column_names import MAX_NAME_BYTES
from pgmiss.ingest.formats.fhir.schema import VALUE_PREFIXES, invalid
from pgmiss.ingest.parsing import units

Element: TypeAlias = dict[str, Any]

_ABSENT = "data-absent-reason"
# What stood for `focus` before R4, and its form for a subject that has no resource.
_FOCUS_EXTENSIONS = ("observation-focal-subject", "observation-focusCode")
# The LOINC codes of FHIR's profile for vital signs, and two more.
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


def patient_id(reference: Element) -> Any:
    """The id in a Reference, or None."""
    if not (target := reference.get("reference")):
        return reference.get("identifier", {}).get("value")
    if target.startswith("#"):
        return None  # A contained resource has no id outside its container.
    return target.split("/_history/")[0].removeprefix("urn:uuid:").rpartition("Patient/")[2]


def modifier(element: Element) -> str | None:
    """Why a resource, component, item or answer must not be read as a plain value, if so.

    FHIR forbids ignoring a modifier that one does not know: it may mean "not", or "a target".
    """
    if modifiers := element.get("modifierExtension"):
        return f"modifierExtension {modifiers[0]['url'].rpartition('/')[2]}"
    return None


def resource_modifier(resource: Element, subject: str | None) -> str | None:
    """As `modifier`, with the reasons that only a whole resource can have."""
    if resource.get("implicitRules"):
        return "implicitRules, which may change its meaning"
    focus = [patient_id(each) for each in resource.get("focus", ())]
    focus += [None for e in resource.get("extension", ()) if e["url"].endswith(_FOCUS_EXTENSIONS)]
    if any(each is None or each != subject for each in focus):
        return "a focus other than its subject, such as a fetus"
    return modifier(resource)


def name_and_label(concept: Element) -> tuple[str, str | None]:
    """A variable is named by its code, which unlike its wording is the same in every file."""
    codings = [each for each in concept.get("coding", ()) if "code" in each]
    loinc = [each for each in codings if each.get("system") == "http://loinc.org"]
    vital = [each for each in loinc if each["code"] in _NAMES]
    if not codings:
        if "text" not in concept:
            raise invalid("code", "of the Observation or a component needs a coding or a text")
        return column_name(concept["text"].lower()), concept["text"]
    chosen = (vital or loinc or codings)[0]
    code, label = chosen["code"], chosen.get("display") or concept.get("text")
    if loinc:
        return _NAMES.get(code) or column_name("loinc", code.replace("-", "_")), label
    return column_name(chosen.get("system", "").rstrip("/").rpartition("/")[2], code), label


@lru_cache(1024)
def column_name(*parts: str) -> str:
    """The parts joined. A name too long for PostgreSQL is cut, and kept unique by a checksum."""
    name = "_".join(filter(None, (part.strip(" /") for part in parts)))
    if len(name.encode()) <= MAX_NAME_BYTES - len("_imputed"):
        return name
    return f"{name.encode()[:46].decode(errors='ignore')}_{zlib.crc32(name.encode()):08x}"


def quantity(element: Element) -> tuple[str | None, str | None]:
    """A Quantity's value, such as 70 or the censored <19, and its unit."""
    is_ucum = element.get("system") == "http://unitsofmeasure.org" and "code" in element
    unit = units.from_ucum(element["code"]) if is_ucum else element.get("unit")
    return element.get("value") and element.get("comparator", "") + element["value"], unit


def absent_reason(element: Element) -> Any:
    """The code for why a value is absent, from any of the places that FHIR has, or None."""
    if "dataAbsentReason" in element:
        return (element["dataAbsentReason"].get("coding") or [{}])[0].get("code", "unknown")
    for key, value in element.items():
        if key.startswith(VALUE_PREFIXES) and isinstance(value, dict):
            for coding in value.get("coding", [value]):
                if coding.get("system", "").endswith(_ABSENT):
                    return coding.get("code", "unknown")
            if reason := extension(value, _ABSENT):
                return reason
    return extension(element, _ABSENT)


def extension(element: Element, name: str) -> Any:
    """The value of the first extension whose URL ends with `name`, or None."""
    for each in element.get("extension", ()):
        if each["url"].endswith(name):
            return each.get("valueCode") or each.get("valueDecimal") or each.get("valueInteger")
    return None


def effective_period(observation: Element) -> tuple[str | None, str | None]:
    """An Observation's start, and its end if it has one."""
    period = observation.get("effectivePeriod", {})
    instant = observation.get("effectiveDateTime") or observation.get("effectiveInstant")
    return instant or period.get("start") or period.get("end"), period.get("end")


def is_date(text: str | None) -> bool:
    return text is not None and len(text) == 10


def timestamp(
    text: str | None, zone: tzinfo, days: int = 0, resource_id: str | None = None
) -> str | None:
    """A date or dateTime in ISO 8601, with an offset. A date gives its midnight, `days` later.

    With a `resource_id`, the microseconds are a hash of it: two results of one second stay two, and
    an amended result replaces its own. A partial or invalid date is returned as it is, to be
    refused with its row.
    """
    if text is None or not re.match(r"\d{4}-\d\d-\d\d", text):
        return text
    try:
        if is_date(text):
            at = datetime.combine(date.fromisoformat(text) + timedelta(days), time(), zone)
        else:
            at = datetime.fromisoformat(text)
    except ValueError:
        return text
    except OverflowError:
        raise invalid(text, "is out of range") from None
    if resource_id and not at.microsecond:
        at = at.replace(microsecond=zlib.crc32(resource_id.encode(errors="replace")) % 10**6)
    return (at if at.tzinfo else at.replace(tzinfo=zone)).isoformat()
