-- Attaching a relation as a dataset, detaching it and dropping it.

-- The dataset `name`, new or as it was, with `source` as its source.
create or replace function pgmiss_private.register(name text, source regclass, loaded boolean, kind text)
returns pgmiss_private.dataset language plpgsql set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
declare
    d pgmiss_private.dataset;
begin
    perform pgmiss_private.check_name(name);
    perform pgmiss_private.lock_name(name);
    perform pgmiss_private.fail('invalid', format('%s is not a lasting table or view.', source),
        'Attach an ordinary table, a view or a materialized view.')
    where not exists (select from pg_class
        where oid = source and relkind in ('r', 'p', 'v', 'm', 'f') and relpersistence <> 't');

    select * into d from pgmiss_private.dataset known where known.name = name;
    if not found then
        perform pgmiss_private.check_choice('kind', kind, choices) from pgmiss_private.settings() s where s.name = 'kind';
        insert into pgmiss_private.dataset (name, kind, loaded, source_name)
        values (name, kind, loaded, source::text) returning * into d;
    elsif coalesce(pgmiss_private.source_of(d.id), case when d.loaded then to_regclass(d.source_name) end)
        <> source or kind <> d.kind then
        perform pgmiss_private.fail('exists', format('Dataset %L exists, with another source or kind.', name),
            'Choose another name, or drop that dataset first.');
    elsif pgmiss_private.source_of(d.id) is null then
        -- DROP ... CASCADE on the source leaves our tables behind.
        perform pgmiss_private.tear_down(d);
    end if;
    update pgmiss_private.dataset known
    set source_name = source::text, loaded = loaded or (known.loaded
        and coalesce(pgmiss_private.source_of(d.id), to_regclass(known.source_name)) is not null)
    where known.id = d.id returning * into d;
    return d;
end $$;

-- Settle what the values of `rows` mean, once the settings are stored. The columns that were `known` keep their types.
create or replace function pgmiss_private.infer_meanings(d pgmiss_private.dataset, rows text, known text[], options jsonb)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    stated jsonb := (select jsonb_object_agg(variable, given) from pgmiss_private.per_variable(d.id, options));
    changed text[] := case when options ? 'appended' then pgmiss_private.logged_subjects(d) end;
begin
    perform pgmiss_private.type_identifiers(d, rows, array(
        select name from pgmiss_private.variables_of(d.id) where name <> all (known) and stated -> name ->> 'type' is null));
    perform pgmiss_private.type_ticks(d, rows, array(select key from jsonb_each(stated) where value ? 'blank' and value ->> 'type' is distinct from 'integer'));
    -- After an append, only the variables that are new or have suspect codes are reviewed, unless the new rows call for it.
    perform pgmiss_private.review_values(d, rows, case when changed is not null and not pgmiss_private.needs_review(d, changed, rows) then array(
        select name from pgmiss_private.variables_of(d.id) where name <> all (known) or suspect_codes is not null) end, changed);
end $$;

-- `options` are the arguments of pgmiss.attach that were given. With `if_changed`, views whose settings are
-- the same are left alone, since building them locks out readers.
create or replace function pgmiss_private.attach(
    name text, source regclass, loaded boolean, options jsonb, if_changed boolean default false
) returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
declare
    d pgmiss_private.dataset := pgmiss_private.register(name, source, loaded, options ->> 'kind');
    before jsonb := case when if_changed then pgmiss_private.view_definition(d.id) end;
    alias_query text;
    known text[] := array(select c.name from pgmiss_private.dataset_column c where c.dataset_id = d.id);
begin
    perform pgmiss_private.check_settings(d.kind, '{dataset,source}', options);
    options := pgmiss_private.with_listed_values(options);
    select coalesce(jsonb_object_agg(case c.type when 'time' then 'time_column' else c.type end, c.name), '{}') || options into options
    from pgmiss_private.dataset_column c where c.dataset_id = d.id and c.type in ('subject', 'time');
    if d.kind = 'readings' then
        perform pgmiss_private.check_roles(source, array[options ->> 'subject', options ->> 'time_column'], '{subject,time}');
        select * into options, alias_query from pgmiss_private.sync_readings(d, source, options);
    else
        select * into options, alias_query from pgmiss_private.sync_wide(d, source, options);
    end if;
    d := pgmiss_private.store_settings(name, options, source);
    -- Rows that replace the earlier ones are judged afresh.
    update pgmiss_private.dataset_column set suspect_codes = null, notes = notes - 'codes'
    where dataset_id = d.id and suspect_codes is not null and loaded and not if_changed;
    perform pgmiss_private.infer_meanings(d, format('(%s)', alias_query), known, options);
    if before = pgmiss_private.view_definition(d.id)
        and (not options ? 'outcome_table' or to_regclass(pgmiss_private.object('outcomes', d.id)) is not null) then
        perform pgmiss_private.withdraw_if_outdated(d.id);
        perform pgmiss_private.check_codes(d, true) where options ? 'appended';
        return;
    end if;
    perform pgmiss_private.rebuild(d, options, alias_query);
    perform pgmiss_private.check_spans(name) where d.kind <> 'readings';
    -- Load has checked its rows already, and could name their lines.
    if not loaded and d.kind = 'readings' then
        perform pgmiss_private.check_readings(d);
    elsif not loaded then
        perform pgmiss_private.check_rows(d);
    end if;
end $$;

create or replace function pgmiss.detach(name text)
returns void language sql set search_path = pg_catalog, pg_temp set lock_timeout = '5s' as $$
    select pgmiss_private.tear_down(pgmiss_private.lock(name));
    select pgmiss_private.drop_omop_view(name);
$$;
comment on function pgmiss.detach is
    'Drop a dataset''s views and fills, so that its source can be altered. Attach brings it back.';

create or replace function pgmiss.drop_dataset(name text)
returns void language plpgsql set search_path = pg_catalog, pg_temp set lock_timeout = '5s' as $$
declare
    d pgmiss_private.dataset := pgmiss_private.lock(name);
begin
    perform pgmiss_private.tear_down(d), pgmiss_private.drop_omop_view(name);
    delete from pgmiss_private.dataset where id = d.id returning * into d;
    execute format('drop table if exists %s', concat_ws(', ', pgmiss_private.object('issued', d.id),
        pgmiss_private.loaded_outcomes(d), case when d.loaded then d.source_name end));
end $$;
comment on function pgmiss.drop_dataset is
    'Remove a dataset with its models, and its table if load made it. An attached source stays.';
