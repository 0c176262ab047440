-- Who may read what. The views run with the reader's rights, so the source's own rules apply.

-- The functions that a reader may call, and those that the views and policies call for it.
create or replace function pgmiss_private.reader_functions()
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select string_agg(oid::regprocedure::text, ', ') from pg_proc where case pronamespace
        when 'pgmiss'::regnamespace then proname in ('value_at', 'missing_count', 'representative', 'pool') or proname like '\_%'
        when 'pgmiss_private'::regnamespace then proname in ('dataset_status', 'changed_subjects', 'has_filled_subjects', 'has_own_outcome_table',
            'is_restricted', 'is_tracked', 'merge', 'differences', 'mark_conflicts') end
$$;

-- After a build: give every object to the installer, restore the grants that `tear_down` saved, and
-- let the dataset's readers use what was not there `before`.
create or replace function pgmiss_private.restore_access(d pgmiss_private.dataset, before regclass[])
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    functions text := pgmiss_private.own_functions(d.id);
    reader text;
begin
    perform pgmiss_private.give_to_installer(relation) from pgmiss_private.objects(d);
    execute (select string_agg(pgmiss_private.render('alter function {each} owner to {installer}; revoke all on function {each} from public',
        'each', each, 'installer', pgmiss_private.installer()::text), ';') from string_to_table(functions, ', ') each);
    execute format('grant execute on function %s to pg_read_all_data', pgmiss_private.object('may_read', d.id));
    execute (select coalesce(string_agg(format('grant select on %s to %s', to_regclass(pair ->> 0), coalesce(pair ->> 1, 'public')), ';'), '')
        from pgmiss_private.dataset, jsonb_array_elements(grants) pair
        where id = d.id and to_regclass(pair ->> 0) is not null and (pair ->> 1 is null or to_regrole(pair ->> 1) is not null));
    for reader in select coalesce(nullif(grantee, 0)::regrole::text, 'public') from pg_class, aclexplode(relacl)
        where oid = pgmiss_private.relation('rows', d.id) and privilege_type = 'SELECT' and grantee <> relowner
    loop
        -- Earlier releases did not grant the log and the hashes, so those always count as new.
        execute format('grant select on %s to %s; grant execute on function %s to %s', (
            select concat_ws(', ', string_agg(relation::text, ', '), pgmiss_private.loaded_outcomes(d)) from pgmiss_private.objects(d)
            where relation <> all (before) or relation in (pgmiss_private.relation('changes', d.id), pgmiss_private.relation('subjects', d.id))
        ), reader, functions, reader);
    end loop;
end $$;

create or replace function pgmiss_private.find_role(role text)
returns regrole language sql stable set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.fail('unknown', format('There is no role "%s".', role), 'Create it first, with CREATE ROLE.')
    where not exists (select from pg_roles where rolname = role);
    select oid::regrole from pg_roles where rolname = role;
$$;

create or replace function pgmiss.grant_read(name text, role text)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    d pgmiss_private.dataset := pgmiss_private.lock(name);
    reader regrole := pgmiss_private.find_role(role);
    source regclass;
begin
    perform pgmiss_private.check_attached(d);
    foreach source in array array[pgmiss_private.source_of(d.id),
        case when d.outcome ? 'table' then pgmiss_private.base_of(pgmiss_private.object('outcomes', d.id)) end]
    loop
        if source = pgmiss_private.omop_view(name) then
            -- It runs with the reader's rights, so it shows nothing by itself.
            execute format('grant select on %s to %s', source, reader);
            source := pgmiss_private.base_of(source::text);
        end if;
        if source = pgmiss_private.loaded_outcomes(d) or (d.loaded and source = pgmiss_private.source_of(d.id)) then
            execute format('grant select on %s to %s', source, reader);
        elsif not has_table_privilege(reader::oid, source, 'select') then
            perform pgmiss_private.fail('not ready',
                format('Role %s cannot read %s, and the views show only what it can.', reader, source),
                format('If it should, have the owner run: GRANT SELECT ON %s TO %s', source, reader));
        end if;
    end loop;
    execute pgmiss_private.render($sql$
        grant usage on schema pgmiss to {reader};
        grant select on {objects}, pgmiss_private.origin, pgmiss.datasets, pgmiss.variables, pgmiss.value_labels, pgmiss.scores to {reader};
        grant execute on function {shared_functions}, {own_functions} to {reader} $sql$,
        'reader', reader::text, 'objects', (select string_agg(relation::text, ', ') from pgmiss_private.objects(d)),
        'shared_functions', pgmiss_private.reader_functions(), 'own_functions', pgmiss_private.own_functions(d.id));
end $$;
comment on function pgmiss.grant_read is
    'Let a role read a dataset''s views, as far as it may read the source, and its catalog rows.';

create or replace function pgmiss.revoke_read(name text, role text)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    d pgmiss_private.dataset := pgmiss_private.lock(name);
begin
    perform pgmiss_private.check_attached(d);
    execute format('revoke select on %s from %s',
        (select concat_ws(', ', string_agg(relation::text, ', '), pgmiss_private.loaded_outcomes(d),
            case when d.loaded then pgmiss_private.source_of(d.id) end) from pgmiss_private.objects(d)),
        pgmiss_private.find_role(role));
end $$;
comment on function pgmiss.revoke_read is 'Undo grant_read for one dataset.';
