"""What the client's calls give back."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Outcome:
    """What a train or a refresh did."""

    model_id: int
    subjects: int = 0  # how many were filled anew, or dropped as gone
    filled: dict[str, int] = field(default_factory=dict)  # their cells, by method
    left_empty: dict[str, int] = field(default_factory=dict)  # their cells, by reason


@dataclass(frozen=True)
class Loaded:
    """What a load did."""

    rows_read: int
    rows_stored: int  # added or completed; the others repeated what was there
    absent_columns: tuple[str, ...] = ()  # in the table but not in an appended file
