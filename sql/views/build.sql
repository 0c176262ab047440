-- Making and removing everything that is derived from a dataset's settings.

-- Those that exist, in an order in which they can be dropped.
create or replace function pgmiss_private.objects(d pgmiss_private.dataset)
returns table (relation regclass, is_view boolean)
language sql stable set search_path = pg_catalog, pg_temp as $$
    select c.oid::regclass, c.relkind = 'v'
    from unnest(
        array(select format('pgmiss.%I', d.name || '_' || suffix)
            from unnest('{imputed,cells,draws,missingness,by_question,by_subject,by_period,patterns,predicted,issued,forecast}'::text[]
                || case when d.kind = 'readings' then '{dedup,dedup_cells,agreement}'::text[] end) suffix)
        || array(select pgmiss_private.object(part, d.id)
            from unnest('{fills,bounds,draws,drawn,whole,forecasts,predictions,issued,outcomes,readable,subjects,changes,rows,merged,details,unmerged,source}'::text[]) part)
    ) with ordinality listed (name, place)
    join pg_class c on c.oid = to_regclass(listed.name)
    order by place
$$;

-- For variable N, a row of the fills has its value fN, its origin oN and, for a category, its
-- probability pN. They are wide because a long table, pivoted, is many times slower to scan. The
-- ends lN and uN of its interval have their own table, so that NAME_imputed does not read them.
create or replace function pgmiss_private.build_tables(d pgmiss_private.dataset)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    t record;
    additions text;
begin
    for t in select *, pgmiss_private.object(part, d.id) as name from (values
        ('fills', 'subject, "time", 0::bigint as model_id', 'subject, "time"'),
        ('bounds', 'subject, "time"', 'subject, "time"'),
        ('draws', 'subject, "time", 0 as draw', 'subject, "time", draw'),
        ('drawn', '0 as draw', 'draw'),
        ('whole', 'true as stands', 'stands'),
        ('subjects', 'subject, 0::numeric as hash, 0::float8 as last_time, null::text as outcome', 'subject')) tables (part, columns, key)
    loop
        if to_regclass(t.name) is null then
            execute format('create table %1$s as select %2$s from %3$s with no data; alter table %1$s add primary key (%4$s)',
                t.name, t.columns, pgmiss_private.object('rows', d.id), t.key);
        end if;
        select string_agg(format('add %s %s', prefix || place, wanted.type), ', ' order by side, place) into additions
        from pgmiss_private.columns(d.id) c, lateral (values
            (1, 'f', filled_type, t.part in ('fills', 'draws')),
            (2, 'p', 'real', t.part = 'fills' and c.type = 'categorical'), (3, 'o', 'smallint', t.part = 'fills'),
            (4, 'l', 'float8', t.part = 'bounds' and storage = 'number'), (4, 'u', 'float8', t.part = 'bounds' and storage = 'number')
        ) wanted (side, prefix, type, needed)
        where is_variable and needed and prefix || place not in (select name from pgmiss_private.relation_columns(t.name::regclass));
        if additions is not null then
            execute format('alter table %s %s', t.name, additions);
        end if;
    end loop;
end $$;

-- What a reader needs beside the views.
create or replace function pgmiss_private.reader_functions()
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select string_agg(oid::regprocedure::text, ', ') from pg_proc where case pronamespace::regnamespace::text
        when 'pgmiss' then proname in ('value_at', 'missing_count', 'representative', 'pool') or proname like '\_%'
        when 'pgmiss_private' then proname in ('standing', 'changed_subjects', 'has_filled_subjects', 'has_own_outcome_table',
            'is_restricted', 'is_tracked') end
$$;

create or replace function pgmiss_private.tear_down(d pgmiss_private.dataset)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    source regclass := pgmiss_private.source_of(d.id);
    -- Issued forecasts cannot be made again, so they stay.
    issued regclass := to_regclass(pgmiss_private.object('issued', d.id));
    object record;
    dependents text;
begin
    update pgmiss_private.dataset
    set source_name = coalesce(source::text, source_name), refreshed_at = null, tracking = null,
        revision = revision + 1,
        outcome = case when outcome ? 'table' then outcome || jsonb_build_object('table',
            coalesce(pgmiss_private.base_of(pgmiss_private.object('outcomes', d.id))::text, outcome ->> 'table')) else outcome end,
        grants = grants || coalesce((
            select jsonb_agg(jsonb_build_array(relation::text, nullif(grantee, 0)::regrole::text))
            from pgmiss_private.objects(d) join pg_class on oid = relation, aclexplode(relacl)
            where privilege_type = 'SELECT' and grantee <> relowner), '[]')
    where id = d.id;
    for object in
        select tgname, tgrelid::regclass from pg_trigger
        where tgfoid = 'pgmiss_private.log_changes'::regproc
            and tgargs = convert_to(d.id::text, 'UTF8') || '\x00'::bytea
    loop
        execute format('drop trigger %I on %s', object.tgname, object.tgrelid);
    end loop;
    perform pgmiss_private.unguard(pgmiss_private.loaded_outcomes(d)), pgmiss_private.unguard(issued);
    for object in select * from pgmiss_private.objects(d) where relation is distinct from issued loop
        if object.relation = to_regclass(pgmiss_private.object('merged', d.id))
            and pgmiss_private.own_functions(d.id) is not null then
            execute 'drop function ' || pgmiss_private.own_functions(d.id);
        elsif object.relation = to_regclass(pgmiss_private.object('readable', d.id)) then
            execute 'drop function ' || pgmiss_private.object('may_read', d.id);
        end if;
        execute format(case when object.is_view then 'drop view %s' else 'drop table %s' end, object.relation);
    end loop;
exception when dependent_objects_still_exist then
    get stacked diagnostics dependents = pg_exception_detail;
    perform pgmiss_private.fail('not ready',
        format('This needs the views of %L to be dropped, and other objects depend on them.', d.name),
        'Drop those objects first, and make them again afterwards.', dependents);
end $$;

create or replace function pgmiss_private.build_once(d pgmiss_private.dataset, alias_query text)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    granted record;
    stored regclass;
    before regclass[] := array(select relation from pgmiss_private.objects(d));
    readable text := pgmiss_private.object('readable', d.id);
    hashed_as text := pg_get_viewdef(to_regclass(readable));
begin
    -- The one place that names the source and its columns. It follows renames, and a restore.
    execute format('create or replace view %s with (security_invoker) as %s',
        pgmiss_private.object('source', d.id), alias_query);
    if d.kind = 'readings' and d.loaded then
        perform pgmiss_private.build_store(d);
    end if;
    execute format('create or replace view %s with (security_invoker) as %s', pgmiss_private.object('rows', d.id),
        case d.kind when 'readings' then pgmiss_private.wide_query(d) else pgmiss_private.rows_query(d) end);
    perform pgmiss_private.check_conditions(d.id), pgmiss_private.check_outcome(d);
    perform pgmiss_private.build_tables(d);
    execute format('delete from %s', pgmiss_private.object('whole', d.id));
    perform pgmiss_private.restate_hashes(d), pgmiss_private.build_readable(d), pgmiss_private.build_log(d);
    -- With other columns in a row's hash, subjects have changed that no trigger has logged.
    update pgmiss_private.dataset set tracking = null where id = d.id and hashed_as is distinct from pg_get_viewdef(readable::regclass);
    perform pgmiss_private.resume_tracking(d.name);
    perform pgmiss_private.build_imputed(d), pgmiss_private.build_draws(d);
    perform pgmiss_private.build_cells(d);
    perform pgmiss_private.build_missingness(d), pgmiss_private.build_summaries(d);
    perform pgmiss_private.build_dedup(d), pgmiss_private.build_agreement(d) where d.kind = 'readings';
    if d.outcome is not null then
        perform pgmiss_private.build_predicted(d), pgmiss_private.build_issued(d), pgmiss_private.guard_outcomes(d);
    elsif to_regclass(pgmiss_private.object('predictions', d.id)) is not null then
        raise invalid_table_definition;  -- The views of an outcome that is gone.
    end if;
    perform pgmiss_private.build_forecast(d) where d.kind = 'readings' or d.outcome is not null;
    perform pgmiss_private.guard(d);
    perform pgmiss_private.adopt(relation) from pgmiss_private.objects(d);
    -- Giving back empty pages takes a lock that stops readers, and the next version needs them anyway.
    -- Under a publication of all tables, one with no key needs a replica identity to be deleted from.
    for stored in select relation from pgmiss_private.objects(d) where not is_view loop
        execute format('alter table %s set (vacuum_truncate = false)%s', stored, case when not exists (
            select from pg_index where indrelid = stored and indisprimary) then ', replica identity full' end);
    end loop;
    for granted in
        select to_regclass(pair ->> 0) as relation, coalesce(pair ->> 1, 'public') as role
        from pgmiss_private.dataset, jsonb_array_elements(grants) pair
        where id = d.id and to_regclass(pair ->> 0) is not null
            and (pair ->> 1 is null or to_regrole(pair ->> 1) is not null)
    loop
        execute format('grant select on %s to %s', granted.relation, granted.role);
        if granted.relation = to_regclass(pgmiss_private.object('merged', d.id)) then
            execute format('grant execute on function %s to %s', pgmiss_private.own_functions(d.id), granted.role);
        end if;
    end loop;
    -- Those who were let in before get what is new, and the loaded table of outcomes.
    for granted in
        select relation, coalesce(nullif(grantee, 0)::regrole::text, 'public') as role
        from (select relation from pgmiss_private.objects(d) where relation <> all (before)
            union all select unnest(array[pgmiss_private.loaded_outcomes(d), to_regclass(pgmiss_private.object('changes', d.id)),
                to_regclass(pgmiss_private.object('subjects', d.id))])) new, pg_class, aclexplode(relacl)
        where oid = pgmiss_private.object('rows', d.id)::regclass and privilege_type = 'SELECT' and grantee <> relowner
            and relation is not null
    loop
        execute format('grant select on %1$s to %2$s; grant execute on function %3$s to %2$s',
            granted.relation, granted.role, pgmiss_private.object('may_read', d.id));
    end loop;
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
    alias_query := coalesce(alias_query,
        pg_get_viewdef(pgmiss_private.object('source', d.id)::regclass));
    perform pgmiss_private.check_measures(d);
    -- A reader locks the views from the outside in, and this from the inside out. Giving way before
    -- PostgreSQL looks for a deadlock spares the reader an error.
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
