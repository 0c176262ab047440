"""Surveys as they come: one row for each answer, and words for refusals among numbers."""

import unicodedata
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pgmiss.errors import InputError
from pgmiss.readers.columns import is_text
from pgmiss.readers.tables import MAX_COLUMNS, RawTable, Source, check_names

USUAL_NAMES = ("question", "answer", "variable", "value")
_NUMBER = r"^[-+]?\d*[.,]?\d+$"


def as_text(source: Source, names: Collection[str]) -> Source:
    """A frame's column of answers may well mix numbers and words."""
    if not isinstance(source, pd.DataFrame):
        return source
    mixed = [name for name in names if name in source and source[name].dtype == object]
    return source.astype(dict.fromkeys(mixed, "string"))


def widened(table: RawTable, question: str, answer: str, left_out: Collection[str]) -> RawTable:
    """With a column for each question. A second answer to one goes in a row of its own, so that
    it is merged or refused as any repeated row is."""
    asked = table.columns[question].cast(pa.string()).dictionary_encode()
    if asked.null_count:
        row = table.label(pc.index(asked.is_null(), True).as_py())
        raise InputError(f"Column {question!r}, {row}: the value is empty. Name the question.")
    if len(asked.dictionary) > MAX_COLUMNS:
        raise InputError(
            f"Column {question!r} names {len(asked.dictionary):,} questions; the limit is "
            f"{MAX_COLUMNS}. Check that it is the column of questions, or keep those you need."
        )
    kept = [name for name in table.columns if name not in (question, answer, *left_out)]
    questions = check_names([*kept, *asked.dictionary.to_pylist()])[len(kept) :]
    _check_spelling(question, questions)
    picks = asked.indices.to_numpy()
    keys = pd.DataFrame({name: _codes(table.columns[name]) for name in kept})
    keys[question] = keys.assign(**{question: picks}).groupby([*kept, question]).cumcount()
    row_of = keys.groupby([*kept, question], sort=False).ngroup().to_numpy()
    firsts = np.unique(row_of, return_index=True)[1]
    columns, origins = {name: table.columns[name].take(firsts) for name in kept}, {}
    groups = pd.Series(picks).groupby(picks).indices
    for name, at in sorted(zip(questions, range(len(questions)), strict=True)):
        cells = np.full(len(firsts), -1)
        cells[row_of[groups[at]]] = groups[at]
        taken = pa.array(cells, mask=cells < 0)
        columns[name], origins[name] = table.columns[answer].take(taken), table.numbers.take(taken)
    numeric = [name for name in questions if holds_numbers(columns[name], {})]
    return replace(
        table, columns=columns, numbers=table.numbers.take(firsts), origins=origins, numeric=numeric
    )


def _check_spelling(column: str, questions: list[str]) -> None:
    """Two spellings would be two questions, each missing where the other was answered."""
    first: dict[str, str] = {}
    for name in questions:
        plain = " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".?:")
        if first.setdefault(plain, name) != name:
            raise InputError(
                f"Column {column!r} has both {first[plain]!r} and {name!r}. If they are one "
                "question, spell it one way; if not, rename one."
            )


def _codes(column: pa.Array) -> Any:
    return column.dictionary_encode().indices.fill_null(-1).to_numpy()


def holds_numbers(column: pa.Array, options: Mapping[str, Any]) -> bool:
    """Whether it is text, and mostly numbers where it is none of the codes in `options`."""
    if not is_text(column.type):
        return False
    codes = [*options.get("refused_codes", ()), *options.get("dont_know_codes", ())]
    numbers = pc.match_substring_regex(column.filter(pc.invert(_among(column, codes))), _NUMBER)
    return bool(numbers.true_count >= numbers.false_count)


def with_stand_in(column: pa.Array, codes: Collection[str], number: int) -> pa.Array:
    if not is_text(column.type):
        return column
    words = pc.and_(_among(column, codes), pc.invert(pc.match_substring_regex(column, _NUMBER)))
    return pc.if_else(words, pa.scalar(str(number), column.type), column)


def _among(column: pa.Array, codes: Collection[str]) -> pa.Array:
    return pc.is_in(column, pa.array(list(codes), column.type))
