-- A loaded table's triggers, which log the subjects that change, and whether that log can be trusted.
--
-- The log only saves time. While it may have missed a change, views and jobs read the whole table.

create or replace function pgmiss_private.log_changes()
returns trigger language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    dataset_id integer := tg_argv[0];
    log text := pgmiss_private.object('changes', dataset_id);
    -- By place, since the column may have been renamed: load puts the subject first.
    subjects text := case
        when tg_level = 'ROW' then 'select distinct subject from (select ($1).* union all select ($2).*) t (subject) where subject is not null'
        when tg_op = 'INSERT' then 'select distinct subject from new_rows t (subject)'
        when tg_op = 'DELETE' then 'select distinct subject from old_rows t (subject)'
        when tg_op = 'UPDATE' then 'select subject from new_rows t (subject) '
            'union select subject from old_rows t (subject)'
        else format('select distinct subject from %s t (subject)', tg_relid::regclass)
    end;
begin
    execute format('insert into %s (subject) %s', log, subjects) using old, new;
    log := to_regclass(pgmiss_private.object('unmerged', dataset_id));
    if log is not null then
        execute format('insert into %s (subject) %s', log, subjects) using old, new;
    end if;
    return null;
end $$;

-- Logical replication fires row triggers only, and other writers are spared them.
create or replace function pgmiss_private.triggers()
returns table (name text, firing text, event text, scope text) language sql immutable as $$
    values
        ('pgmiss_insert', 'always', 'after insert', 'referencing new table as new_rows for each statement'),
        ('pgmiss_update', 'always', 'after update', 'referencing old table as old_rows new table as new_rows for each statement'),
        ('pgmiss_delete', 'always', 'after delete', 'referencing old table as old_rows for each statement'),
        ('pgmiss_truncate', 'always', 'before truncate', 'for each statement'),
        ('pgmiss_replicate', 'replica', 'after insert or update or delete', 'for each row')
$$;

-- A write through a parent or a child fires none of the table's statement triggers, and neither does
-- the crash that empties an unlogged table.
create or replace function pgmiss_private.is_trackable(source regclass)
returns boolean language plpgsql stable parallel safe set search_path = pg_catalog, pg_temp as $$
begin
    return (select relpersistence = 'p' from pg_class where oid = source)
        and not exists (select from pg_inherits where inhparent = source)
        and not exists (select from pg_inherits where inhrelid = source);
end $$;

-- NULL unless every change is being logged. It differs once that has not been so, however briefly:
-- switching a trigger rewrites its catalog row, and joining a parent rewrites those of the columns.
create or replace function pgmiss_private.tracking_of(source regclass)
returns text language plpgsql stable parallel safe set search_path = pg_catalog, pg_temp as $$
begin
    return (
        select case when bool_and(t.oid is not null) and pgmiss_private.is_trackable(source) then concat_ws(' ',
            string_agg(concat(t.xmin, t.ctid), ' ' order by name),
            (select xmin from pg_attribute where attrelid = source and attnum > 0 order by attnum limit 1),
            (select relhassubclass from pg_class where oid = source)) end
        from pgmiss_private.triggers() left join pg_trigger t
            on tgrelid = source and tgname = name::name and tgenabled::text = upper(left(firing, 1)));
end $$;

-- Whether the dataset's logs have every change. Its views ask, for each query.
create or replace function pgmiss_private.is_tracked(dataset_id integer, source regclass)
returns boolean language plpgsql stable parallel safe security definer set search_path = pg_catalog, pg_temp as $$
begin
    return (select tracking = pgmiss_private.tracking_of(source) from pgmiss_private.dataset where id = dataset_id) is true;
end $$;

-- SQL that is true where a view may show stored rows for the subjects that are not in the log.
create or replace function pgmiss_private.may_use_log(dataset_id integer)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select format('(select not row_security_active(%1$L::regclass) and pgmiss_private.is_tracked(%2$s, %1$L))',
        pgmiss_private.source_of(dataset_id), dataset_id)
$$;

create or replace function pgmiss_private.build_log(d pgmiss_private.dataset)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    log text := pgmiss_private.object('changes', d.id);
begin
    if d.loaded and to_regclass(log) is null
        and (select name from pgmiss_private.relation_columns(pgmiss_private.source_of(d.id)) limit 1)
            = (select name from pgmiss_private.columns(d.id) where type = 'subject')
    then
        -- Append-only and with no key on the subject, so that writers never wait for each other.
        execute format('create table %1$s as select subject from %2$s with no data; '
            'alter table %1$s add entry bigint generated always as identity', log, pgmiss_private.object('source', d.id));
    end if;
end $$;

-- Whether `resume_tracking` has work to do.
create or replace function pgmiss_private.lost_track(d pgmiss_private.dataset)
returns boolean language sql stable set search_path = pg_catalog, pg_temp as $$
    select to_regclass(pgmiss_private.object('changes', d.id)) is not null and not pgmiss_private.is_tracked(d.id, source)
        and (d.tracking is not null or pgmiss_private.is_trackable(source))
    from pgmiss_private.source_of(d.id) source
$$;

-- Put the triggers right, and log whatever they may have missed. The caller has the dataset's lock.
create or replace function pgmiss_private.resume_tracking(name text)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    d pgmiss_private.dataset := pgmiss_private.find(name);
    source regclass := pgmiss_private.source_of(d.id);
    resumed text;
begin
    if not pgmiss_private.lost_track(d) then
        return;
    end if;
    -- This waits for open writes, so each change is either seen below or logged.
    if pgmiss_private.tracking_of(source) is null and pgmiss_private.is_trackable(source) then
        execute (select string_agg(format('create or replace trigger %1$I %2$s on %3$s %4$s execute function pgmiss_private.log_changes(%5$s); '
            'alter table %3$s enable %6$s trigger %1$I', t.name, event, source, scope, d.id, firing), '; ') from pgmiss_private.triggers() t);
    end if;
    -- Under a policy, the changes in the rows that it hides would be missed.
    resumed := case when not row_security_active(source) then pgmiss_private.tracking_of(source) end;
    if resumed is not null and d.refreshed_at is not null then
        execute format('insert into %s (subject) select subject from (%s) changed',
            pgmiss_private.object('changes', d.id), pgmiss_private.changed_query(d));
    end if;
    if resumed is not null and d.kind = 'readings' then
        execute format('insert into %1$s select subject from %2$s union select subject from %3$s except table %1$s; analyze %1$s',
            pgmiss_private.object('unmerged', d.id), pgmiss_private.object('source', d.id), pgmiss_private.object('merged', d.id));
    end if;
    update pgmiss_private.dataset set tracking = resumed where id = d.id;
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
