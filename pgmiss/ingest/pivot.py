"""Surveys that have one row for each answer."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pgmiss.errors import InputError
from pgmiss.ingest.arrays import true_indices
from pgmiss.ingest.batch import BATCH_CELLS, Batch
from pgmiss.ingest.column_names import MAX_COLUMNS, clean_names, near_duplicates
from pgmiss.ingest.report import BadRows
from pgmiss.ingest.sources import Source

DEFAULT_COLUMNS = ("question", "answer", "variable", "value")


def answers_as_text(source: Source, names: Collection[str]) -> Source:
    """A frame's column of answers may well mix numbers and words."""
    if not isinstance(source, pd.DataFrame):
        return source
    mixed = [name for name in names if name in source and source[name].dtype == object]
    return source.astype(dict.fromkeys(mixed, "string"))


class AnswerPivot:
    """Gives each question a column. A second answer to one goes in a row of its own, and so does
    an answer in another batch: they are merged or refused as any repeated rows are."""

    def __init__(self, question: str, answer: str, left_out: Collection[str]) -> None:
        self._question, self._answer, self._left_out = question, answer, left_out
        self.questions: set[str] = set()

    def check_questions(self, table: Batch) -> Batch:
        if (unnamed := table.columns[self._question].is_null()).true_count:
            raise BadRows(
                table, self._question, true_indices(unnamed), "is empty. Name the question."
            )
        return table

    def to_wide(self, table: Batch) -> Iterator[Batch]:
        question = self._question
        asked = table.columns[question].cast(pa.string()).dictionary_encode()
        kept = [n for n in table.columns if n not in (question, self._answer, *self._left_out)]
        self.questions.update(
            name.strip() for name in asked.dictionary[: MAX_COLUMNS + 1].to_pylist()
        )
        if len(self.questions) > MAX_COLUMNS:
            raise InputError(
                f"Column {question!r} names over {MAX_COLUMNS} questions, which is the limit. "
                "Check that it is the column of questions, or keep those you need."
            )
        questions = clean_names([*kept, *asked.dictionary.to_pylist()])[len(kept) :]
        _check_spelling(question, sorted(self.questions))
        picks = asked.indices.to_numpy()
        keys = pd.DataFrame({name: _codes(table.columns[name]) for name in kept})
        keys[question] = keys.assign(**{question: picks}).groupby([*kept, question]).cumcount()
        row_of = keys.groupby([*kept, question], sort=False).ngroup().to_numpy()
        firsts = np.unique(row_of, return_index=True)[1]
        # In parts, since shuffled answers make nearly a row each.
        size = 10 * BATCH_CELLS // max(len(questions), 1)
        for start in range(0, max(len(firsts), 1), size):
            these = np.flatnonzero(row_of // size == start // size)
            cells = np.full((len(questions), len(rows := firsts[start : start + size])), -1)
            cells[picks[these], row_of[these] - start] = these
            taken = {n: pa.array(c, mask=c < 0) for n, c in zip(questions, cells, strict=True)}
            columns = {name: table.columns[name].take(rows) for name in kept}
            columns |= {n: table.columns[self._answer].take(at) for n, at in taken.items()}
            origins = {name: table.row_numbers.take(at) for name, at in taken.items()}
            numbers = table.row_numbers.take(rows)
            yield replace(
                table,
                columns=columns,
                row_numbers=numbers,
                cell_row_numbers=origins,
                filtered_positions=None,
            )


def _check_spelling(column: str, questions: list[str]) -> None:
    """Two spellings would be two questions, each missing where the other was answered."""
    if pair := near_duplicates(questions):
        raise InputError(
            f"Column {column!r} has both {pair[0]!r} and {pair[1]!r}. If they are one question, "
            "spell it one way, or use --rename; if not, rename one."
        )


def _codes(column: pa.Array) -> Any:
    return column.dictionary_encode().indices.fill_null(-1).to_numpy()
