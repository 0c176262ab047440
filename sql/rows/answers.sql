-- What surveys add to rows: refusals, questions that do not apply, and skipped periods.

-- A column of numbers cannot hold a code that is a word, so it holds a number in its place.
create or replace function pgmiss_private.stand_in(setting text)
returns integer language sql immutable as $$
    select case setting when 'refused_codes' then -999999997 when 'dont_know_codes' then -999999998 end
$$;

create or replace function pgmiss_private.is_number(given text)
returns boolean language sql immutable as $$
    select given ~ '^[-+]?\d{1,30}(\.\d{1,30})?$'
$$;

-- A variable's codes after a change. A word stays one, or its stored stand-in would pass for an answer.
create or replace function pgmiss_private.changed_codes(storage text, before text[], wanted text[])
returns text[] language sql immutable set search_path = pg_catalog, pg_temp as $$
    select nullif(coalesce(wanted, '{}') || array(select code from unnest(before) code
        where storage = 'number' and not pgmiss_private.is_number(code) and code <> all (coalesce(wanted, '{}'))), '{}')
$$;

-- All the values that `options` say are no answer.
create or replace function pgmiss_private.codes_in(options jsonb)
returns text[] language sql immutable set search_path = pg_catalog, pg_temp as $$
    select array(select coalesce(case when not pgmiss_private.is_number(code) then pgmiss_private.stand_in(setting)::text end, code)
        from unnest('{missing_codes,refused_codes,dont_know_codes}'::text[]) setting, unnest(pgmiss_private.listed(options, setting)) code)
        || pgmiss_private.listed(options, 'refused_codes') || pgmiss_private.listed(options, 'dont_know_codes')
$$;

-- SQL that is true where the column `alias` holds one of the codes of `setting`. NULL with none.
create or replace function pgmiss_private.has_code(alias text, base regtype, codes text[], setting text)
returns text language sql stable strict set search_path = pg_catalog, pg_temp as $$
    select case when pgmiss_private.storage(base) <> 'number' then format('%I::text = any (%L::text[])', alias, codes)
        else format('%I = any (%L::%s[])', alias,
            array(select case when pgmiss_private.is_number(code) then code
                else pgmiss_private.stand_in(setting)::text end from unnest(codes) code
                where pgmiss_private.is_number(code) or setting <> 'missing_codes'),
            case when base = 'float4'::regtype then 'real' else 'numeric' end) end
$$;

create or replace function pgmiss_private.has_refusals(c pgmiss_private.dataset_column)
returns boolean language sql immutable as $$
    select num_nonnulls(c.refused_codes, c.dont_know_codes) > 0
$$;

-- A condition is never run as it was written. It is cut into these tokens, and written anew from
-- those that are known. `place` is that of a column, and `sql` is NULL for it and for the unknown.
create or replace function pgmiss_private.tokens(dataset_id integer, condition text)
returns table (at bigint, token text, place integer, sql text)
language sql stable set search_path = pg_catalog, pg_temp as $$
    select at, token, case when sql is null then c.position end, sql
    from regexp_matches(condition,
        $re$'(?:[^']|'')*'|"(?:[^"]|"")+"|\[[^]]+\]|-?\d+(?:\.\d+)?|[[:alpha:]_][\w.]*|<>|!=|<=|>=|\S$re$, 'g')
        with ordinality found (parts, at)
    cross join lateral (select parts[1]) one (token)
    cross join lateral (select case
        when lower(token) ~ '^(and|or|not|in|is|null|true|false|between|[<>!]=|<>|[<>=(),]|-?[0-9]+(\.[0-9]+)?)$'
            then lower(token)
        when token ~ '^''.*''$' then quote_literal(replace(substr(token, 2, length(token) - 2), '''''', ''''))
    end) known (sql)
    left join pgmiss_private.dataset_column c
        on c.dataset_id = tokens.dataset_id and c.type not in ('subject', 'time') and c.name = case
            when token ~ '^".+"$' then replace(substr(token, 2, length(token) - 2), '""', '"')
            when token ~ '^\[.+\]$' then substr(token, 2, length(token) - 2) else token end
$$;

-- SQL on a row r that is true where the variable's question is not to be asked. NULL if it always is.
-- Where the condition is unknown, it is skipped with any question that the condition names; and with
-- `filled`, if the fills f meet the condition.
create or replace function pgmiss_private.skip_test(
    dataset_id integer, variable integer, filled boolean, askers integer[] default '{}'
) returns text language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
    c pgmiss_private.dataset_column := (select known from pgmiss_private.dataset_column known
        where known.dataset_id = skip_test.dataset_id and position = variable);
    read record;
begin
    if c.skip_if is null then
        return null;
    end if;
    perform pgmiss_private.fail('invalid', format('The skip_if of "%s" depends on itself, or on a chain of over 20.', c.name),
        'A condition may name earlier questions only.')
    where variable = any (askers) or cardinality(askers) > 20;
    select string_agg(coalesce(sql, format('(r.c%s)', place)), ' ' order by at) as observed,
        string_agg(coalesce(sql, format(case when gate.type = 'carried' then '(r.c%s)'
            else '(coalesce(r.c%1$s, f.f%1$s))' end, place)), ' ' order by at) as with_fills,
        min(token) filter (where sql is null and place is null) as unknown,
        min(depth) < 0 or (array_agg(depth order by at desc))[1] <> 0 as unbalanced,
        array_agg(distinct place) filter (where place is not null) as gates
    into read
    from (select *, sum((token = '(')::int - (token = ')')::int) over (order by at) as depth
        from pgmiss_private.tokens(dataset_id, c.skip_if)) t
    left join pgmiss_private.dataset_column gate on (gate.dataset_id, gate.position) = (c.dataset_id, place);
    perform pgmiss_private.fail('invalid', format('The skip_if of "%s" %s.', c.name, case
            when read.unknown is not null then format('has %s, which is no column, value or operator', left(read.unknown, 70))
            when read.unbalanced then 'has a parenthesis without its partner' else 'names no column' end),
        'Write it as: smoker = ''no'' or "age in years" < 18. It may use = <> < <= > >= in, between, is null, and, or, not.')
    where read.unknown is not null or read.unbalanced or read.gates is null;
    return format('coalesce((%s), %s)', read.observed, concat_ws(' or ', 'false',
        (select string_agg(pgmiss_private.skip_test(dataset_id, gate, filled, askers || variable), ' or ')
            from unnest(read.gates) gate),
        case when filled then format('(%s) is true', read.with_fills) end));
end $$;

create or replace function pgmiss_private.check_conditions(dataset_id integer)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    c record;
begin
    for c in select name, position from pgmiss_private.measured(dataset_id) where skip_if is not null loop
        execute format('select from %s r where false and %s',
            pgmiss_private.object('rows', dataset_id), pgmiss_private.skip_test(dataset_id, c.position, false));
    end loop;
exception when syntax_error_or_access_rule_violation or feature_not_supported or data_exception then
    perform pgmiss_private.fail('invalid', format('The skip_if of "%s" cannot be used: %s.', c.name, sqlerrm),
        'Compare columns of numbers with numbers, and others with values in single quotes.');
end $$;

-- For a wide source with a step: SQL for the number of the period that holds r."time", and for the
-- start of period n. They are cut as those of readings are.
create or replace function pgmiss_private.stepping(d pgmiss_private.dataset, out period text, out start text)
language sql stable set search_path = pg_catalog, pg_temp as $$
    select format('floor(%s)::bigint', case
            when clock = 'interval'::regtype then format('extract(epoch from r."time") / %s', width)
            when pgmiss_private.storage(clock) = 'number' then format('r."time"::numeric / %s', width)
            when d.step ~ 'mon|year' then format('((extract(year from %1$s) - 2001) * 12 + extract(month from %1$s) - 1) / %2$s',
                wall, extract(year from d.step::interval) * 12 + extract(month from d.step::interval))
            else format('extract(epoch from %s - timestamp ''2001-01-01'') / %s', wall, width) end),
        format('(%s)::%s', case
            when clock = 'interval'::regtype then format('n * make_interval(secs => %s)', width)
            when pgmiss_private.storage(clock) = 'number' then format('n * %s', width)
            else format(case when clock = 'timestamptz'::regtype then 'timezone(%2$L, %1$s)' else '%s' end,
                format('timestamp ''2001-01-01'' + n * %L::interval', d.step), zone) end, clock)
    from pgmiss_private.source_type(d.id, 'time') clock, pgmiss_private.step_width(d) width,
        -- Local hours repeat and go missing when the clocks change.
        concat(case when width > 3600 then d.timezone else 'UTC' end) zone,
        format(case when clock = 'timestamptz'::regtype then 'timezone(%L, r."time")' else 'r."time"::timestamp' end, zone) wall
$$;

create or replace function pgmiss_private.finite_time(dataset_id integer)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select case pgmiss_private.storage(pgmiss_private.source_type(dataset_id, 'time'))
        when 'time' then 'isfinite(r."time")' else 'abs(r."time") < 1e18' end
$$;

-- Subject and time of each period with no row. After a mistyped year there would be millions, so
-- such a gap gets none, and training refuses it. The planner expects 10 rows of an array and 1,000 of
-- a series, for which it would read all the fills to join a few subjects'.
create or replace function pgmiss_private.skipped_query(d pgmiss_private.dataset)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select format($query$
        select subject, %2$s as "time" from (
            select subject, %1$s as period, lead(%1$s) over (partition by subject order by "time") as next
            from %3$s r where subject is not null and %4$s
        ) gaps, unnest(array(select generate_series(period + 1, next - 1))) n where next - period between 2 and 100001 $query$,
        period, start, pgmiss_private.object('source', d.id), pgmiss_private.finite_time(d.id))
    from pgmiss_private.stepping(d)
$$;
