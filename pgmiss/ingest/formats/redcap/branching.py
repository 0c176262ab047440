"""REDCap's branching logic: comparisons of a field with a value, joined by and and or."""

import operator
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

import pandas as pd

from pgmiss.ingest.formats.json_records import MAX_DEPTH
from pgmiss.ingest.formats.redcap.dictionary import box

EVENT = "redcap_event_name"
_TOKEN = re.compile(r"""(?:\[[^][]+\])+|'[^']*'|"[^"]*"|-?\d*\.?\d+|<>|!=|[<>=]=?|\w+|\S""")
_REFERENCE = re.compile(r"(?:\[([\w-]+)\])?\[([a-z]\w*|event-name)(?:\(([^()]+)\))?\]")
_NUMBER = re.compile(r"-?\d{0,15}\.?\d{1,15}")
_TESTS = {"=": operator.eq, "<>": operator.ne, "<": operator.lt, ">": operator.gt}
_TESTS |= {"<=": operator.le, ">=": operator.ge}
_SPELLINGS = {"!=": "<>", "==": "="}
_MIRRORS = {"<": ">", ">": "<", "<=": ">=", ">=": "<="}


class UnsupportedError(Exception):
    """The logic has functions, arithmetic or something else that is not read."""


class Gate(NamedTuple):
    column: str
    event: str | None  # None is the row's own


@dataclass(frozen=True)
class Comparison:
    gate: Gate
    sign: str
    value: str

    @property
    def is_numeric(self) -> bool:
        return bool(_NUMBER.fullmatch(self.value))

    @property
    def is_ordering(self) -> bool:
        return self.sign in _MIRRORS

    def comparisons(self) -> Iterator["Comparison"]:
        yield self

    def condition(self, test: Callable[["Comparison"], str]) -> str:
        return test(self)

    def on(self, column: str) -> str:
        """In the language of skip_if. A quoted value suits a column of any type, and a bare number
        only one of numbers, so that no text is ever put in order."""
        if not self.value:
            return f'"{column}" is {"" if self.sign == "=" else "not "}null'
        is_bare = self.is_numeric and (self.is_ordering or "." in self.value)
        value = f"{Decimal(self.value):f}" if is_bare else quoted(self.value)
        return f'"{column}" {self.sign} {value}'

    def holds(self, test: Callable[["Comparison"], "pd.Series[bool]"]) -> "pd.Series[bool]":
        return test(self)

    def of(self, given: "pd.Series[Any]") -> "pd.Series[bool]":
        """As in REDCap, where a blank differs from every value, and is neither more nor less."""
        if self.is_numeric:
            numbers = pd.to_numeric(given, errors="coerce").astype(float)
            return pd.Series(_TESTS[self.sign](numbers, float(self.value)))
        return pd.Series(_TESTS[self.sign](given.fillna(""), self.value), dtype=bool)


@dataclass(frozen=True)
class Junction:
    word: str
    parts: list["Logic"]

    def comparisons(self) -> Iterator[Comparison]:
        for part in self.parts:
            yield from part.comparisons()

    def condition(self, test: Callable[[Comparison], str]) -> str:
        return "({})".format(f" {self.word} ".join(part.condition(test) for part in self.parts))

    def holds(self, test: Callable[[Comparison], "pd.Series[bool]"]) -> "pd.Series[bool]":
        join = operator.and_ if self.word == "and" else operator.or_
        return reduce(join, (part.holds(test) for part in self.parts))


Logic: TypeAlias = Comparison | Junction


def quoted(text: str) -> str:
    return "'{}'".format(text.replace("'", "''"))


def parse(text: str) -> Logic:
    tokens = _TOKEN.findall(re.sub(r"(?m)^\s*(#|//).*$", "", text[:20_000]))[::-1]
    try:
        logic = _joined(tokens, "or", 0)
    except IndexError:
        raise UnsupportedError from None
    if tokens or len(text) > 20_000:
        raise UnsupportedError
    return logic


def _joined(tokens: list[str], word: str, depth: int) -> Logic:
    def part() -> Logic:
        return _joined(tokens, "and", depth) if word == "or" else _single(tokens, depth)

    parts = [part()]
    while tokens and tokens[-1].lower() == word:
        tokens.pop()
        parts.append(part())
    return Junction(word, parts) if len(parts) > 1 else parts[0]


def _single(tokens: list[str], depth: int) -> Logic:
    if (first := tokens.pop()) == "(" and depth < MAX_DEPTH:
        inner = _joined(tokens, "or", depth + 1)
        if tokens.pop() != ")":
            raise UnsupportedError
        return inner
    sign, second = tokens.pop(), tokens.pop()
    sign = _SPELLINGS.get(sign, sign)
    if second.startswith("["):
        first, second, sign = second, first, _MIRRORS.get(sign, sign)
    is_quoted = len(second) > 1 and second[0] in "'\""
    value, reference = second[1:-1] if is_quoted else second, _REFERENCE.fullmatch(first)
    comparable = _NUMBER.fullmatch(value) or (is_quoted and sign in ("=", "<>"))
    if not reference or sign not in _TESTS or not comparable:
        raise UnsupportedError
    event, field, code = reference.groups()
    if event not in (None, "event-name") and "-" in event:
        raise UnsupportedError
    column = EVENT if field == "event-name" else box(field, code) if code else field
    return Comparison(Gate(column, None if event == "event-name" else event), sign, value)
