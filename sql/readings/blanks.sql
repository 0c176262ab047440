-- Periods with no record that are not gaps.
--
-- A phone writes no steps while its owner sits, so its hour with no record is 0. A band that reports every hour
-- has lost that hour. They are told apart by zeros, which only the band writes, and by when records are absent:
-- lost ones at any time of day, and idle ones mostly at night.

-- How each device records the amounts `chosen`. `hours` counts its records in each hour of the day.
create or replace function pgmiss_private.recording_habits(r pgmiss_private.readings, m pgmiss_private.merging, chosen integer[])
returns table (variable integer, device text, writes_zeros boolean, records bigint, has_floor boolean, in_bursts boolean, hours float8[])
language plpgsql stable parallel safe as $$
#variable_conflict use_column
declare
    midnight float8 := (pgmiss_private.day_edges(r, m))[1];
    width float8 := m.width;
begin
    return query
    with record as materialized (
        select variable, device, x, finish - start as length,
            -- One with no end covers its period.
            case when finish is null and width > 3600 then floor((start - midnight) / width) * width else start - midnight end as since
        from pgmiss_private.each_reading(r) where variable = any (chosen) and x <> 'NaN'
    ), sizes as materialized (
        select variable, device, count(*) as n, min(x) as lowest, max(x) as highest, avg(x) as usual, sum(length) as recorded,
            (max(length) > 1.5 * min(length)) is true as uneven,
            -- A short spell awake in a night's sleep is a zero, but no record of the idle day.
            bool_or(x = 0) and (max(length) > 1.5 * min(length) and sum(length) filter (where x = 0) < 0.2 * sum(length)) is not true as writes_zeros
        from record group by 1, 2
    ), by_day as materialized (
        -- A bit for each hour with a record.
        select variable, device, bit_or(1 << (hour % 24)) as busy from (
            select variable, device, generate_series(floor(since / 3600)::integer, greatest(floor(since / 3600), ceil(until / 3600) - 1)::integer) as hour
            from record, lateral (select since + least(coalesce(length, case when width > 3600 then width else 0 end), 86400)) span (until)
            where (variable, device) in (select variable, device from sizes where not writes_zeros)
        ) touched group by variable, device, hour / 24
    ), clock as (
        select variable, device, count(*) as days, array_agg(busy) as each_day, sum(bit_count(busy::bit(24)))::float8 as covered from by_day group by 1, 2
    )
    select variable, device, writes_zeros, n,
        -- As calories have: most hours of a day, and never near zero.
        covered >= greatest(24, 12 * days) and lowest < highest and lowest >= 0.6 * usual,
        uneven and recorded < 1800 * covered,
        -- A long record is one piece of evidence, however many hours it covers.
        array(select (select sum((busy >> hour) & 1) from unnest(each_day) busy) * least(n / covered, 1) from generate_series(0, 23) hour)
    from sizes left join clock using (variable, device);
end $$;

-- Whether the quietest six hours of the day have far under their quarter of the records. `likely` may be
-- chance where records are few. `plain` is 4.5 standard errors from a quarter, which is not.
create or replace function pgmiss_private.rests_daily(hours float8[], out likely boolean, out plain boolean)
language sql immutable parallel safe as $$
    select quiet < 0.1 * n, quiet < least(0.2 * n, 0.25 * n - 4.5 * sqrt(0.1875 * n))
    from (select sum(each) from unnest(hours) each) everything (n),
        (select min(six) from (select sum(hours[(first + later) % 24 + 1]) as six
            from generate_series(0, 23) first, generate_series(0, 5) later group by first) windows) night (quiet)
$$;

-- The devices whose silence means 0.
create or replace function pgmiss_private.silent_devices(r pgmiss_private.readings, m pgmiss_private.merging)
returns table (variable integer, device text) language sql stable parallel safe as $$
    select variable, device from pgmiss_private.recording_habits(r, m, m.may_idle), pgmiss_private.rests_daily(hours)
    where records > 1 and not writes_zeros and not has_floor and (in_bursts or plain or (likely and variable <> all (m.regular)))
$$;

-- The days on which an amount is 0 wherever it has no record. A day that is not over ends at the subject's last
-- reading, since later hours have not happened, or not been sent.
create or replace function pgmiss_private.reported_days(r pgmiss_private.readings, m pgmiss_private.merging)
returns table (variable integer, start float8, finish float8) language plpgsql stable parallel safe as $$
#variable_conflict use_column
begin
    return query
    with silent as materialized (select * from pgmiss_private.silent_devices(r, m) where cardinality(m.may_idle) > 0),
    calendars as materialized (
        select variable, pgmiss_private.day_edges(r, m, coalesce(m.day_shifts[variable], '0')) as edges
        from (select variable from silent union select unnest(m.always_idle)) idle),
    days as (
        select distinct variable, generate_series(width_bucket(start, edges), pgmiss_private.ends_in(start, finish, edges)) as day
        from calendars join pgmiss_private.each_reading(r) using (variable)
        where x <> 'NaN' and (variable = any (m.always_idle) or (variable, device) in (table silent)))
    select variable, edges[day], case when edges[day + 1] <= date_part('epoch', now()) then edges[day + 1]
        else least(edges[day + 1], greatest(r.last_start, r.last_end)) end
    from days join calendars using (variable);
end $$;

-- The value of each cell that has no record and is no gap: 0 on the `reported` days, and a variable's
-- `blank` where the subject has other readings. A record with no value, or with a missing code, leaves a gap.
create or replace function pgmiss_private.blank_cells(
    r pgmiss_private.readings, m pgmiss_private.merging, g pgmiss_private.grid, variables integer[], starts float8[], ends float8[]
) returns table (variable integer, period integer, x float8) language plpgsql immutable parallel safe as $$
#variable_conflict use_column
begin
    return query
    with recorded as materialized (
        select variable, period, bool_or(x is not null) as has_value from (
            select variable, x, generate_series(width_bucket(start, g.edges), pgmiss_private.ends_in(start, finish, g.edges)) as period
            from pgmiss_private.each_reading(r) where m.blanks is not null or variable = any (variables)) placed
        group by 1, 2)
    select variable, period, coalesce(m.blanks[variable], 0) from (
        select variable, generate_series(width_bucket(start, g.edges), pgmiss_private.ends_in(start, finish, g.edges)) as period
        from unnest(variables, starts, ends) reported (variable, start, finish)
        union
        select stated, period from generate_subscripts(m.blanks, 1) stated, (select distinct period from recorded where has_value) seen
        where m.blanks[stated] is not null
        except
        select variable, period from recorded
    ) blank;
end $$;
