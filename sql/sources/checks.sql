-- Checks of a source's values: unusable rows, endless periods, too many levels, and codes that may be real values.

create or replace function pgmiss_private.check_rows(d pgmiss_private.dataset)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    clean text := pgmiss_private.clean_query(d.id);
    problem text;
begin
    execute pgmiss_private.render($query$
        select format('Column "%s", in the row with subject %s and time %s: the value is %s.',
            problem[1], coalesce(subject::text, 'NULL'), coalesce("time"::text, 'NULL'), problem[2])
        from (select subject, "time", case {problems} end as problem from ({clean}) clean) checked
        where problem is not null limit 1 $query$,
        'clean', clean, 'problems', (select string_agg(concat(
            case when type in ('subject', 'time') then
                format(' when %I is null then array[%L, ''empty'']', alias, name) end,
            case when type = 'time' and storage = 'time' then
                format(' when not isfinite(%I) then array[%L, ''infinite'']', alias, name) end,
            case when type <> 'carried' and base = any ('{float4,float8,numeric}'::regtype[]) then
                format(' when abs(%I) > 1e100 then array[%L, ''infinite, or beyond 1e+100'']', alias, name) end
            ), '' order by place) from pgmiss_private.columns(d.id)))
    into problem;
    perform pgmiss_private.fail('bad rows', 'The source has a row that cannot be used.',
        'Correct or delete the row, or attach a view that leaves it out.', problem) where problem is not null;
    if not d.keyed then
        select pgmiss_private.list_conflicts(format('select *, null::text as label from (%s) clean', clean),
            array_agg(alias), array_agg(name), array_agg(base))
        into problem from pgmiss_private.columns(d.id) where type not in ('subject', 'time');
        perform pgmiss_private.fail('bad rows', 'Rows with the same subject and time disagree.',
            'Correct them, or attach a view that picks one of each.', problem) where problem is not null;
    end if;
end $$;

-- One wrong year would give a subject millions of empty periods. For loaded readings, and after
-- an append, only the subjects that changed are read.
create or replace function pgmiss_private.check_spans(name text, appended boolean default false)
returns void language plpgsql set search_path = pg_catalog, pg_temp set jit = off as $$
declare
    d pgmiss_private.dataset := pgmiss_private.find(name);
    log regclass := pgmiss_private.relation(case when d.kind = 'readings' then 'unmerged' when appended then 'changes' end, d.id);
    slots text[] := array['only_changed', 'where subject in (select subject from ' || log::text || ')',
        'time', pgmiss_private.as_number(d.id, 'time'), 'finish', pgmiss_private.as_number(d.id, 'time', 'finish'),
        'last_end', case when d.reading_columns ? 'finish' then 'max(finish)' else 'null' end, 'finite_time', pgmiss_private.finite_time(d.id)];
    problem text;
begin
    if d.kind = 'readings' then
        execute pgmiss_private.render_for(d, $query$
            select format('Subject %s, from %s to %s.', subject, "time", finish) from (
                select subject, min("time") as "time", greatest(max("time"), {last_end}) as finish
                from pgmiss_private.source_{id} {only_changed?} group by 1
            ) spans where {finish} - {time} > 2e6 * $1 limit 1 $query$, variadic slots)
        into problem using pgmiss_private.step_width(d);
        perform pgmiss_private.fail('bad rows', 'A subject''s readings span over 2 million periods.',
            'Look for a wrong time, or choose a longer step.', problem) where problem is not null;
    elsif d.step is not null then
        execute pgmiss_private.render_for(d, $query$
            with gaps as (
                select subject, "time", ({time} - lag({time}) over (partition by subject order by "time")) / $1 as periods
                from (select * from pgmiss_private.source_{id} {only_changed?}) r where {finite_time})
            select format('The longest gap is subject %s''s, before %s.', subject, "time") from gaps
            where (select max(periods) > 100001 or sum(periods) > greatest(1e7, 100 * count(*)) from gaps)
            order by periods desc nulls last limit 1 $query$, variadic slots)
        into problem using pgmiss_private.step_width(d);
        perform pgmiss_private.fail('bad rows', 'The step would add too many rows: over 100,000 in one gap, or over 10 million and 100 for each real one.',
            'Look for a wrong time, or choose a longer step.', problem) where problem is not null;
    end if;
end $$;

create or replace function pgmiss_private.check_levels(d pgmiss_private.dataset, names text[])
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    c record;
    levels bigint;
    unlisted text;
begin
    for c in select name, position from pgmiss_private.variables_of(d.id) where name = any (names) and type = 'categorical' loop
        -- The first rows are enough to catch a column of free text. Training counts them all.
        execute format('select count(distinct x::text collate "C") from (select %s as x from pgmiss_private.source_%s where %s limit 20000) head',
            case d.kind when 'readings' then 'value' else 'c' || c.position end, d.id,
            case d.kind when 'readings' then format('variable::text = %L', c.name) else format('c%s is not null', c.position) end)
        into levels;
        perform pgmiss_private.fail('invalid', format('Column "%s" has over 1,000 levels, which is the limit.', c.name),
            'Carry it, or group its levels.') where levels > 1000;
    end loop;
    for c in select v.name, position, v.levels from pgmiss_private.variables_of(d.id) v where name = any (names) and v.levels is not null loop
        execute pgmiss_private.render('select c{n}::text from pgmiss_private.rows_{id} where c{n}::text <> all ($1) limit 1',
            'n', c.position::text, 'id', d.id::text) into unlisted using c.levels;
        perform pgmiss_private.fail('invalid', format('Column "%s" has the value %L, which is not one of its levels.', c.name, left(unlisted, 80)),
            'Add it to the levels, or if it means missing, to the missing codes.') where unlisted is not null;
    end loop;
end $$;

-- A code that is given for the whole dataset, such as 77, may be a real value of one variable, such as
-- an age. It is refused if a variable has other values close to it on both sides. After an append, only
-- the subjects that changed are read.
create or replace function pgmiss_private.check_codes(d pgmiss_private.dataset, appended boolean default false)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    codes float8[] := array(select code::float8 from unnest(pgmiss_private.codes_in(d.shared)) code where pgmiss_private.is_number(code));
    cells text := case when d.kind = 'readings' then format('(select variable::text, %s::float8) cell (name, x)',
            case when d.reading_columns ? 'original' then 'coalesce(original, value)' else 'value' end)
        else (select format('(values %s) cell (name, x)', string_agg(format('(%L, c%s::float8)', name, position), ', '))
            from pgmiss_private.variables_of(d.id) where storage = 'number' having count(*) > 0) end;
    clash record;
begin
    if codes = '{}' or cells is null then
        return;
    end if;
    execute pgmiss_private.render_for(d, $query$
        select name, code from (select * from pgmiss_private.source_{id} {only_changed?}) r, lateral {cells}, unnest($1) code
        where x between (select min(c - 3 - 0.03 * abs(c)) from unnest($1) c) and (select max(c + 3 + 0.03 * abs(c)) from unnest($1) c)
            and abs(x - code) <= 3 + 0.03 * abs(code) and name = any ($2) group by 1, 2
        having bool_or(x = code) and bool_or(x < code and x <> all ($1)) and bool_or(x > code and x <> all ($1))
        order by 1, 2 limit 1 $query$, 'cells', cells, 'only_changed', 'where subject in (select subject from '
            || pgmiss_private.relation(case when appended then case d.kind when 'readings' then 'unmerged' else 'changes' end end, d.id)::text || ')')
    into clash using codes, array(select name from pgmiss_private.variables_of(d.id));
    perform pgmiss_private.fail('invalid', format('The code %s is given for every variable, but lies among the values of "%s".', clash.code, clash.name),
        'Take it from the dataset''s codes, and give it only for those that have it as a code: with pgmiss set NAME VARIABLE, or under variables in a file of settings.')
    where clash.name is not null;
end $$;
