-- Cron lines, as Vixie cron reads them.

-- The numbers that one field stands for, or NULL if it is not valid. `names` count from `low`.
create or replace function pgmiss_private.cron_field(field text, low integer, high integer, names text[] default '{}')
returns integer[] language plpgsql immutable strict set search_path = pg_catalog, pg_temp as $$
declare
    item text;
    parts integer[];
    numbers integer[];
begin
    for place in 1 .. cardinality(names) loop
        field := regexp_replace(field, '\m' || names[place] || '\M', (low + place - 1)::text, 'g');
    end loop;
    foreach item in array string_to_array(field, ',') loop
        parts := regexp_match(regexp_replace(item, '^\*(?=/|$)', low || '-' || high),
            '^([0-9]{1,2})(?:-([0-9]{1,2})(?:/([0-9]{1,2}))?)?$')::integer[];
        -- fri-sun ends on the Sunday that is 7.
        parts[2] := case when high = 7 and parts[2] = 0 and parts[1] > 0 then 7
            else coalesce(parts[2], parts[1]) end;
        if parts[1] is null or parts[1] not between low and parts[2] or parts[2] > high or parts[3] = 0 then
            return null;
        end if;
        numbers := numbers || array(select generate_series(parts[1], parts[2], coalesce(parts[3], 1)));
    end loop;
    return numbers;
end $$;

-- The first tick after `after`.
--
-- A line with a fixed hour and minute runs once on the day that the clocks change: right after the
-- jump if its time is skipped, and the first time round if it is repeated. One with * in either
-- follows the clock as it reads.
create or replace function pgmiss_private.next_tick(cron text, zone text, after timestamptz)
returns timestamptz language plpgsql stable set search_path = pg_catalog, pg_temp set jit = off as $$
declare
    fields text[] := regexp_split_to_array(case lower(btrim(cron))
        when '@hourly' then '0 * * * *' when '@daily' then '0 0 * * *' when '@midnight' then '0 0 * * *'
        when '@weekly' then '0 0 * * 0' when '@monthly' then '0 0 1 * *' when '@yearly' then '0 0 1 1 *'
        when '@annually' then '0 0 1 1 *' else lower(btrim(left(cron, 500))) end, '\s+');
    minutes integer[] := pgmiss_private.cron_field(fields[1], 0, 59);
    hours integer[] := pgmiss_private.cron_field(fields[2], 0, 23);
    days integer[] := pgmiss_private.cron_field(fields[3], 1, 31);
    months integer[] := pgmiss_private.cron_field(fields[4], 1, 12, '{jan,feb,mar,apr,may,jun,jul,aug,sep,oct,nov,dec}');
    weekdays integer[] := array_replace(pgmiss_private.cron_field(fields[5], 0, 7, '{sun,mon,tue,wed,thu,fri,sat}'), 7, 0);
    today date := timezone(zone, after);
    day date;
    tick timestamptz;
begin
    if cardinality(fields) <> 5 or length(cron) > 500 or num_nulls(minutes, hours, days, months, weekdays) > 0 then
        perform pgmiss_private.fail('invalid', format('%L is not a cron line.', cron),
            'Give minute (0-59), hour (0-23), day (1-31), month (1-12) and weekday (0-7, 0 is Sunday), '
            'as in ''0 2 * * *''.');
    end if;
    -- The calendar repeats in 28 years, or 40 across a century.
    for ahead in -1 .. 40 * 366 loop
        day := today + ahead;
        continue when extract(month from day)::integer <> all (months)
            or (extract(day from day)::integer = any (days))::integer
                + (extract(dow from day)::integer = any (weekdays))::integer
                < case when fields[3] like '*%' or fields[5] like '*%' then 2 else 1 end;
        select min(moment) into tick from (
            select moment, wall,
                max(wall) over (order by moment rows between unbounded preceding and 1 preceding) as reached
            from timezone(zone, day::timestamp) midnight,
                generate_series(midnight - interval '3 hours', midnight + interval '27 hours', '1 minute') moment,
                timezone(zone, moment) wall
        ) clock, generate_series(case when fields[1] like '*%' or fields[2] like '*%' then wall
            else reached + interval '1 minute' end, wall, '1 minute') passed
        where moment > after and passed::date = day and extract(hour from passed)::integer = any (hours)
            and extract(minute from passed)::integer = any (minutes);
        if tick is not null then
            return tick;
        end if;
    end loop;
    perform pgmiss_private.fail('invalid', format('%L never comes.', cron), 'Check its day and month.');
end $$;
