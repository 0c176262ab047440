-- Which subjects have changed since they were last filled.
--
-- Each subject's rows in the source have a hash, which is stored with its fills. All are compared,
-- unless the source has a log of changed subjects that can be trusted: see sql/tracking/triggers.sql.

-- SQL on a row r of the source: its hash, and whether the dataset reads it. A subject's hash is the sum.
create or replace function pgmiss_private.source_row(d pgmiss_private.dataset, out hash text, out is_read text)
language sql stable set search_path = pg_catalog, pg_temp as $$
    -- The seed is not 0, with which a zero hashes as NULL does. A row's hash is linear in its
    -- cells, so it is hashed again: a plain sum would miss two rows that swap values.
    select format('hashfloat8extended(hash_record_extended(row(%s), 1)::float8, 1)', string_agg(case
            when d.kind = 'readings' and name = 'value' then pgmiss_private.reading_value(d)
            when storage in ('number', 'time', 'boolean') then format('r.%I', name)
            -- An enum would hash by an id that a restore changes.
            else format('r.%I::text collate "C"', name) end, ', ' order by name collate "C")),
        case when d.kind <> 'readings' then 'true' else format('r.subject is not null and r.variable::text = any (%L::text[])',
            array(select name from pgmiss_private.measured(d.id))) end
    from pgmiss_private.relation_columns(to_regclass(pgmiss_private.object('source', d.id)))
    where name not in ('subject', 'unit', 'original') and name not in (
        select 'c' || position from pgmiss_private.dataset_column where dataset_id = d.id and type = 'carried'
        except select 'c' || place from pgmiss_private.measured(d.id), pgmiss_private.tokens(d.id, skip_if) where place is not null)
$$;

-- The view of subjects' outcomes, if they are in a table of their own. No trigger watches that.
create or replace function pgmiss_private.separate_outcomes(d pgmiss_private.dataset)
returns regclass language sql stable set search_path = pg_catalog, pg_temp as $$
    select to_regclass(pgmiss_private.object('outcomes', d.id)) where d.outcome ? 'table'
$$;

-- One row for each subject: the hash and the last time of its rows in the source, its separate outcome,
-- and as `size`, about how many rows it has in the views. It merges no readings.
create or replace function pgmiss_private.digest_query(d pgmiss_private.dataset)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select format($query$
        select own.*, %6$s as outcome from (
            select subject, sum(%1$s) as hash, %2$s as last_time, %3$s::bigint as size from %4$s r where %5$s group by 1) own %7$s $query$,
        hash, last, case when d.step is null then 'count(*)' else format('greatest(least((%s - %s) / %s, 2e6) + 1, %s)',
            last, replace(moment, '"time"', 'min("time")'), pgmiss_private.step_width(d),
            case d.kind when 'readings' then '1' else 'count(*)' end) end,
        pgmiss_private.object('source', d.id), is_read, case when outcomes is null then 'null::text' else 'answer' end,
        'left join ' || outcomes::text || ' known on known.subject = own.subject')
    from pgmiss_private.source_row(d), pgmiss_private.separate_outcomes(d) outcomes,
        pgmiss_private.as_number(d.id, 'time') moment, replace(moment, '"time"', 'max("time")') last
$$;

-- The subjects to fill again, each with its `size`, NULL for one that is gone, and whether it `was_filled`.
create or replace function pgmiss_private.changed_query(d pgmiss_private.dataset)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select format($query$
        select subject, size, filled.hash is not null as was_filled from (select * from (%1$s) everyone %3$s) live
        full join (select * from %2$s %3$s) filled using (subject)
        where (live.hash, live.outcome) is distinct from (filled.hash, filled.outcome) $query$,
        pgmiss_private.digest_query(d), subjects,
        case when d.refreshed_at is not null and pgmiss_private.is_tracked(d.id, pgmiss_private.source_of(d.id)) then
            format('where subject = any (array(select distinct subject from %s %s))', pgmiss_private.object('changes', d.id),
                'union select s.subject from ' || subjects || ' s left join ' || pgmiss_private.separate_outcomes(d)::text
                    || ' known on known.subject = s.subject where outcome is distinct from answer') end)
    from pgmiss_private.object('subjects', d.id) subjects
$$;

-- For the catalog, whose readers cannot name the private schema.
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
    -- One unreadable source must not take the whole catalog down. Its state shows as unreadable.
    return null;
end $$;

create or replace function pgmiss_private.has_filled_subjects(dataset_id integer)
returns boolean language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $$
declare
    some_subject boolean;
begin
    execute format('select exists (select from %s)', pgmiss_private.object('subjects', dataset_id)) into some_subject;
    return some_subject;
end $$;

-- Up to schema 0006, a subject's hash was of its rows as methods read them. Those that still match
-- are restated, so that an upgrade leaves a fresh dataset fresh.
create or replace function pgmiss_private.restate_hashes(d pgmiss_private.dataset)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    subjects regclass := pgmiss_private.object('subjects', d.id);
begin
    if 'last_time' in (select name from pgmiss_private.relation_columns(subjects)) then
        return;
    end if;
    execute format('alter table %s add last_time float8, add outcome text', subjects);
    begin
        execute format($sql$
            update %s filled set (hash, last_time, outcome) = (live.hash, live.last_time, live.outcome)
            from (%s) live join (
                select subject_key as subject, sum(hashfloat8extended(hash_record_extended(row("time"%s), 1)::float8, 1)) as hash
                from (%s) input group by 1) earlier using (subject)
            where (filled.subject, filled.hash) = (earlier.subject, earlier.hash) $sql$,
            subjects, pgmiss_private.digest_query(d),
            (select string_agg(concat(', c', position, case when skip_if is not null then ', n' || position end), '' order by position)
                from pgmiss_private.measured(d.id)), pgmiss_private.input_query(d.id));
    exception when insufficient_privilege or data_exception or object_not_in_prerequisite_state then
        -- The next refresh that can read the source fills every subject again.
    end;
end $$;
