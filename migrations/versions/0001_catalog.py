"""The catalog: datasets, their columns, models and scores."""

from alembic import op

revision = "0001"
down_revision = None

TABLES = """
create schema pgmiss_data;
comment on schema pgmiss_data is 'Tables made by pgmiss load. You may write to them.';
-- Readers get rights on some objects here but never USAGE, so only our views can name them.
create schema pgmiss_private;
comment on schema pgmiss_private is 'Internal to pgmiss. Do not grant USAGE.';

create table pgmiss_private.installation (
    only_row boolean primary key default true check (only_row),
    sql_digest text not null
);

create table pgmiss_private.dataset (
    id integer generated always as identity primary key,
    name text not null unique,
    kind text not null,
    -- The source is a table that pgmiss made, and goes with the dataset.
    loaded boolean not null default false,
    -- For reattaching only: while attached, the alias view knows the source through any rename.
    source_name text not null,
    -- A unique index rules out a repeated subject and time, so the views need not merge rows.
    keyed boolean not null default false,
    direction text not null default 'both',
    estimate text not null default 'mean',
    max_gap double precision,
    -- Rises with every change of settings or views, so that work begun before it cannot publish.
    revision integer not null default 0,
    model_id bigint,
    -- NULL while the fills of every subject are in doubt.
    refreshed_at timestamptz,
    -- Who could read which object, kept only while the dataset is detached.
    grants jsonb not null default '[]',
    created_at timestamptz not null default now()
);

create table pgmiss_private.dataset_column (
    dataset_id integer not null references pgmiss_private.dataset on delete cascade,
    -- Names the column in private objects (c3, f3), so a user's name is never part of theirs.
    position integer not null,
    name text not null,
    type text not null,
    storage text not null,
    levels text[],
    constant boolean,
    lower double precision,
    upper double precision,
    unit text,
    missing_codes text[],
    primary key (dataset_id, position),
    unique (dataset_id, name)
);

create table pgmiss_private.model (
    id bigint generated always as identity primary key,
    dataset_id integer not null references pgmiss_private.dataset on delete cascade,
    method text not null,
    options jsonb not null,
    seed integer not null,
    -- The settings it was trained under. It may fill only while they all still hold.
    definition jsonb not null,
    parameters jsonb not null,
    summary jsonb not null,
    versions jsonb not null,
    fingerprint text not null,
    row_count bigint not null,
    subject_count bigint not null,
    trained_at timestamptz not null default now(),
    -- Holds patient rows, so no view shows it.
    state bytea not null,
    state_sha256 bytea not null
);
alter table pgmiss_private.model alter state set storage external;
create index on pgmiss_private.model (dataset_id);
alter table pgmiss_private.dataset add foreign key (model_id) references pgmiss_private.model;

create table pgmiss_private.score (
    model_id bigint not null references pgmiss_private.model on delete cascade,
    method text not null,
    variable text,
    metric text not null,
    value double precision not null,
    cells bigint not null,
    unique nulls not distinct (model_id, method, variable, metric)
);

-- What the small codes beside each fill stand for.
create table pgmiss_private.origin (
    code smallint generated always as identity primary key,
    status text not null,
    method text,
    unique nulls not distinct (status, method)
);
"""


def upgrade() -> None:
    op.execute(TABLES)
