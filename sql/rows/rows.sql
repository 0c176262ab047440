-- From a source's rows to clean ones, one for each subject and time. Most functions return SQL text.

-- NaN, empty text and the variable's codes are gaps. Column sN says why cN is one: 1 if it was
-- refused, 2 for don't know. With a step, a period with no row gets an empty one.
create or replace function pgmiss_private.clean_query(dataset_id integer)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select format('select %s%s from %s', string_agg(format('%s::%s as %I',
            case when tests = '' or not is_variable then quote_ident(alias)
                else format('(case when %s then null else %I end)', tests, alias) end,
            sql_type, alias), ', ' order by place),
        string_agg(format(', (case when %s then 1 when %s then 2 end)::smallint as s%s',
            coalesce(refused, 'false'), coalesce(dont_know, 'false'), place), '' order by place) filter (where coded),
        pgmiss_private.panel_of(d.id))
        || case when d.step is null or d.kind = 'readings' then '' else format(' union all select %s%s from (%s) skipped',
            string_agg(case when live.type in ('subject', 'time') then quote_ident(alias) else 'null::' || sql_type end,
                ', ' order by place),
            repeat(', null::smallint', (count(*) filter (where coded))::integer), pgmiss_private.skipped_query(d)) end
    from pgmiss_private.dataset d
    cross join pgmiss_private.columns(d.id) live
    join pgmiss_private.dataset_column c on (c.dataset_id, c.position) = (d.id, place),
        pgmiss_private.has_code(alias, base, refused_codes, 'refused_codes') refused,
        pgmiss_private.has_code(alias, base, dont_know_codes, 'dont_know_codes') dont_know,
        pgmiss_private.has_refusals(c) coded, concat_ws(' or ', refused, dont_know,
            case when base = any ('{float4,float8,numeric}'::regtype[]) then format('%I = ''NaN''', alias) end,
            case when live.storage = 'text' then format('%I::text = ''''', alias) end,
            pgmiss_private.has_code(alias, base, live.missing_codes, 'missing_codes')) tests
    where d.id = clean_query.dataset_id group by d.id
$$;

-- A reading's value: NULL if it is missing, and NaN if it cannot be used.
create or replace function pgmiss_private.reading_value(d pgmiss_private.dataset)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select concat('case when value::float8 = ''NaN'' then null ',
        string_agg(format('when variable::text = %L and %s::float8 = any (%L::%s[]) then null ', name,
            case when d.reading_columns ? 'original' then 'coalesce(original, value)' else 'value' end,
            array(select code from unnest(missing_codes) code where pgmiss_private.is_number(code)),
            case when pgmiss_private.source_type(d.id, 'value') = 'real'::regtype
                then 'real' else 'float8' end), '') filter (where missing_codes is not null),
        string_agg(format('when variable::text = %L and unit::text not in ('''', %L) then ''NaN'' ',
            name, coalesce(unit, '')), '') filter (where d.reading_columns ? 'unit'),
        case when not d.loaded then format(
            'when abs(value::float8) > 1e100 or %1$s < %2$s or %1$s = ''infinity'' then ''NaN'' ',
            pgmiss_private.as_number(d.id, 'finish'), pgmiss_private.as_number(d.id, 'time')) end,
        'else value::float8 end')
    from pgmiss_private.measured(d.id)
$$;

-- min or max over a column of any type. Where they are equal, the rows agree.
create or replace function pgmiss_private.extreme(which text, alias text, base regtype)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select format(case when pgmiss_private.storage(base) in ('number', 'time')
        then '%s(%I)' else '%s(%I::text collate "C") collate "default"' end, which, alias)
$$;

create or replace function pgmiss_private.disagree(alias text, base regtype)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select format('coalesce(%s <> %s, false)',
        pgmiss_private.extreme('min', alias, base), pgmiss_private.extreme('max', alias, base))
$$;

create or replace function pgmiss_private.agreed(alias text, base regtype)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select format('(case when not %s then %s end)::%s', pgmiss_private.disagree(alias, base),
        pgmiss_private.extreme('min', alias, base), format_type(base, -1))
$$;

-- Column xN says that rows disagree on cN, which is then NULL: neither value is known to be right.
create or replace function pgmiss_private.rows_query(d pgmiss_private.dataset)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select format(
        case when d.keyed then 'select subject, "time"%2$s from (%1$s) clean'
        else 'select subject, "time"%3$s from (%1$s) clean '
            'where subject is not null and "time" is not null group by 1, 2 '
            'union all select subject, "time"%2$s from (%1$s) clean '
            'where subject is null or "time" is null'
        end,
        pgmiss_private.clean_query(d.id),
        string_agg(format(', %s as %I', alone, part.name), '' order by old.number, place, side),
        string_agg(format(', %s as %I', merged, part.name), '' order by old.number, place, side))
    from pgmiss_private.columns(d.id) live
    join pgmiss_private.dataset_column c on (c.dataset_id, c.position) = (d.id, place)
    cross join lateral (select case when pgmiss_private.has_refusals(c) then 's' || place else 'null::smallint' end) why (reason)
    cross join lateral (values
        (1, alias, alias, pgmiss_private.agreed(alias, live.base)),
        (2, 'x' || place, 'false', pgmiss_private.disagree(alias, live.base)),
        (3, 's' || place, reason, format('min(%s)', reason))
    ) part (side, name, alone, merged)
    -- A view can be replaced in place only if its columns stay, in their order.
    left join pgmiss_private.relation_columns(to_regclass(pgmiss_private.object('rows', d.id))) old on old.name = part.name
    where live.type not in ('subject', 'time') and (side < 3 or pgmiss_private.has_refusals(c) or old.name is not null)
$$;

-- A line for each of the first cells on which rows of one subject and time disagree, or NULL.
-- `query` has the columns subject, time, `aliases` and label, which names a row or is NULL.
create or replace function pgmiss_private.conflicts(
    query text, aliases text[], names text[], bases regtype[]
) returns text language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
    listed text;
begin
    execute format($query$
        select string_agg(line, e'\n') || case when max(total) > count(*)
            then format(e'\nand %%s more', max(total) - count(*)) else '' end
        from (
            select format('column "%%s", subject %%s, time %%s%%s', name, subject, "time",
                ': ' || labels) as line, count(*) over () as total
            from (
                select subject, "time", array[%2$s]::text[] as names,
                    left(string_agg(label, ', ' order by length(label), label), 200) as labels
                from (%1$s) every_row
                where (subject, "time") in (
                    select subject, "time" from (%1$s) keys group by 1, 2 having count(*) > 1)
                group by 1, 2
            ) repeated, unnest(names) name
            where name is not null order by subject, "time" limit 10
        ) lines $query$,
        query,
        (select string_agg(format('case when %s then %L end', pgmiss_private.disagree(alias, base), name), ', ')
            from unnest(aliases, names, bases) c (alias, name, base)))
    into listed;
    return listed;
end $$;

create or replace function pgmiss_private.check_rows(d pgmiss_private.dataset)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    clean text := pgmiss_private.clean_query(d.id);
    problem text;
    listed text;
begin
    execute format($query$
        select format('Column "%%s", in the row with subject %%s and time %%s: the value is %%s.',
            problem[1], coalesce(subject::text, 'NULL'), coalesce("time"::text, 'NULL'), problem[2])
        from (select subject, "time", case %s end as problem from (%s) clean) checked
        where problem is not null limit 1 $query$,
        (select string_agg(concat(
            case when type in ('subject', 'time') then
                format(' when %I is null then array[%L, ''empty'']', alias, name) end,
            case when type = 'time' and storage = 'time' then
                format(' when not isfinite(%I) then array[%L, ''infinite'']', alias, name) end,
            case when type <> 'carried' and base = any ('{float4,float8,numeric}'::regtype[]) then
                format(' when abs(%I) > 1e100 then array[%L, ''infinite, or beyond 1e+100'']', alias, name) end
            ), '' order by place) from pgmiss_private.columns(d.id)),
        clean)
    into problem;
    if problem is not null then
        perform pgmiss_private.fail('bad rows', 'The source has a row that cannot be used.',
            'Correct or delete the row, or attach a view that leaves it out.', problem);
    end if;
    if not d.keyed then
        select pgmiss_private.conflicts(format('select *, null::text as label from (%s) clean', clean),
            array_agg(alias), array_agg(name), array_agg(base))
        into listed from pgmiss_private.columns(d.id) where type not in ('subject', 'time');
    end if;
    if listed is not null then
        perform pgmiss_private.fail('bad rows', 'Rows with the same subject and time disagree.',
            'Correct them, or attach a view that picks one of each.', listed);
    end if;
end $$;

-- What a method reads: subject, time as text and as a number, and each variable as a number or a
-- label; and nN, which is true where variable N does not apply. Repeated rows are left in, so that
-- the reader can list those that disagree.
create or replace function pgmiss_private.input_query(dataset_id integer)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select format('select subject as subject_key, "time" as time_key%s%s from (%s) r%s',
        string_agg(format(', %s as %I', format(case
            when type = 'time' and storage = 'time' then 'date_part(''epoch'', %I) / 86400'
            when type <> 'subject' and type <> 'categorical' and storage = 'number' then '%I::float8'
            when base = 'numeric'::regtype then 'trim_scale(%I)::text'
            else '%I::text'
        end, alias), alias), '' order by place),
        case when keyed then string_agg(skip, '' order by place) when count(skip) > 0
            then string_agg(', n' || place, '' order by place) filter (where skip is not null) end,
        pgmiss_private.clean_query(d.id),
        -- One row of several may hold the answer that settles a condition.
        case when not keyed and count(skip) > 0 then format(
            ' left join (select subject, "time"%s from %s r) skips using (subject, "time")',
            string_agg(skip, '' order by place), pgmiss_private.object('rows', d.id)) end)
    from pgmiss_private.dataset d, pgmiss_private.columns(d.id),
        lateral (select ', ' || pgmiss_private.skip_test(d.id, place, false) || ' as n' || place) test (skip)
    where d.id = dataset_id and type <> 'carried' group by d.id
$$;
