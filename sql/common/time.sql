-- SQL expressions for a dataset's times, whether they are dates, timestamps, intervals or numbers.

-- The source's column `alias` as a number, in seconds if it is a time; NULL if there is no such column.
-- With `expression`, that is converted in place of the column, whose type it must have.
create or replace function pgmiss_private.as_number(dataset_id integer, alias text, expression text default null)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select format(case when base is null then 'null::float8' when pgmiss_private.storage(base) = 'time' then 'date_part(''epoch'', %s)'
        else '%s::float8' end, coalesce(expression, quote_ident(alias)))
    from pgmiss_private.source_type(dataset_id, alias) base
$$;

create or replace function pgmiss_private.time_is_number(dataset_id integer)
returns boolean language sql stable as $$
    select pgmiss_private.storage(pgmiss_private.source_type(dataset_id, 'time')) is distinct from 'time'
$$;

-- The time of a row r in the dataset's unit: days, or the time column's own numbers.
create or replace function pgmiss_private.row_time(dataset_id integer)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select case when pgmiss_private.time_is_number(dataset_id) then 'r."time"::float8' else '(date_part(''epoch'', r."time") / 86400)' end
$$;

create or replace function pgmiss_private.finite_time(dataset_id integer)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select case when pgmiss_private.time_is_number(dataset_id) then 'abs(r."time") < 1e18' else 'isfinite(r."time")' end
$$;

-- SQL for `steps` times `length` after r."time".
create or replace function pgmiss_private.time_after(dataset_id integer, steps text, length text)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select format('(r."time" + %s * %L::%s)::%s', steps, length,
        case storage when 'time' then 'interval' else 'numeric' end, sql_type)
    from pgmiss_private.columns(dataset_id) where type = 'time'
$$;

-- The usual length of a period, in seconds or in the time column's numbers.
create or replace function pgmiss_private.step_width(d pgmiss_private.dataset)
returns numeric language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
    return case when pgmiss_private.time_is_number(d.id) then d.step::numeric else extract(epoch from d.step::interval) end;
end $$;

-- For visits or surveys with a step: the number of the period that holds r."time", and the start of
-- period `number`, which by default is that period. Periods are cut as they are for readings.
create or replace function pgmiss_private.period_of_row(d pgmiss_private.dataset, number text default null, out period text, out start text)
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
    clock regtype := pgmiss_private.source_type(d.id, 'time');
    width numeric := pgmiss_private.step_width(d);
    -- Hours are cut in UTC, since local hours repeat and go missing when the clocks change.
    zone text := case when width > 3600 then d.timezone else 'UTC' end;
    local text := case when clock = 'timestamptz'::regtype then format('timezone(%L, r."time")', zone) else 'r."time"::timestamp' end;
begin
    period := format('floor(%s)::bigint', case
        when clock = 'interval'::regtype then format('extract(epoch from r."time") / %s', width)
        when pgmiss_private.storage(clock) = 'number' then format('r."time"::numeric / %s', width)
        when d.step ~ 'mon|year' then pgmiss_private.render('((extract(year from {local}) - 2001) * 12 + extract(month from {local}) - 1) / {months}',
            'local', local, 'months', (extract(year from d.step::interval) * 12 + extract(month from d.step::interval))::text)
        else format('extract(epoch from %s - timestamp ''2001-01-01'') / %s', local, width) end);
    start := pgmiss_private.render(case
            when clock = 'interval'::regtype then '({n} * make_interval(secs => {width}))::{type}'
            when pgmiss_private.storage(clock) = 'number' then '({n} * {width})::{type}'
            when clock = 'timestamptz'::regtype then 'timezone({zone:literal}, timestamp ''2001-01-01'' + {n} * {step:literal}::interval)'
            else '(timestamp ''2001-01-01'' + {n} * {step:literal}::interval)::{type}' end,
        'n', coalesce(number, period), 'width', width::text, 'step', d.step, 'zone', zone, 'type', clock::text);
end $$;
