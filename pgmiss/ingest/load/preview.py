"""The columns that a dry run shows."""

from collections.abc import Mapping
from typing import Any

from psycopg import sql

from pgmiss.core.results import ColumnFacts
from pgmiss.db.server import Cursor
from pgmiss.errors import InputError
from pgmiss.ingest.parsing.profile import Profile
from pgmiss.ingest.sources import Input, Source

_COLUMNS = """
    select c.name, case when c.is_variable then 'variable' else c.type end,
        case when c.is_variable then concat_ws(', ', c.type, known.measure, c.unit) end,
        c.sql_type, q.missing_share
    from pgmiss_private.dataset d cross join pgmiss_private.columns(d.id) c
    join pgmiss_private.dataset_column known on (known.dataset_id, known.position) = (d.id, c.place)
    left join {} q on q.variable = c.name
    where d.name = {} order by c.type = 'subject' desc, c.type = 'time' desc, c.place
"""


def of_dataset(cursor: Cursor, name: str) -> tuple[ColumnFacts, ...]:
    query = sql.SQL(_COLUMNS).format(sql.Identifier("pgmiss", f"{name}_by_question"), name)
    return tuple(ColumnFacts(*row) for row in cursor.execute(query))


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
