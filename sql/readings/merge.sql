-- From one subject's readings to one value a variable and period.
--
-- These read no table: a dataset's views hand them the rows that the reader may see. Those that views
-- call run as the owner only so that they can name the others. A reading that cannot be used
-- is NaN, and makes its cell NaN.

-- Make NaN of one device's readings that disagree for the same time, where no version says which came last.
create or replace function pgmiss_private.mark_conflicts(r pgmiss_private.readings)
returns pgmiss_private.readings language plpgsql immutable parallel safe security definer
set search_path = pg_catalog, pg_temp set jit = off set plan_cache_mode = force_generic_plan as $$
begin
    select array_agg(variable), array_agg(start), array_agg(finish), array_agg(device), array_agg(x),
        array_agg(version), case when r.zones is not null then array_agg(zone) end, case when r.sides is not null then array_agg(side) end
    into r.variables, r.starts, r.ends, r.devices, r.numbers, r.versions, r.zones, r.sides
    from (
        select variable, start, finish, device, version, min(zone) as zone, min(side) as side,
            case when min(x) < max(x) or min(side) < max(side) then 'NaN' else min(x) end as x
        from pgmiss_private.each_reading(r)
        group by 1, 2, 3, 4, 5
    ) agreed;
    return r;
end $$;

-- Each device's own value: for an amount in each stretch, and else in each period. `hours` has a
-- bit for each 24th of the period with a reading in it. With `reshape`, a long record follows finer ones.
create or replace function pgmiss_private.device_values(
    r pgmiss_private.readings, m pgmiss_private.merging, g pgmiss_private.grid, reshape boolean
) returns table (variable integer, period integer, stretch float8, device text, x float8, length float8, hours integer)
language plpgsql immutable parallel safe as $$
#variable_conflict use_column
declare
    lasts integer[] := m.totals || m.categories;
    summed integer[] := array_positions(m.rules, 'sum');
    -- The length given to an amount that ends as it starts. It must be larger than rounding error.
    instant float8 := greatest(m.width * 1e-7, 1e-15 * greatest(abs(r.earliest), abs(r.last_start)));
begin
    return query
    with latest as materialized (
        select variable, start, finish, device collate "C", x from pgmiss_private.latest_readings(r) where x is not null
    ), levels as (
        select variable, period, device, sum(x * weight) / sum(weight) as x, null::float8 as length,
            bit_or(hours) as hours
        from (
            select variable, period, device, x, 1::float8 as weight,
                1 << floor(24 * (start - g.edges[period]) / (g.edges[period + 1] - g.edges[period]))::integer as hours
            from (select *, width_bucket(start, g.edges) as period from latest
                where variable <> all (m.amounts) and variable <> all (m.totals) and variable <> all (m.categories)
                    and (finish > start) is not true offset 0) instants
            union all
            -- A mean over an hour counts for more than one over a minute.
            select variable, period, device, x, (high - low) * width,
                (1 << ceil(24 * high)::integer) - (1 << floor(24 * low)::integer)
            from (select *, generate_series(width_bucket(start, g.edges),
                    pgmiss_private.last_period(finish, g.edges)) as period from latest
                where finish > start and variable <> all (m.amounts) and variable <> all (lasts)) spans,
            lateral (select g.edges[period + 1] - g.edges[period]) whole (width),
            lateral (select greatest((start - g.edges[period]) / width, 0),
                least((finish - g.edges[period]) / width, 1)) shares (low, high)
        ) pieces group by 1, 2, 3
        union all
        (select distinct on (variable, period, device) variable, period, device, x,
            case when variable = any (m.totals) then coalesce(finish, start) - g.edges[period] end, null
        from (select *, pgmiss_private.ends_in(start, finish, g.edges) as period from latest
            where cardinality(lasts) > 0 and (variable = any (m.totals) or variable = any (m.categories))) placed
        order by variable, period, device, coalesce(finish, start) desc, start)
    ), amounts as materialized (
        select variable, (array_agg(start), array_agg(finish), array_agg(device), array_agg(x))::pgmiss_private.spans as spans
        from (
            select * from latest where variable = any (m.amounts) and (finish is distinct from start or variable = any (summed))
            union all
            -- Instants of one device must not overlap, or they would count once.
            select variable, start, least(start + instant, lead(start) over (partition by variable, device order by start)), device, x
            from latest where variable = any (m.amounts) and finish = start and variable <> all (summed)
        ) spanned group by 1
    ), parts as not materialized (
        select variable, s.* from amounts, pgmiss_private.cut_amounts(spans, g, case when reshape then m.rules[variable] end) s where variable <> all (summed)
        union all
        select variable, s.* from amounts, pgmiss_private.cut_summed_amounts(spans, g) s where variable = any (summed)
    )
    select variable, period, 0::float8, device collate "default", x, length, hours
    from levels where x <> 0 or variable <> all (m.not_worn)
    union all
    select variable, period, stretch, device, x, length, null
    from parts where variable <> all (m.not_worn)
    union all
    select variable, period, stretch, device, x, length, null from (
        select *, bool_or(x <> 0) over (partition by period, variable, device collate "C") as worn
        from parts where variable = any (m.not_worn)
    ) judged where worn;
end $$;

-- Remove the rounding error that splitting and adding leave: 10000, and not 9999.999999999998.
create or replace function pgmiss_private.round_off(x float8)
returns float8 language sql immutable parallel safe as $$
    select case when abs(x - round(x * 1e6::float8) / 1e6::float8) < abs(x) * 1e-13::float8
        then round(x * 1e6::float8) / 1e6::float8 else x end
$$;

-- The readings as the merge takes them: with a value for Low and High, a span for a day's amount, in their variables' own days,
-- and with running totals converted.
create or replace function pgmiss_private.prepare_readings(r pgmiss_private.readings, m pgmiss_private.merging)
returns pgmiss_private.readings language plpgsql stable parallel safe as $$
begin
    if not '{-2,-1,1,2}' && coalesce(r.sides, '{}') then
        r.sides := null;
    elsif '{-2,2}' && r.sides then
        r := pgmiss_private.place_extremes(r);
    end if;
    if r.has_amount_with_no_span then
        r := pgmiss_private.span_days(r, m);
    end if;
    if m.day_shifts is not null and m.width >= 86400 then
        r := pgmiss_private.shift_days(r, m);
    end if;
    return pgmiss_private.convert_counters(r, m);
end $$;

-- Each device's values, calibrated under the rule learned, then combined by stretch and added up by period.
create or replace function pgmiss_private.merge_on_grid(r pgmiss_private.readings, m pgmiss_private.merging)
returns setof pgmiss_private.period language plpgsql stable parallel safe as $$
declare
    g pgmiss_private.grid;
    -- The variables whose rule is not a weighted mean.
    ranked integer[] := array(select place from generate_subscripts(m.rules, 1) place
        where m.rules[place] not in ('mean', 'learned'));
    reported pgmiss_private.readings;
    several boolean := (r.devices[1] = all (r.devices)) is not true;
begin
    r := pgmiss_private.prepare_readings(r, m);
    if (m.may_idle || m.always_idle) && r.variables then
        select array_agg(variable), array_agg(start), array_agg(finish), least(min(start), r.earliest), greatest(max(finish), r.last_end)
        into reported.variables, reported.starts, reported.ends, r.earliest, r.last_end from pgmiss_private.reported_days(r, m);
    end if;
    g := pgmiss_private.grid_of(r, m);
    return query
    with own as materialized (
        select * from pgmiss_private.device_values(r, m, g, true)
    ), weighted as (
        select variable, period, stretch, device, x, 1::float8 as weight, length, hours
        from own where variable <> all (m.learned)
        union all
        select variable, unnest(periods), unnest(stretches), unnest(devices), unnest(corrected), unnest(weights),
            unnest(lengths), unnest(hours)
        from (
            select variable, array_agg(period) as periods, array_agg(stretch) as stretches,
                array_agg(device) as devices, array_agg(length) as lengths, array_agg(hours) as hours,
                array_agg(slot) as slots, array_agg(x) as numbers
            from (select *, dense_rank() over (order by period, stretch) as slot from own
                where cardinality(m.learned) > 0 and variable = any (m.learned)) numbered
            group by 1
        ) series, pgmiss_private.calibrate_devices(slots, devices, numbers, variable = any (m.amounts || m.totals))
    ), agreed as materialized (
        select variable, period, max(length) as length, bit_or(hours) as hours, array_agg(x) as numbers,
            array_agg(device) as devices, case when count(*) > 1 then min(x) end as low, case when count(*) > 1 then max(x) end as high,
            case when min(x) = max(x) or max(x) = 'NaN' then max(x)
                when variable <> all (ranked) then sum(x * weight) / sum(weight)
                else pgmiss_private.combine_devices(array_agg(x), array_agg(device), m.rules[variable])
            end as x
        from weighted group by stretch, variable, period
    ), cells as materialized (
        select variable, period, pgmiss_private.round_off(sum(x)) as x, count(excess)::integer as devices,
            case when max(excess) - min(excess) < 1e-13::float8 * abs(sum(x)) then 0
                else pgmiss_private.round_off(max(excess) - min(excess)) end as spread,
            pgmiss_private.round_off(coalesce(
                bit_count(bit_or(hours)::bit(24)) / 24::float8,
                sum(length) / (g.edges[period + 1] - g.edges[period]))) as coverage,
            case when sum(low) > 1e-100 then sum(high) / sum(low) end as ratio
        from (
            select variable, period, x, length, hours, low, high, null as excess from agreed
            union all
            -- Each device's excess is summed over the period, so that a daily total agrees with the same day's hourly amounts.
            select variable, period, null, null, null, null, null, sum(own - x)
            from (select variable, period, x, unnest(devices) as device, unnest(numbers) as own from agreed) apart
            group by variable, period, device
        ) parts group by 1, 2
    ), doubtful as materialized (
        -- Only variables whose devices are far apart, or never meet, are worth comparing.
        select variable from cells where several and x <> 'NaN' and variable <> all (m.categories) group by variable, devices
        having avg((ratio > 1.5)::integer) >= 0.8 or (variable <> all (m.amounts || m.totals) and (max(ratio) > 12
            or (devices = 1 and max(x) > 2 * min(x) and variable not in (select variable from cells where devices > 1))))
    ), conflicts as (
        select found.* from (
            select array_agg(variable) as variables, array_agg(period) as periods, array_agg(stretch) as stretches,
                array_agg(device) as devices, array_agg(x) as numbers
            from own where exists (table doubtful) and variable = any (array(table doubtful)) having count(*) > 0
        ) compared, pgmiss_private.off_scale(variables, periods, stretches, devices, numbers, m, r) found
    )
    select g.labels[period], array_agg(variable) filter (where variable is not null), array_agg(x) filter (where variable is not null),
        array_agg(devices) filter (where variable is not null), array_agg(spread) filter (where variable is not null),
        array_agg(coverage) filter (where variable is not null), array_agg(side) filter (where variable is not null and r.sides is not null)
    from (
        select variable, period, case when coverage < m.min_coverages[variable] then null
            when (variable, period) in (table conflicts) then 'NaN' else x end as x, devices, spread, coverage, side
        from cells left join pgmiss_private.censored_cells(r, g) using (variable, period)
        union all
        select variable, period, x, 0, null, 0, null from pgmiss_private.blank_cells(r, m, g, reported.variables, reported.starts, reported.ends)
        where reported.variables is not null or m.blanks is not null
        union all
        select null, generate_subscripts(g.labels, 1), null, null, null, null, null
    ) gridded group by period order by period;
end $$;

create or replace function pgmiss_private.merge(r pgmiss_private.readings, m pgmiss_private.merging)
returns setof pgmiss_private.period language plpgsql stable parallel safe security definer rows 100
set search_path = pg_catalog, pg_temp set jit = off set plan_cache_mode = force_generic_plan
set work_mem = '64MB' as $$
begin
    -- The usual case skips the split, which would copy the arrays.
    if pgmiss_private.fits_one_grid(r, m) then
        return query select * from pgmiss_private.merge_on_grid(r, m);
    elsif r.earliest is not null then
        return query select p.* from pgmiss_private.split_at_gaps(r, m) era, pgmiss_private.merge_on_grid(era, m) p;
    end if;
end $$;

-- For each period and pair of devices, the first's value minus the second's, over the time that
-- both cover.
create or replace function pgmiss_private.differences(r pgmiss_private.readings, m pgmiss_private.merging)
returns table (variable integer, device text, other_device text, difference float8)
language plpgsql stable parallel safe security definer rows 100
set search_path = pg_catalog, pg_temp set jit = off set plan_cache_mode = force_generic_plan
set work_mem = '64MB' as $$
#variable_conflict use_column
begin
    return query
    select variable, one.device, other.device, sum(one.x - other.x)
    from (
        select era.earliest, variable, period, array_agg(device) as devices, array_agg(x) as numbers
        from pgmiss_private.split_at_gaps(r, m) part, pgmiss_private.prepare_readings(part, m) era,
            pgmiss_private.device_values(era, m, pgmiss_private.grid_of(era, m), false)
        where x <> 'NaN' and variable <> all (m.categories)
        group by era.earliest, variable, period, stretch having count(*) > 1
    ) together, unnest(devices, numbers) one (device, x), unnest(devices, numbers) other (device, x)
    where one.device < other.device collate "C"
    group by earliest, variable, period, one.device, other.device;
end $$;
