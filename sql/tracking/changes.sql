-- Which subjects have changed since they were last filled.
--
-- A hash of each subject's rows is stored with its fills. Every subject's is compared with the source,
-- unless there is a log of changed subjects that can be trusted: see triggers.sql.

-- SQL on a row r of the source: its hash, and whether the dataset reads it. A subject's hash is the sum.
create or replace function pgmiss_private.row_hash_sql(d pgmiss_private.dataset, out hash text, out is_read text)
language sql stable set search_path = pg_catalog, pg_temp as $$
    -- The seed is not 0, with which a zero hashes as NULL does. A row's hash is linear in its
    -- cells, so it is hashed again: a plain sum would miss two rows that swap values.
    select format('hashfloat8extended(hash_record_extended(row(%s), 1)::float8, 1)', string_agg(case
            when d.kind = 'readings' and name = 'value' then pgmiss_private.reading_value(d)
            when storage in ('number', 'time', 'boolean') then format('r.%I', name)
            -- As text, since an enum would hash by an id that a restore changes.
            else format('r.%I::text collate "C"', name) end, ', ' order by name collate "C")),
        case when d.kind <> 'readings' then 'true' else format('r.subject is not null and r.variable::text = any (%L::text[])',
            array(select name from pgmiss_private.variables_of(d.id))) end
    from pgmiss_private.relation_columns(pgmiss_private.relation('source', d.id))
    where name not in ('subject', 'unit', 'original') and name not in (
        select 'c' || position from pgmiss_private.dataset_column where dataset_id = d.id and type = 'carried'
            and name <> all (array(select censored_column from pgmiss_private.variables_of(d.id) where censored_column is not null))
        except select 'c' || place from pgmiss_private.variables_of(d.id), pgmiss_private.condition_tokens(d.id, skip_if) where place is not null)
$$;

-- The view of subjects' outcomes, if they are in a table of their own. No trigger watches that table.
create or replace function pgmiss_private.separate_outcomes(d pgmiss_private.dataset)
returns regclass language sql stable set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.relation('outcomes', d.id) where d.outcome ? 'table'
$$;

-- One row for each subject: the hash and last time of its rows in the source, its separate outcome,
-- and its `size`, which is roughly its number of rows in the views. No readings are merged for it.
create or replace function pgmiss_private.digest_query(d pgmiss_private.dataset)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.render_for(d, $query$
        select own.*, {outcome} as outcome from (
            select subject, sum({row_hash}) as hash, {last} as last_time, {size}::bigint as size
            from pgmiss_private.source_{id} r where {is_read} group by 1
        ) own {join_outcomes?} $query$,
        'row_hash', hash, 'is_read', is_read, 'last', last,
        'size', case when d.step is null then 'count(*)' else pgmiss_private.render('greatest(least(({last} - {first}) / {step}, 2e6) + 1, {least})',
            'last', last, 'first', pgmiss_private.as_number(d.id, 'time', 'min("time")'), 'step', pgmiss_private.step_width(d)::text,
            'least', case d.kind when 'readings' then '1' else 'count(*)' end) end,
        'outcome', case when outcomes is null then 'null::text' else 'answer' end,
        'join_outcomes', 'left join ' || outcomes::text || ' known on known.subject = own.subject')
    from pgmiss_private.row_hash_sql(d), pgmiss_private.separate_outcomes(d) outcomes, pgmiss_private.as_number(d.id, 'time', 'max("time")') last
$$;

-- The subjects to fill again, each with its `size` (NULL if it is gone) and whether it `was_filled`.
create or replace function pgmiss_private.changed_query(d pgmiss_private.dataset)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.render_for(d, $query$
        select subject, size, filled.hash is not null as was_filled from (select * from ({digest}) everyone {only_logged?}) live
        full join (select * from pgmiss_private.subjects_{id} {only_logged?}) filled using (subject)
        where (live.hash, live.outcome) is distinct from (filled.hash, filled.outcome) $query$,
        'digest', pgmiss_private.digest_query(d),
        'only_logged', case when d.refreshed_at is not null and pgmiss_private.is_tracked(d.id, pgmiss_private.source_of(d.id)) then
            format('where subject = any (array(select distinct subject from pgmiss_private.changes_%s %s))', d.id,
                case when pgmiss_private.separate_outcomes(d) is not null then pgmiss_private.render_for(d, $query$
                    union select s.subject from pgmiss_private.subjects_{id} s left join pgmiss_private.outcomes_{id} known
                    on known.subject = s.subject where outcome is distinct from answer $query$) end) end)
$$;

-- These two run as the owner for the sake of pgmiss.datasets, whose readers cannot name the private schema.
create or replace function pgmiss_private.changed_subjects(dataset_id integer)
returns bigint language plpgsql stable security definer set search_path = pg_catalog, pg_temp set row_security = off as $$
declare
    changed bigint;
begin
    execute format('select count(*) from (%s) changed', (
        select pgmiss_private.changed_query(d)
        from pgmiss_private.dataset d where id = dataset_id))
    into changed;
    return changed;
exception when insufficient_privilege or data_exception or object_not_in_prerequisite_state then
    -- One unreadable source must not break the whole catalog. Its state shows as unreadable.
    return null;
end $$;

create or replace function pgmiss_private.has_filled_subjects(dataset_id integer)
returns boolean language sql stable security definer set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.has_rows(pgmiss_private.relation('subjects', dataset_id))
$$;
