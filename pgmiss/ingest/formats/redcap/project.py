"""From REDCap's rows, one for each record, event and instance, to rows with a time."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
import pyarrow as pa

from pgmiss.errors import InputError
from pgmiss.ingest.arrays import unchunked
from pgmiss.ingest.batch import Batch, Metadata, Remark
from pgmiss.ingest.formats.redcap import branching, times
from pgmiss.ingest.formats.redcap.branching import EVENT, UnsupportedError
from pgmiss.ingest.formats.redcap.conditions import Conditions
from pgmiss.ingest.formats.redcap.dictionary import Field
from pgmiss.ingest.formats.redcap.export import INSTANCE, INSTRUMENT, Column, Export, Rows
from pgmiss.ingest.formats.redcap.identifiers import Identifiers

_TYPE_OPTIONS = ("categorical", "ordinal", "continuous", "carry")


class Project:
    def __init__(
        self, parts: Sequence[Batch], fields: list[Field], options: Mapping[str, Any]
    ) -> None:
        self._parts, self._options = parts, options
        self._export = export = Export(parts, fields, options)
        self._cells = export.cells
        if unknown := set(options.get("forms", ())) - (forms := {f.form for f in export.fields}):
            raise InputError(
                f"There is no instrument {unknown.pop()!r}. Use: {', '.join(sorted(forms))}."
            )
        self._forms = set(options.get("forms", forms))
        self._answered = {form: export.answered(form) for form in forms}
        self._identifiers = Identifiers(fields, export.cells, options)
        self._described, self._skip_if = Metadata(), dict[str, list[str]]()
        self._remarks = Counter(map(Remark, self._identifiers.remarks()))
        held = {*options.get("variables", ())}
        held |= {*options["stored"]} if options.get("appending") else set()
        self._conditions = Conditions(export, self._described, held, options)

    def table(self) -> Batch:
        export = self._export
        for field in export.fields:
            if field.form in self._forms:
                self._read(field)
        used = ~export.repeated | export.get(INSTRUMENT).isin(self._forms)
        time = times.of_rows(export, used, self._options)
        # A row that has neither a time nor an answer holds nothing.
        answered = pd.concat([self._answered[form] for form in self._forms], axis=1).any(axis=1)
        used &= time.notna() | answered
        used &= ~self._spread_undated(time)
        self._skip_other_events()
        for name, conditions in self._skip_if.items():
            if self._described[name].get("type") != "carried":
                self._described[name]["skip_if"] = " or ".join(conditions)
        return self._finished(self._columns(time), used)

    def _columns(self, time: Column) -> dict[str, Column]:
        subject, time_fields = self._options["subject"], self._options["time_fields"]
        columns = {subject: self._cells[subject], self._options["time_column"]: time}
        if EVENT in self._cells:
            # Two events on one day are one row.
            by_time = self._cells[EVENT].groupby([self._export.records, time], dropna=False)
            columns[EVENT] = by_time.transform("first")
        dropped = {INSTRUMENT, INSTANCE, *self._export.field_of, *self._identifiers.left_out}
        for name, column in self._cells.items():
            about_form = name.endswith(("_complete", "_timestamp")) or "___" in name
            is_wanted = name in self._described or not (name in dropped or about_form)
            if is_wanted and name not in time_fields:
                columns.setdefault(name, column)
        return columns | self._conditions.columns()

    def _finished(self, columns: dict[str, Column], used: Rows) -> Batch:
        broken = [row for part in self._parts for row in part.malformed]
        if self._identifiers.left_out:
            # Nothing tells which of its cells are the identifiers.
            broken = [row._replace(text="") for row in broken]
        return replace(
            self._parts[0],
            columns={n: unchunked(pa.array(c[used])).cast(pa.string()) for n, c in columns.items()},
            row_numbers=pa.array(used.index[used]),
            metadata={n: self._described.get(n, {"type": "carried"}) for n in list(columns)[2:]},
            malformed=broken,
            remarks=self._remarks,
            progress=1,
            filtered_positions=None,
        )

    def _read(self, field: Field) -> None:
        names = self._export.columns(field)
        if self._identifiers.left_out.issuperset(names):
            return
        described, shown = field.described(), self._branch(field)
        if shown is None:
            described = {name: {"type": "carried"} for name in names}
        if field.type == "checkbox":
            ticked = pd.concat([self._cells[name] == "1" for name in names], axis=1).any(axis=1)
            asked = self._answered[field.form] & ~self._export.has_ticked_code(field)
            asked &= True if shown is None else shown
            self._cells |= {name: self._cells[name].where(ticked | asked) for name in names}
        else:
            self._describe_values(field, described[field.name])
        self._described |= {name: described[name] for name in names}

    def _branch(self, field: Field) -> "Rows | None":
        """Where REDCap shows the field. None if that cannot be told."""
        if not field.logic or field.name in self._options.get("skip_if", ()):
            return pd.Series(True, self._export.blank.index)
        try:
            logic = self._export.logic(field)
            condition = self._conditions.skip_if(field, logic)
        except UnsupportedError:
            said = f"{field.name!r} is carried: its branching logic cannot be read. "
            self._remarks[Remark(f"{said}Give it with --skip-if.")] = 1
            return None
        self._skip_if |= {name: [condition] for name in self._export.columns(field)}
        return logic.holds(lambda each: each.of(self._export.answers(each.gate)))

    def _describe_values(self, field: Field, facts: dict[str, Any]) -> None:
        export, name = self._export, field.name
        if "type" not in facts:
            numbers = export.values(name).str.fullmatch(r"-?[\d.]+([eE][-+]?\d+)?")
            if not numbers.all() or (numbers.empty and field.type != "calc"):
                facts["type"] = "carried"
        is_typed = any(name in self._options.get(option, ()) for option in _TYPE_OPTIONS)
        if facts.get("type") == "carried" and (
            not is_typed or name in self._options.get("carry", ())
        ):
            return
        codes, column = export.codes(name), self._cells[name]
        for code in sorted(column[column.isin(codes)].unique()):
            facts.setdefault(codes[code], []).append(code)
        if not is_typed and name not in self._options["time_fields"]:
            export.check_codes(field, facts)

    def _spread_undated(self, time: Column) -> Rows:
        """An instrument that never has a time, such as the one for enrolment, holds for the dated
        rows of its event, or of its record if it has one event. Gives the rows that this
        empties."""
        export, dated = self._export, time.notna()
        emptied = ~dated & ~export.repeated
        for name, facts in self._described.items() if emptied.any() else ():
            given = (column := self._cells[name]).notna()
            if not given.any():
                continue
            if (given & (dated | export.repeated)).any():
                emptied &= ~given
                continue
            once = export.records[given].is_unique and export.events[given].nunique() == 1
            groups = export.records if once else export.visits
            self._cells[name] = column.groupby(groups).transform("first")
            emptied &= ~given | dated.groupby(groups).transform("any")
            if once and facts.get("type") != "carried":
                facts["constant"] = True
        return emptied

    def _skip_other_events(self) -> None:
        """An instrument's status is blank in the events that it is not part of."""
        export, constant = self._export, self._options.get("constant", ())
        for form in self._forms if EVENT in self._cells else ():
            if (status := self._cells.get(f"{form}_complete")) is None:
                continue
            others = set(export.events) - set(export.events[status.notna() | self._answered[form]])
            listed = ", ".join(map(branching.quoted, sorted(others)))
            for name, facts in self._described.items() if others else ():
                is_constant = name in constant or "constant" in facts
                if export.field_of[name].form == form and not is_constant:
                    self._skip_if.setdefault(name, []).append(f'"{EVENT}" in ({listed})')
