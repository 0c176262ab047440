"""From REDCap's rows, one for each record, event and instance, to rows with a subject and time."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import pyarrow as pa

from pgmiss.errors import InputError
from pgmiss.ingest.arrays import unchunked
from pgmiss.ingest.batch import Batch, Metadata, Options, Remark
from pgmiss.ingest.formats.redcap import branching, identifiers, times
from pgmiss.ingest.formats.redcap.branching import EVENT, Column, Mask
from pgmiss.ingest.formats.redcap.dictionary import Field
from pgmiss.ingest.formats.redcap.export import INSTANCE, INSTRUMENT, Export
from pgmiss.ingest.formats.redcap.skip_if import SkipIfTranslator, quoted
from pgmiss.ingest.parsing.censored import profile_censored

_TYPE_OPTIONS = ("categorical", "ordinal", "continuous", "carry")


class Reshaper:
    """Makes one batch of an export's `parts`, with each variable's type, codes and skip_if."""

    def __init__(self, parts: Sequence[Batch], fields: list[Field], options: Options) -> None:
        self._parts, self._options = parts, options
        self._export = export = Export(parts, fields, options)
        self._cells, forms = export.cells, {field.form for field in export.fields}
        self._forms = set(options.get("forms", forms))
        for form in self._forms - forms:
            raise InputError(f"There is no instrument {form!r}. Use: {', '.join(sorted(forms))}.")
        self._filled_in = {form: export.was_filled_in(form) for form in self._forms}
        self._excluded, self._remarks = identifiers.excluded(fields, export.cells, options)
        self._metadata, self._skip_if = Metadata(), dict[str, list[str]]()
        self._translator = SkipIfTranslator(export, self._metadata, options)

    def batch(self) -> Batch:
        export = self._export
        for field in export.fields:
            if field.form in self._forms and not self._excluded.issuperset(export.columns(field)):
                self._read(field)
        used = ~export.is_repeat | export.get(INSTRUMENT).isin(self._forms)
        time = times.row_times(export, used, self._options)
        # A row that has neither a time nor an answer is dropped.
        used &= time.notna() | pd.DataFrame(self._filled_in, time.index).any(axis=1)
        used &= ~self._spread_undated(time)
        self._skip_other_events()
        for name, conditions in self._skip_if.items():
            if self._metadata[name].get("type") != "carried":
                self._metadata[name]["skip_if"] = " or ".join(conditions)
        return self._as_batch(self._columns(time), used)

    def _columns(self, time: Column) -> dict[str, Column]:
        subject, time_fields = self._options["subject"], self._options["time_fields"]
        columns = {subject: self._cells[subject], self._options["time_column"]: time}
        if EVENT in self._cells:
            # Two events on one day become one row, so they must agree on the event.
            by_time = self._cells[EVENT].groupby([self._export.records, time], dropna=False)
            columns[EVENT] = by_time.transform("first")
        dropped = {INSTRUMENT, INSTANCE, *self._export.field_of, *self._excluded}
        for name, column in self._cells.items():
            is_bookkeeping = name.endswith(("_complete", "_timestamp")) or "___" in name
            is_wanted = name in self._metadata or not (name in dropped or is_bookkeeping)
            if is_wanted and name not in time_fields:
                columns.setdefault(name, column)
        return columns | self._translator.helper_columns()

    def _as_batch(self, columns: dict[str, Column], used: Mask) -> Batch:
        malformed = [row for part in self._parts for row in part.malformed]
        if self._excluded:
            # In a malformed row, there is no telling which cells are the identifiers.
            malformed = [row._replace(text="") for row in malformed]
        return Batch(
            {name: unchunked(pa.array(c[used])).cast(pa.string()) for name, c in columns.items()},
            pa.array(used.index[used]),
            untyped=True,
            delimiter=self._parts[0].delimiter,
            metadata={n: self._metadata.get(n, {"type": "carried"}) for n in list(columns)[2:]},
            malformed=malformed,
            remarks=dict.fromkeys(map(Remark, self._remarks), 1),
        )

    def _read(self, field: Field) -> None:
        export, names, metadata = self._export, self._export.columns(field), field.metadata()
        try:
            shown = self._where_shown(field)
        except branching.UnsupportedError:
            problem = "its branching logic cannot be read. Give it with --skip-if."
            self._remarks.append(f"{field.name!r} is carried: {problem}")
            shown, metadata = True, {name: {"type": "carried"} for name in names}
        if field.type == "checkbox":
            # An unticked box means "no" only if the question was asked and answered.
            asked = self._filled_in[field.form] & ~export.has_ticked_code(field) & shown
            is_answer = export.any_ticked(names) | asked
            self._cells |= {name: self._cells[name].where(is_answer) for name in names}
        else:
            self._add_type_and_codes(field, metadata[field.name])
        self._metadata |= {name: metadata[name] for name in names}

    def _where_shown(self, field: Field) -> "Mask | bool":
        """The rows in which REDCap shows the field. Also notes its skip_if."""
        if not field.logic or field.name in self._options.get("skip_if", ()):
            return True
        export, logic = self._export, self._export.logic(field)
        condition = self._translator.translate(field, logic)
        self._skip_if |= {name: [condition] for name in export.columns(field)}
        return branching.evaluate(logic, lambda each: each.test(export.look_up(each)))

    def _add_type_and_codes(self, field: Field, settings: dict[str, Any]) -> None:
        export, name = self._export, field.name
        if "type" not in settings:
            is_number = export.answers(name).str.fullmatch(r"-?[\d.]+([eE][-+]?\d+)?")
            is_numeric = is_number.all() or profile_censored(export.answers(name))
            if not is_numeric or (is_number.empty and field.type != "calc"):
                settings["type"] = "carried"
        declared = [option for option in _TYPE_OPTIONS if name in self._options.get(option, ())]
        if settings.get("type") == "carried" and (not declared or "carry" in declared):
            return
        codes, column = export.missing_codes(name), self._cells[name]
        for code in sorted(column[column.isin(codes)].unique()):
            settings.setdefault(codes[code], []).append(code)
        if not declared and name not in self._options["time_fields"]:
            export.check_undeclared_codes(field, settings)

    def _spread_undated(self, time: Column) -> Mask:
        """Copy the values of an instrument that never has a time, such as enrolment, to the dated
        rows of its event; or of its whole record, if it is filled in once.

        Returns the undated rows that have nothing else, and so can be dropped.
        """
        export, dated = self._export, time.notna()
        emptied = ~dated & ~export.is_repeat
        for name, settings in self._metadata.items() if emptied.any() else ():
            given = (column := self._cells[name]).notna()
            if not given.any() or (given & (dated | export.is_repeat)).any():
                emptied &= ~given
                continue
            once = export.records[given].is_unique and export.events[given].nunique() == 1
            groups = export.records if once else export.visits
            self._cells[name] = column.groupby(groups).transform("first")
            emptied &= ~given | dated.groupby(groups).transform("any")
            if once and settings.get("type") != "carried":
                settings["constant"] = True
        return emptied

    def _skip_other_events(self) -> None:
        """An instrument's fields do not apply in the events that it is not part of, which are
        those in which its status is always blank."""
        export, constant = self._export, self._options.get("constant", ())
        for form, filled_in in self._filled_in.items() if EVENT in self._cells else ():
            if (status := self._cells.get(f"{form}_complete")) is None:
                continue
            others = set(export.events) - set(export.events[status.notna() | filled_in])
            condition = f'"{EVENT}" in ({", ".join(map(quoted, sorted(others)))})'
            for name, settings in self._metadata.items() if others else ():
                is_constant = name in constant or "constant" in settings
                if export.field_of[name].form == form and not is_constant:
                    self._skip_if.setdefault(name, []).append(condition)
