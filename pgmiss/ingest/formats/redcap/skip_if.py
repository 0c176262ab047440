"""Translating branching logic to the setting skip_if, which sees only the columns of its own row.

A comparison is left to the database if it would come out there as it does in REDCap. Any other is
computed here, into a carried helper column that says only whether it holds.
"""

import zlib
from contextlib import suppress
from decimal import Decimal

from pgmiss.errors import InputError
from pgmiss.ingest.batch import MAX_DEPTH, Metadata, Options
from pgmiss.ingest.column_names import MAX_NAME_BYTES
from pgmiss.ingest.formats import stored_variables
from pgmiss.ingest.formats.redcap import branching
from pgmiss.ingest.formats.redcap.branching import EVENT, Column, Comparison, Logic, Mask
from pgmiss.ingest.formats.redcap.dictionary import Field
from pgmiss.ingest.formats.redcap.export import Export

_MAX_LENGTH = 1500
# What is stored as a number. With a leading zero, it is stored as text.
_STORED_NUMBER = r"-?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?"


class SkipIfTranslator:
    """`metadata` is shared with the caller, and has the fields that were read so far."""

    def __init__(self, export: Export, metadata: Metadata, options: Options) -> None:
        self._export, self._metadata, self._carried = export, metadata, options.get("carry", ())
        self._stored = stored_variables(options)
        # Helper columns that the dataset or its saved settings have must go on being supplied.
        self._expected = {*self._stored, *options.get("variables", ())}
        self._helpers, self._hidden = dict[str, Column](), dict[str, Column]()

    def translate(self, field: Field, logic: Logic) -> str:
        """The condition under which `field` is not asked. Raises UnsupportedError."""
        comparisons = branching.comparisons(logic)
        computed = [each for each in comparisons if not self._database_can_test(field, each)]
        if len(condition := _condition(logic, computed)) > _MAX_LENGTH:
            raise branching.UnsupportedError
        # A stored field keeps its condition, so it needs the helpers that it has, and no others.
        stored = next(filter(None, map(self._stored.get, field.columns)), None)
        for each in comparisons:
            if _result_name(each) in self._expected or (each in computed and stored is None):
                self._helpers[_result_name(each)] = self._result_column(each)
            if _copy_name(each) in self._expected:
                self._helpers[_copy_name(each)] = self._export.look_up(each)
            if stored and each.is_ordering:
                self._check_not_ordered_as_text(field, each, stored.skip_if or "")
        return f"not ({condition})"

    def helper_columns(self) -> dict[str, Column]:
        """The helpers that are in use. A field that turned out to be carried uses none."""
        conditions = " ".join(each.get("skip_if", "") for each in self._metadata.values())
        used = (n for n in self._helpers if n in self._expected or f'"{n}"' in conditions)
        return {name: self._helpers[name] for name in used}

    def _database_can_test(self, field: Field, comparison: Comparison) -> bool:
        export, (name, event, _, value) = self._export, comparison
        if event is None and name == EVENT:
            return True
        if event is not None or name not in self._metadata:
            return False
        tested = export.field_of[name]
        if tested.form != field.form and export.is_repeat.any():
            return False
        if tested.type == "checkbox":
            return not value or comparison.is_numeric
        is_carried = self._metadata[name].get("type") == "carried" or name in self._carried
        # In REDCap a missing data code is a value, and not a blank.
        if is_carried or value in ("", *export.missing_codes(name)):
            return False
        answers = export.answers(name)
        if not answers.str.fullmatch(_STORED_NUMBER).all():
            return value in tested.choices and not comparison.is_ordering
        # Choices that nobody has picked yet are stored as text.
        is_text = answers.empty and bool(tested.choices)
        return comparison.is_numeric and not (is_text and comparison.is_ordering)

    def _result_column(self, comparison: Comparison) -> Column:
        """Null where the result is unknown, so that two rows of one time do not disagree."""
        if not comparison.value:
            answers = self._export.look_up(comparison)
            return answers.mask(answers.notna(), "true")
        return self._test(comparison, 0).astype("string").str.lower()

    def _test(self, comparison: Comparison, depth: int) -> Mask:
        """NA where the answer is missing. A blank is not missing if its question was hidden."""
        export, name = self._export, comparison.column
        answers, codes = export.look_up(comparison), export.missing_codes(name)
        known = answers.notna() & (comparison.value in codes or ~answers.isin(codes))
        was_hidden = export.look_up(comparison, self._where_hidden(name, depth)).notna()
        known |= answers.isna() & was_hidden
        return comparison.test(answers).astype("boolean").where(known | (not comparison.value))

    def _where_hidden(self, name: str, depth: int) -> Column:
        """Null, except where the column's question is known to have been hidden."""
        export, field = self._export, self._export.field_of.get(name)
        if name not in self._hidden and field and field.logic and depth < MAX_DEPTH:
            self._hidden[name] = export.nulls  # Set first, since the logic may be circular.
            with suppress(branching.UnsupportedError):
                shown = branching.evaluate(export.logic(field), lambda c: self._test(c, depth + 1))
                self._hidden[name] = export.nulls.where(shown.fillna(True).astype(bool), "hidden")
        return self._hidden.get(name, export.nulls)

    def _check_not_ordered_as_text(self, field: Field, test: Comparison, condition: str) -> None:
        for name in {test.column, _copy_name(test)} & self._stored.keys():
            if f'"{name}" {test.sign}' in condition and self._stored[name].storage == "text":
                raise InputError(
                    f"The dataset's skip_if for {field.name!r} compares {name!r} as text, in which "
                    "9 is more than 18. Load all rows with --replace."
                )


def quoted(text: str) -> str:
    return "'{}'".format(text.replace("'", "''"))


def _condition(logic: Logic, computed: list[Comparison]) -> str:
    """`logic` in the language of skip_if. Those comparisons that are `computed` test a helper."""
    if isinstance(logic, branching.BooleanOp):
        return f"({f' {logic.word} '.join(_condition(each, computed) for each in logic.operands)})"
    name = _result_name(logic) if logic in computed else logic.column
    if not logic.value:
        return f'"{name}" is {"" if logic.sign == "=" else "not "}null'
    if logic in computed:
        return f""""{name}" = 'true'"""
    # A quoted value suits a column of any type. A bare number suits only a numeric one, which
    # makes sure that text is never compared by order.
    is_bare = logic.is_numeric and (logic.is_ordering or "." in logic.value)
    value = f"{Decimal(logic.value):f}" if is_bare else quoted(logic.value)
    return f'"{name}" {logic.sign} {value}'


def _copy_name(comparison: Comparison) -> str:
    """The name of a helper that holds the answer itself, such as base_arm_1.age."""
    return f"{comparison.event or 'event'}.{comparison.column}"


def _result_name(comparison: Comparison) -> str:
    """The name of a helper that holds the result, such as "base_arm_1.age >= 18"."""
    test = f"{comparison.sign} {comparison.value}" if comparison.value else "is given"
    name = f"{_copy_name(comparison)} {test}"
    if name.isascii() and '"' not in name and len(name) <= MAX_NAME_BYTES:
        return name.strip()
    return f"{comparison.column[:50]}.{zlib.crc32(name.encode()):08x}"
