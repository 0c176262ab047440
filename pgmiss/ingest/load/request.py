"""One load, as its steps share it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pgmiss.db.query import Cursor
from pgmiss.errors import InputError
from pgmiss.ingest.batch import Metadata
from pgmiss.ingest.report import LoadReport
from pgmiss.ingest.sources import Input
from pgmiss.settings.options import ABOUT_THE_FILE, CODES
from pgmiss.settings.saved import merged, with_variables


@dataclass(frozen=True)
class Request:
    cursor: Cursor
    name: str
    kind: str | None
    source: Input
    options: dict[str, Any]
    known: Any  # the dataset, if it exists
    stored: dict[str, Any]  # and its variables
    append: bool
    report: LoadReport

    def refuse(self, *options: str) -> None:
        for option in set(options) & self.options.keys():
            raise InputError(f"{option} is no setting of {self.kind}. Leave it out.")

    def nothing_read(self, problem: str) -> InputError:
        """With the remarks, since what was left out may be the cause."""
        return InputError(" ".join([problem, *self.report.messages]))

    def settings(self, described: Metadata) -> dict[str, Any]:
        """The options for SQL, with what the file says of its variables. Of one that is stored
        already, a file may add codes, labels and a rule, and if it replaces the rows, its skip_if.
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
                *(("rule",) if row.measure == "amount" and not (self.append and row.rule) else ()),
            } & facts.keys()
            before = {key: value for key in keys if (value := getattr(row, key)) is not None}
            after = merged({name: before}, {name: {key: facts[key] for key in keys}})[name]
            news |= {name: after} if after != before or not self.append else {}
            if not self.append and facts.get("type") == row.type:
                news[name] |= {key: facts[key] for key in {"type", "levels"} & facts.keys()}
        options = {k: v for k, v in self.options.items() if k not in ABOUT_THE_FILE}
        return with_variables(options, news)

    def changes_variables(self, settings: Mapping[str, Any]) -> bool:
        """Saved settings, given again with each file, change nothing."""
        return any(
            name not in self.stored or getattr(self.stored[name], key) != value
            for name, facts in settings["variables"].items()
            for key, value in _typed(facts).items()
        )


def _typed(facts: Mapping[str, Any]) -> dict[str, Any]:
    return {k: float(v) if k in ("lower", "upper", "min_coverage") else v for k, v in facts.items()}
