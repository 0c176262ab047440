-- Attaching a relation as a dataset, detaching it and dropping it.

-- pgmiss.frames applies the same rules to a DataFrame. `codes` are no values.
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

-- Make the catalog's columns those of `source`. `roles` has a column's name for each stated type.
-- A column that is already known keeps its settings.
create or replace function pgmiss_private.sync_columns(dataset_id integer, source regclass, roles jsonb, options jsonb)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
declare
    c record;
    inferred text;
    place integer := (select coalesce(max(known.position), 0)
        from pgmiss_private.dataset_column known where known.dataset_id = dataset_id);
begin
    delete from pgmiss_private.dataset_column known
    where known.dataset_id = dataset_id and (
        (known.name, known.storage) not in (
            select live.name, live.storage from pgmiss_private.relation_columns(source) live)
        or (known.type in ('subject', 'time') and known.type is distinct from roles ->> known.name));
    for c in select *, roles ->> live.name as role from pgmiss_private.relation_columns(source) live loop
        update pgmiss_private.dataset_column known
        set type = coalesce(c.role, known.type),
            levels = case when coalesce(c.role, known.type) = 'ordinal'
                then coalesce(known.levels, pgmiss_private.enum_levels(c.base)) end
        where known.dataset_id = dataset_id and known.name = c.name;
        continue when found;
        place := place + 1;
        inferred := case when c.role is null or (c.role, c.storage) = ('categorical', 'number')
            then pgmiss_private.infer_type(source, c.name, c.storage,
                pgmiss_private.codes_in(options) || pgmiss_private.codes_in(options -> 'variables' -> c.name)) end;
        insert into pgmiss_private.dataset_column (dataset_id, position, name, storage, type, levels, zero_or_one)
        values (dataset_id, place, c.name, c.storage, coalesce(c.role, inferred),
            case when c.role = 'ordinal' then pgmiss_private.enum_levels(c.base) end,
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

-- Settle the catalog for a source with a column for each variable, and give its alias view's query.
create or replace function pgmiss_private.sync_wide(d pgmiss_private.dataset, source regclass, options jsonb)
returns text language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    keys text[] := array[options ->> 'subject', options ->> 'time_column'];
    names text[];
    types text[];
    wide text := source::text;
begin
    perform pgmiss_private.fail('invalid', format('%s is not a setting of %s.', option, d.kind), 'Leave it out.')
    from jsonb_object_keys(options) option
    where option ~ '^(level|amount|total|rule|not_worn|units|(?!time_).*_column)$'
        and (d.kind <> 'surveys' or option !~ '^va');
    if d.kind = 'surveys' and not d.loaded then
        update pgmiss_private.dataset set answer_columns = pgmiss_private.find_answer_columns(d, options,
            array(select name from pgmiss_private.relation_columns(source)))
        where id = d.id returning * into d;
    end if;
    if d.answer_columns is not null and not d.loaded then
        perform pgmiss_private.check_roles(source, keys, '{subject,time}');
        wide := format('(%s) wide', pgmiss_private.pivot_query(d, source, options));
        options := options || jsonb_build_object('carry', array(
            select unnest(pgmiss_private.listed(options, 'carry')) except select name from pgmiss_private.relation_columns(source)));
        -- Only to learn the columns from, at the cost of one pass.
        execute format('create temp table pgmiss_wide as select * from %s', wide);
        source := 'pg_temp.pgmiss_wide'::regclass;
    end if;
    select keys || array_agg(each), '{subject,time}' || array_agg(replace(option, 'carry', 'carried'))
    into names, types
    from unnest('{categorical,ordinal,continuous,constant,carry}'::text[]) option,
        unnest(pgmiss_private.listed(options, option)) each
    where not (options ? 'outcome_table' and each = options ->> 'outcome');
    perform pgmiss_private.check_roles(source, names, types);
    perform pgmiss_private.sync_columns(d.id, source, (
        select jsonb_object_agg(each, type) from unnest(names, types) given (each, type) where type <> 'constant'),
        options);
    update pgmiss_private.dataset set keyed = pgmiss_private.is_keyed(source, keys) where id = d.id;
    perform pgmiss_private.change_periods(d.id, base, options ->> 'step', options ->> 'timezone')
    from pgmiss_private.relation_columns(source) where name = keys[2];
    if source = to_regclass('pg_temp.pgmiss_wide') then
        drop table pg_temp.pgmiss_wide;
    end if;
    return (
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
        perform pgmiss_private.check_choice('kind', kind, '{visits,surveys,readings}');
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

-- `options` are the arguments of pgmiss.attach that were given.
create or replace function pgmiss_private.attach(name text, source regclass, loaded boolean, options jsonb)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
declare
    d pgmiss_private.dataset := pgmiss_private.register(name, source, loaded, options ->> 'kind');
    alias_query text;
begin
    select coalesce(jsonb_object_agg(replace(c.type, 'time', 'time_column'), c.name), '{}') || options into options
    from pgmiss_private.dataset_column c where c.dataset_id = d.id and c.type in ('subject', 'time');
    if d.kind = 'readings' then
        perform pgmiss_private.check_roles(source, array[options ->> 'subject', options ->> 'time_column'], '{subject,time}');
        alias_query := pgmiss_private.sync_readings(d, source, options);
    else
        alias_query := pgmiss_private.sync_wide(d, source, options);
    end if;
    update pgmiss_private.dataset_column c
    set constant = coalesce(nullif(options -> 'constant' ? c.name, false), c.constant),
        -- A word is kept with a column of numbers too, for the next file.
        missing_codes = coalesce(nullif(array(select code from unnest(pgmiss_private.listed(options, 'missing_codes')) code
            where c.storage = 'number' or not pgmiss_private.is_number(code)), '{}'), c.missing_codes),
        refused_codes = pgmiss_private.changed_codes(c.storage, c.refused_codes,
            coalesce(nullif(pgmiss_private.listed(options, 'refused_codes'), '{}'), c.refused_codes)),
        dont_know_codes = pgmiss_private.changed_codes(c.storage, c.dont_know_codes,
            coalesce(nullif(pgmiss_private.listed(options, 'dont_know_codes'), '{}'), c.dont_know_codes)),
        skip_if = nullif(trim(coalesce(options -> 'skip_if' ->> c.name, c.skip_if)), '')
    where c.dataset_id = d.id and c.type not in ('subject', 'time', 'carried');
    perform pgmiss_private.fail('unknown', format('There is no variable "%s".', each), 'Check its name in skip_if.')
    from jsonb_object_keys(options -> 'skip_if') each where each not in (select c.name from pgmiss_private.measured(d.id) c);
    perform pgmiss_private.change_variable(d, key, value, '{}') from jsonb_each(options -> 'variables');
    perform pgmiss_private.change_outcome(d.id, options, '{}');
    perform pgmiss_private.check_variables(d.id);
    perform pgmiss_private.change_dataset(
        d.id, options ->> 'direction', options ->> 'estimate', options ->> 'max_gap', '{}');
    perform pgmiss_private.build(d.id, alias_query);
    perform pgmiss.set_dataset(name, keep_fresh => (options -> 'keep_fresh')::boolean, keep_models => (options -> 'keep_models')::integer)
    where options ?| '{keep_fresh,keep_models}';
    d := pgmiss_private.find(name);
    perform pgmiss_private.check_levels(d, array(select c.name from pgmiss_private.measured(d.id) c)),
        pgmiss_private.check_codes(d, options), pgmiss_private.check_outcome_table(name, options);
    perform pgmiss_private.check_spans(name) where d.kind <> 'readings';
    -- Load has checked its rows already, and could name their lines.
    if not loaded and d.kind = 'readings' then
        perform pgmiss_private.check_readings(d);
    elsif not loaded then
        perform pgmiss_private.check_rows(d);
    end if;
end $$;

create or replace function pgmiss.attach(
    name text, source regclass, kind text default null, subject text default null,
    time_column text default null, categorical text[] default null, ordinal text[] default null,
    continuous text[] default null, constant text[] default null, carry text[] default null,
    direction text default null, estimate text default null, max_gap text default null,
    missing_codes text[] default null, step text default null, timezone text default null,
    level text[] default null, amount text[] default null, total text[] default null,
    rule text default null, not_worn text[] default null, units jsonb default null,
    variable_column text default null, value_column text default null, device_column text default null,
    end_column text default null, unit_column text default null, timezone_column text default null,
    version_column text default null, refused_codes text[] default null, dont_know_codes text[] default null,
    skip_if jsonb default null, outcome text default null, threshold text default null, horizon text default null,
    until text default null, outcome_table regclass default null, confirm text[] default null
) returns void language sql set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.attach(name, source, false, jsonb_strip_nulls(to_jsonb(given))) from (
        select kind, subject, time_column, categorical, ordinal, continuous, constant, carry, direction,
            estimate, max_gap, missing_codes, step, timezone, level, amount, total, rule, not_worn, units,
            variable_column, value_column, device_column, end_column, unit_column, timezone_column, version_column,
            refused_codes, dont_know_codes, skip_if, outcome, threshold, horizon, until, outcome_table, confirm
    ) given
$$;
comment on function pgmiss.attach is
    'Make a dataset of a table or view, which is never changed. Call it again to take in new columns.';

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
