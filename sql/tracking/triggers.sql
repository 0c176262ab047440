-- A loaded table's triggers, which log the subjects that change, and whether that log can be trusted.
--
-- The log only saves time. While it may have missed a change, views and jobs read the whole table.

create or replace function pgmiss_private.log_changes()
returns trigger language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    dataset_id integer := tg_argv[0];
    log text := pgmiss_private.object('changes', dataset_id);
    -- The subject is taken by position, since it may have been renamed: load puts it first.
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
    log := pgmiss_private.relation('unmerged', dataset_id);
    if log is not null then
        execute format('insert into %s (subject) %s', log, subjects) using old, new;
    end if;
    return null;
end $$;

-- Logical replication fires row triggers only. Other writers fire the cheaper statement triggers.
create or replace function pgmiss_private.triggers()
returns table (name text, firing text, event text, scope text) language sql immutable as $$
    values
        ('pgmiss_insert', 'always', 'after insert', 'referencing new table as new_rows for each statement'),
        ('pgmiss_update', 'always', 'after update', 'referencing old table as old_rows new table as new_rows for each statement'),
        ('pgmiss_delete', 'always', 'after delete', 'referencing old table as old_rows for each statement'),
        ('pgmiss_truncate', 'always', 'before truncate', 'for each statement'),
        ('pgmiss_replicate', 'replica', 'after insert or update or delete', 'for each row')
$$;

-- Triggers cannot follow a table that inherits or is inherited, since a write through the other table fires no
-- statement trigger; nor an unlogged table, which a crash empties.
create or replace function pgmiss_private.is_trackable(source regclass)
returns boolean language plpgsql stable parallel safe set search_path = pg_catalog, pg_temp as $$
begin
    return (select relpersistence = 'p' from pg_class where oid = source)
        and not exists (select from pg_inherits where inhparent = source)
        and not exists (select from pg_inherits where inhrelid = source);
end $$;

-- A fingerprint of the table's triggers, or NULL unless they log every change. It changes if logging was ever
-- interrupted: disabling a trigger rewrites its catalog row, and joining a parent rewrites those of the columns.
create or replace function pgmiss_private.trigger_fingerprint(source regclass)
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
    return (select tracking = pgmiss_private.trigger_fingerprint(source) from pgmiss_private.dataset where id = dataset_id) is true;
end $$;

-- SQL that is true where a view may show stored rows for the subjects that are `not_in_log`.
create or replace function pgmiss_private.may_use_log(d pgmiss_private.dataset)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.render_for(d,
        '(select not row_security_active({source:literal}::regclass) and pgmiss_private.is_tracked({id}, {source:literal}))',
        'source', pgmiss_private.source_of(d.id)::text)
$$;

create or replace function pgmiss_private.not_in_log(part text, dataset_id integer)
returns text language sql immutable set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.render('((select not exists (select from {log})) or subject not in (select distinct subject from {log}))',
        'log', pgmiss_private.object(part, dataset_id))
$$;

-- Cut a log that no refresh empties down to one entry for each subject. The entries are new ones,
-- so that a running job, which removes those that it has seen, leaves them.
create or replace function pgmiss_private.compact_logs(d pgmiss_private.dataset)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    log regclass;
    repeats bigint;
begin
    foreach log in array array[pgmiss_private.relation('changes', d.id), pgmiss_private.relation('unmerged', d.id)] loop
        continue when log is null;
        execute format('select count(*) - count(distinct subject) from (select subject from %s limit 100000) head', log) into repeats;
        if repeats > 10000 and pg_try_advisory_xact_lock(hashtext('pgmiss.dataset'), hashtext(d.name)) then
            execute pgmiss_private.render('with old as (delete from {log} returning subject) '
                'insert into {log} (subject) select distinct subject from old', 'log', log::text);
        end if;
    end loop;
end $$;
