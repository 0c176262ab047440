"""The account of one load: rows that were set aside, remarks, and in a dry run, problems."""

import csv
import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from tempfile import SpooledTemporaryFile
from typing import IO, Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgmiss.core.results import count
from pgmiss.errors import InputError
from pgmiss.ingest.arrays import as_text, is_text, matches
from pgmiss.ingest.batch import Batch, Remark
from pgmiss.ingest.parsing import numbers

Result = TypeVar("Result")
SKIPPED = "skipped"
_SKIPPING = " Or set such rows aside with --skip-bad-rows."


class BadRows(InputError):  # noqa: N818
    """Some rows cannot be used. The others may be."""

    def __init__(self, table: Batch, column: str, rows: np.ndarray, problem: str) -> None:
        self.column, self.places, self.problem = column, table.positions[rows], problem
        value = table.columns[column][int(rows[0])].as_py() if column in table.columns else None
        shown = "the value" if value in (None, "") else repr(str(value)[:40])
        label = table.label(int(rows[0]), column)
        super().__init__(f"Column {column!r}, {label}: {shown} {problem}")


class LoadReport:
    """In a dry run, whatever would stop the load is noted in `problems`, and the load goes on."""

    def __init__(
        self,
        options: Mapping[str, Any],
        dry_run: bool = False,
        on_stage: Callable[[str], None] = lambda stage: None,
    ) -> None:
        self.skip_bad_rows, self._censored = (
            options.get("skip_bad_rows", False),
            options.get("censored"),
        )
        self.dry_run, self.on_stage = dry_run, on_stage
        self.subject = ""
        # As CSV: row, subject, action, problem, content.
        self.skipped_file: IO[str] = SpooledTemporaryFile(  # noqa: SIM115
            1 << 24, "w+", newline="", encoding="utf-8"
        )
        self.reset()

    def reset(self) -> None:
        self.skipped_file.seek(0)
        self.skipped_file.truncate()
        self.rows = self.skipped = 0
        self.remarks: Counter[Remark] = Counter()
        self.non_ascii_ids: set[str] = set()
        self._limit_sides: dict[tuple[str, str], bool] = {}
        self._problems: dict[tuple[str, str], tuple[str, int]] = {}

    @property
    def problems(self) -> Iterator[str]:
        for message, rows in self._problems.values():
            yield message + (f" This holds for {count(rows, 'row')}." if rows > 1 else "")

    @property
    def messages(self) -> tuple[str, ...]:
        return tuple(remark.message(number) for remark, number in self.remarks.items())

    def fail(self, message: str, sort: tuple[str, str] | None = None, rows: int = 1) -> None:
        if not self.dry_run:
            raise InputError(message) from None
        first, before = self._problems.get(sort or (message, ""), (message, 0))
        self._problems[sort or (message, "")] = first, before + rows

    def remark(self, text: str) -> None:
        self.remarks[Remark(text)] = 1

    def count_batch(self, table: Batch) -> None:
        """Account for a batch as its reader gave it."""
        self.on_stage(f"Loading ({table.progress:.0%})")
        self.rows += len(table) + len(table.malformed)
        self.remarks.update(table.remarks)
        if self.subject:
            self.non_ascii_ids.update(beyond_ascii(table.columns[self.subject]))
        for number, text, problem in table.malformed:
            if not self.skip_bad_rows:
                self.fail(f"Row {number} {problem}{_SKIPPING}", ("", "broken"))
            self.skipped += 1
            self._write(number, None, SKIPPED, f"The row {problem}", {"text": text})

    def skipping_bad_rows(self, table: Batch, convert: Callable[[Batch], Result]) -> Result:
        """`convert`, on as many rows as can be used."""
        while True:
            try:
                return convert(table)
            except BadRows as bad:
                if not self.skip_bad_rows:
                    self.fail(f"{bad}{_SKIPPING}", (bad.column, bad.problem), len(bad.places))
                wrong = pa.array(np.isin(table.positions, bad.places))
                self._record(table.filter(wrong), bad.column, SKIPPED, bad.problem)
                self.skipped += wrong.true_count
                if bad.column in table.cell_row_numbers:
                    # Each of its cells was a row of the file.
                    table = table.with_columns(
                        {bad.column: pc.if_else(wrong, None, table.columns[bad.column])}
                    )
                else:
                    table = table.filter(pc.invert(wrong))

    def check_skipped(self) -> None:
        if self.skip_bad_rows and self.skipped > max(self.rows / 2, 10):
            self.skipped_file.seek(0)
            row, _, _, problem, _ = next(
                r for r in csv.reader(self.skipped_file) if r[2] == SKIPPED
            )
            self.skipped_file.seek(0, 2)
            self.fail(
                f"Most rows would be skipped, {self.skipped:,} of {self.rows:,}, so an option must "
                f"be wrong. The first is row {row}. {problem}"
            )

    def replace_non_numbers(
        self,
        table: Batch,
        name: str,
        stand_ins: Mapping[str, str | None],
        variable_column: str | None = None,
    ) -> Batch:
        """A column that is to be numbers, with each word of `stand_ins` replaced by its number or
        by nothing, and each limit such as <19 treated as asked."""
        column = table.columns[name]
        if not is_text(column.type):
            return table
        for word, number in stand_ins.items():
            if (found := pc.equal(column, word)).true_count:
                column = pc.if_else(found, pa.scalar(number, column.type), column)
                if number is None:
                    said = f"of {name!r} read as missing: {word!r}."
                    self.remarks[Remark(said, "value")] += found.true_count
        if self._censored and (limits := matches(column, numbers.CENSORED)).true_count:
            action = "limit stored" if self._censored == "limit" else "left empty"
            self._record(table.filter(limits), name, action, "is a limit, and no measurement.")
            if self._censored == "limit":
                self._check_limits(table.filter(limits), name, variable_column)
            said = f"of {name!r} gave only a limit: {action}. See pgmiss.skipped_rows."
            self.remarks[Remark(said, "value")] += limits.true_count
            bare = pc.replace_substring_regex(column, numbers.CENSORED, r"\1")
            column = bare if self._censored == "limit" else pc.if_else(limits, None, column)
        return table.with_columns({name: column})

    def _check_limits(self, rows: Batch, name: str, variable_column: str | None) -> None:
        """<30 and >=30 would both be stored as 30."""
        variables = rows.columns[variable_column] if variable_column else pa.repeat(name, len(rows))
        pairs = pa.table({"variable": variables, "limit": rows.columns[name]})
        for pair in pairs.group_by(pairs.column_names).aggregate([]).to_pylist():
            variable, limit = pair["variable"], pair["limit"]
            number, is_below = limit.lstrip("<>≤≥= "), limit[0] in "<≤"
            if self._limit_sides.setdefault((variable, number), is_below) != is_below:
                self.fail(
                    f"{variable!r} has values both below and above {number}, which --censored "
                    "limit would store as one. Give --censored missing, or name it in --carry; or "
                    "if it is a column of bands, in --categorical.",
                    (variable, "bands"),
                )

    def _record(self, rows: Batch, column: str, action: str, problem: str) -> None:
        places = rows.cell_row_numbers.get(column, rows.row_numbers).to_pylist()
        cells = pa.table({name: as_text(each) for name, each in rows.columns.items()})
        for number, content in zip(places, cells.to_pylist(), strict=True):
            said = f"Column {column!r}: the value {problem.split('. ')[0].rstrip('.')}."
            present = {name: value for name, value in content.items() if value is not None}
            self._write(number, content.get(self.subject), action, said, present)

    def _write(self, number: Any, subject: Any, action: str, problem: str, content: Any) -> None:
        # PostgreSQL stores no NUL.
        cells = {name: text.replace("\0", "\ufffd") for name, text in content.items()}
        subject = subject and subject.replace("\0", "\ufffd")
        csv.writer(self.skipped_file).writerow(
            [number, subject, action, problem, json.dumps(cells)]
        )


def beyond_ascii(column: pa.Array) -> list[str]:
    """Its distinct texts that have other characters."""
    if not is_text(column.type):
        return []
    text = column.cast(pa.large_string())
    return list(text.filter(pc.invert(pc.string_is_ascii(text))).unique().to_pylist())
