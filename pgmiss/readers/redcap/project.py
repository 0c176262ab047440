"""From REDCap's rows, one for each record, event and instance, to rows with a time."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
import pyarrow as pa

from pgmiss.errors import InputError
from pgmiss.readers import raw
from pgmiss.readers.raw import Described, RawTable, Remark
from pgmiss.readers.redcap import branching
from pgmiss.readers.redcap.branching import EVENT, Gate, UnsupportedError
from pgmiss.readers.redcap.dictionary import Field, box

_INSTRUMENT, _INSTANCE = "redcap_repeat_instrument", "redcap_repeat_instance"
STRUCTURE = (EVENT, _INSTRUMENT, _INSTANCE)
# The missing data codes that REDCap offers, which are HL7's null flavours.
_NULL_FLAVOURS = "NI INV UNK NASK ASKU NAV MSK NA NAVU NP QS QI TRC UNC DER PINF NINF OTH".split()  # noqa: SIM905
_MAX_CONDITION = 1500


class Project:
    def __init__(
        self, parts: Sequence[RawTable], fields: list[Field], options: Mapping[str, Any]
    ) -> None:
        self._parts, self._options, self._subject = parts, options, options["subject"]
        index = pd.Index(pa.concat_arrays([part.numbers for part in parts]).to_numpy())
        # A dictionary, since a DataFrame is slow to change a column at a time.
        self._cells: dict[str, pd.Series[Any]] = {
            name: pd.Series(pa.chunked_array([p.columns[name] for p in parts]), index, dtype="str")
            for name in parts[0].columns
        }
        self._blank: pd.Series[Any] = pd.Series(None, index, dtype="str")
        self._fields = [f for f in fields if f.name != self._subject and self._columns(f)]
        if unknown := set(options.get("forms", ())) - (forms := {f.form for f in self._fields}):
            raise InputError(
                f"There is no instrument {unknown.pop()!r}. Use: {', '.join(sorted(forms))}."
            )
        self._forms = set(options.get("forms", forms))
        for field in self._fields:
            # As pandas saves a column with gaps.
            for name in {
                *(field.columns if field.choices else ()),
                f"{field.form}_complete",
            } & self._cells.keys():
                self._cells[name] = self._cells[name].str.removesuffix(".0")
        self._described, self._remarks = Described(), Counter[Remark]()
        self._conditions: dict[str, list[str]] = {}
        self._events, self._repeated = self._get(EVENT).fillna(""), self._get(_INSTRUMENT).notna()
        self._records = self._cells[self._subject].fillna("")
        self._visits = (
            self._records
            + "\n"
            + self._events
            + "\n"
            + self._get(_INSTANCE).mask(self._repeated).fillna("")
        )

    def _get(self, name: str) -> "pd.Series[Any]":
        return self._cells.get(name, self._blank)

    def _columns(self, field: Field) -> list[str]:
        return [name for name in field.columns if name in self._cells]

    def table(self) -> RawTable:
        answered = {form: self._answered(form) for form in {f.form for f in self._fields}}
        earlier: set[str] = set()
        for field in self._fields:
            self._read(field, answered[field.form], earlier)
            earlier.update(self._columns(field) if field.form in self._forms else ())
        time = self._time()
        used = ~self._repeated | self._get(_INSTRUMENT).isin(self._forms)
        # A row that has neither a time nor an answer holds nothing.
        used &= time.notna() | pd.concat([answered[form] for form in self._forms], axis=1).any(
            axis=1
        )
        used &= ~self._spread_undated(time)
        self._skip_other_events(answered)
        for name, conditions in self._conditions.items():
            if self._described[name].get("type") != "carried":
                self._described[name]["skip_if"] = " or ".join(conditions)
        return self._finished(time, used)

    def _finished(self, time: "pd.Series[Any]", used: "pd.Series[bool]") -> RawTable:
        columns = {self._subject: self._cells[self._subject], self._options["time_column"]: time}
        if EVENT in self._cells:
            # Two events on one day are one row.
            first = (
                self._cells[EVENT].groupby([self._records, time], dropna=False).transform("first")
            )
            columns[EVENT], self._described[EVENT] = first, {"type": "carried"}
        known = {name for field in self._fields for name in field.columns}
        dropped = {_INSTRUMENT, _INSTANCE, *self._options["time_fields"], *columns, *known}
        for name, column in self._cells.items():
            about_form = name.endswith(("_complete", "_timestamp")) or "___" in name
            if name in self._described and name not in self._options["time_fields"]:
                columns.setdefault(name, column)
            elif name not in dropped and not about_form:
                columns[name], self._described[name] = column, {"type": "carried"}
        return replace(
            self._parts[0],
            columns={n: raw.whole(pa.array(c[used])).cast(pa.string()) for n, c in columns.items()},
            numbers=pa.array(time.index[used]),
            described={name: facts for name, facts in self._described.items() if name in columns},
            broken=[row for part in self._parts for row in part.broken],
            remarks=self._remarks,
            done=1,
            kept=None,
        )

    def _answered(self, form: str) -> "pd.Series[bool]":
        """REDCap exports 0 for every box of a form, and computes fields, even if nobody opened
        it."""
        answered = self._get(f"{form}_complete").isin(["1", "2"])
        for field in self._fields:
            for name in self._columns(field) if field.form == form and field.type != "calc" else ():
                column = self._cells[name]
                answered |= column == "1" if field.type == "checkbox" else column.notna()
        return answered

    def _read(self, field: Field, answered: "pd.Series[bool]", earlier: set[str]) -> None:
        names, described = self._columns(field), field.described()
        shown = pd.Series(True, answered.index)
        if field.logic and field.name not in self._options.get("skip_if", ()):
            try:
                shown = self._branch(field, branching.parse(field.logic), earlier)
            except UnsupportedError:
                if field.form in self._forms:
                    said = (
                        f"{field.name!r} is carried: its branching logic cannot be read. Give it "
                        "with --skip-if."
                    )
                    self._remarks[Remark(said)] = 1
                described = {name: {"type": "carried"} for name in names}
        if field.type == "checkbox":
            ticked = pd.concat([self._cells[name] == "1" for name in names], axis=1).any(axis=1)
            for code in set(_NULL_FLAVOURS) - {code.upper() for code in field.choices}:
                shown &= self._get(box(field.name, code)) != "1"
            self._cells |= {n: self._cells[n].where(ticked | (answered & shown)) for n in names}
        else:
            self._read_values(field, described[field.name])
        if field.form in self._forms:
            self._described |= {name: described[name] for name in names}

    def _read_values(self, field: Field, facts: dict[str, Any]) -> None:
        column = self._cells[field.name]
        if "comma_decimal" in field.validation:
            self._cells[field.name] = column = column.str.replace(",", ".")
        codes = sorted(set(column[column.isin(_NULL_FLAVOURS)]) - field.choices.keys())
        if "type" not in facts:
            numbers = column[~column.isin(codes)].dropna().str.fullmatch(r"-?[\d.]+([eE][-+]?\d+)?")
            facts |= (
                {}
                if numbers.all() and (len(numbers) or field.type == "calc")
                else {"type": "carried"}
            )
        if facts.get("type") != "carried":
            facts |= {"dont_know_codes": ["ASKU"]} if "ASKU" in codes else {}
            facts |= {"missing_codes": rest} if (rest := [c for c in codes if c != "ASKU"]) else {}
        if (
            unlisted := column[~column.isin([*field.choices, *codes])].dropna()
        ).size and field.choices:
            said = f"of {field.name!r} not among the dictionary's choices."
            self._remarks[Remark(said, "value")] = unlisted.size

    def _branch(self, field: Field, logic: branching.Logic, earlier: set[str]) -> "pd.Series[bool]":
        """Where REDCap shows the field. A condition can only name its own row, so an answer from
        another row is copied to a carried column."""
        if any(gate.column not in self._cells for gate in logic.gates()):
            raise UnsupportedError
        same_form = {name for f in self._fields if f.form == field.form for name in f.columns}
        copies: dict[str, pd.Series[Any]] = {}

        def name_of(gate: Gate) -> str:
            at_hand = gate.column in same_form or not self._repeated.any()
            if gate.event is None and (
                gate.column == EVENT or (gate.column in earlier and at_hand)
            ):
                return gate.column
            copies[name := f"{gate.event or 'event'}.{gate.column}"] = self._answers(gate)
            return name

        condition = f"not ({logic.condition(name_of)})"
        if len(condition) > _MAX_CONDITION or any(len(n) > raw.MAX_NAME_BYTES for n in copies):
            raise UnsupportedError
        if field.form in self._forms:
            self._cells |= copies
            self._described |= {name: {"type": "carried"} for name in copies}
            self._conditions |= {name: [condition] for name in self._columns(field)}
        return logic.holds(self._answers)

    def _answers(self, gate: Gate) -> "pd.Series[Any]":
        column = self._cells[gate.column]
        plain = column.mask(self._repeated)
        if gate.event is None:
            return column.fillna(plain.groupby(self._visits).transform("first"))
        return plain.where(self._events == gate.event).groupby(self._records).transform("first")

    def _time(self) -> "pd.Series[Any]":
        names, days = self._options["time_fields"], self._options.get("events")
        events = ", ".join(self._get(EVENT).dropna().unique()[:60])
        if days:
            if unknown := sorted(set(self._events) - days.keys() - {""}):
                raise InputError(
                    f"Event {unknown[0]!r} has no time. Give each in --event: {events}."
                )
            return self._events.map({event: str(day) for event, day in days.items()}).astype("str")
        if (
            names == ["day"]
            and "day" not in self._cells
            and not events
            and _INSTANCE not in self._cells
        ):
            return self._blank.fillna("0")
        if EVENT in names or not self._cells.keys() >= set(names):
            dated = ", ".join(f.name for f in self._fields if f.validation.startswith("date"))
            raise InputError(
                f"Say when each row was. Name one or more fields in --time, of: {dated or 'none'}; "
                f"or use --time {_INSTANCE}; or give each event's day, as in --event "
                f"baseline_arm_1=0. The events are: {events or 'none'}."
            )
        time = self._blank
        for name in names:
            time = time.fillna(self._cells[name].replace("[not completed]", None))
        return time

    def _spread_undated(self, time: "pd.Series[Any]") -> "pd.Series[bool]":
        """An instrument that never has a time, such as the one for enrolment, holds for the dated
        rows of its event, or of its record if it has one event. Gives the rows that this
        empties."""
        dated = time.notna()
        emptied = ~dated & ~self._repeated
        for name, facts in self._described.items() if emptied.any() else ():
            given = (column := self._cells[name]).notna()
            if "." in name or not given.any():
                continue
            if (given & (dated | self._repeated)).any():
                emptied &= ~given
                continue
            once = (
                not self._records[given].duplicated().any() and self._events[given].nunique() == 1
            )
            groups = self._records if once else self._visits
            self._cells[name] = column.groupby(groups).transform("first")
            emptied &= ~given | dated.groupby(groups).transform("any")
            if once and facts.get("type") != "carried":
                facts["constant"] = True
        return emptied

    def _skip_other_events(self, answered: Mapping[str, "pd.Series[bool]"]) -> None:
        """An instrument's status is blank in the events that it is not part of."""
        for form in self._forms if EVENT in self._cells else ():
            status = self._cells.get(f"{form}_complete")
            if status is None:
                continue
            others = sorted(set(self._events) - set(self._events[status.notna() | answered[form]]))
            listed = ", ".join("'{}'".format(event.replace("'", "''")) for event in others)
            for field in self._fields if others else ():
                for name in self._columns(field) if field.form == form else ():
                    constant = (
                        name in self._options.get("constant", ())
                        or "constant" in self._described[name]
                    )
                    if not constant:
                        self._conditions.setdefault(name, []).append(f"{EVENT} in ({listed})")
