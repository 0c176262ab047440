-- Making and removing everything that is derived from a dataset's settings.

-- Drop all of it but the issued forecasts, which cannot be made again. The catalog keeps the grants for the next build.
create or replace function pgmiss_private.tear_down(d pgmiss_private.dataset)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    source regclass := pgmiss_private.source_of(d.id);
    issued regclass := pgmiss_private.relation('issued', d.id);
    object record;
    dependents text;
begin
    update pgmiss_private.dataset
    set source_name = coalesce(source::text, source_name), refreshed_at = null, tracking = null,
        revision = revision + 1,
        outcome = jsonb_set_lax(outcome, '{table}', to_jsonb(pgmiss_private.base_of(pgmiss_private.object('outcomes', d.id))::text),
            create_if_missing => false, null_value_treatment => 'return_target'),
        grants = grants || coalesce((
            select jsonb_agg(jsonb_build_array(relation::text, nullif(grantee, 0)::regrole::text))
            from pgmiss_private.objects(d) join pg_class on oid = relation, aclexplode(relacl)
            where privilege_type = 'SELECT' and grantee <> relowner), '[]')
    where id = d.id;
    perform pgmiss_private.run(format('drop trigger %I on %s', tgname, tgrelid::regclass)) from pg_trigger
    where tgfoid = 'pgmiss_private.log_changes'::regproc and tgargs = convert_to(d.id::text, 'UTF8') || '\x00'::bytea;
    perform pgmiss_private.drop_policy(pgmiss_private.loaded_outcomes(d)), pgmiss_private.drop_policy(issued);
    for object in select * from pgmiss_private.objects(d) where relation is distinct from issued loop
        -- The functions read these two views, and are called by the objects before them.
        perform pgmiss_private.run('drop function ' || pgmiss_private.own_functions(d.id))
        where object.relation in (pgmiss_private.relation('readable', d.id), pgmiss_private.relation('source', d.id));
        execute format(case when object.is_view then 'drop view %s' else 'drop table %s' end, object.relation);
    end loop;
exception when dependent_objects_still_exist then
    get stacked diagnostics dependents = pg_exception_detail;
    perform pgmiss_private.fail('not ready',
        format('This needs the views of %L to be dropped, and other objects depend on them.', d.name),
        'Drop those objects first, and make them again afterwards.', dependents);
end $$;

-- Raises invalid_table_definition or datatype_mismatch if what exists cannot be changed in place.
create or replace function pgmiss_private.build_once(d pgmiss_private.dataset, alias_query text)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    before regclass[] := array(select relation from pgmiss_private.objects(d));
    hashed_as text := pg_get_viewdef(pgmiss_private.relation('readable', d.id));
begin
    -- The one place that names the source and its columns. Being a view, it follows renames and a restore.
    execute format('create or replace view pgmiss_private.source_%s with (security_invoker) as %s', d.id, alias_query);
    perform pgmiss_private.check_merge_settings(d), pgmiss_private.survey_readings(d) where d.kind = 'readings';
    perform pgmiss_private.build_store(d) where d.kind = 'readings' and d.loaded;
    execute format('create or replace view pgmiss_private.rows_%s with (security_invoker) as %s', d.id,
        case d.kind when 'readings' then pgmiss_private.wide_query(d) else pgmiss_private.rows_query(d) end);
    perform pgmiss_private.check_conditions(d.id), pgmiss_private.check_outcome(d);
    if d.outcome is null and pgmiss_private.relation('predictions', d.id) is not null then
        raise invalid_table_definition;  -- The views of an outcome that is gone must be dropped.
    end if;
    perform pgmiss_private.build_tables(d);
    execute format('delete from pgmiss_private.whole_%s', d.id);
    perform pgmiss_private.convert_old_hashes(d), pgmiss_private.build_readable(d);
    -- If a row's hash now covers other columns, subjects have changed that no trigger has logged.
    update pgmiss_private.dataset set tracking = null
    where id = d.id and tracking is not null and hashed_as is distinct from pg_get_viewdef(pgmiss_private.relation('readable', d.id));
    perform pgmiss_private.resume_tracking(d.name);
    perform pgmiss_private.build_imputed(d), pgmiss_private.build_draws(d), pgmiss_private.build_cells(d);
    perform pgmiss_private.build_missingness(d), pgmiss_private.build_summaries(d);
    perform pgmiss_private.build_dedup(d), pgmiss_private.build_agreement(d) where d.kind = 'readings';
    perform pgmiss_private.build_predicted(d), pgmiss_private.build_issued(d) where d.outcome is not null;
    perform pgmiss_private.build_forecast(d) where d.kind = 'readings' or d.outcome is not null;
    perform pgmiss_private.build_policies(d), pgmiss_private.restore_access(d, before);
    -- When vacuum gives back empty pages it takes a lock that stops readers, and the next version needs them anyway.
    -- Under a publication of all tables, a table with no key needs a replica identity to be deleted from.
    perform pgmiss_private.run(format('alter table %s set (vacuum_truncate = false)%s', relation, case when not exists (
        select from pg_index where indrelid = relation and indisprimary) then ', replica identity full' end))
    from pgmiss_private.objects(d) where not is_view;
    update pgmiss_private.dataset set grants = '[]', revision = revision + 1 where id = d.id;
end $$;

-- Bring the views in line with the settings: in place where PostgreSQL allows it, so that users'
-- own views on top of them survive. With no `alias_query`, the source stays as it is.
create or replace function pgmiss_private.build(dataset_id integer, alias_query text default null)
returns void language plpgsql set search_path = pg_catalog, pg_temp set lock_timeout = '5s' as $$
declare
    d pgmiss_private.dataset := (select known from pgmiss_private.dataset known where id = dataset_id);
    patience text;
begin
    alias_query := coalesce(alias_query, pg_get_viewdef(pgmiss_private.object('source', d.id)::regclass));
    -- A reader locks the views from the outside in, and this from the inside out. Timing out and retrying
    -- before PostgreSQL looks for a deadlock spares the reader an error.
    foreach patience in array '{50ms,50ms,50ms,100ms,100ms,200ms,200ms,400ms,400ms,4s}'::text[] loop
        perform set_config('lock_timeout', patience, true);
        begin
            begin
                perform pgmiss_private.build_once(d, alias_query);
            exception when invalid_table_definition or datatype_mismatch then
                perform pgmiss_private.tear_down(d);
                perform pgmiss_private.build_once(d, alias_query);
            end;
            exit;
        exception when lock_not_available or deadlock_detected then
            if patience = '4s' then
                raise;
            end if;
        end;
    end loop;
    perform set_config('lock_timeout', '5s', true);
    perform pgmiss_private.withdraw_if_outdated(d.id);
end $$;
