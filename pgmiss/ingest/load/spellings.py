"""Subject ids that look the same but differ in Unicode normalization (NFC and NFD).

An id is never rewritten, since it has to match the user's other tables.
"""

from collections.abc import Collection
from unicodedata import normalize

from pgmiss.db.catalog import source_view
from pgmiss.db.query import Cursor


def clash(cursor: Cursor, name: str, ids: Collection[str]) -> str | None:
    """What to say if the dataset has another spelling of one of `ids`."""
    others = [
        other for each in ids for form in ("NFC", "NFD") if (other := normalize(form, each)) != each
    ]
    # Another encoding holds only one of the forms, and fails on the other. None holds a NUL.
    others = [each for each in others if "\0" not in each]
    if not others or cursor.connection.info.parameter_status("server_encoding") != "UTF8":
        return None
    source = source_view(cursor, name)
    found = cursor.execute(
        f"select subject::text from {source} where subject::text = any (%s) limit 1", [others]
    ).fetchone()
    if found is None:
        return None
    return (
        f"Subject {found[0]!r} is written in two ways that look alike: with accents as part of "
        "their letters, and apart. Nothing was loaded. Write it one way, as Python's "
        "unicodedata.normalize or SQL's normalize does."
    )
