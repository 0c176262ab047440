"""One load, as its steps share it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pgmiss.db.catalog import ColumnRow, StoredDataset
from pgmiss.db.query import Cursor
from pgmiss.errors import InputError
from pgmiss.ingest.batch import Metadata, declared_codes
from pgmiss.ingest.report import LoadReport
from pgmiss.ingest.sources import Input
from pgmiss.settings import CODES, SCOPES
from pgmiss.settings.merging import merged, own_settings, with_variables


@dataclass(frozen=True)
class Request:
    cursor: Cursor
    name: str
    kind: str | None
    source: Input
    options: dict[str, Any]
    known: StoredDataset | None  # the dataset, if it exists
    stored: dict[str, ColumnRow]  # and its variables
    append: bool  # the dataset exists, and the rows are added to its own
    report: LoadReport

    def __post_init__(self) -> None:
        for name, setting in SCOPES["file"].items():
            if name in self.options and self.kind and self.kind not in setting.kinds:
                raise InputError(f"{name} is not a setting of {self.kind}. Leave it out.")

    @property
    def table(self) -> str | None:
        """The SQL name of the dataset's table, if there is one."""
        return self.known.source if self.known else None

    @property
    def stored_types(self) -> dict[str, str]:
        """The SQL types that the file's columns must fit: none, unless its rows are appended."""
        return self.known.types if self.known and self.append else {}

    def has_settings(self, settings: Mapping[str, Any]) -> bool:
        """False for a plain append, which then saves the time that storing settings takes."""
        stated = settings.keys() - {"kind", "subject", "time_column"}
        return not self.append or any(settings[name] not in ([], {}) for name in stated)

    def check_not_renamed(self, columns: Iterable[str]) -> None:
        if self.append and (lost := set(columns) - self.stored_types.keys()):
            raise InputError(
                f"Column {min(lost)!r} of {self.table} was renamed. Run attach again, naming it."
            )

    def codes(self, name: str, *settings: Mapping[str, Any]) -> dict[str, str]:
        """A variable's missing codes, stored or in `settings`, each with its setting."""
        row = self.stored.get(name)
        return declared_codes(*settings, vars(row) if row else {})

    def nothing_read(self, problem: str) -> InputError:
        """With the remarks, since what was left out may be the cause."""
        return InputError(" ".join([problem, *self.report.messages]))

    def settings(self, described: Metadata) -> dict[str, Any]:
        """The settings for SQL: the user's, over what the file says of its variables.

        To a stored variable, a file may add codes, value labels and a rule. If it replaces the
        rows, it may also change the label, the levels and skip_if.
        """
        news = {}
        for name, facts in described.items():
            if (row := self.stored.get(name)) is None:
                news[name] = facts
                continue
            keys = {
                *CODES,
                "value_labels",
                *(() if self.append else ("skip_if", "label")),
                *(() if self.append or row.day_starts else ("day_starts",)),
                *(("rule",) if row.measure == "amount" and not (self.append and row.rule) else ()),
            } & facts.keys()
            before = {key: value for key in keys if (value := getattr(row, key)) is not None}
            before = own_settings(before, row.inherited)
            after = merged({name: before}, {name: {key: facts[key] for key in keys}})[name]
            news |= {name: after} if after != before or not self.append else {}
            if not self.append and facts.get("type") == row.type:
                news[name] |= {key: facts[key] for key in {"type", "levels"} & facts.keys()}
        options = {k: v for k, v in self.options.items() if k not in SCOPES["file"]}
        return with_variables(options, news)
