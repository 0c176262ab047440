"""What changes the meaning of a FHIR element, so that it must not be read as a plain value."""

from typing import Any

from pgmiss.ingest.formats.fhir import elements

# What stood for `focus` before R4, and its form for a subject that has no resource.
_FOCUS_EXTENSIONS = ("observation-focal-subject", "observation-focusCode")


def of_element(element: dict[str, Any]) -> str | None:
    """Why a resource, component, item or answer cannot be read, if it cannot. FHIR forbids reading
    past a modifier that one does not know: it may well say "not", or "a target"."""
    if modifiers := element.get("modifierExtension"):
        return f"modifierExtension {modifiers[0]['url'].rpartition('/')[2]}"
    return None


def of_resource(resource: dict[str, Any]) -> str | None:
    if resource.get("implicitRules"):
        return "implicitRules, which may change its meaning"
    if _is_about_another(resource):
        return "a focus other than its subject, such as a fetus"
    return of_element(resource)


def _is_about_another(resource: dict[str, Any]) -> bool:
    subject = elements.subject(resource)
    return any(
        subject is None or elements.subject({"subject": focus}) != subject
        for focus in resource.get("focus", ())
    ) or any(each["url"].endswith(_FOCUS_EXTENSIONS) for each in resource.get("extension", ()))
