-- Finding a source's columns, and their roles.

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
    update pgmiss_private.dataset_column set censored_column = null, notes = notes - 'censored'
    where dataset_id = d.id and censored_column not in (select live.name from pgmiss_private.relation_columns(source) live);
    update pgmiss_private.dataset_column set type = roles ->> name, levels = null
    where dataset_id = d.id and roles ->> name in ('subject', 'time') and type <> roles ->> name;
    for c in select *, roles ->> name as role from pgmiss_private.relation_columns(source)
        where name not in (select name from pgmiss_private.dataset_column where dataset_id = d.id) order by number
    loop
        place := place + 1;
        inferred := case when c.role is null or (c.role, c.storage) = ('categorical', 'number')
            then pgmiss_private.infer_type(source, c.name, c.storage, pgmiss_private.codes_in(d.shared || options)
                || pgmiss_private.codes_in(options -> 'variables' -> c.name)) end;
        if c.role is null and (c.storage, inferred) = ('number', 'categorical') and options -> 'variables' -> c.name ? 'censored_column' then
            inferred := 'integer';
        end if;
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

-- Whether a column of text has only numbers, censored values and `codes`. Unless the user has `stated` that it
-- holds numbers, it needs both of the first two, and numbers that are more than codes beside the levels Low and High.
create or replace function pgmiss_private.holds_censored(source regclass, name text, codes text[], stated boolean)
returns boolean language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
    p record := pgmiss_private.censored_patterns();
    limited text := format('(?:%s|%s)\s*%s', p.below, p.above, p.number);
    holds boolean;
begin
    -- Most columns of text are ruled out by their first row.
    execute pgmiss_private.render($query$
        with seen as not materialized (select {column:ident}::text collate "C" as x from {source} where btrim({column:ident}::text) <> all ($1))
        select case when exists (select from seen where not {is_known}) then false when $2 then true else (
            select count(*) filter (where {is_number}) > 0 and (bool_or({is_limited}) or (bool_or({is_word})
                and (count(*) filter (where {is_number}) > 2 or bool_or({is_number} and not {is_code}) or not bool_or({is_level}))))
            from (select distinct x from seen) spellings) end $query$,
        'column', name, 'source', source::text,
        'is_known', pgmiss_private.text_matches('x', concat_ws('|', p.number, limited, p.low, p.high, p.missing)),
        'is_number', pgmiss_private.text_matches('x', p.number), 'is_limited', pgmiss_private.text_matches('x', limited),
        'is_word', pgmiss_private.text_matches('x', p.low || '|' || p.high),
        'is_level', pgmiss_private.text_matches('x', 'low?|hi(?:gh)?|.*detect(?:ed|able)|.*range'),
        'is_code', pgmiss_private.text_matches('x', '-\d+|\d|7+|8+|9+[78]?'))
    into holds using codes || ''::text, stated;
    return holds;
end $$;

-- The alias view splits such a column as load would: into a number, and a carried column with the text that
-- is not one. This gives the name of the second, by that of the first.
create or replace function pgmiss_private.find_censored_text(d pgmiss_private.dataset, source regclass, options jsonb)
returns jsonb language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
    taken text[] := array(select name from pgmiss_private.relation_columns(source));
    c record;
    beside text;
    splits jsonb := '{}';
begin
    for c in select live.name, live.number, known.storage, given ->> 'type' as role, given,
            coalesce(given ->> 'censored_column', known.censored_column) as named
        from pgmiss_private.relation_columns(source) live
        left join pgmiss_private.dataset_column known on (known.dataset_id, known.name) = (d.id, live.name)
        left join pgmiss_private.per_variable(d.id, options) on variable = live.name
        where live.storage = 'text' and live.name not in (options ->> 'subject', options ->> 'time_column') order by live.number
    loop
        -- A column stays as it was first read, whatever text has come since.
        continue when not case
            when c.role not in ('continuous', 'integer') or c.given ? 'levels' then false
            when c.named is not null then true
            when c.role is null and c.storage = 'text' then false
            else pgmiss_private.holds_censored(source, c.name,
                pgmiss_private.codes_in(d.shared || options) || pgmiss_private.codes_in(c.given), c.role is not null) end;
        beside := case when c.named <> all (taken) then c.named else (
            select candidate from generate_series(1, 1600) n,
                pgmiss_private.suffixed(c.name, concat('_censored', '_' || nullif(n, 1)), c.number) candidate
            where candidate <> all (taken) order by n limit 1) end;
        taken := taken || beside;
        splits := splits || jsonb_build_object(c.name, beside);
    end loop;
    return splits;
end $$;

-- A query for `source` with those columns split. No text can make it fail, and OFFSET 0 has each parsed once.
create or replace function pgmiss_private.split_query(source regclass, splits jsonb)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select format('select %s from %s given, lateral (select %s offset 0) parsed',
        string_agg(case when not splits ? name then own else pgmiss_private.render(
            'parsed.{column:ident}, (case when parsed.{column:ident} is null then {own}::text end) as {beside:ident}',
            'column', name, 'own', own, 'beside', splits ->> name) end, ', ' order by live.number),
        source,
        string_agg(format('(case when %s then replace(%s::text collate "C", '','', ''.'')::float8 end) as %I',
            pgmiss_private.text_matches(own, p.number), own, name), ', ' order by live.number) filter (where splits ? name))
    from pgmiss_private.relation_columns(source) live, format('given.%I', name) own, pgmiss_private.censored_patterns() p
$$;

-- `options` with the censored_column of each column that is split, and with every censored_column carried.
create or replace function pgmiss_private.with_censored_columns(options jsonb, splits jsonb, source regclass)
returns jsonb language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
    variables jsonb := coalesce(options -> 'variables', '{}');
    besides text[];
begin
    select variables || coalesce(jsonb_object_agg(key, coalesce(variables -> key, '{}') || jsonb_build_object('censored_column', value)), '{}')
    into variables from jsonb_each(splits);
    select array_agg(name) into besides from pgmiss_private.relation_columns(source)
    where storage in ('text', 'enum') and name in (select value ->> 'censored_column' from jsonb_each(variables));
    return case when besides is null then options
        else options || jsonb_build_object('variables', variables, 'carry', pgmiss_private.text_array(options, 'carry') || besides) end;
end $$;

-- Say what was concluded of each variable that got its censored_column from a load or a split.
create or replace function pgmiss_private.note_censored(d pgmiss_private.dataset, options jsonb, splits jsonb)
returns void language sql set search_path = pg_catalog, pg_temp as $$
    update pgmiss_private.dataset_column set notes = notes || jsonb_build_object('censored', format(
        'Its values beyond a limit are kept in "%s", and filled within their bounds; --reset censored_column makes them plain gaps.',
        value ->> 'censored_column'))
    from jsonb_each(options -> 'variables')
    where (dataset_id, name) = (d.id, key) and value ->> 'censored_column' is not null and (d.loaded or splits ? key)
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
    original regclass := source;
    splits jsonb := '{}';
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
    elsif not d.loaded then
        splits := pgmiss_private.find_censored_text(d, source, options);
    end if;
    if splits <> '{}' then
        wide := format('(%s) wide', pgmiss_private.split_query(source, splits));
        execute format('create temp view pgmiss_split as select * from %s', wide);
        source := 'pg_temp.pgmiss_split'::regclass;
    end if;
    options := pgmiss_private.with_censored_columns(options, splits, source);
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
    perform pgmiss_private.note_censored(d, options, splits);
    update pgmiss_private.dataset set keyed = pgmiss_private.is_keyed(case when splits = '{}' then source else original end, keys) where id = d.id;
    if source = to_regclass('pg_temp.pgmiss_wide') then
        drop table pg_temp.pgmiss_wide;
    elsif splits <> '{}' then
        drop view pg_temp.pgmiss_split;
    end if;
    alias_query := (
        select format('select %s from %s', string_agg(format('%I as %I', c.name,
            case when c.type in ('subject', 'time') then c.type else 'c' || c.position end),
            ', ' order by c.position), wide)
        from pgmiss_private.dataset_column c where c.dataset_id = d.id);
end $$;
