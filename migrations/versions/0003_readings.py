"""Settings for device readings, and the types that carry one subject's readings to be merged."""

from alembic import op

revision = "0003"
down_revision = "0002"

TABLES = """
alter table pgmiss_private.dataset
    -- An interval, or a number where the time is one.
    add step text,
    add timezone text,
    -- For reattaching: the source's column for each of variable, value, device and the like.
    add reading_columns jsonb;

alter table pgmiss_private.dataset_column
    add measure text,
    add rule text,
    add not_worn boolean,
    add min_coverage double precision;

-- Arrays travel inside records: PL/pgSQL unpacks a bare one, and would repack it for every row.
-- Times are seconds, or the time column's own numbers. A variable is its position.
create type pgmiss_private.readings as (
    variables integer[], starts float8[], ends float8[], devices text[], numbers float8[],
    versions float8[], zones text[], earliest float8, last_start float8, last_end float8
);
create type pgmiss_private.spans as (
    starts float8[], ends float8[], devices text[], numbers float8[]
);
-- Period i runs from edges[i] up to edges[i + 1].
create type pgmiss_private.grid as (edges float8[], labels float8[]);
create type pgmiss_private.merging as (
    step interval, width numeric, zone text, amounts integer[], totals integer[],
    categories integer[], not_worn integer[], learned integer[], rules text[],
    min_coverages float8[]
);
-- One period of one subject. Each array has an entry for each variable with a reading in it.
create type pgmiss_private.period as (
    label float8, variables integer[], numbers float8[], devices integer[], spreads float8[],
    coverages float8[]
);
"""


def upgrade() -> None:
    op.execute(TABLES)
