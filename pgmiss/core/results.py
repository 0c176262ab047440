"""What the client's calls give back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def describe_landmark(summary: Mapping[str, Any]) -> str | None:
    """Where in a record the predictor with this summary was scored, if at one place only."""
    if (at := summary.get("scored_at")) is None:
        return None
    when = f"{at:.3g} days into a record" if summary["dated"] else f"time {at:g}"
    return f"Its scores are as of {when}, which most records reach whatever their outcome."


@dataclass(frozen=True)
class JobResult:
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
    probability_of: str | None = None  # of an outcome's two levels, the one whose chance is shown
    remarks: tuple[str, ...] = ()  # on the outcomes that were learned from, and the scores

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
        lines += self.remarks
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
        if self.probability_of:
            lines[-1] += f' Each probability is the chance of "{self.probability_of}".'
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
