-- What a dataset's values must not do: make endless periods or levels, or be mistaken for a code.

-- One wrong year would give a subject millions of empty periods. Of loaded readings, and after
-- an append, only the subjects that changed are read.
create or replace function pgmiss_private.check_spans(name text, appended boolean default false)
returns void language plpgsql set search_path = pg_catalog, pg_temp set jit = off as $$
declare
    d pgmiss_private.dataset := pgmiss_private.find(name);
    source text := pgmiss_private.object('source', d.id);
    moment text := pgmiss_private.as_number(d.id, 'time');
    log regclass := to_regclass(pgmiss_private.object(case when d.kind = 'readings' then 'unmerged' when appended then 'changes' end, d.id));
    changed text := 'where subject in (select subject from ' || log::text || ')';
    problem text;
begin
    if d.step is null then
        return;
    elsif d.kind = 'readings' then
        execute format($query$
            select format('Subject %%s, from %%s to %%s.', subject, "time", finish) from (
                select subject, min("time") as "time", greatest(max("time"), %s) as finish from %s %s group by 1
            ) spans where %s - %s > 2e6 * $1 limit 1 $query$,
            case when d.reading_columns ? 'finish' then 'max(finish)' else 'null' end, source, changed,
            replace(moment, '"time"', 'finish'), moment)
        into problem using pgmiss_private.step_width(d);
        perform pgmiss_private.fail('bad rows', 'A subject''s readings span over 2 million periods.',
            'Look for a wrong time, or choose a longer step.', problem) where problem is not null;
        return;
    end if;
    execute format($query$
        with gaps as (
            select subject, "time", (%1$s - lag(%1$s) over (partition by subject order by "time")) / $1 as periods
            from (select * from %2$s %3$s) r where %4$s)
        select format('The longest gap is subject %%s''s, before %%s.', subject, "time") from gaps
        where (select max(periods) > 100001 or sum(periods) > greatest(1e7, 100 * count(*)) from gaps)
        order by periods desc nulls last limit 1 $query$, moment, source, changed, pgmiss_private.finite_time(d.id))
    into problem using pgmiss_private.step_width(d);
    perform pgmiss_private.fail('bad rows', 'The step would add too many rows: over 100,000 in one gap, or over 10 million and 100 for each real one.',
        'Look for a wrong time, or choose a longer step.', problem) where problem is not null;
end $$;

create or replace function pgmiss_private.check_levels(d pgmiss_private.dataset, names text[])
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    c record;
    levels bigint;
begin
    for c in select name, position from pgmiss_private.measured(d.id) where name = any (names) and type = 'categorical' loop
        -- Its first rows tell soon enough. Training counts them all.
        execute format('select count(distinct x::text collate "C") from (select %s as x from %s where %s limit 20000) head',
            case d.kind when 'readings' then 'value' else 'c' || c.position end, pgmiss_private.object('source', d.id),
            case d.kind when 'readings' then format('variable::text = %L', c.name) else format('c%s is not null', c.position) end)
        into levels;
        perform pgmiss_private.fail('invalid', format('Column "%s" has over 1,000 levels, which is the limit.', c.name),
            'Carry it, or group its levels.') where levels > 1000;
    end loop;
end $$;

-- A code that is given for the whole dataset, such as 77, may be a real value of one variable, such as
-- an age. It is, or may be, if that variable has values close to it on both sides.
create or replace function pgmiss_private.check_codes(d pgmiss_private.dataset, options jsonb)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    codes float8[] := array(select code::float8 from unnest(pgmiss_private.codes_in(options)) code where pgmiss_private.is_number(code));
    cells text := case when d.kind = 'readings' then format('(select variable::text, %s::float8) cell (name, x)',
            case when d.reading_columns ? 'original' then 'coalesce(original, value)' else 'value' end)
        else (select format('(values %s) cell (name, x)', string_agg(format('(%L, c%s::float8)', name, position), ', '))
            from pgmiss_private.measured(d.id) where storage = 'number' having count(*) > 0) end;
    clash record;
begin
    if codes = '{}' or cells is null then
        return;
    end if;
    execute format($query$
        select name, code from %s, lateral %s, unnest($1) code
        where x between (select min(c - 3 - 0.03 * abs(c)) from unnest($1) c) and (select max(c + 3 + 0.03 * abs(c)) from unnest($1) c)
            and abs(x - code) <= 3 + 0.03 * abs(code) and name = any ($2) group by 1, 2
        having bool_or(x = code) and bool_or(x < code and x <> all ($1)) and bool_or(x > code and x <> all ($1))
        order by 1, 2 limit 1 $query$, pgmiss_private.object('source', d.id), cells)
    into clash using codes, array(select name from pgmiss_private.measured(d.id));
    perform pgmiss_private.fail('invalid', format('The code %s is given for every variable, but lies among the values of "%s".', clash.code, clash.name),
        'Give it only for those that have it as a code: with pgmiss set NAME VARIABLE, or under variables in a file of settings.')
    where clash.name is not null;
end $$;
