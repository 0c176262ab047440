"""The language of formulas. One is parsed and then computed node by node, and never run as code."""

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from pgmiss.core.panel import Floats, Variable, recode
from pgmiss.errors import InputError

_MOST_CHARACTERS = 2000
_TOKEN = re.compile(
    r"""(?P<text>'(?:[^']|'')*')|(?P<quoted>"(?:[^"]|"")+")|(?P<bracketed>\[[^]]+\])"""
    r"|(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)|(?P<call>\w+(?=\s*\())"
    r"|(?P<name>[^\W\d][\w.]*)|(?P<sign>[<>!]=|<>|[-+*/^(),<>=])|(?P<unknown>\S)"
)
_SIGNS = {"^": "**", "=": "==", "<>": "!="}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
# `log` is left out, since it has base 10 in SQL and base e in R and Python.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": np.abs,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "ln": np.log,
    "log10": np.log10,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": lambda x, decimals=0: (
        np.sign(x) * np.floor(abs(x) * 10**decimals + 0.5) / 10**decimals
    ),
    "least": lambda *each: reduce(np.minimum, each),
    "greatest": lambda *each: reduce(np.maximum, each),
}
Inputs = list[tuple[Variable, Floats]]


@dataclass(frozen=True)
class Expression:
    """A parsed formula. In `tree`, the variable `inputs[N]` is called vN."""

    text: str
    inputs: tuple[str, ...]
    tree: ast.expr

    def compute(self, inputs: Inputs) -> Floats:
        """The result for each row. NaN where an input is, and where the result is not finite."""
        with np.errstate(all="ignore"):
            result = self._value(self.tree, inputs) + 0 * sum(column for _, column in inputs)
        return np.where(np.isfinite(result), result, np.nan)

    def _value(self, node: ast.expr, inputs: Inputs) -> Any:
        def value(child: ast.expr) -> Any:
            return self._value(child, inputs)

        match node:
            case ast.Constant(float(number)):
                return np.float64(number)
            case ast.Name(name):
                return self._numbers(*inputs[int(name[1:])])
            case ast.UnaryOp(sign, operand):
                return _OPERATORS[type(sign)](value(operand))
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](value(left), value(right))
            case ast.Compare(
                ast.Name(name), [ast.Eq() | ast.NotEq() as test], [ast.Constant(str(level))]
            ):
                variable, column = inputs[int(name[1:])]
                if variable.levels and level not in variable.levels:
                    raise _error(self.text, f"{variable.name!r} has no level {level!r}")
                code = variable.levels.index(level) if variable.levels else -1
                return 1.0 * _OPERATORS[type(test)](column, code)
            case ast.Compare(left, [test], [right]):
                return 1.0 * _OPERATORS[type(test)](value(left), value(right))
            case ast.Call(ast.Name(name), arguments) if _takes(name, len(arguments)):
                return _FUNCTIONS[name](*map(value, arguments))
        raise _error(self.text, "part of it is not arithmetic")

    def _numbers(self, variable: Variable, column: Floats) -> Floats:
        # A fill of 0 or 1 may be the probability of 1, which is no code.
        if variable.levels in ((), ("0", "1")):
            return column
        try:
            numbers = [float({"false": 0, "true": 1}.get(each, each)) for each in variable.levels]
        except ValueError:
            problem = f"{variable.name!r} is no number, and can only be compared with a level"
            raise _error(self.text, problem) from None
        return recode(column, numbers)


@lru_cache
def parse(text: str) -> Expression:
    """Raises InputError if `text` is not a formula."""
    if len(text) > _MOST_CHARACTERS:
        raise _error(text[:40], f"it has over {_MOST_CHARACTERS:,} characters")
    names: dict[str, int] = {}
    source = " ".join(_in_python(text, token, names) for token in _TOKEN.finditer(text))
    try:
        expression = Expression(text, tuple(names), ast.parse(source, mode="eval").body)
        expression.compute([(Variable(name), np.empty(0)) for name in names])
    except (SyntaxError, RecursionError, MemoryError):
        raise _error(text, "an operator, a value or a bracket is missing") from None
    if not names:
        raise _error(text, "it names no variable")
    return expression


def quoted(name: str) -> str:
    """A variable's name as a formula can have it."""
    return '"{}"'.format(name.replace('"', '""'))


def _in_python(text: str, token: re.Match[str], names: dict[str, int]) -> str:
    word, inner = token[0], token[0][1:-1]
    match token.lastgroup:
        case "text":
            return "(" + repr(inner.replace("''", "'")) + ")"
        case "number":
            return repr(min(float(word), 1e308))
        case "sign":
            return _SIGNS.get(word, word)
        case "call" if word.lower() in _FUNCTIONS:
            return word.lower()
        case "name" | "quoted" | "bracketed" as kind:
            name = {"name": word, "quoted": inner.replace('""', '"'), "bracketed": inner}[kind]
            return f"v{names.setdefault(name, len(names))}"
    raise _error(text, f"{word!r} is not known")


def _takes(function: str, count: int) -> bool:
    most = {"round": 2, "least": _MOST_CHARACTERS, "greatest": _MOST_CHARACTERS}.get(function, 1)
    return function in _FUNCTIONS and 1 <= count <= most


def _error(text: str, problem: str) -> InputError:
    return InputError(
        f"The formula {text!r} cannot be used: {problem}. Use variables, numbers, + - * / ^, "
        f"comparisons such as (sex = 'F'), and the functions {', '.join(_FUNCTIONS)}."
    )
