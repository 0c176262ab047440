-- The settings of readings: their columns, step, and variables.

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
        pgmiss_private.listed(options, 'carry'))
    where not d.loaded;
    return found_columns;
end $$;

create or replace function pgmiss_private.change_periods(dataset_id integer, clock regtype, step text, zone text)
returns void language plpgsql set search_path = pg_catalog, pg_temp set intervalstyle = postgres as $$
#variable_conflict use_variable
declare
    d pgmiss_private.dataset := (select known from pgmiss_private.dataset known where id = dataset_id);
    length float8;
begin
    perform pgmiss_private.check_timezone(zone) where zone is not null;
    if d.kind <> 'readings' and coalesce(step, d.step) is null then
        update pgmiss_private.dataset known set timezone = coalesce(zone, d.timezone) where known.id = d.id;
        return;
    end if;
    step := coalesce(step, d.step, case when clock = any ('{date,timestamp,timestamptz}'::regtype[]) then '1 day' end);
    perform pgmiss_private.fail('invalid', 'Readings with elapsed or numeric times need a step.',
        'Give the length of a period, such as ''1 hour'', or a number if the time is one.') where step is null;
    length := pgmiss_private.duration(d.id, 'step', step);
    if pgmiss_private.storage(clock) = 'time' then
        step := step::interval::text;
        perform pgmiss_private.fail('invalid', format('step cannot be %L.', step),
            'Give whole seconds, whole days if the time is a date, or whole months.')
        where extract(epoch from step::interval) % (case when clock = 'date'::regtype and step !~ 'mon|year' then 86400 else 1 end) <> 0
            or (step ~ 'mon|year' and (step ~ 'day|:|-' or clock = 'interval'::regtype));
    end if;
    perform pgmiss_private.fail('invalid', 'step cannot be 0.', 'Give a length above 0.') where length = 0;
    perform pgmiss_private.fail('invalid', format('step cannot be %L.', step), 'The times are whole numbers, so give one.')
    where d.kind <> 'readings' and clock = any ('{int2,int4,int8}'::regtype[]) and length <> trunc(length);
    update pgmiss_private.dataset known
    set step = step,
        timezone = coalesce(zone, d.timezone, case when clock = 'timestamptz'::regtype then 'UTC' end),
        -- So that nobody who left gets months of invented readings. It follows the step until it is set.
        max_gap = case when d.step is null or d.max_gap = 14 * pgmiss_private.duration(d.id, 'step', d.step)
            then 14 * length else d.max_gap end
    where known.id = d.id;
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

-- `present` are the variables that the source has. Each must be declared or carried, since a wrong
-- guess would average a day's steps. '*' stands for all that are not.
create or replace function pgmiss_private.declare_variables(dataset_id integer, options jsonb, present text[])
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
declare
    declared text[] := array(select each from unnest('{amount,level,total,categorical,ordinal}'::text[]) option,
        unnest(pgmiss_private.listed(options, option)) each where each <> '*');
    carried text[] := pgmiss_private.listed(options, 'carry');
    others text[] := array(select each from unnest(present) each
        where each <> all (declared || carried) and each not in (
            select name from pgmiss_private.dataset_column c where c.dataset_id = dataset_id) order by 1);
    variable text;
    measures text[];
begin
    foreach variable in array declared || others loop
        measures := array(select measure from unnest('{amount,level,total}'::text[]) measure
            where options -> measure ? case when variable = any (others) then '*' else variable end);
        continue when variable = any (others) and '*' = any (carried);
        if cardinality(measures) > 1 then
            perform pgmiss_private.fail('invalid', format('Variable "%s" is given as %s.', variable,
                array_to_string(measures, ' and ')), 'Give it one of them.');
        elsif measures = '{}' and variable = any (others) then
            perform pgmiss_private.fail('invalid', format('These variables are not declared: %s.',
                array_to_string(others[:60], ', ')),
                'Name each in level (averaged, as heart rate), amount (added up, as steps), total (a running '
                'total) or carry (left out). ''*'' stands for all the rest.');
        end if;
        perform pgmiss_private.add_variable(dataset_id, variable);
        update pgmiss_private.dataset_column c
        set measure = coalesce(measures[1], c.measure, 'level'), type = coalesce(
            (select min(type) from unnest('{categorical,ordinal,continuous}'::text[]) type where options -> type ? variable),
            nullif(c.type, 'carried'), 'continuous')
        where c.dataset_id = dataset_id and c.name = variable and c.type not in ('subject', 'time');
        perform pgmiss_private.fail('invalid', format('Variable "%s" has the name of a key column.', variable),
            'Rename one of them.') where not found;
    end loop;
    -- Remembered, so that the next file need not name them again.
    foreach variable in array case when '*' = any (carried) then others else '{}' end || array_remove(carried, '*') loop
        perform pgmiss_private.add_variable(dataset_id, variable) where octet_length(variable) between 1 and 63;
        update pgmiss_private.dataset_column c set type = 'carried'
        where c.dataset_id = dataset_id and c.name = variable and c.type not in ('subject', 'time');
    end loop;

    perform pgmiss_private.fail('unknown', format('There is no variable "%s".', each), 'Check its name.')
    from unnest(pgmiss_private.listed(options, 'not_worn') || pgmiss_private.listed(options, 'constant')
        || pgmiss_private.listed(options, 'continuous')) each
    where each not in (select name from pgmiss_private.measured(dataset_id));
    update pgmiss_private.dataset_column c
    -- A rule for all leaves sum alone, which says what a variable's readings are.
    set rule = coalesce(case when c.rule = 'sum' and c.measure = 'amount' then c.rule
            when c.type not in ('categorical', 'ordinal') then options ->> 'rule' end, c.rule),
        unit = coalesce(c.unit, options -> 'units' ->> c.name),
        not_worn = coalesce(nullif(options -> 'not_worn' ? c.name, false), c.not_worn)
    where c.dataset_id = dataset_id and c.measure is not null;
end $$;

create or replace function pgmiss_private.check_measures(d pgmiss_private.dataset)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    perform pgmiss._rule_parameter(case rule when 'priority' then 'priority:' else rule end)
    from pgmiss_private.measured(d.id) where rule !~ '^(learned$|sum$|priority:.)';
    perform pgmiss_private.fail('invalid', format('Variable "%s" %s.', name, problem[1]), problem[2])
    from pgmiss_private.measured(d.id), lateral (select case
        when d.kind <> 'readings' and num_nonnulls(measure, rule, not_worn, min_coverage) > 0 then
            array['is not in a dataset of readings', 'Only those have measure, rule, not_worn and min_coverage.']
        when d.kind = 'readings' and (measure in ('level', 'amount', 'total')) is not true then
            array['needs a measure', 'Give one of level, amount and total.']
        when min_coverage not between 0 and 1 then array['has an impossible min_coverage', 'Give 0 to 1.']
        when type in ('categorical', 'ordinal') and (measure <> 'level' or rule !~ '^(mode$|priority:)') then
            array['has levels, which cannot be added or averaged', 'Use the measure level, and the rule mode or priority.']
        when rule = 'sum' and measure <> 'amount' then
            array['has the rule sum, which is for amounts', 'Give it the measure amount, or another rule.']
        when rule = 'learned' and d.direction = 'past' then
            array['has the rule learned, which reads later readings too', 'With direction past, use another rule.']
    end) checked (problem) where problem is not null;
end $$;

create or replace function pgmiss_private.check_readings(d pgmiss_private.dataset)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    source text := pgmiss_private.object('source', d.id);
    names text[] := array(select name from pgmiss_private.measured(d.id));
    problem text;
begin
    execute format($query$
        select format('Variable "%%s", subject %%s, time %%s.', variable, coalesce(subject::text, 'NULL'),
            coalesce("time"::text, 'NULL'))
        from %s where variable is null or (variable::text = any ($1)
            and (subject is null or (abs(%s) < 'infinity') is not true or %s = 'NaN')) limit 1 $query$,
        source, pgmiss_private.as_number(d.id, 'time'), pgmiss_private.reading_value(d))
    into problem using names;
    perform pgmiss_private.fail('bad rows',
        'A reading has an empty key, an infinite value, an end before its start, or another unit than its variable.',
        'Correct it, or attach a view that converts it or leaves it out. Only load converts units.', problem)
    where problem is not null;
    perform pgmiss_private.check_spans(d.name);
    if d.reading_columns ? 'zone' then
        execute format('select pgmiss_private.check_timezone(zone) from '
            '(select distinct zone::text from %s) zones where zone <> ''''', source);
    end if;
    if not d.keyed then
        execute format($query$
            select format('Variable "%%s", subject %%s, time %%s.', variable, subject, "time") from %1$s
            where variable::text = any ($1) group by subject, variable, "time" %2$s
            having min(%3$s) < max(%3$s) limit 1 $query$, source,
            (select string_agg(', ' || alias, '') from unnest('{device,finish,version}'::text[]) alias
                where d.reading_columns ? alias), pgmiss_private.reading_value(d))
        into problem using names;
        perform pgmiss_private.fail('bad rows', 'One device gave two values for one time.',
            'Name the column that says which came last in version_column, or attach a view that picks one.', problem)
        where problem is not null;
    end if;
end $$;

-- Settle the catalog for a source of readings, and give the query of its alias view.
create or replace function pgmiss_private.sync_readings(d pgmiss_private.dataset, source regclass, options jsonb)
returns text language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    clock regtype := (select base from pgmiss_private.relation_columns(source) where name = options ->> 'time_column');
    roles jsonb := pgmiss_private.find_reading_columns(d, source, options, clock);
    present text[] := pgmiss_private.listed(options, 'present');
    units jsonb;
begin
    insert into pgmiss_private.dataset_column (dataset_id, position, name, storage, type)
    select d.id, place, name, storage, role
    from (values (1, 'subject', options ->> 'subject'), (2, 'time', options ->> 'time_column')) keys (place, role, name)
    join pgmiss_private.relation_columns(source) using (name)
    on conflict (dataset_id, position) do update set name = excluded.name, storage = excluded.storage;
    if not options ? 'present' then
        execute format('select array_agg(variable), jsonb_object_agg(variable, unit) from ('
            'select %1$I::text as variable, min(nullif(%2$s::text, '''')) as unit from %3$s where %1$I is not null '
            'group by 1 limit 5000) seen',
            roles ->> 'variable', coalesce(quote_ident(roles ->> 'unit'), 'null'), source)
        into present, units;
        options := options || jsonb_build_object('units', coalesce(units, '{}') || coalesce(options -> 'units', '{}'));
    end if;
    perform pgmiss_private.declare_variables(d.id, options, present);
    perform pgmiss_private.change_periods(d.id, clock, options ->> 'step', options ->> 'timezone');
    roles := roles || jsonb_build_object('subject', options ->> 'subject', 'time', options ->> 'time_column');
    update pgmiss_private.dataset
    set reading_columns = roles, keyed = loaded or pgmiss_private.is_keyed(source, array(
        select value from jsonb_each_text(roles) where key not in ('value', 'unit', 'zone')))
    where id = d.id;
    return (select format('select %s from %s', string_agg(format('%I as %I', value, key), ', '), source)
        from jsonb_each_text(roles));
end $$;
