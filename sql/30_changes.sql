-- Which subjects have changed since they were last filled.
--
-- Each subject's rows have a hash. For an attached source, all are compared. A loaded table has
-- triggers that log subjects, and only those are.

create or replace function pgmiss_private.log_changes()
returns trigger language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    dataset_id integer := tg_argv[0];
    log text := pgmiss_private.object('changes', dataset_id);
    -- By place, since the column may have been renamed: load puts the subject first.
    subjects text := case tg_op
        when 'INSERT' then 'select distinct subject from new_rows t (subject)'
        when 'DELETE' then 'select distinct subject from old_rows t (subject)'
        when 'UPDATE' then 'select subject from new_rows t (subject) '
            'union select subject from old_rows t (subject)'
        else format('select distinct subject from %s t (subject)', tg_relid::regclass)
    end;
begin
    execute format('insert into %s (subject) %s', log, subjects);
    log := to_regclass(pgmiss_private.object('unmerged', dataset_id));
    if log is not null then
        execute format('insert into %s (subject) %s', log, subjects);
    end if;
    return null;
end $$;

create or replace function pgmiss_private.track_changes(d pgmiss_private.dataset)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    log text := pgmiss_private.object('changes', d.id);
    event record;
begin
    if not d.loaded or to_regclass(log) is not null
        or (select name from pgmiss_private.relation_columns(pgmiss_private.source_of(d.id)) limit 1)
            <> (select name from pgmiss_private.columns(d.id) where type = 'subject')
    then
        return;
    end if;
    -- Append-only and with no key on the subject, so that writers never wait for each other.
    execute format('create table %s as select subject from %s with no data',
        log, pgmiss_private.object('rows', d.id));
    execute format('alter table %s add entry bigint generated always as identity', log);
    for event in select * from (values
        ('insert', 'after', 'referencing new table as new_rows'),
        ('update', 'after', 'referencing old table as old_rows new table as new_rows'),
        ('delete', 'after', 'referencing old table as old_rows'),
        ('truncate', 'before', '')) events (name, moment, transition)
    loop
        execute format(
            'create or replace trigger %1$I %2$s %3$s on %4$s %5$s '
            'for each statement execute function pgmiss_private.log_changes(%6$s); '
            'alter table %4$s enable always trigger %1$I',
            'pgmiss_' || event.name, event.moment, event.name, pgmiss_private.source_of(d.id),
            event.transition, d.id);
    end loop;
end $$;

-- NAME_imputed reads the log, but never for a role under row-level security.
create or replace function pgmiss_private.guard_log(d pgmiss_private.dataset)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    log regclass := to_regclass(pgmiss_private.object('changes', d.id));
begin
    if log is not null and not exists (select from pg_policy where polrelid = log) then
        execute format('alter table %1$s enable row level security; create policy unrestricted on %1$s '
            'for select using (not (select row_security_active(%2$L::regclass)))', log, pgmiss_private.source_of(d.id));
    end if;
end $$;

-- A log that no refresh empties is cut down to one entry for each subject. They are new entries, so
-- that a running job, which removes those that it has seen, leaves them.
create or replace function pgmiss_private.compact_logs(d pgmiss_private.dataset)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    log regclass;
    repeats bigint;
begin
    for log in select relation from unnest('{changes,unmerged}'::text[]) part, to_regclass(pgmiss_private.object(part, d.id)) relation
        where relation is not null
    loop
        execute format('select count(*) - count(distinct subject) from (select subject from %s limit 100000) head', log) into repeats;
        if repeats > 10000 and pg_try_advisory_xact_lock(hashtext('pgmiss.dataset'), hashtext(d.name)) then
            execute format('with old as (delete from %1$s returning subject) insert into %1$s (subject) select distinct subject from old', log);
        end if;
    end loop;
end $$;

-- SQL on `input_query` for a row's hash. A subject's is their sum.
create or replace function pgmiss_private.row_hash(dataset_id integer)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    -- The seed is not 0, with which a zero hashes as NULL does. A row's hash is linear in its
    -- cells, so it is hashed again: a plain sum would miss two rows that swap values.
    select format('hashfloat8extended(hash_record_extended(row("time"%s), 1)::float8, 1)',
        string_agg(concat(', c', position, case when skip_if is not null then ', n' || position end), '' order by position))
    from pgmiss_private.measured(dataset_id)
$$;

-- The subjects to fill again, each with its number of rows as `size`: NULL for one that is gone.
create or replace function pgmiss_private.changed_query(d pgmiss_private.dataset)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select format($query$
        select subject, size from (
            select subject_key as subject, sum(%s) as hash, count(*) as size from (%s) input %s group by 1
        ) live
        full join (select * from %s %s) filled using (subject)
        where live.hash is distinct from filled.hash $query$,
        pgmiss_private.row_hash(d.id), pgmiss_private.input_query(d.id), replace(logged, '@', 'subject_key'),
        pgmiss_private.object('subjects', d.id), replace(logged, '@', 'subject'))
    from concat(case when d.refreshed_at is not null then
        'where @ = any (array(select distinct subject from '
            || to_regclass(pgmiss_private.object('changes', d.id))::text || '))' end) logged
$$;

-- Every subject, with about its number of rows as `size`. It merges no readings.
create or replace function pgmiss_private.census_query(d pgmiss_private.dataset)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select format('select subject, %s::bigint as size from %s %s group by 1',
        case when d.step is null then 'count(*)' else format('greatest(least((%s - %s) / %s, 2e6) + 1, %s)',
            replace(moment, '"time"', 'max("time")'), replace(moment, '"time"', 'min("time")'), pgmiss_private.step_width(d),
            case d.kind when 'readings' then '1' else 'count(*)' end) end,
        pgmiss_private.object('source', d.id), case when d.kind = 'readings' then 'where subject is not null' end)
    from pgmiss_private.as_number(d.id, 'time') moment
$$;

-- For the catalog, whose readers may see only part of the source: all they learn is one count.
create or replace function pgmiss_private.changed_subjects(dataset_id integer)
returns bigint language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $$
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
