"""Whether a log of changes is whole, why a model was held back, and columns of 0 and 1."""

from alembic import op

revision = "0007"
down_revision = "0006"

TABLES = """
alter table pgmiss_private.dataset
    -- The state of the table's triggers when its log was last known to have every change.
    add tracking text,
    -- Columns that a file's dictionary marked as identifiers, and that were not asked for.
    add identifiers text[] not null default '{}';

alter table pgmiss_private.model
    -- What its owner should look into, for pgmiss.problems.
    add concern text;

alter table pgmiss_private.dataset_column
    -- It held the unlabelled numbers 0 and 1 when it was first seen. False for a column from before
    -- this was kept, whose type in the views must stay, since users' own views depend on it.
    add zero_or_one boolean not null default false;

-- With no primary key, nothing could be deleted from them under a publication of all tables.
alter table pgmiss_private.score replica identity full;
alter table pgmiss_private.skipped_row replica identity full;

do $$
declare
    issued regclass;
begin
    for issued in select to_regclass('pgmiss_private.issued_' || id) from pgmiss_private.dataset
    loop
        continue when issued is null;
        execute format(
            'alter table %s add last_time float8, add hash numeric, add retired text', issued);
    end loop;
end $$;
"""


def upgrade() -> None:
    op.execute(TABLES)
