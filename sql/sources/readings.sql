-- Finding the columns and the variables of a source of readings, and checking its rows.

-- An end, device or unit that went unread would change values with no sign of it. `roles` are those
-- that are settled, and `unread` the columns that have none.
create or replace function pgmiss_private.check_overlooked(
    dataset_id integer, roles text[], unread text[], carry text[]
) returns void language sql stable set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.fail('invalid', format('Column "%s" looks like each reading''s %s.', name, meaning),
        format('If it is, name it in %s. If not, name it in carry.', option))
    from unnest(unread) name, (values
        ('finish', 'end', '--end-time (end_column in SQL)', '(end|stop|finish)(ed|s)?(at|date|time|datetime|timestamp|ts)?'),
        ('device', 'device', '--device (device_column in SQL)', '(device|source|sensor)(id|name|type|model)?'),
        ('unit', 'unit', '--unit-column', '(value)?(units?|uom)(name)?')
    ) likely (role, meaning, option, pattern)
    where role <> all (roles) and name <> all (carry)
        and regexp_replace(lower(name), '[-_ .]', '', 'g') ~ format('^%s$', pattern)
        and name not in (select c.name from pgmiss_private.dataset_column c
            where c.dataset_id = check_overlooked.dataset_id)
$$;

-- The source's column for each role: as given, else as before, else the one with the usual name.
create or replace function pgmiss_private.find_reading_columns(
    d pgmiss_private.dataset, source regclass, options jsonb, clock regtype
) returns jsonb language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
    role record;
    chosen record;
    found_columns jsonb := '{}';
begin
    for role in select * from (values
        ('variable', 'variable_column', 'variable'), ('value', 'value_column', 'value'),
        ('device', 'device_column', 'device'), ('finish', 'end_column', 'end_time'),
        ('unit', 'unit_column', 'unit'), ('zone', 'timezone_column', null), ('original', 'original_column', null),
        ('comparator', 'comparator_column', 'comparator'),
        ('version', 'version_column', (select min(name) from pgmiss_private.relation_columns(source)
            where pg_get_serial_sequence(source::text, name) is not null
                and pgmiss_private.is_keyed(source, array[name])))
    ) roles (alias, option, usual) loop
        select * into chosen from pgmiss_private.relation_columns(source) live
        where live.name = coalesce(options ->> role.option, d.reading_columns ->> role.alias, role.usual);
        if not found and (options ? role.option or d.reading_columns ? role.alias or role.alias ~ '^va') then
            perform pgmiss_private.fail('invalid', format('There is no column "%s".',
                coalesce(options ->> role.option, d.reading_columns ->> role.alias, role.usual)),
                format('Name the right one in %s. Readings have one row for each value.', role.option));
        end if;
        continue when not found;
        perform pgmiss_private.fail('invalid', format('Column "%s" is %s, and must be %s.', chosen.name, chosen.base, wanted),
            'Attach a view that converts it.')
        from (select case
            when role.alias = 'value' and chosen.storage <> 'number' then 'a number'
            when role.alias = 'comparator' and chosen.storage not in ('text', 'enum') then 'text, such as < or >'
            when role.alias = 'version' and chosen.storage not in ('number', 'time') then 'a number or a time'
            when role.alias = 'zone' and clock <> 'timestamptz'::regtype then 'left out unless the time is timestamptz'
            when role.alias = 'finish' and chosen.base <> clock
                and (chosen.storage, pgmiss_private.storage(clock)) <> ('number', 'number') then clock::text
        end) checked (wanted) where wanted is not null;
        found_columns := found_columns || jsonb_build_object(role.alias, chosen.name);
    end loop;
    perform pgmiss_private.check_overlooked(d.id, array(select jsonb_object_keys(found_columns)),
        array(select name from pgmiss_private.relation_columns(source) except select value from jsonb_each_text(found_columns)
            except select value from jsonb_each_text(options)),
        pgmiss_private.text_array(options, 'carry'))
    where not d.loaded;
    return found_columns;
end $$;

create or replace function pgmiss_private.add_variable(dataset_id integer, variable text)
returns void language sql set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.fail('invalid', format('%L cannot name a variable.', left(variable, 80)),
        'A variable becomes a column, so its name needs 1 to 63 bytes. Rename it, or carry it.')
    where octet_length(variable) not between 1 and 63;
    insert into pgmiss_private.dataset_column (dataset_id, position, name, storage, type)
    select add_variable.dataset_id, max(position) + 1, variable, 'number', 'continuous'
    from pgmiss_private.dataset_column c where c.dataset_id = add_variable.dataset_id
    on conflict do nothing;
$$;

-- Add the variables that `options` name, and those that are `present` in the source, with their `units`.
-- Each must be declared or carried, since a wrong guess would average a day's steps. '*' stands for all
-- that are not: this gives `options` with their names in its place.
create or replace function pgmiss_private.declare_variables(dataset_id integer, options jsonb, present text[], units jsonb)
returns jsonb language plpgsql set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
declare
    lists constant text[] := '{amount,level,total,categorical,ordinal}';
    declared text[] := array(select each from unnest(lists) list, unnest(pgmiss_private.text_array(options, list)) each where each <> '*');
    carried text[] := pgmiss_private.text_array(options, 'carry');
    others text[] := array(select each from unnest(present) each
        where each <> all (declared || carried) and each not in (
            select name from pgmiss_private.dataset_column c where c.dataset_id = dataset_id) order by 1);
    saved_order text[] := pgmiss_private.text_array(options, 'variable_order');
begin
    if '*' = any (carried) then
        carried := others || carried;
        others := '{}';
    end if;
    -- Remembered, so that the next file need not name them again.
    carried := array(select each from unnest(carried) each where each <> '*' and octet_length(each) between 1 and 63);
    perform pgmiss_private.fail('invalid', format('These variables are not declared: %s.', array_to_string(others[:60], ', ')),
        'Name each in level (averaged, as heart rate), amount (added up, as steps), total (a running '
        'total) or carry (left out). ''*'' stands for all the rest.')
    where others <> '{}' and not exists (select from unnest(lists[:3]) list where options -> list ? '*');
    perform pgmiss_private.fail('invalid', format('Variable "%s" has the name of a key column.', name), 'Rename one of them.')
    from pgmiss_private.dataset_column c where c.dataset_id = dataset_id and type in ('subject', 'time') and name = any (declared);
    perform pgmiss_private.add_variable(dataset_id, each) from unnest(declared || others || carried) with ordinality listed (each, place)
    order by case when saved_order @> declared then array_position(saved_order, each) end, place;
    update pgmiss_private.dataset_column c set unit = units ->> name
    where c.dataset_id = dataset_id and unit is null and units ? name and name <> all (carried)
        and (measure is not null or name = any (declared || others));
    return options || jsonb_build_object('carry', carried) || (
        select jsonb_object_agg(list, array_remove(pgmiss_private.text_array(options, list), '*')
            || case when options -> list ? '*' and list = any (lists[:3]) then others end) from unnest(lists) list);
end $$;

create or replace function pgmiss_private.check_readings(d pgmiss_private.dataset)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    source text := pgmiss_private.object('source', d.id);
    names text[] := array(select name from pgmiss_private.variables_of(d.id));
    problem text;
begin
    execute pgmiss_private.render($query$
        select format('Variable "%s", subject %s, time %s.', variable, coalesce(subject::text, 'NULL'), coalesce("time"::text, 'NULL'))
        from {source} where variable is null or (variable::text = any ($1)
            and (subject is null or (abs({time}) < 'infinity') is not true or {value} = 'NaN')) limit 1 $query$,
        'source', source, 'time', pgmiss_private.as_number(d.id, 'time'), 'value', pgmiss_private.reading_value(d))
    into problem using names;
    perform pgmiss_private.fail('bad rows',
        'A reading has an empty key, an infinite value, an end before its start, an unknown comparator, or another unit than its variable.',
        'Correct it, or attach a view that converts it or leaves it out. Only load converts units.', problem)
    where problem is not null;
    perform pgmiss_private.check_spans(d.name);
    if d.reading_columns ? 'zone' then
        execute format('select pgmiss_private.check_timezone(zone) from '
            '(select distinct zone::text from %s) zones where zone <> ''''', source);
    end if;
    if not d.keyed then
        execute pgmiss_private.render($query$
            select format('Variable "%s", subject %s, time %s.', variable, subject, "time") from {source}
            where variable::text = any ($1) group by subject, variable, "time"{other_keys?}
            having min({value}) < max({value}) {other_side?} limit 1 $query$,
            'source', source, 'value', pgmiss_private.reading_value(d),
            'other_side', case when d.reading_columns ? 'comparator' then format('or count(distinct %s) > 1', pgmiss_private.reading_side()) end,
            'other_keys', (
                select string_agg(', ' || alias, '') from unnest('{device,finish,version}'::text[]) alias where d.reading_columns ? alias))
        into problem using names;
        perform pgmiss_private.fail('bad rows', 'One device gave two values for one time.',
            'Name the column that says which came last in version_column, or attach a view that picks one.', problem)
        where problem is not null;
    end if;
end $$;

-- The same as sync_wide, for a source of readings. Load has found their variables and units already.
create or replace function pgmiss_private.sync_readings(
    d pgmiss_private.dataset, source regclass, inout options jsonb, out alias_query text
) language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    clock regtype := (select base from pgmiss_private.relation_columns(source) where name = options ->> 'time_column');
    roles jsonb := pgmiss_private.find_reading_columns(d, source, options, clock);
    present text[] := pgmiss_private.text_array(options, 'present');
    units jsonb := options -> 'found_units';
begin
    insert into pgmiss_private.dataset_column (dataset_id, position, name, storage, type)
    select d.id, place, name, storage, role
    from (values (1, 'subject', options ->> 'subject'), (2, 'time', options ->> 'time_column')) keys (place, role, name)
    join pgmiss_private.relation_columns(source) using (name)
    on conflict (dataset_id, position) do update set name = excluded.name, storage = excluded.storage;
    if not options ? 'present' then
        execute pgmiss_private.render($query$
            select array_agg(variable), jsonb_object_agg(variable, unit) from (
                select {variable:ident}::text as variable, min(nullif({unit}::text, '')) as unit
                from {source} where {variable:ident} is not null group by 1 limit 5000) seen $query$,
            'variable', roles ->> 'variable', 'unit', coalesce(quote_ident(roles ->> 'unit'), 'null'), 'source', source::text)
        into present, units;
    end if;
    options := pgmiss_private.declare_variables(d.id, options, present, units);
    roles := roles || jsonb_build_object('subject', options ->> 'subject', 'time', options ->> 'time_column');
    update pgmiss_private.dataset
    set reading_columns = roles, keyed = loaded or pgmiss_private.is_keyed(source, array(
        select value from jsonb_each_text(roles) where key not in ('value', 'unit', 'zone', 'comparator')))
    where id = d.id;
    alias_query := (select format('select %s from %s', string_agg(format('%I as %I', value, key), ', '), source)
        from jsonb_each_text(roles));
end $$;
