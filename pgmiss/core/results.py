"""The result types of the Python client."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple


def count(number: int, noun: str) -> str:
    """A number with its noun, such as "1 row" or "2,000 rows"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def describe_landmark(summary: Mapping[str, Any]) -> str | None:
    """A sentence on the landmark time at which a predictor was scored, if it has one."""
    if (at := summary.get("scored_at")) is None:
        return None
    when = f"{at:.3g} days into a record" if summary["dated"] else f"time {at:g}"
    return f"Its scores are as of {when}, which most records reach whatever their outcome."


@dataclass(frozen=True)
class JobResult:
    """What `Dataset.train`, `refresh` or `rollback` did.

    Attributes
    ----------
    model_id : int or None
        The imputation model that is published now.
    subjects : int
        How many subjects were filled again, or removed because the source no longer has them.
    filled : dict of str to int
        How many of those subjects' cells were filled, by method.
    left_empty : dict of str to int
        How many of their gaps were left empty, by reason.
    trained_model_id : int or None
        The imputation model that this job trained, whether or not it was published.
    verdict : str or None
        Why that model was published, or why not.
    predictor_id : int or None
        The published model of the dataset's outcome.
    predicted : int
        How many rows it made a prediction for.
    trained_predictor_id : int or None
        The outcome model that this job trained, whether or not it was published.
    predictor_verdict : str or None
        Why that model was published, or why not.
    probability_of : str or None
        For an outcome with two levels, the one whose probability the views show.
    remarks : tuple of str
        Notes on the outcomes that were trained on, and on the scores.

    Examples
    --------
    >>> result = JobResult(model_id=3, subjects=2, filled={"linear": 40})
    >>> result.published
    True
    >>> print(result.message)
    Filled 40 cells of 2 subjects with model 3: 40 by linear.
    """

    model_id: int | None
    subjects: int = 0
    filled: dict[str, int] = field(default_factory=dict)
    left_empty: dict[str, int] = field(default_factory=dict)
    trained_model_id: int | None = None
    verdict: str | None = None
    predictor_id: int | None = None
    predicted: int = 0
    trained_predictor_id: int | None = None
    predictor_verdict: str | None = None
    probability_of: str | None = None
    remarks: tuple[str, ...] = ()

    @property
    def published(self) -> bool:
        """False if a newly trained model was rejected, and the incumbent stays published."""
        return self.trained_model_id in (None, self.model_id)

    @property
    def message(self) -> str:
        """The result in a few sentences, as the command line prints it."""
        if self.model_id is None:
            return "The merged readings are stored. Nothing is filled until a model is trained."
        lines = []
        for noun, trained, published, verdict in (
            ("model", self.trained_model_id, self.model_id, self.verdict),
            ("predictor", self.trained_predictor_id, self.predictor_id, self.predictor_verdict),
        ):
            if trained not in (None, published):
                lines.append(f"{noun.title()} {trained} was not published. {verdict}")
            elif verdict:
                lines.append(f"Published {noun} {published}. {verdict}")
        lines += self.remarks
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
            rows = count(self.predicted, "row")
            lines.append(f"Predicted for {rows} with model {self.predictor_id}.")
        if self.probability_of:
            lines[-1] += f' Each probability is the chance of "{self.probability_of}".'
        return "\n".join(lines)


@dataclass(frozen=True)
class Loaded:
    """What `Database.load` did. It is the `loaded` attribute of the dataset that it returns.

    Attributes
    ----------
    rows_read : int
        How many rows the input had.
    rows_stored : int
        How many were added, or completed a stored row. The others repeated what was stored.
    absent_columns : tuple of str
        On an append, the columns that the table has and the input lacks.
    corrections : int
        How many stored rows or readings had a value replaced.
    skipped : int
        How many rows could not be read, and are in `pgmiss.skipped_rows` instead.
    remarks : tuple of str
        What was read as missing or left out, and what looks implausible.

    Examples
    --------
    >>> loaded = Loaded(rows_read=120, rows_stored=100)
    >>> loaded.rows_read - loaded.rows_stored  # already stored
    20
    """

    rows_read: int
    rows_stored: int
    absent_columns: tuple[str, ...] = ()
    corrections: int = 0
    skipped: int = 0
    remarks: tuple[str, ...] = ()


class ColumnFacts(NamedTuple):
    """How a load would treat one column. A field that does not apply, or is not known, is None.

    Attributes
    ----------
    name : str
        The column's name.
    role : {"subject", "time", "variable", "carried"} or None
        What the column is for. A carried column is stored, but not filled.
    type : {"continuous", "integer", "ordinal", "categorical"} or None
        A variable's statistical type.
    stored_as : str or None
        The column's PostgreSQL type.
    missing_share : float or None
        The share of its cells that are empty, from 0 to 1.

    Examples
    --------
    >>> ColumnFacts("bmi", "variable", "continuous", "double precision", 0.08).missing_share
    0.08
    """

    name: str
    role: str | None
    type: str | None
    stored_as: str | None
    missing_share: float | None


@dataclass(frozen=True)
class Preview:
    """What a load would do, as `Database.dry_run` reports it.

    Attributes
    ----------
    columns : tuple of ColumnFacts
        Each column's role and type.
    problems : tuple of str
        The problems that were found. Any one of them would stop the load.
    loaded : Loaded or None
        What would be stored; None if a problem stopped the dry run early.
    inferred : dict of str to str
        For each variable, what would be concluded from the data, as in `pgmiss.variables`.

    Examples
    --------
    >>> preview = Preview(columns=(), problems=(), loaded=Loaded(rows_read=120, rows_stored=120))
    >>> preview.problems or preview.loaded.rows_stored
    120
    """

    columns: tuple[ColumnFacts, ...]
    problems: tuple[str, ...]
    loaded: Loaded | None
    inferred: dict[str, str] = field(default_factory=dict)
