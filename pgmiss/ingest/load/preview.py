"""The columns that a dry run shows."""

from collections.abc import Mapping
from typing import Any

from pgmiss.core.results import ColumnFacts
from pgmiss.errors import InputError
from pgmiss.ingest.parsing.profile import Profile
from pgmiss.ingest.sources import Input, Source


def of_file(source: Source, options: Mapping[str, Any]) -> tuple[ColumnFacts, ...]:
    """As far as the file alone tells, for a load that could not be tried to its end."""
    roles = {options.get("subject", ""): "subject", options.get("time_column", ""): "time"}
    profile = Profile(options, roles)
    try:
        opened = Input(source, options)
        opened.apply_defaults(False)
        for table in opened.batches(()):
            profile.add(table)
    except InputError:
        return ()
    profile.complete = True
    return tuple(
        ColumnFacts(
            name, roles.get(name), None, profile.sql_type(name), profile.missing_share(name)
        )
        for name in list(profile.columns)
    )
