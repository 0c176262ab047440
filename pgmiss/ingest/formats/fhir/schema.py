"""The elements of FHIR R4 that are read, and the check that a resource has them in their shape.

A schema looks like the JSON that it describes: a dict for an object, a list of one schema for an
array, and an example value for a primitive. The JSON reader gives numbers as strings. `validate`
drops every element that is not listed, so to read a new element, add it here.
"""

from typing import Any

from pgmiss.ingest.batch import MAX_DEPTH

# The types of value[x] that are read as they are written.
_PRIMITIVES = ("Decimal", "Integer", "String", "Date", "DateTime", "Time", "Uri")
PRIMITIVE_VALUES = [f"value{name}" for name in _PRIMITIVES]
# FHIR puts a primitive's extensions under its name with an underscore.
VALUE_PREFIXES = ("value", "_value")
_REQUIRED = ("url", "linkId")
_SHAPES = {dict: "an object", list: "an array", str: "a string or number", bool: "true or false"}


class InvalidResourceError(Exception):
    """A resource cannot be read. The message continues the words "Row 7"."""


def _object(*primitives: str, **others: Any) -> dict[str, Any]:
    return dict.fromkeys(primitives, "") | others


_EXTENSIONS = [_object("url", "valueCode", "valueDecimal", "valueInteger")]
_ELEMENT = _object(extension=_EXTENSIONS)
_MODIFIABLE = _ELEMENT | _object(modifierExtension=_EXTENSIONS)
_CODING = _ELEMENT | _object("system", "code", "display")
_CONCEPT = _ELEMENT | _object("text", coding=[_CODING])
_QUANTITY = _ELEMENT | _object("value", "comparator", "unit", "system", "code")
_REFERENCE = _object("reference", "display", identifier=_object("value"))
_VALUE = _MODIFIABLE | _object(*PRIMITIVE_VALUES, valueBoolean=True, valueQuantity=_QUANTITY)
_VALUE |= _object(valueCoding=_CODING, valueCodeableConcept=_CONCEPT, dataAbsentReason=_CONCEPT)
_COMPONENT = _VALUE | _object(code=_CONCEPT)
_ITEM = _VALUE | _object("linkId", "text")
_ITEM |= _object(item=[_ITEM], answer=[_VALUE | _object(item=[_ITEM])])
_RESOURCE = _MODIFIABLE | _object("status", "implicitRules", subject=_REFERENCE, focus=[_REFERENCE])
_OBSERVATION = _RESOURCE | _COMPONENT | _object("effectiveDateTime", "effectiveInstant")
_OBSERVATION |= _object(effectivePeriod=_object("start", "end"), component=[_COMPONENT])

READING = _OBSERVATION | _object("id", device=_REFERENCE)
SURVEYS = {
    "Observation": _OBSERVATION | _object(category=[_CONCEPT]),
    "QuestionnaireResponse": _RESOURCE | _object("questionnaire", "authored", item=[_ITEM]),
}


def validate(value: Any, schema: Any, path: str) -> Any:
    """A copy of `value` with only the elements of `schema`, and without nulls.

    A value[x] of another type is kept too, so that it can be counted as left out. Raises
    InvalidResourceError, naming the element by its `path`, such as Observation.code.coding[0].
    """
    if (shape := type(schema)) is not type(value):
        raise invalid(path, f"must be {_SHAPES[shape]}")
    if shape is list:
        return [validate(each, schema[0], f"{path}[{at}]") for at, each in enumerate(value)]
    if shape is not dict:
        if shape is str and "\0" in value:
            raise invalid(path, "holds a NUL character")
        return value
    if "item" in value and path.count(".item") >= MAX_DEPTH:
        raise invalid(path[:60] + "...", f"is nested over {MAX_DEPTH} levels deep")
    valid = {}
    for key, each in value.items():
        if each is not None and key in schema:
            valid[key] = validate(each, schema[key], f"{path}.{key}")
        elif each is not None and key.startswith(VALUE_PREFIXES):
            valid[key] = validate(each, _ELEMENT, f"{path}.{key}") if type(each) is dict else each
    for key in _REQUIRED:
        if key in schema and key not in valid:
            raise invalid(f"{path}.{key}", "is missing")
    return valid


def invalid(path: str, problem: str) -> InvalidResourceError:
    return InvalidResourceError(f"is not valid FHIR R4: {path} {problem}. Correct it.")
