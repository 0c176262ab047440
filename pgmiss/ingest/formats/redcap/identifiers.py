"""Fields that name a person. Whoever reads a dataset sees every column, so they stay out of it."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from pgmiss.errors import InputError
from pgmiss.ingest.formats.redcap.dictionary import Field

# A participant's name or address, from the list of those who were invited to a survey.
_INVITEE = Field("redcap_survey_identifier", "", "text", identifier="y")
_NAMING = "identifiers columns carry categorical ordinal continuous constant variables skip_if"


def marked(fields: list[Field]) -> list[Field]:
    return [field for field in (*fields, _INVITEE) if field.is_identifier]


def asked_for(fields: list[Field], options: Mapping[str, Any]) -> list[str]:
    """The identifiers that an option names, or that were asked for when the dataset was loaded."""
    named = {name for option in _NAMING.split() for name in options.get(option, ())}
    named |= {options.get(option) for option in ("subject", "outcome", "time_of_day")}
    named |= {*options.get("time_fields", ()), *options.get("stored_identifiers", ())}
    named |= _gates(options.get("skip_if", {}).values())
    named |= {old for old, new in options.get("rename", {}).items() if new in named}
    known = marked(fields)
    for name in {*options.get("identifiers", ())} - {"*", *(field.name for field in known)}:
        raise InputError(
            f"The dictionary marks no field {name!r} as an identifier. Use: "
            f"{', '.join(field.name for field in known)}."
        )
    return [field.name for field in known if named & {"*", field.name, *field.columns}]


def _gates(conditions: Iterable[str]) -> set[str]:
    """The fields that conditions name, also through a copy such as base_arm_1.age."""
    words = re.findall(r'"[^"]+"|[\w.]+', " ".join(conditions))
    return {word.strip('"').rpartition(".")[2] for word in words}


def check_record_id(field: Field, asked: Collection[str]) -> None:
    if field.is_identifier and field.name not in asked:
        raise InputError(
            f"The dictionary marks {field.name!r}, the record's id, as an identifier, and whoever "
            "reads the dataset would see it. Name a field with a study number in --subject, or "
            f"give --subject {field.name} to show it all the same."
        )


class Identifiers:
    """`left_out` has the columns, among those `present`, that must not be stored."""

    def __init__(
        self, fields: list[Field], present: Collection[str], options: Mapping[str, Any]
    ) -> None:
        self._stored = options["stored"] if options.get("appending") else {}
        self._gates = _gates(row.skip_if or "" for row in self._stored.values())
        found = [f for f in marked(fields) if any(name in present for name in f.columns)]
        asked = options.get("identifiers", ())
        self._kept = [f.name for f in found if f.name in asked or self._is_in_use(f)]
        self._dropped = [field for field in found if field.name not in self._kept]
        self.left_out = {name for field in self._dropped for name in field.columns}

    def _is_in_use(self, field: Field) -> bool:
        """Without it, a stored variable would be filled, or a stored condition go wrong."""
        return any(
            name in self._gates or (name in self._stored and self._stored[name].type != "carried")
            for name in field.columns
        )

    def remarks(self) -> Iterator[str]:
        if self._dropped:
            names = ", ".join(field.name for field in self._dropped)
            yield f"Identifiers were left out: {names}. Name any that you need in --identifiers."
        if self._kept:
            yield f"Whoever reads the dataset sees these identifiers: {', '.join(self._kept)}."
        if held := sorted(self.left_out & self._stored.keys()):
            yield (
                f"Earlier rows still have the identifiers {', '.join(held)}. To remove them, load "
                "all rows with --replace."
            )
