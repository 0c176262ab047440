"""Matching the column names that a user gives to those of a file, and checking the latter."""

import unicodedata
from collections.abc import Collection, Iterable, Sequence
from itertools import islice

from pgmiss.errors import InputError

MAX_COLUMNS = 750  # that can be stored
MAX_FILE_COLUMNS = 20_000  # that can be read, before --columns chooses among them
MAX_NAME_BYTES = 63  # PostgreSQL's limit


def fold_name(name: str) -> str:
    """Ignore case, and treat any run of spaces and underscores as one space."""
    return " ".join(name.casefold().replace("_", " ").split())


def match_names(found: Collection[str], wanted: Collection[str]) -> list[str]:
    """`found`, with each name replaced by the one in `wanted` that folds to the same.

    An exact match takes priority, and two names that fold alike are both left alone.
    """
    unmatched = {fold_name(name): name for name in wanted if name not in found}
    folded = [fold_name(name) for name in found]
    return [
        unmatched[key]
        if key in unmatched and folded.count(key) == 1 and name not in wanted
        else name
        for name, key in zip(found, folded, strict=True)
    ]


def near_duplicates(names: Iterable[str]) -> tuple[str, str] | None:
    """The first two names that differ only in case, spacing, Unicode form or final punctuation."""
    first: dict[str, str] = {}
    for name in names:
        key = " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".?:")
        if first.setdefault(key, name) != name:
            return first[key], name
    return None


def require_columns(names: Iterable[str], columns: Collection[str]) -> None:
    for name in names:
        if name not in columns:
            shown = ", ".join(each[:MAX_NAME_BYTES] for each in islice(columns, 60))
            raise InputError(f"There is no column {name!r}. The columns are: {shown}.")


def check_width(width: int, limit: int = MAX_FILE_COLUMNS, remedy: str = "Remove some") -> None:
    if width > limit:
        raise InputError(f"There are {width:,} columns; the limit is {limit:,}. {remedy}.")


def clean_names(names: Sequence[str]) -> list[str]:
    """Strip the names. Raises InputError if one is empty or repeated."""
    check_width(len(names))
    seen: dict[str, None] = {}
    for number, name in enumerate(map(str.strip, names), 1):
        if not name or "\0" in name:
            raise InputError(f"Column {number} has no usable name. Name it, or remove it.")
        if name in seen:
            raise InputError(f"Two columns are named {name!r}. Rename one.")
        seen[name] = None
    return list(seen)


def check_storable(names: Collection[str]) -> None:
    """Check that a PostgreSQL table can have these columns."""
    check_width(len(names), MAX_COLUMNS, "Name those you need in --columns")
    for name in names:
        if len(name.encode()) > MAX_NAME_BYTES:
            raise InputError(
                f"Column {name[:200]!r} has a name over {MAX_NAME_BYTES} bytes, which PostgreSQL "
                "would truncate. Shorten it, or give it another with --rename."
            )
