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
    update pgmiss_private.dataset_column set type = roles ->> name, levels = null
    where dataset_id = d.id and roles ->> name in ('subject', 'time') and type <> roles ->> name;
    for c in select *, roles ->> name as role from pgmiss_private.relation_columns(source)
        where name not in (select name from pgmiss_private.dataset_column where dataset_id = d.id) order by number
    loop
        place := place + 1;
        inferred := case when c.role is null or (c.role, c.storage) = ('categorical', 'number')
            then pgmiss_private.infer_type(source, c.name, c.storage, pgmiss_private.codes_in(d.shared || options)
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
