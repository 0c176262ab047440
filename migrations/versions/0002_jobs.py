"""Jobs, schedules and workers, and what the registry keeps about publishing."""

from alembic import op

revision = "0002"
down_revision = "0001"

TABLES = """
alter table pgmiss_private.dataset
    add keep_fresh boolean not null default true,
    add keep_models integer not null default 5;

alter table pgmiss_private.model
    -- The last time that it was published. NULL for one that never was.
    add published_at timestamptz,
    add verdict text;
update pgmiss_private.model set published_at = trained_at;

create table pgmiss_private.job (
    id bigint generated always as identity primary key,
    dataset_id integer not null references pgmiss_private.dataset on delete cascade,
    task text not null,
    arguments jsonb not null,
    status text not null default 'queued'
        check (status in ('queued', 'running', 'succeeded', 'failed', 'cancelled')),
    requested_by text not null,
    requested_at timestamptz not null default clock_timestamp(),
    run_after timestamptz not null default now(),
    started_at timestamptz,
    finished_at timestamptz,
    attempts integer not null default 0,
    max_attempts integer not null default 3,
    worker text,
    -- New for each attempt. Only its holder can publish, so a worker that wakes late cannot.
    lease uuid,
    lease_until timestamptz,
    stage text,
    progress real not null default 0,
    model_id bigint,
    message text,
    error text,
    check ((status = 'running') = (lease is not null))
);
create index on pgmiss_private.job (dataset_id, id);
-- One dataset has one job at a time.
create unique index job_running on pgmiss_private.job (dataset_id) where status = 'running';
-- Equal requests are one job until it first starts.
create unique index job_waiting
    on pgmiss_private.job (dataset_id, task, jsonb_hash_extended(arguments, 0))
    where status = 'queued' and started_at is null;

create table pgmiss_private.schedule (
    dataset_id integer not null references pgmiss_private.dataset on delete cascade,
    task text not null,
    cron text not null,
    timezone text not null,
    arguments jsonb not null,
    -- Moved on in the transaction that queues its job, so a tick fires once.
    next_run_at timestamptz not null,
    last_run_at timestamptz,
    last_job_id bigint,
    primary key (dataset_id, task)
);

create table pgmiss_private.worker (
    name text primary key,
    started_at timestamptz not null default now(),
    alive_until timestamptz not null
);
"""


def upgrade() -> None:
    op.execute(TABLES)
