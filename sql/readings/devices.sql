-- Devices that give one variable on different scales, whose values must not be merged.
--
-- Devices differ for many reasons, so a ratio alone says little: a resting pulse is half an exercising one. A change
-- of unit shows in a ratio that is large and steady, or in one that is steady and equal to a known factor.

-- Whether two devices measure at the same times: at least half of one's hours are the other's too.
-- With `any_day`, hours of the day are compared. Times that are no clock's cannot tell, and count as the same.
create or replace function pgmiss_private.measure_together(
    r pgmiss_private.readings, m pgmiss_private.merging, chosen integer, one text, other text, any_day boolean
) returns boolean language plpgsql immutable parallel safe as $$
begin
    return m.step is null or (
        select 2 * count(*) filter (where has_one and has_other) >= least(count(*) filter (where has_one), count(*) filter (where has_other))
        from (
            select bool_or(device = one) as has_one, bool_or(device = other) as has_other
            from (select device, generate_series(floor(start / 3600)::bigint,
                    floor(least(greatest(start, finish - 1), start + 86400) / 3600)::bigint) as hour
                from pgmiss_private.each_reading(r) where variable = chosen and device in (one, other) and x is not null) touched
            group by case when any_day then (hour % 24 + 24) % 24 else hour end
        ) hours);
end $$;

-- Whether two devices are on different scales. Over `n` periods, `low` and `high` are the geometric means of
-- their values, and `scatter` is the standard deviation of the logarithm of their ratio. `apart` says that
-- their ranges are far from each other, and `same_times` that they measure at the same times.
create or replace function pgmiss_private.scales_differ(
    is_level boolean, n bigint, low float8, high float8, scatter float8, apart boolean, same_times boolean
) returns boolean language sql immutable parallel safe as $$
    select case
        -- Near zero, a large ratio is a small difference.
        when is_level and n < 3 then apart and (miss < 0.015 or (ratio >= 8 and high >= 10))
        -- A pulse may treble between night and exercise, but not by a ratio as exact as that of two scales for weight.
        when is_level then (miss < 0.03 and scatter < 0.02) or (ratio >= 5 and high >= 10 and scatter < ln(ratio) / 4)
            or (same_times and ((miss < 0.05 and scatter < 0.1) or (ratio >= 3 and high >= 1 and n >= 5 and scatter < 0.05)))
        -- A phone that was left on the desk has any fraction of a watch's steps, but not the same one each day.
        when n < 3 then abs(ln(ratio / 1000)) < 0.1
        else (miss < 0.05 and scatter < 0.1) or (ratio >= 8 and scatter < ln(ratio) / 15) end
    from (select high / low) compared (ratio), lateral (
        -- Pounds, inches, feet and kilojoules; then Fahrenheit, for a body's temperature; then miles.
        select min(abs(ln(ratio / factor))) from unnest(array[2.2046, 2.54, 3.2808, 4.184,
            case when is_level and low between 20 and 45 then 1.8 + 32 / low end, case when not is_level and n >= 7 then 1.6093 end]) factor
        where high >= 1
    ) nearest (miss)
$$;

-- The cells that scales put in doubt, from each device's values. Of two devices on different scales, the one that
-- the rule prefers is kept, or else the one with more periods. A cell with a value from the other is a conflict,
-- unless priority passes over that value.
create or replace function pgmiss_private.off_scale(
    variables integer[], periods integer[], stretches float8[], devices text[], numbers float8[], m pgmiss_private.merging,
    r pgmiss_private.readings
) returns table (variable integer, period integer) language plpgsql immutable parallel safe as $$
#variable_conflict use_column
begin
    return query
    with own as materialized (
        select * from unnest(variables, periods, stretches, devices, numbers) given (variable, period, stretch, device, x) where x <> 'NaN'
    ), profiles as materialized (
        select variable, device, variable <> all (m.amounts || m.totals) as is_level, count(distinct period) as n, min(x) as lowest, max(x) as highest,
            avg(ln(x)) filter (where x > 1e-100) as size, stddev(ln(x)) filter (where x > 1e-100) as scatter,
            case when m.rules[variable] like 'priority:%' then coalesce(array_position(pgmiss_private.preferred(m.rules[variable]), device), 1000) else 0 end as place
        from own group by 1, 2
    ), together as materialized (
        select variable, period, one.device, other.device as other, ln(sum(one.x)) as a, ln(sum(other.x)) as b
        from (select variable, period, array_agg(device) as devices, array_agg(x) as numbers from own
            group by variable, period, stretch having count(*) > 1) shared,
            unnest(devices, numbers) one (device, x), unnest(devices, numbers) other (device, x)
        where one.device <> other.device group by 1, 2, 3, 4 having least(sum(one.x), sum(other.x)) > 1e-100
    ), odd as materialized (
        select one.variable, one.device, other.device as other, one.place > other.place as outranked
        from profiles one join profiles other on other.variable = one.variable and other.device <> one.device
        left join (select variable, device, other, count(*) as n, avg(a) as a, avg(b) as b, stddev(a - b) as scatter from together group by 1, 2, 3) paired
            on (paired.variable, paired.device, paired.other) = (one.variable, one.device, other.device),
        lateral (select coalesce(a, one.size), coalesce(b, other.size),
            least(one.lowest, other.lowest) > 0 and greatest(one.lowest, other.lowest) > 1.3 * least(one.highest, other.highest)) sizes (own, others, apart),
        lateral (select coalesce(paired.n, least(one.n, other.n)), exp(least(own, others)), exp(greatest(own, others)),
            coalesce(paired.scatter, sqrt(one.scatter ^ 2 + other.scatter ^ 2))) compared (n, low, high, scatter)
        -- Levels that never share a period are compared as wholes. A brief change may be an illness, so two periods
        -- must be steady and 8-fold, and one must show about the 18 of glucose's two units.
        where (one.place, -one.n) >= (other.place, -other.n) and (paired.n is not null or (one.is_level and apart and case least(one.n, other.n)
                when 1 then abs(abs(own - others) - ln(18)) < 0.4 and (greatest(one.scatter, other.scatter) < 0.4
                    or (one.n = other.n and cardinality(array_positions(r.variables, one.variable)) >= 6))
                when 2 then abs(own - others) >= ln(8) and greatest(one.scatter, other.scatter) < 0.4 else true end))
            -- Times are compared last, since that reads every reading.
            and case when not pgmiss_private.scales_differ(one.is_level, compared.n, low, high, compared.scatter, apart, true) then false
                when pgmiss_private.scales_differ(one.is_level, compared.n, low, high, compared.scatter, apart, false) then true
                else pgmiss_private.measure_together(r, m, one.variable, one.device, other.device, paired.n is null) end
    )
    (select variable, period from own where (variable, device) in (select variable, device from odd)
    except
    select variable, period from own where (variable, device) in (select variable, other from odd where outranked))
    union
    -- One of them changed its unit for a while.
    select t.variable, period from together t join profiles steady using (variable, device)
    where is_level and m.rules[t.variable] not like 'priority:%' and lowest > 0 and n >= 3 and scatter < 0.5 and abs(a - b) > ln(12) and greatest(a, b) > ln(10);
end $$;
