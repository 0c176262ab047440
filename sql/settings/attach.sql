-- Attaching a relation as a dataset, detaching it and dropping it.

-- pgmiss.impute applies the same rules to a DataFrame. `codes` are no values.
create or replace function pgmiss_private.infer_type(source regclass, name text, storage text, codes text[])
returns text language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
    inferred text;
begin
    if storage = 'number' then
        execute format($query$
            with seen as not materialized (
                select %1$I::float8 as x from %2$s where %1$I::float8 <> all ($1))
            select case
                when exists (select from seen where x <> trunc(x)) or not exists (select from seen)
                    then 'continuous'
                when exists (select from seen where x not in (0, 1)) then 'integer'
                when (select min(x) < max(x) from seen) then 'categorical'
                else 'integer' end $query$, name, source)
        into inferred using 'NaN'::float8 || array(select code::float8 from unnest(codes) code where pgmiss_private.is_number(code));
    elsif storage = 'text' then
        execute format($query$
            select case
                when sum(n) filter (where is_number) * 2 > sum(n) and not bool_and(is_number) then 'mixed'
                when count(*) > 50 or (count(*) >= 10 and count(*) > 0.9 * sum(n)) then 'carried'
                else 'categorical' end
            from (
                select x, count(*) as n, x ~ '^\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*$' as is_number
                from (select %I::text as x from %s) seen where x <> '' group by x
            ) levels $query$, name, source)
        into inferred;
    end if;
    if inferred = 'mixed' then
        perform pgmiss_private.fail('invalid', format('Column "%s" is text, and most of it is numbers.', name),
            'Attach a view that converts it to a number, or name it in categorical or carry.');
    end if;
    return coalesce(inferred, case when storage in ('boolean', 'enum') then 'categorical' else 'carried' end);
end $$;

-- Make the catalog's columns those of `source`. `roles` has the stated type of each column that has one,
-- which store_settings gives it. A column that is already known keeps its settings.
create or replace function pgmiss_private.sync_columns(d pgmiss_private.dataset, source regclass, roles jsonb, options jsonb)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    c record;
    inferred text;
    place integer := (select coalesce(max(position), 0) from pgmiss_private.dataset_column where dataset_id = d.id);
begin
    delete from pgmiss_private.dataset_column
    where dataset_id = d.id and (
        (name, storage) not in (select live.name, live.storage from pgmiss_private.relation_columns(source) live)
        or (type in ('subject', 'time') and type is distinct from roles ->> name));
    update pgmiss_private.dataset_column set type = roles ->> name, levels = null
    where dataset_id = d.id and roles ->> name in ('subject', 'time') and type <> roles ->> name;
    for c in select *, roles ->> name as role from pgmiss_private.relation_columns(source)
        where name not in (select name from pgmiss_private.dataset_column where dataset_id = d.id) order by number
    loop
        place := place + 1;
        inferred := case when c.role is null or (c.role, c.storage) = ('categorical', 'number')
            then pgmiss_private.infer_type(source, c.name, c.storage, pgmiss_private.codes_in(d.shared_codes || options)
                || pgmiss_private.codes_in(options -> 'variables' -> c.name)) end;
        insert into pgmiss_private.dataset_column (dataset_id, position, name, storage, type, zero_or_one)
        values (d.id, place, c.name, c.storage, case when c.role in ('subject', 'time') then c.role else coalesce(inferred, 'carried') end,
            -- Numbers with labels stand for words, which get levels.
            (c.storage = 'number' and inferred = 'categorical' and options -> 'variables' -> c.name ->> 'value_labels' is null) is true);
    end loop;
end $$;

create or replace function pgmiss_private.check_roles(source regclass, names text[], types text[])
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    width bigint := (select count(*) from pgmiss_private.relation_columns(source));
begin
    if width > 750 then
        perform pgmiss_private.fail('invalid', format('%s has %s columns; the limit is 750.', source, width),
            'Attach a view with the columns that you need.');
    end if;
    perform pgmiss_private.fail('invalid', problem[1], problem[2])
    from unnest(names, types) given (name, type)
    left join pgmiss_private.relation_columns(source) live using (name), lateral (select case
        when name is null then
            array[format('No %s column is given.', type), 'Name the subject and time columns.']
        when base is null then
            array[format('There is no column "%s".', name), format('The columns are: %s.',
                (select string_agg(c.name, ', ') from pgmiss_private.relation_columns(source) c))]
        when type <> 'constant' and (select count(distinct other.type) from unnest(names, types) other (name, type)
            where other.name = given.name and other.type <> 'constant') > 1 then
            array[format('Column "%s" is given two roles.', name), 'Give it one.']
        when type = 'subject' and storage <> 'number'
            and base <> all ('{text,varchar,bpchar,uuid}'::regtype[]) then
            array[format('Column "%s" is %s, which cannot be a subject.', name, base),
                'Use a number, text or uuid column, or attach a view that converts it.']
        when type = 'time' and storage not in ('number', 'time') then
            array[format('Column "%s" is %s, which cannot be a time.', name, base),
                'Use a date, timestamp, interval or number column, or attach a view that converts it.']
    end) checked (problem)
    where problem is not null;
end $$;

create or replace function pgmiss_private.is_keyed(source regclass, key_names text[])
returns boolean language sql stable set search_path = pg_catalog, pg_temp as $$
    select exists (
        select from pg_index join pg_class on pg_class.oid = indrelid
        where indrelid = source and indisunique and indisvalid and indpred is null
            -- An index does not reach into inheriting tables.
            and not (relhassubclass and relkind = 'r')
            and (indkey::smallint[])[0:indnkeyatts - 1] <@ array(
                select number from pgmiss_private.relation_columns(source) where name = any (key_names)))
$$;

-- List the columns of a source that has one for each variable. Gives the query of its alias view, and
-- `options` without the names that are no variables.
create or replace function pgmiss_private.sync_wide(
    d pgmiss_private.dataset, source regclass, inout options jsonb, out alias_query text
) language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    keys text[] := array[options ->> 'subject', options ->> 'time_column'];
    names text[];
    types text[];
    wide text := source::text;
    outcome text := coalesce(options ->> 'outcome', d.outcome ->> 'column');
begin
    if d.kind = 'surveys' and not d.loaded then
        update pgmiss_private.dataset set answer_columns = pgmiss_private.find_answer_columns(d, options,
            array(select name from pgmiss_private.relation_columns(source)))
        where id = d.id returning * into d;
    end if;
    if d.answer_columns is not null and not d.loaded then
        perform pgmiss_private.check_roles(source, keys, '{subject,time}');
        wide := format('(%s) wide', pgmiss_private.pivot_query(d, source, options));
        options := options || jsonb_build_object('carry', array(
            select unnest(pgmiss_private.text_array(options, 'carry')) except select name from pgmiss_private.relation_columns(source)));
        -- Only to learn the columns from, at the cost of one pass.
        execute format('create temp table pgmiss_wide as select * from %s', wide);
        source := 'pg_temp.pgmiss_wide'::regclass;
    end if;
    if options -> 'categorical' ? outcome then
        options := options || '{"categorical_outcome": true}';
    end if;
    if outcome not in (select name from pgmiss_private.relation_columns(source)) then
        -- It is in a table of its own.
        select options || coalesce(jsonb_object_agg(name, (options -> name) - outcome), '{}') into options
        from pgmiss_private.settings() where means -> 1 <> 'null' and options ? name;
    end if;
    select keys || array_agg(each), '{subject,time}' || array_agg(case when means ->> 0 = 'type' then means ->> 1 else name end)
    into names, types
    from pgmiss_private.settings(), unnest(pgmiss_private.text_array(options, name)) each where means ->> 0 in ('type', 'constant');
    perform pgmiss_private.check_roles(source, names, types);
    perform pgmiss_private.sync_columns(d, source, (
        select jsonb_object_agg(each, type) from unnest(names, types) given (each, type) where type <> 'constant'),
        options);
    update pgmiss_private.dataset set keyed = pgmiss_private.is_keyed(source, keys) where id = d.id;
    if source = to_regclass('pg_temp.pgmiss_wide') then
        drop table pg_temp.pgmiss_wide;
    end if;
    alias_query := (
        select format('select %s from %s', string_agg(format('%I as %I', c.name,
            case when c.type in ('subject', 'time') then c.type else 'c' || c.position end),
            ', ' order by c.position), wide)
        from pgmiss_private.dataset_column c where c.dataset_id = d.id);
end $$;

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
begin
    perform pgmiss_private.check_settings(d.kind, '{dataset,source}', options);
    select coalesce(jsonb_object_agg(case c.type when 'time' then 'time_column' else c.type end, c.name), '{}') || options into options
    from pgmiss_private.dataset_column c where c.dataset_id = d.id and c.type in ('subject', 'time');
    if d.kind = 'readings' then
        perform pgmiss_private.check_roles(source, array[options ->> 'subject', options ->> 'time_column'], '{subject,time}');
        select * into options, alias_query from pgmiss_private.sync_readings(d, source, options);
    else
        select * into options, alias_query from pgmiss_private.sync_wide(d, source, options);
    end if;
    d := pgmiss_private.store_settings(name, options, source);
    if before = pgmiss_private.view_definition(d.id)
        and (not options ? 'outcome_table' or to_regclass(pgmiss_private.object('outcomes', d.id)) is not null) then
        perform pgmiss_private.withdraw_if_outdated(d.id);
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
