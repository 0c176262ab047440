"""Which columns hold 0 and 1, and so are filled with a chance."""

from alembic import op

revision = "0007"
down_revision = "0006"

TABLES = """
alter table pgmiss_private.dataset_column
    -- It held the unlabelled numbers 0 and 1 when it was first seen. False for a column from before
    -- this was kept, whose type in the views must stay, since users' own views depend on it.
    add zero_or_one boolean not null default false;
"""


def upgrade() -> None:
    op.execute(TABLES)
