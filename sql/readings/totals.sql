-- Running totals: which devices send them, and what each has counted.
--
-- A counter has restarted if it falls by over a tenth. A smaller fall is a correction, and one that is undone at once is a glitch.
-- `days` are the edges of the subject's days, or of its periods if its times have no calendar.

create or replace function pgmiss_private.has_restarted(x float8, before float8)
returns boolean language sql immutable parallel safe as $$
    select x < 0.9::float8 * before
$$;

-- Whether a low reading is a glitch and no restart, since the counter then resumes. It may have grown `most` times meanwhile.
create or replace function pgmiss_private.is_glitch(x float8, before float8, after float8, most float8)
returns boolean language sql immutable parallel safe as $$
    select pgmiss_private.has_restarted(x, before) and after >= before and after <= most * before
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
    select variable, device collate "default", day, sum(x), min(x), max(x), bool_or(spans) is true,
        count(*) filter (where x > before and day = day_before), count(*) filter (where x < before and day = day_before),
        count(*) filter (where pgmiss_private.has_restarted(x, before)), min(x - before) filter (where day > day_before),
        -- Each reading is the day's count so far.
        bool_or(resumes or case when day = day_before then pgmiss_private.has_restarted(x, before)
            else pgmiss_private.goes_on(moment, x, moment_before, before, days[day]) end) is not true
    from (
        select *, case when resumes then second_last else last end as before,
            case when resumes then second_last_day else last_day end as day_before
        from (
            -- A glitch would hide a lifetime's count. Increments dip too, so here it must fall to a tenth, and resume within one.
            select *, pgmiss_private.is_glitch(9 * x, last, next, 1.1) as glitch, pgmiss_private.is_glitch(9 * last, second_last, x, 1.1) as resumes
            from (
                -- Shifted arrays are quicker than window functions.
                select variable, device, unnest(numbers) as x, unnest(null::float8 || numbers) as last, unnest('{null,null}' || numbers) as second_last,
                    unnest(numbers[2:]) as next, unnest(moments) as moment, unnest(null::float8 || moments) as moment_before,
                    unnest(its_days) as day, unnest(null::integer || its_days) as last_day, unnest('{null,null}' || its_days) as second_last_day, spans
                from (
                    select variable, device collate "C", array_agg(x) as numbers, array_agg(moment) as moments,
                        array_agg(pgmiss_private.ends_in(start, finish, days)) as its_days, bool_or(finish > start) as spans
                    from (
                        select distinct on (variable, device collate "C", moment, start, finish) *
                        from (select *, coalesce(finish, start) as moment from pgmiss_private.each_reading(r) where variable = any (chosen)) given
                        order by variable, device collate "C", moment, start, finish, version desc nulls last
                    ) latest where x <> 'NaN' group by 1, 2
                ) series offset 0
            ) neighbours where x is not null
        ) judged where glitch is not true
    ) paired group by variable, paired.device, day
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

-- The edges of a counter's own days, if it restarts daily at another hour and runs on through midnight. Otherwise NULL.
-- The hour is the one that most falls lie across. An edge moves to a fall near it, as after a change of the clocks.
create or replace function pgmiss_private.own_days(moments float8[], numbers float8[], days float8[])
returns float8[] language plpgsql immutable parallel safe as $$
begin
    return (
        with step as materialized (
            select since, until, pgmiss_private.has_restarted(x, before) as fell, width_bucket(since, days) < width_bucket(until, days) as overnight
            from (select unnest(moments) as since, unnest(moments[2:]) as until, unnest(numbers) as before, unnest(numbers[2:]) as x) paired
            where until - since < 86400
        ), usual as materialized (
            select (hour % 24 + 24) % 24 * 3600 as clock, count(*) as falls
            from step, generate_series(floor(since / 3600)::bigint + 1, ceil(until / 3600)::bigint) hour where fell
            group by 1 having count(*) filter (where not overnight) >= 2
            order by 2 desc, count(*) filter (where hour * 3600 <= until) desc, 1 limit 1
        ), shown as (
            select clock from usual, step, lateral (select floor((since - clock) / 86400) < floor((until - clock) / 86400)) edge (crosses)
            group by clock, falls having falls >= 0.6 * count(*) filter (where crosses)
                and avg(fell::integer) filter (where overnight and not crosses) <= 0.1
        ), edges as (
            select clock + 86400 * day::float8 as due, null::float8 as seen
            from shown, generate_series(floor(days[1] / 86400)::bigint - 1, ceil(days[cardinality(days)] / 86400)::bigint) day
            union all
            select due, least(greatest(due, since + 0.001), until)
            from shown, step, lateral (select clock + 86400 * round(((since + until) / 2 - clock) / 86400)) nearest (due) where fell)
        select array_agg(edge order by edge) from (
            select distinct on (due) coalesce(seen, due) as edge from edges where seen is null or abs(seen - due) <= 4500
            order by due, abs(seen - due)) chosen);
end $$;

-- The places of a counter's glitches: a low reading, perhaps repeated, after which it resumes within the same one of `days`.
create or replace function pgmiss_private.glitches(moments float8[], numbers float8[], days float8[])
returns setof integer language plpgsql immutable parallel safe rows 1 as $$
declare
    after integer;
begin
    for n in 2 .. cardinality(numbers) - 1 loop
        continue when not pgmiss_private.has_restarted(numbers[n], numbers[n - 1]);
        after := n + 1;
        while numbers[after] = numbers[n] loop
            after := after + 1;
        end loop;
        -- A counter that has restarted is seldom read at exactly 0 and then at more than it had.
        if width_bucket(moments[n - 1], days) = width_bucket(moments[after], days)
            and pgmiss_private.is_glitch(numbers[n], numbers[n - 1], numbers[after], case when numbers[n] = 0 then 1e6 else 2 end) then
            return query select generate_series(n, after - 1);
        end if;
    end loop;
end $$;

-- What one device has counted by each of its readings, since the start of that reading's `cycle`.
create or replace function pgmiss_private.count_up(
    moments float8[], numbers float8[], sends text, daily_rise float8, m pgmiss_private.merging, days float8[], cycles float8[]
) returns table (place bigint, moment float8, cycle integer, counted float8) language plpgsql immutable parallel safe as $$
#variable_conflict use_column
declare
    by_midnight boolean := sends = 'totals' and m.step is not null;
    backdated float8[] := case when by_midnight then pgmiss_private.backdate_totals(moments, numbers, days) end;
    own float8[] := case when by_midnight then pgmiss_private.own_days(backdated, numbers, days) end;
begin
    by_midnight := by_midnight and own is null;
    moments := case when by_midnight then backdated else moments end;
    days := coalesce(own, days);
    return query
    select distinct on (moment) place, moment, cycle, sum(rise) over (partition by cycle order by place)
    from (
        select moment, place, width_bucket(moment, cycles) as cycle, case
            when sends = 'unclear' then 'NaN'
            when sends = 'increments' then x
            when sends = 'balance' then x - case when day = day_before then before else 0 end
            when pgmiss_private.has_restarted(x, before) then x
            when day = day_before then x - before
            when sends = 'totals' then x - case when by_midnight
                and pgmiss_private.goes_on(moment, x, moment_before, before, days[day]) then before else 0 end
            when day = day_before + 1 or (m.width > 86400 and before is not null) then x - before
            -- What a lifetime's count held before, or gained on days with no reading, is not this day's.
            when before is null and x <= 2 * daily_rise then x end as rise
        from (
            select *, lag(x) over along as before, lag(day) over along as day_before, lag(moment) over along as moment_before
            from unnest(moments, numbers) with ordinality given (moment, x, place), width_bucket(moment, days) day
            where sends not in ('totals', 'lifetime') or place not in (
                select pgmiss_private.glitches(moments, numbers, case when sends = 'totals' then days else '{}' end))
            window along as (order by place)
        ) paired
    ) counted order by moment, place desc;
end $$;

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
