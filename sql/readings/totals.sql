-- Running totals: which devices send them, and what each has counted.
--
-- A counter has restarted if it falls by over a tenth. A smaller fall is a correction.
-- `days` are the edges of the subject's days, or of its periods if its times have no calendar.

create or replace function pgmiss_private.has_restarted(x float8, before float8)
returns boolean language sql immutable parallel safe as $$
    select x < 0.9::float8 * before
$$;

-- Whether a day's first reading goes on from the evening's, as when the device's midnight is not the subject's.
create or replace function pgmiss_private.goes_on(moment float8, x float8, moment_before float8, before float8, midnight float8)
returns boolean language sql immutable parallel safe as $$
    select moment < midnight + 6 * 3600 and moment_before >= midnight - 12 * 3600 and x > 0
        and not pgmiss_private.has_restarted(x, before) and x <= 2 * before
$$;

create or replace function pgmiss_private.counting_edges(r pgmiss_private.readings, m pgmiss_private.merging)
returns float8[] language sql stable parallel safe as $$
    select case when m.step is null then (pgmiss_private.grid_of(r, m)).edges else pgmiss_private.day_edges(r, m) end
$$;

-- What each device's readings of the variables `chosen` look like, day by day.
create or replace function pgmiss_private.counter_days(r pgmiss_private.readings, chosen integer[], days float8[])
returns table (
    variable integer, device text, day integer, added float8, lowest float8, highest float8, spans boolean,
    rises bigint, falls bigint, restarts bigint, overnight float8, is_whole boolean
) language sql immutable parallel safe as $$
    select variable, device, day, sum(x), min(x), max(x), bool_or(finish > start) is true,
        count(*) filter (where x > before and day = day_before), count(*) filter (where x < before and day = day_before),
        count(*) filter (where pgmiss_private.has_restarted(x, before)), min(x - before) filter (where day > day_before),
        -- Each reading is the day's count so far.
        bool_or(case when day = day_before then pgmiss_private.has_restarted(x, before)
            else pgmiss_private.goes_on(coalesce(finish, start), x, moment_before, before, days[day]) end) is not true
    from (
        select *, lag(x) over along as before, lag(day) over along as day_before, lag(coalesce(finish, start)) over along as moment_before
        from (select *, pgmiss_private.ends_in(start, finish, days) as day from pgmiss_private.latest_readings(r, chosen) where x <> 'NaN') placed
        window along as (partition by variable, device order by coalesce(finish, start))
    ) paired group by 1, 2, 3
$$;

-- What each device `sends`: totals, which start again each day; a lifetime's count, which does not; a balance, which
-- may be negative; or increments. It is unclear if the readings rise like a total, but too few say so.
create or replace function pgmiss_private.counter_kinds(r pgmiss_private.readings, m pgmiss_private.merging, chosen integer[], days float8[])
returns table (variable integer, device text, sends text, daily_rise float8, is_whole boolean) language plpgsql immutable parallel safe as $$
#variable_conflict use_column
begin
    return query
    with daily as materialized (select * from pgmiss_private.counter_days(r, chosen, days)),
    habits as materialized (
        select variable, device, count(*) as days, sum(rises) as rises, sum(falls) as falls, bool_or(spans) as spans, min(lowest) < 0 as signed, every(is_whole) as is_whole,
            sum(falls) <= 0.1 * sum(rises) and sum(rises) > 0 as rising, sum(highest - lowest) / count(*) + coalesce(avg(overnight) filter (where overnight > 0), 0) as daily_rise,
            -- Daily totals may rise for some days by chance. It takes fewer to be sure of a counter that is seen to move.
            m.step is not null and sum(restarts) <= 0.2 * count(overnight) and case
                when sum(highest - lowest) > greatest(sum(overnight) filter (where overnight > 0), 0)
                    then count(*) filter (where overnight >= 0) >= 0.8 * count(overnight)
                        and count(*) filter (where overnight >= 0 and rises > 0) >= case when 2 * min(lowest) > max(highest) then 2 else 3 end
                else count(*) filter (where overnight > 0) >= greatest(case when m.width > 86400 then 5 else 14 end, 0.8 * count(overnight))
            end as runs_on
        from daily group by 1, 2
    ), pairs as materialized (
        -- One device's last reading is the sum of the other's. The fewer the readings, the closer it must be.
        select variable, one.device, other.device as other, sum(other.falls) > 0 and sum(one.added) > 2 * sum(other.added) as exceeds,
            abs(sum(one.highest) - sum(other.added)) <= least(0.1, 0.01 * sum(one.rises) ^ 2) * sum(other.added)
                and sum(one.added) > 1.25 * sum(other.added) and (sum(one.rises) > 1 or sum(other.highest) < 0.8 * sum(one.highest)) as matches,
            -- A few readings of a second counter rise too, and may add up to about as much by chance.
            sum(other.highest) < 0.8 * sum(one.highest) and (sum(other.falls) > 0 or sum(other.rises) = 0
                or abs(sum(one.highest) - sum(other.added)) <= 0.002 * sum(other.added)) as in_parts
        from daily one join daily other using (variable, day)
        where one.device <> other.device and (variable, one.device) in (select variable, device from habits where rising)
        group by 1, 2, 3
    ), judged as (
        select *, case
            when m.total_devices[variable] is not null then device = any (m.total_devices[variable]::text[])
            when variable = any (m.totals) then signed or not ((falls >= 6 and falls >= 0.4 * (rises + falls))
                or (variable, device) in (select variable, other from pairs where matches and in_parts))
            when signed or not rising then false
            when (variable, device) in (select variable, device from pairs where matches) then true
            -- Three meals a day may well grow in size, but five readings do not, day after day.
            when not spans and rises >= 4 * days and days >= 3 then true
            when rises >= greatest(3, 2 * days) and (variable, device) in (select variable, device from pairs where exceeds)
                then case when rises >= greatest(8, 4 * days) then true when spans then false end
            else false end as totals
        from habits)
    select variable, device, case when totals is null then 'unclear' when not totals then 'increments'
        when signed then 'balance' when runs_on then 'lifetime' else 'totals' end, daily_rise, is_whole
    from judged;
end $$;

-- A device's readings in order, with those that bring yesterday's total just after midnight moved back to its end.
create or replace function pgmiss_private.backdate_totals(moments float8[], numbers float8[], days float8[])
returns float8[] language plpgsql immutable parallel safe as $$
declare
    backdated float8[] := moments;
    midnight float8;
begin
    for n in 1 .. cardinality(moments) loop
        midnight := days[width_bucket(moments[n], days)];
        continue when moments[n] >= midnight + 3600 or backdated[n - 1] >= midnight
            or (backdated[n - 1] >= midnight - 86400 and pgmiss_private.has_restarted(numbers[n], numbers[n - 1]));
        if pgmiss_private.goes_on(moments[n], numbers[n], backdated[n - 1], numbers[n - 1], midnight)
            or (pgmiss_private.has_restarted(numbers[n + 1], numbers[n]) and moments[n + 1] < midnight + 82000) then
            backdated[n] := midnight - 0.001;
        end if;
    end loop;
    return backdated;
end $$;

-- What one device has counted by each of its readings, since the start of that reading's `cycle`.
create or replace function pgmiss_private.count_up(
    moments float8[], numbers float8[], sends text, daily_rise float8, m pgmiss_private.merging, days float8[], cycles float8[]
) returns table (place bigint, moment float8, cycle integer, counted float8) language sql immutable parallel safe as $$
    select distinct on (moment) place, moment, cycle, sum(rise) over (partition by cycle order by place)
    from (
        select moment, place, width_bucket(moment, cycles) as cycle, case
            when sends = 'unclear' then 'NaN'
            when sends = 'increments' then x
            when sends = 'balance' then x - case when day = day_before then before else 0 end
            when pgmiss_private.has_restarted(x, before) then x
            when day = day_before then x - before
            when sends = 'totals' then x - case when m.step is not null
                and pgmiss_private.goes_on(moment, x, moment_before, before, days[day]) then before else 0 end
            when day = day_before + 1 or (m.width > 86400 and before is not null) then x - before
            -- What a lifetime's count held before, or gained on days with no reading, is not this day's.
            when before is null and x <= 2 * daily_rise then x end as rise
        from (
            select *, lag(x) over along as before, lag(day) over along as day_before, lag(moment) over along as moment_before
            from unnest(case when sends = 'totals' and m.step is not null then pgmiss_private.backdate_totals(moments, numbers, days) else moments end,
                numbers) with ordinality given (moment, x, place), width_bucket(moment, days) day
            window along as (order by place)
        ) paired
    ) counted order by moment, place desc
$$;

-- The variables that may have a running total among their readings. A record of an interval says that it is an
-- increment, so those are examined only where the dataset is known to have totals.
create or replace function pgmiss_private.counted_variables(r pgmiss_private.readings, m pgmiss_private.merging)
returns integer[] language plpgsql immutable parallel safe as $$
begin
    -- With no days and one device, nothing could show a total.
    if r.has_amount_with_no_span is not true or (m.step is null and r.devices[1] = all (r.devices)) then
        return m.counters;
    end if;
    return m.counters || array(
        select distinct variable from pgmiss_private.each_reading(r), lateral (select start * (2 * pi() / 86400)) clock (angle)
        where variable = any (m.amounts) and (finish > start) is not true and m.rules[variable] <> 'sum' and x <> 'NaN'
        -- This spares most increments a sort. Where readings are many, a total follows the clock or the calendar.
        group by variable, device collate "C"
        having count(*) between 2 and 200 or m.step is null or corr(x, sin(angle)) ^ 2 + corr(x, cos(angle)) ^ 2 + corr(x, start) ^ 2 > 0.1);
end $$;

-- Make every device's readings what their variable's measure says: for a total, the count so far, with nothing lost
-- to a restart; for an amount, the increment since the reading before.
create or replace function pgmiss_private.convert_counters(r pgmiss_private.readings, m pgmiss_private.merging)
returns pgmiss_private.readings language plpgsql stable parallel safe as $$
declare
    chosen integer[] := pgmiss_private.counted_variables(r, m);
    days float8[];
    cycles float8[];
    kinds record;
begin
    if not chosen && r.variables then
        return r;
    end if;
    days := pgmiss_private.counting_edges(r, m);
    select array_agg(variable) as variables, array_agg(device) as devices, array_agg(sends) as sends, array_agg(daily_rise) as rises into kinds
    from pgmiss_private.counter_kinds(r, m, chosen, days)
    where case when variable = any (m.totals) then not (sends = 'totals' and is_whole and m.width <= 86400) else sends <> 'increments' end;
    if kinds.variables is null then
        return r;
    end if;
    cycles := case when m.width > 86400 then (pgmiss_private.grid_of(r, m)).edges else days end;
    with kind as materialized (
        select * from unnest(kinds.variables, kinds.devices, kinds.sends, kinds.rises) kind (variable, device, sends, daily_rise)
    ), counts as (
        select variable, device, zones[place] as zone, moment, cycle, counted,
            case when moment = moments[place] then ends[place] else days[width_bucket(moment, days) + 1] end as finish
        from (
            select variable, device, array_agg(moment) as moments, array_agg(greatest(start, finish)) as ends, array_agg(x) as numbers, array_agg(zone) as zones
            from (
                -- A reading that ends at midnight is of the day before.
                select *, case when finish > start then finish - least(0.001, (finish - start) / 1000) else start end as moment
                from pgmiss_private.latest_readings(r, kinds.variables) where x <> 'NaN' order by variable, device, moment
            ) ordered group by 1, 2
        ) series join kind using (variable, device),
        pgmiss_private.count_up(moments, numbers, sends, daily_rise, m, days, case when variable = any (m.totals) then cycles else days end) c
        where counted is not null
    )
    select array_agg(variable), array_agg(start), array_agg(finish), array_agg(device), array_agg(x), array_agg(version),
        case when r.zones is not null then array_agg(zone) end, min(start), max(start), max(finish),
        case when r.sides is not null then array_agg(side) end, null into r
    from (
        select * from pgmiss_private.latest_readings(r) where (variable, device) not in (select variable, device from kind) or (x <> 'NaN') is not true
        union all
        select variable, moment, nullif(finish, moment), device, counted, null, zone, null from counts where variable = any (m.totals)
        union all
        select variable, since, nullif(finish, since), device, x, null, zone, null from (
            select variable, device, zone, finish, lag(finish, 1, days[cycle]) over along as since, settled - lag(settled, 1, 0::float8) over along as x
            -- A correction lowers the increments before it, so that none is negative.
            from (select *, min(counted) over (partition by variable, device, cycle order by moment desc) as settled
                from counts where variable <> all (m.totals)) corrected
            window along as (partition by variable, device, cycle order by moment)
        ) increments
    ) converted;
    return r;
end $$;
