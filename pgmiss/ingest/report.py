"""The record of one load: counts, skipped rows, remarks, and in a dry run, problems."""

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
from pgmiss.ingest.arrays import as_text, distinct_pairs, is_text, matches, true_indices
from pgmiss.ingest.batch import Batch, Options, Remark
from pgmiss.ingest.parsing import limits

Result = TypeVar("Result")
_SKIP_HINT = "Or set such rows aside with --skip-bad-rows."


class BadRows(InputError):  # noqa: N818
    """Some `rows` of a batch cannot be used. The others may be.

    `problem` continues the words "the value". Its first sentence is the cause, and the rest is the
    remedy.
    """

    def __init__(self, batch: Batch, column: str, rows: np.ndarray, problem: str) -> None:
        self.column, self.positions, self.problem = column, batch.positions[rows], problem
        value = batch.columns[column][int(rows[0])].as_py() if column in batch.columns else None
        shown = "the value" if value in (None, "") else repr(str(value)[:40])
        where = f"Column {column!r}, {batch.label(int(rows[0]), column)}"
        super().__init__(f"{where}: {shown} {problem}")


def refuse_rows(batch: Batch, column: str, mask: pa.Array, problem: str) -> None:
    """Raise BadRows for the rows in `mask`, if there are any."""
    if mask.true_count:
        raise BadRows(batch, column, true_indices(mask), problem)


class LoadReport:
    """In a dry run, whatever would stop the load is added to `problems`, and the load goes on.

    Attributes:
        censored: What a value such as <19 becomes: "bounds", "limit" or "missing".
        subject: The name of the subject column, once it is known.
        skipped_file: The rows for pgmiss.skipped_rows, as CSV: row, subject, action, problem and
            content. It spills to disk, and the caller closes it.
        non_ascii_ids: The subject ids that could have a look-alike in another Unicode form.
    """

    def __init__(
        self,
        options: Options,
        dry_run: bool = False,
        on_stage: Callable[[str], None] = lambda stage: None,
    ) -> None:
        self.skip_bad_rows = options.get("skip_bad_rows", False)
        self.dry_run, self.on_stage = dry_run, on_stage
        self.censored: str = options.get("censored") or "bounds"
        self.subject = ""
        self.skipped_file: IO[str] = SpooledTemporaryFile(1 << 24, "w+", -1, "utf-8", "")  # noqa: SIM115
        self.reset()

    def reset(self) -> None:
        self.skipped_file.seek(0)
        self.skipped_file.truncate()
        self.rows = self.skipped = 0
        self.remarks, self.non_ascii_ids = Counter[Remark](), set[str]()
        self._first_skipped = ""
        self._is_upper_limit: dict[tuple[str, str], bool] = {}
        self._problems: dict[object, tuple[str, int]] = {}

    @property
    def problems(self) -> Iterator[str]:
        for message, rows in self._problems.values():
            yield message + (f" This holds for {count(rows, 'row')}." if rows > 1 else "")

    @property
    def messages(self) -> tuple[str, ...]:
        return tuple(remark.message(number) for remark, number in self.remarks.items())

    def fail(self, message: str, group: object = None, rows: int = 1) -> None:
        """Raise InputError, or in a dry run note the problem. Of each `group`, the first message is
        kept, and the rows are added up."""
        if not self.dry_run:
            raise InputError(message) from None
        first, before = self._problems.get(group or message, (message, 0))
        self._problems[group or message] = first, before + rows

    def remark(self, text: str) -> None:
        self.remarks[Remark(text)] = 1

    def count_batch(self, batch: Batch) -> None:
        """Record a batch as its reader yielded it, and fail on its malformed rows or skip them."""
        self.on_stage(f"Loading ({batch.progress:.0%})")
        self.rows += len(batch) + len(batch.malformed)
        self.remarks.update(batch.remarks)
        if self.subject and is_text((ids := batch.columns[self.subject]).type):
            non_ascii = ids.filter(pc.invert(pc.string_is_ascii(ids)))
            self.non_ascii_ids.update(non_ascii.unique().to_pylist())
        for number, text, problem in batch.malformed:
            if not self.skip_bad_rows:
                self.fail(f"Row {number} {problem} {_SKIP_HINT}", "malformed")
            self._write(number, None, "skipped", f"The row {problem}", {"text": text})

    def skipping_bad_rows(self, batch: Batch, convert: Callable[[Batch], Result]) -> Result:
        """Call `convert`. Each time that it raises BadRows, fail or skip them, and try again."""
        while True:
            try:
                return convert(batch)
            except BadRows as bad:
                if not self.skip_bad_rows:
                    self.fail(f"{bad} {_SKIP_HINT}", (bad.column, bad.problem), len(bad.positions))
                wrong = pa.array(np.isin(batch.positions, bad.positions))
                self._record(batch.filter(wrong), bad.column, "skipped", bad.problem)
                if bad.column in batch.cell_row_numbers:
                    # After a pivot, a row of the file is one cell.
                    batch = batch.with_nulls(bad.column, wrong)
                else:
                    batch = batch.filter(pc.invert(wrong))

    def check_skipped(self) -> None:
        if self.skip_bad_rows and self.skipped > max(self.rows / 2, 10):
            self.fail(
                f"Most rows would be skipped, {self.skipped:,} of {self.rows:,}, so an option must "
                f"be wrong. The first is {self._first_skipped}"
            )

    def replace_non_numbers(
        self,
        batch: Batch,
        name: str,
        replacements: Mapping[str, str | None],
        variable_column: str | None = None,
    ) -> Batch:
        """Prepare a text column to be read as numbers: replace each word in `replacements` by its
        number or by null, and censored values such as <19 too, unless they keep their bounds."""
        if not is_text((column := batch.columns[name]).type):
            return batch
        for word, number in replacements.items():
            if (found := pc.equal(column, word)).true_count:
                column = pc.if_else(found, pa.scalar(number, column.type), column)
                if number is None:
                    remark = Remark(f"of {name!r} read as missing: {word!r}.", "value")
                    self.remarks[remark] += found.true_count
        batch = batch.with_columns({name: column})
        if self.censored == "bounds" or not limits.may_be_in(column):
            return batch
        return self._without_censored(batch, name, variable_column)

    def keep_censoring(self, earlier: Mapping[str, object], options: Options) -> None:
        """Appended rows follow the choice of the `earlier` file, unless `options` make one."""
        self.censored = options.get("censored") or str(earlier.get("censored") or "bounds")

    def count_censored(self, name: str, number: int) -> None:
        """Remark on values that keep their bounds."""
        if number:
            text = f"of {name!r} gave only a limit: kept as censored."
            self.remarks[Remark(text, "value")] += number

    def _without_censored(self, batch: Batch, name: str, variable_column: str | None) -> Batch:
        """Low and High have no limit to store, so "limit" leaves them to be refused."""
        column, is_limit = batch.columns[name], self.censored == "limit"
        censored = matches(column, limits.WITH_LIMIT if is_limit else limits.CENSORED)
        if not censored.true_count:
            return batch
        action = "limit stored" if is_limit else "left empty"
        self._record(batch.filter(censored), name, action, "is a limit, not a measurement.")
        text = f"of {name!r} gave only a limit: {action}. See pgmiss.skipped_rows."
        self.remarks[Remark(text, "value")] += censored.true_count
        if not is_limit:
            return batch.with_nulls(name, censored.fill_null(False))
        self._check_limits(batch.filter(censored), name, variable_column)
        bare = pc.replace_substring_regex(column, limits.WITH_LIMIT, r"\1")
        return batch.with_columns({name: bare})

    def _check_limits(self, rows: Batch, name: str, variable_column: str | None) -> None:
        """Refuse a variable that has both <30 and >=30, since both would be stored as 30."""
        variables = rows.columns[variable_column] if variable_column else pa.repeat(name, len(rows))
        for variable, limit in distinct_pairs(variables, rows.columns[name]):
            number, is_upper = limit.lstrip("<>≤≥= "), limit.lstrip("=")[0] in "<≤"
            if self._is_upper_limit.setdefault((variable, number), is_upper) != is_upper:
                self.fail(
                    f"{variable!r} has values both below and above {number}, which --censored "
                    "limit would store as one. Give --censored bounds, or name it in --carry; or "
                    "if it is a column of bands, in --categorical.",
                    (variable, "bands"),
                )

    def _record(self, rows: Batch, column: str, action: str, problem: str) -> None:
        cause = f"Column {column!r}: the value {problem.split('. ')[0].rstrip('.')}."
        numbers = rows.source_rows(column).to_pylist()
        cells = pa.table({name: as_text(each) for name, each in rows.columns.items()})
        for number, content in zip(numbers, cells.to_pylist(), strict=True):
            present = {name: value for name, value in content.items() if value is not None}
            self._write(number, content.get(self.subject), action, cause, present)

    def _write(self, number: Any, subject: Any, action: str, problem: str, content: Any) -> None:
        if action == "skipped":
            self.skipped += 1
            self._first_skipped = self._first_skipped or f"row {number}. {problem}"
        # PostgreSQL cannot store NUL.
        cells = json.dumps({name: text.replace("\0", "\ufffd") for name, text in content.items()})
        subject = subject and subject.replace("\0", "\ufffd")
        csv.writer(self.skipped_file).writerow([number, subject, action, problem, cells])
