"""Whether a log of changes is whole, why a model was held back, and columns of 0 and 1."""

from alembic import op

revision = "0007"
down_revision = "0006"

TABLES = """
alter table pgmiss_private.dataset
    -- The state of the table's triggers when its log was last known to have every change.
    add tracking text,
    -- Columns that a file's dictionary marked as identifiers, and that were not asked for.
    add identifiers text[] not null default '{}',
    -- False while max_gap follows the step.
    add max_gap_stated boolean not null default false,
    -- The codes and the rule that were given for all variables, by setting.
    add shared jsonb not null default '{}';

update pgmiss_private.dataset d
set max_gap_stated = max_gap is distinct from 14 * case storage
    when 'time' then (extract(epoch from step::interval) / 86400)::float8 else step::float8 end
from pgmiss_private.dataset_column c where (c.dataset_id, c.type) = (d.id, 'time');

alter table pgmiss_private.model
    -- What its owner should look into, for pgmiss.problems.
    add concern text;

alter table pgmiss_private.dataset_column
    -- It held the unlabelled numbers 0 and 1 when it was first seen. False for a column from before
    -- this was kept, whose type in the views must stay, since users' own views depend on it.
    add zero_or_one boolean not null default false,
    -- The codes and the rule that it has only because the dataset shares them, by setting.
    add inherited jsonb not null default '{}',
    -- As it was given: a length of time, a number, or none.
    add max_gap text,
    add always_measured boolean,
    add blank text,
    add rising boolean,
    add wraps_at double precision,
    add formula text,
    add censored_column text,
    add real_values text[],
    add day_starts text,
    add total_devices text[],
    -- Values of an attached source that look like codes, and that the user has not ruled on.
    add suspect_codes text[],
    -- For each other spelling of a level, the one that is shown.
    add spellings jsonb,
    -- What was inferred from the source, as a sentence for each topic.
    add notes jsonb not null default '{}';

-- Where every variable has a rule, the commonest was most likely given for the whole dataset.
update pgmiss_private.dataset d set shared = jsonb_strip_nulls(jsonb_build_object('rule', (
    select mode() within group (order by rule) filter (where rule !~ '^(sum|learned|priority)')
    from pgmiss_private.dataset_column
    where dataset_id = d.id and type in ('continuous', 'integer') having every(rule is not null))));
update pgmiss_private.dataset_column c set inherited = shared from pgmiss_private.dataset d
where d.id = dataset_id and type in ('continuous', 'integer') and rule = shared ->> 'rule';

alter type pgmiss_private.readings
    add attribute sides integer[], add attribute has_amount_with_no_span boolean;
alter type pgmiss_private.period add attribute sides integer[];
-- sql/readings/queries.sql says what each holds.
alter type pgmiss_private.merging
    add attribute day_shifts interval[], add attribute blanks float8[],
    add attribute may_idle integer[], add attribute always_idle integer[],
    add attribute regular integer[], add attribute counters integer[],
    add attribute total_devices text[];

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
