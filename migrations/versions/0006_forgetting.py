"""Which subjects each model learned from, so that one can be forgotten."""

from alembic import op

revision = "0006"
down_revision = "0005"

TABLES = """
alter table pgmiss_private.model
    -- Hashes of their ids. NULL for a model from before this was kept, which may hold anyone.
    add subject_keys bigint[];
alter table pgmiss_private.model alter subject_keys set storage external;

drop function if exists pgmiss_private.check_spans, pgmiss_private.changed_query,
    pgmiss_private.open_publication;
"""


def upgrade() -> None:
    op.execute(TABLES)
