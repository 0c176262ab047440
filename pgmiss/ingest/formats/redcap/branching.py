"""REDCap's branching logic, as far as it compares fields with values, joined by `and` and `or`."""

import operator
import re
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

import pandas as pd

from pgmiss.ingest.batch import MAX_DEPTH
from pgmiss.ingest.formats.redcap.dictionary import checkbox_column

Column: TypeAlias = "pd.Series[Any]"
Mask: TypeAlias = "pd.Series[bool]"

EVENT = "redcap_event_name"
_MAX_LENGTH = 20_000
_TOKEN = re.compile(r"""(?:\[[^][]+\])+|'[^']*'|"[^"]*"|-?\d*\.?\d+|<>|!=|[<>=]=?|\w+|\S""")
# As in [age], [baseline_arm_1][age] or [aches(2)].
_REFERENCE = re.compile(r"(?:\[(\w+|event-name)\])?\[([a-z]\w*|event-name)(?:\(([^()]+)\))?\]")
_NUMBER = re.compile(r"-?\d{0,15}\.?\d{1,15}")
_OPERATORS = {"=": operator.eq, "<>": operator.ne, "<": operator.lt, ">": operator.gt}
_OPERATORS |= {"<=": operator.le, ">=": operator.ge}
_SYNONYMS = {"!=": "<>", "==": "="}
_MIRRORED = {"<": ">", ">": "<", "<=": ">=", ">=": "<="}


class UnsupportedError(Exception):
    """The logic has functions, arithmetic or something else that is not parsed."""


class Comparison(NamedTuple):
    column: str
    event: str | None  # the event to look the column up in; None is the row's own
    sign: str
    value: str  # an empty one tests for a blank

    @property
    def is_numeric(self) -> bool:
        return bool(_NUMBER.fullmatch(self.value))

    @property
    def is_ordering(self) -> bool:
        return self.sign in _MIRRORED

    def test(self, answers: Column) -> Mask:
        """As in REDCap, where a blank differs from every value, and is neither more nor less."""
        if self.is_numeric:
            numbers = pd.to_numeric(answers, errors="coerce").astype(float)
            return pd.Series(_OPERATORS[self.sign](numbers, float(self.value)))
        return pd.Series(_OPERATORS[self.sign](answers.fillna(""), self.value), dtype=bool)


class BooleanOp(NamedTuple):
    word: str  # "and" or "or"
    operands: list["Logic"]


Logic: TypeAlias = Comparison | BooleanOp


def comparisons(logic: Logic) -> list[Comparison]:
    if isinstance(logic, Comparison):
        return [logic]
    return [each for operand in logic.operands for each in comparisons(operand)]


def evaluate(logic: Logic, test: Callable[[Comparison], Mask]) -> Mask:
    """The rows where `logic` holds, given those where each comparison does."""
    if isinstance(logic, Comparison):
        return test(logic)
    join = operator.and_ if logic.word == "and" else operator.or_
    return reduce(join, (evaluate(operand, test) for operand in logic.operands))


def parse(text: str) -> Logic:
    """By recursive descent, on a stack of tokens. Raises UnsupportedError."""
    if len(text) > _MAX_LENGTH:
        raise UnsupportedError
    tokens = _TOKEN.findall(re.sub(r"(?m)^\s*(#|//).*$", "", text))[::-1]
    logic = _expression(tokens, "or", 0)
    if tokens:
        raise UnsupportedError
    return logic


def _expression(tokens: list[str], word: str, depth: int) -> Logic:
    def operand() -> Logic:
        return _expression(tokens, "and", depth) if word == "or" else _term(tokens, depth)

    operands = [operand()]
    while tokens and tokens[-1].lower() == word:
        tokens.pop()
        operands.append(operand())
    return BooleanOp(word, operands) if len(operands) > 1 else operands[0]


def _term(tokens: list[str], depth: int) -> Logic:
    """A comparison, or an expression in brackets."""
    if len(tokens) < 3:
        raise UnsupportedError
    if (left := tokens.pop()) == "(" and depth < MAX_DEPTH:
        inner = _expression(tokens, "or", depth + 1)
        if not tokens or tokens.pop() != ")":
            raise UnsupportedError
        return inner
    sign, right = tokens.pop(), tokens.pop()
    sign = _SYNONYMS.get(sign, sign)
    if right.startswith("["):
        left, right, sign = right, left, _MIRRORED.get(sign, sign)
    is_quoted = len(right) > 1 and right[0] in "'\""
    value, reference = right[1:-1] if is_quoted else right, _REFERENCE.fullmatch(left)
    is_comparable = _NUMBER.fullmatch(value) or (is_quoted and sign in ("=", "<>"))
    if not reference or sign not in _OPERATORS or not is_comparable:
        raise UnsupportedError
    event, field, code = reference.groups()
    column = EVENT if field == "event-name" else checkbox_column(field, code) if code else field
    return Comparison(column, None if event == "event-name" else event, sign, value)
