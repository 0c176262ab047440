-- The queries that hand a readings dataset's source to the merge, and make wide rows of the result.

-- A reading's side of its limit, as in limits.sql: 0 for a plain one, and NULL if its comparator is unknown.
create or replace function pgmiss_private.reading_side()
returns text language sql immutable as $$
    select $sql$ case when comparator is null then 0 when btrim(comparator::text) in ('', '=') then 0
        when comparator::text collate "C" ~ '^ *(<=?|\u2264) *$' then -1 when comparator::text collate "C" ~ '^ *(>=?|\u2265) *$' then 1
        end * case when value is null then 2 else 1 end $sql$
$$;

-- A reading's value: NULL if it is missing, and NaN if it cannot be used.
create or replace function pgmiss_private.reading_value(d pgmiss_private.dataset)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.render(
        'case when value::float8 = ''NaN'' then null {missing_codes?} {wrong_unit?} {out_of_range?} {censored?} else value::float8 end',
        'censored', case when d.reading_columns ? 'comparator' then pgmiss_private.render(
            'when comparator is null then value::float8 when {side} is null then ''NaN'' when abs({side}) = 2 then 0',
            'side', pgmiss_private.reading_side()) end,
        'missing_codes', string_agg(pgmiss_private.render(
            'when variable::text = {variable:literal} and {as_given}::float8 = any ({codes:literal}::{type}[]) then null', 'variable', name,
            'as_given', case when d.reading_columns ? 'original' then 'coalesce(original, value)' else 'value' end,
            'codes', array(select code from unnest(missing_codes || suspect_codes) code where pgmiss_private.is_number(code))::text,
            'type', case when pgmiss_private.source_type(d.id, 'value') = 'real'::regtype then 'real' else 'float8' end
        ), ' ') filter (where missing_codes || suspect_codes is not null),
        'wrong_unit', string_agg(format('when variable::text = %L and unit::text not in ('''', %L) then ''NaN''',
            name, coalesce(unit, '')), ' ') filter (where d.reading_columns ? 'unit'),
        'out_of_range', case when not d.loaded then pgmiss_private.render(
            'when abs(value::float8) > 1e100 or {finish} < {start} or {finish} = ''infinity'' then ''NaN''',
            'start', pgmiss_private.as_number(d.id, 'time'), 'finish', pgmiss_private.as_number(d.id, 'finish')) end)
    from pgmiss_private.variables_of(d.id)
$$;

-- The variables, with an empty row at each other position, for arrays that are indexed by position.
create or replace function pgmiss_private.variables_by_position(dataset_id integer)
returns setof pgmiss_private.dataset_column language sql stable set search_path = pg_catalog, pg_temp as $$
    select c.* from generate_series(1, (select max(position) from pgmiss_private.variables_of(dataset_id))) place
    left join pgmiss_private.variables_of(dataset_id) c on c.position = place order by place
$$;

-- The settings that the merge needs. An array of integers lists variables by position, and any other has an entry for each position.
create or replace function pgmiss_private.merging_of(d pgmiss_private.dataset)
returns pgmiss_private.merging language sql stable set search_path = pg_catalog, pg_temp as $$
    select
        case when clock = any ('{date,timestamp,timestamptz}'::regtype[]) then d.step end::interval,
        pgmiss_private.step_width(d),
        case when clock = 'timestamptz'::regtype then d.timezone else 'UTC' end,
        coalesce(array_agg(position) filter (where measure = 'amount' and not coded), '{}'),
        coalesce(array_agg(position) filter (where measure = 'total' and not coded), '{}'),
        coalesce(array_agg(position) filter (where coded), '{}'),
        coalesce(array_agg(position) filter (where not_worn), '{}'),
        coalesce(array_agg(position) filter (where rule = 'learned'), '{}'),
        array_agg(case when coded and rule not like 'priority:%' is not false then 'category'
            else coalesce(rule, 'mean') end order by ordinality),
        array_agg(min_coverage order by ordinality),
        -- day_shifts: how long before midnight the variable's day begins.
        case when count(early) > 0 then array_agg(early order by ordinality) end,
        -- blanks: its value in a period that has only other readings.
        case when count(stated) filter (where not within_day or stated <> 0) > 0
            then array_agg(case when not within_day or stated <> 0 then stated end order by ordinality) end,
        -- may_idle and always_idle: amounts for which silence on a reported day may be 0, and is. The other
        -- two settings say that such a period is missing.
        coalesce(array_agg(position) filter (where within_day and blank is null and not_worn is null and (min_coverage > 0) is not true), '{}'),
        coalesce(array_agg(position) filter (where within_day and stated = 0), '{}'),
        -- regular and counters: what the subjects show together, as survey_readings has noted it.
        coalesce(array_agg(position) filter (where notes ? 'regular'), '{}'),
        coalesce(array_agg(position) filter (where not coded and case measure when 'total' then rising is null
            when 'amount' then total_devices is not null or notes ? 'totals' end), '{}'),
        array_agg(total_devices::text order by ordinality)
    from pgmiss_private.source_type(d.id, 'time') clock, pgmiss_private.variables_by_position(d.id) with ordinality, lateral (
        select type in ('categorical', 'ordinal'), nullif(blank, 'missing')::float8, interval '24 hours' - nullif(day_starts::time, '00:00')::interval,
            measure = 'amount' and clock = any ('{date,timestamp,timestamptz}'::regtype[]) and pgmiss_private.step_width(d) between 1 and 86399
    ) kind (coded, stated, early, within_day)
    group by clock
$$;

-- The same as a constant, for the dataset's views.
create or replace function pgmiss_private.merge_settings(d pgmiss_private.dataset)
returns text language sql stable set search_path = pg_catalog, pg_temp
set intervalstyle = iso_8601 set extra_float_digits = 1 as $$
    select format('%L::pgmiss_private.merging', pgmiss_private.merging_of(d))
$$;

-- One row for each subject, with all its readings in the column `readings`. Given SQL for a `subject`,
-- one row for that subject. `sample` is a query that stands in for the source.
create or replace function pgmiss_private.readings_query(d pgmiss_private.dataset, subject text default null, sample text default null)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.render_for(d, $query$
        select {each_subject?} {arrays} from (
            select subject, {reading} from {source} where {chosen} {finite?} {fence}
        ) given where variable is not null {group_by?} $query$,
        'source', coalesce('(' || sample || ') sample', pgmiss_private.object('source', d.id)),
        'chosen', coalesce('subject = ' || subject, 'subject is not null'),
        'each_subject', case when subject is null then 'subject,' end, 'group_by', case when subject is null then 'group by subject' end,
        -- Sorted, or the planner might hash the groups, and hold every subject's arrays at once.
        'fence', case when subject is null then 'order by subject' else 'offset 0' end,
        'finite', case when not d.loaded then format('and abs(%s) < ''infinity''', start) end,
        'arrays', pgmiss_private.render($sql$
            {mark_conflicts?}((array_agg(variable), array_agg(start), {ends}, {devices}, array_agg(x), {versions}, {zones},
                min(start), max(start), max(finish), {sides}, bool_or(variable = any ({amounts:literal}::integer[]) and (finish > start) is not true)
            )::pgmiss_private.readings) as readings $sql$,
            'amounts', array(select position from pgmiss_private.variables_of(d.id) where measure = 'amount')::text,
            'mark_conflicts', case when not d.keyed then 'pgmiss_private.mark_conflicts' end,
            'ends', case when roles ? 'finish' or dated then 'array_agg(finish)' else 'null' end,
            'devices', case when roles ? 'device' then 'array_agg(coalesce(device::text, ''''))' else 'array_agg(''''::text)' end,
            'versions', case when roles ? 'version' then 'array_agg(version)' else 'null' end,
            'sides', case when roles ? 'comparator' then 'array_agg(side)' else 'null' end,
            'zones', case when roles ? 'zone' then 'array_agg(nullif(zone::text, ''''))' else 'null' end),
        'reading', pgmiss_private.render($sql$
            array_position({variables:literal}::text[], variable::text) as variable, {start} as start,
            {finish} as finish, {value} as x, {version} as version {device?} {zone?} {side?} $sql$,
            'side', case when roles ? 'comparator' then format(', %s as side', pgmiss_private.reading_side()) end,
            'variables', array(select name from pgmiss_private.variables_by_position(d.id))::text,
            'start', start, 'value', pgmiss_private.reading_value(d), 'version', pgmiss_private.as_number(d.id, 'version'),
            'device', case when roles ? 'device' then ', device' end, 'zone', case when roles ? 'zone' then ', zone' end,
            'finish', pgmiss_private.render(case
                    -- An amount on a date is for that whole day.
                    when dated then 'case when variable::text = any ({amounts:literal}::text[]) '
                        'then greatest(nullif({finish}, ''infinity''), {start} + 86400) end'
                    when d.loaded then '{finish}'
                    else 'case when {finish} >= {start} and {finish} < ''infinity'' then {finish} end' end,
                'start', start, 'finish', pgmiss_private.as_number(d.id, 'finish'),
                'amounts', array(select name from pgmiss_private.variables_of(d.id) where measure = 'amount')::text)))
    from pgmiss_private.as_number(d.id, 'time') start,
        lateral (select d.reading_columns, pgmiss_private.source_type(d.id, 'time') = 'date'::regtype) facts (roles, dated)
$$;

-- A period's time, from its label: a date for steps of whole days, and else its start.
create or replace function pgmiss_private.period_time(d pgmiss_private.dataset)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select case
        when pgmiss_private.storage(clock) = 'number' then
            case when pgmiss_private.step_width(d) % 1 = 0 then 'label::bigint' else 'label' end
        when clock = 'interval'::regtype then 'make_interval(secs => label)'
        when pgmiss_private.step_width(d) % 86400 = 0 or d.step ~ 'mon|year'
            then 'date ''1970-01-01'' + (label / 86400)::integer'
        when clock = 'timestamptz'::regtype then 'to_timestamp(label)'
        else 'to_timestamp(label) at time zone ''UTC'''
    end
    from pgmiss_private.source_type(d.id, 'time') clock
$$;

-- The columns that a period's arrays give, which merged_ID stores: each variable's number, which is NaN for a conflict,
-- and in a dataset with comparators, the side of it on which the value lies.
create or replace function pgmiss_private.wide_columns(d pgmiss_private.dataset)
returns table (name text, type text, expression text) language sql stable set search_path = pg_catalog, pg_temp as $$
    select prefix || position, part.type, format('%s[array_position(variables, %s)]', part.source, position)
    from pgmiss_private.variables_of(d.id), (values ('c', 'float8', 'numbers'), ('side', 'integer', 'sides')) part (prefix, type, source)
    where prefix = 'c' or d.reading_columns ? 'comparator' order by prefix, position
$$;

-- The merged periods of the subjects in unmerged_ID. In six parts, since PostgreSQL can give the parts
-- of a UNION ALL to parallel workers, and does once the log is long.
create or replace function pgmiss_private.unmerged_query(d pgmiss_private.dataset)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select string_agg(pgmiss_private.render_for(d, $query$
        select subject, p.*
        from (select distinct subject from pgmiss_private.unmerged_{id} where abs(hashtext(subject::text) % 6) = {part}) waiting,
            pgmiss_private.periods_{id}(subject) p $query$, 'part', part::text), ' union all ')
    from generate_series(0, 5) part
$$;

-- A row for each subject and period. An attached source is merged as it is read, which gives the columns `live`.
-- A loaded one takes the columns `stored` from its table `part` instead, for the subjects that have not changed.
create or replace function pgmiss_private.merged_query(d pgmiss_private.dataset, part text, stored text, live text)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select case when not d.loaded then pgmiss_private.render(
        'select subject, {time} as "time", {live} from ({readings}) everyone, pgmiss_private.merge(readings, {settings})',
        'time', pgmiss_private.period_time(d), 'live', live, 'readings', pgmiss_private.readings_query(d),
        'settings', pgmiss_private.merge_settings(d))
    else pgmiss_private.render_for(d, $query$
        select subject, "time", {stored} from (
            select true as stored, subject, "time", {stored} from pgmiss_private.{part}_{id}
            union all
            select false, subject, {time}, {live} from (
                select * from ({unmerged}) logged where {log_is_usable}
                union all
                -- This names the source, so that a role with no right on it is refused.
                select subject, p.* from pgmiss_private.visible_{id}() subject, pgmiss_private.periods_{id}(subject) p
                where not {log_is_usable} and exists (select from pgmiss_private.source_{id})
            ) periods
        ) either
        -- Tested outside the union, where it costs the stored rows least.
        where not stored or ({log_is_usable} and {unchanged}) $query$,
        'part', part, 'stored', stored, 'live', live, 'time', pgmiss_private.period_time(d),
        'unmerged', pgmiss_private.unmerged_query(d), 'log_is_usable', pgmiss_private.may_use_log(d),
        'unchanged', pgmiss_private.not_in_log('unmerged', d.id))
    end
$$;

-- The query of rows_ID for readings. A censored cell has the bounds loN and upN in place of a value.
create or replace function pgmiss_private.wide_query(d pgmiss_private.dataset)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select format('select subject, "time", %s from (%s) wide', string_agg(expression, ', ' order by old.number, part > 2, position, part), (
        select pgmiss_private.merged_query(d, 'merged', string_agg(name, ', '), string_agg(format('%s as %s', expression, name), ', '))
        from pgmiss_private.wide_columns(d)))
    from (
        select position, part, prefix || position as name,
            pgmiss_private.render(template, 'n', position::text) || ' as ' || prefix || position as expression
        from pgmiss_private.variables_of(d.id), (select d.reading_columns ? 'comparator') role (censored), lateral (values
            (1, 'c', case when censored then 'case when side{n} is null then nullif(c{n}, ''NaN'') end' else 'nullif(c{n}, ''NaN'')' end),
            (2, 'x', '(c{n} = ''NaN'') is true'),
            (3, 'lo', 'case when c{n} <> ''NaN'' then case when side{n} < 0 then ''-infinity'' when side{n} = 1 then c{n} when side{n} = 2 then ''infinity'' end end'),
            (4, 'up', 'case when c{n} <> ''NaN'' then case when side{n} > 0 then ''infinity'' when side{n} = -1 then c{n} when side{n} = -2 then ''-infinity'' end end')
        ) parts (part, prefix, template)
        where part < 3 or (censored and type <> 'categorical')
    -- A view can only gain columns at its end.
    ) wanted left join pgmiss_private.relation_columns(pgmiss_private.relation('rows', d.id)) old using (name)
$$;
