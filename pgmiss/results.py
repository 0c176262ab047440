"""What the client's calls give back."""

from dataclasses import dataclass, field
from typing import NamedTuple


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


@dataclass(frozen=True)
class Outcome:
    """What a train, a refresh or a rollback did."""

    model_id: int | None  # the one that is published now
    subjects: int = 0  # how many were filled anew, or dropped as gone
    filled: dict[str, int] = field(default_factory=dict)  # their cells, by method
    left_empty: dict[str, int] = field(default_factory=dict)  # their cells, by reason
    trained_model_id: int | None = None
    verdict: str | None = None  # why that model was published, or why not
    predictor_id: int | None = None  # the published model of the dataset's outcome
    predicted: int = 0  # the rows that it predicted for
    trained_predictor_id: int | None = None
    predictor_verdict: str | None = None

    @property
    def published(self) -> bool:
        """False if a newly trained model lost to the one that was published."""
        return self.trained_model_id in (None, self.model_id)

    @property
    def message(self) -> str:
        lines = []
        if not self.published:
            lines = [f"Model {self.trained_model_id} was not published. {self.verdict}"]
        elif self.verdict:
            lines = [f"Published model {self.model_id}. {self.verdict}"]
        if self.trained_predictor_id not in (None, self.predictor_id):
            said = f"Predictor {self.trained_predictor_id} was not published."
            lines.append(f"{said} {self.predictor_verdict}")
        elif self.predictor_verdict:
            lines.append(f"Published predictor {self.predictor_id}. {self.predictor_verdict}")
        if self.model_id is None:
            return "The merged readings are stored. Nothing is filled until a model is trained."
        if not self.subjects:
            return "\n".join([*lines, "Nothing has changed in the data."])
        methods = ", ".join(f"{cells:,} by {method}" for method, cells in self.filled.items())
        lines.append(
            f"Filled {count(sum(self.filled.values()), 'cell')} of "
            f"{count(self.subjects, 'subject')} with model {self.model_id}"
            f"{methods and ': '}{methods}."
        )
        lines += [f"Left {count(n, 'cell')} empty: {why}." for why, n in self.left_empty.items()]
        if self.predictor_id:
            lines.append(
                f"Predicted for {count(self.predicted, 'row')} with model {self.predictor_id}."
            )
        return "\n".join(lines)


@dataclass(frozen=True)
class Loaded:
    """What a load did."""

    rows_read: int
    rows_stored: int  # added or completed; the others repeated what was there
    absent_columns: tuple[str, ...] = ()  # in the table but not in an appended file
    corrections: int = 0  # stored readings or rows whose earlier value was replaced
    skipped: int = 0  # rows of the file that are in pgmiss.skipped_rows instead
    remarks: tuple[str, ...] = ()  # what was read as missing or left out, and what looks odd


class ColumnFacts(NamedTuple):
    name: str
    role: str | None  # subject, time, variable or carried
    type: str | None  # of a variable
    stored_as: str | None
    missing_share: float | None


@dataclass(frozen=True)
class Preview:
    """What a load would do. `loaded` is None if a problem kept the dry run from its end."""

    columns: tuple[ColumnFacts, ...]
    problems: tuple[str, ...]  # each would stop the load
    loaded: Loaded | None
