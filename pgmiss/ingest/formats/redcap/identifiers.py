"""Fields that identify a person. Every reader of a dataset sees all of its columns, so these are
left out unless the user asks for them."""

import re
from collections.abc import Collection, Iterable

from pgmiss.errors import InputError
from pgmiss.ingest.batch import Options
from pgmiss.ingest.formats import stored_variables
from pgmiss.ingest.formats.redcap.dictionary import Field

# A participant's name or address, from the list of those who were invited to a survey.
_INVITEE = Field("redcap_survey_identifier", "", "text", identifier="y")
# Options that list columns. Naming an identifier in any of them asks for it.
_LISTS = "identifiers columns carry categorical ordinal continuous constant variables skip_if"


def marked(fields: list[Field]) -> list[Field]:
    return [field for field in (*fields, _INVITEE) if field.is_identifier]


def requested(fields: list[Field], options: Options) -> list[str]:
    """The identifiers that an option names, or that were requested when the dataset was loaded."""
    named = {name for option in _LISTS.split() for name in options.get(option, ())}
    named |= {options.get(option) for option in ("subject", "outcome", "time_of_day")}
    named |= {*options.get("time_fields", ()), *options.get("stored_identifiers", ())}
    named |= _fields_in(options.get("skip_if", {}).values())
    named |= {old for old, new in options.get("rename", {}).items() if new in named}
    known = [field.name for field in marked(fields)]
    for name in {*options.get("identifiers", ())} - {"*", *known}:
        problem = f"The dictionary marks no field {name!r} as an identifier."
        raise InputError(f"{problem} Use: {', '.join(known)}.")
    wanted = [field.name for field in marked(fields) if named & {"*", field.name, *field.columns}]
    if "subject" not in options and fields[0].is_identifier and fields[0].name not in wanted:
        raise InputError(
            f"The dictionary marks {fields[0].name!r}, the record's id, as an identifier, and "
            "whoever reads the dataset would see it. Name a field with a study number in "
            f"--subject, or give --subject {fields[0].name} to show it all the same."
        )
    return wanted


def excluded(
    fields: list[Field], present: Collection[str], options: Options
) -> tuple[set[str], list[str]]:
    """The columns of the identifiers that must not be stored, and remarks for the user."""
    stored = stored_variables(options)
    # Without these, a stored variable would be filled, or a stored condition would go wrong.
    needed = {name for name, row in stored.items() if row.type != "carried"}
    needed |= _fields_in(row.skip_if or "" for row in stored.values())
    found = [field for field in marked(fields) if any(name in present for name in field.columns)]
    wanted = options.get("identifiers", ())
    kept = [f.name for f in found if f.name in wanted or needed.intersection(f.columns)]
    dropped = [field for field in found if field.name not in kept]
    columns, remarks = {name for field in dropped for name in field.columns}, []
    if names := ", ".join(field.name for field in dropped):
        remarks.append(f"Identifiers were left out: {names}. Name any you need in --identifiers.")
    if kept:
        remarks.append(f"Whoever reads the dataset sees these identifiers: {', '.join(kept)}.")
    if names := ", ".join(sorted(columns & stored.keys())):
        remedy = "To remove them, load all rows with --replace."
        remarks.append(f"Earlier rows still have the identifiers {names}. {remedy}")
    return columns, remarks


def _fields_in(conditions: Iterable[str]) -> set[str]:
    """The fields that skip_if conditions name, also through a helper such as base_arm_1.age."""
    words = re.findall(r'"[^"]+"|[\w.]+', " ".join(conditions))
    return {word.strip('"').rpartition(".")[2] for word in words}
