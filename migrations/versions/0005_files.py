"""What files bring: labels, the options that they were read with, and rows that were set aside."""

from alembic import op

revision = "0005"
down_revision = "0004"

TABLES = """
alter table pgmiss_private.dataset
    -- How its first file was read, so that saved settings can read the next one.
    add file_options jsonb not null default '{}';

alter table pgmiss_private.dataset_column
    add label text,
    add value_labels jsonb;

create table pgmiss_private.skipped_row (
    dataset_id integer not null references pgmiss_private.dataset on delete cascade,
    file text not null,
    "row" text not null,
    subject text,
    action text not null,
    problem text not null,
    content jsonb not null,
    loaded_at timestamptz not null default now()
);
-- Loading a file twice lists its rows once.
create unique index on pgmiss_private.skipped_row
    (dataset_id, "row", hashtextextended(problem, 0), jsonb_hash_extended(content, 0));

drop function if exists pgmiss_private.sync_columns, pgmiss_private.store_staged;
"""


def upgrade() -> None:
    op.execute(TABLES)
