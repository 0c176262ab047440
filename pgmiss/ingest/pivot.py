"""Pivoting a long survey, with a row for each answer, to a column for each question."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from pgmiss.db.catalog import StoredDataset
from pgmiss.errors import InputError
from pgmiss.ingest.batch import BATCH_CELLS, Batch, Options
from pgmiss.ingest.column_names import MAX_COLUMNS, clean_names, near_duplicates
from pgmiss.ingest.report import refuse_rows
from pgmiss.ingest.sources import Source

OPTIONS = ("variable_column", "value_column")  # that name the columns of questions and answers


def likely_columns(options: Options, known: StoredDataset | None) -> list[str]:
    """The names that the columns of questions and answers may have."""
    stated = [options[option] for option in OPTIONS if option in options]
    stored = (known and known.answer_columns) or ()
    return [*stated, *stored, "question", "answer", "variable", "value"]


def answers_as_text(source: Source, names: Collection[str]) -> Source:
    """A DataFrame's column of answers may mix numbers and words, which Arrow would refuse."""
    if not isinstance(source, pd.DataFrame):
        return source
    mixed = [name for name in names if name in source and source[name].dtype == object]
    return source.astype(dict.fromkeys(mixed, "string"))


class AnswerPivot:
    """Answers share a row if they agree in all other columns, apart from the `ignored` ones.

    A second answer to a question gets a row of its own, and so does an answer in another batch.
    Those rows are later merged or refused, like any rows that repeat a subject and time.
    """

    def __init__(self, question: str, answer: str, ignored: Collection[str]) -> None:
        self._question, self._answer, self._ignored = question, answer, ignored
        self.questions: set[str] = set()

    def check_questions(self, batch: Batch) -> Batch:
        unnamed = batch.columns[self._question].is_null()
        refuse_rows(batch, self._question, unnamed, "is empty. Name the question.")
        return batch

    def to_wide(self, batch: Batch) -> Iterator[Batch]:
        question, answers = self._question, batch.columns[self._answer]
        encoded = batch.scalar_column(question).cast(pa.string()).dictionary_encode()
        keys = [n for n in batch.columns if n not in (question, self._answer, *self._ignored)]
        questions = self._add_questions(encoded.dictionary, keys)
        question_of = encoded.indices.to_numpy()
        codes = pd.DataFrame({name: _codes(batch.scalar_column(name)) for name in keys})
        # Number the repeats of a question, so that each goes to another row.
        codes[question] = codes.groupby([*keys, question_of]).cumcount()
        row_of = codes.groupby([*keys, question], sort=False).ngroup().to_numpy()
        firsts = np.unique(row_of, return_index=True)[1]
        # In parts, to bound the memory: shuffled answers make nearly a row each.
        size = 10 * BATCH_CELLS // max(len(questions), 1)
        for start in range(0, max(len(firsts), 1), size):
            rows = firsts[start : start + size]
            inside = np.flatnonzero(row_of // size == start // size)
            # For each question and wide row, the index of its long row, or -1.
            cells = np.full((len(questions), len(rows)), -1)
            cells[question_of[inside], row_of[inside] - start] = inside
            sources = {q: pa.array(c, mask=c < 0) for q, c in zip(questions, cells, strict=True)}
            yield replace(
                batch,
                columns={name: batch.columns[name].take(rows) for name in keys}
                | {name: answers.take(at) for name, at in sources.items()},
                row_numbers=batch.row_numbers.take(rows),
                cell_row_numbers={name: batch.row_numbers.take(at) for name, at in sources.items()},
                filtered_positions=None,
            )

    def _add_questions(self, found: pa.Array, other_columns: list[str]) -> list[str]:
        """Check a batch's distinct questions, and return them as column names."""
        self.questions.update(name.strip() for name in found[: MAX_COLUMNS + 1].to_pylist())
        if len(self.questions) > MAX_COLUMNS:
            raise InputError(
                f"Column {self._question!r} names over {MAX_COLUMNS} questions, which is the "
                "limit. Check that it is the column of questions, or keep those you need."
            )
        names = clean_names([*other_columns, *found.to_pylist()])[len(other_columns) :]
        # Two spellings would be two questions, each missing where the other was answered.
        if pair := near_duplicates(sorted(self.questions)):
            raise InputError(
                f"Column {self._question!r} has both {pair[0]!r} and {pair[1]!r}. If they are one "
                "question, spell it one way, or use --rename; if not, rename one."
            )
        return names


def _codes(column: pa.Array) -> np.ndarray:
    return np.asarray(column.dictionary_encode().indices.fill_null(-1))
