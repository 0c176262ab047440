-- Rules that make one value of several devices' values.

-- The number after a rule's colon, or NULL if it has none. Raises if there is no such rule.
create or replace function pgmiss._rule_parameter(rule text)
returns float8 language plpgsql immutable parallel safe set search_path = pg_catalog, pg_temp as $$
begin
    if rule in ('mean', 'median', 'mode', 'trimmed_mean', 'priority') then
        return null;
    elsif rule ~ '^(quartile:[0-4]|percentile:(100|[0-9]{1,2}(\.[0-9]+)?)|trimmed_mean:0(\.[0-4][0-9]*)?)$' then
        return split_part(rule, ':', 2);
    end if;
    raise exception using errcode = 'PM001', message = format('There is no rule %L.', rule),
        hint = 'Use mean, median, mode, quartile:1 (0 to 4), percentile:90, trimmed_mean, or '
            'trimmed_mean:0.2 (under 0.5 at each end). A variable can also have learned, sum, or priority:watch,phone.';
end $$;

create or replace function pgmiss.representative("values" float8[], rule text default 'mean')
returns float8 language plpgsql immutable strict parallel safe set search_path = pg_catalog, pg_temp as $$
declare
    parameter float8 := pgmiss._rule_parameter(rule);
    name text := split_part(rule, ':', 1);
    given float8[] := array(select x from unnest("values") x where x <> 'NaN');
    trimmed integer := coalesce(floor(cardinality(given) * parameter::numeric), (cardinality(given) > 2)::integer);
begin
    if name = 'priority' then
        return given[1];
    elsif name = 'mean' then
        return (select avg(x) from unnest(given) x);
    elsif name = 'trimmed_mean' then
        return (select avg(x) from (
            select x from unnest(given) x order by x offset trimmed limit cardinality(given) - 2 * trimmed) kept);
    elsif name = 'mode' then
        -- Ties give their median. Taking the smallest would bias every cell in which no value repeats.
        given := array(select x from unnest(given) x group by x order by count(*) desc fetch first row with ties);
    end if;
    return (select percentile_cont(case name
        when 'quartile' then parameter / 4 when 'percentile' then parameter / 100 else 0.5 end)
        within group (order by x) from unnest(given) x);
end $$;
comment on function pgmiss.representative is
    'One value for several: mean, median, mode, quartile:N, percentile:N, trimmed_mean or priority.';

-- The devices that a rule such as priority:watch,phone lists.
create or replace function pgmiss_private.preferred(rule text)
returns text[] language sql immutable parallel safe as $$
    select regexp_split_to_array(btrim(substr(rule, 10)), '\s*,\s*')
$$;

-- Apply a variable's rule to the values that `devices` gave for one stretch of time.
create or replace function pgmiss_private.combine_devices(numbers float8[], devices text[], rule text)
returns float8 language plpgsql immutable parallel safe as $$
begin
    if rule = 'category' then
        return (select mode() within group (order by x) from unnest(numbers) x);
    elsif rule like 'priority:%' then
        -- Devices that the list leaves out share the last place.
        return (select avg(x) from (
            select x, array_position(pgmiss_private.preferred(rule), device) as place
            from unnest(numbers, devices) given (x, device)) ranked group by place order by place limit 1);
    end if;
    return pgmiss.representative(numbers, rule);
end $$;

-- The rule `learned`, for one subject and variable: each value corrected for its device's bias, and
-- weighted by the inverse of the device's noise variance. `slots` number the stretches of time.
--
-- Bias is a factor with `by_ratio`, and otherwise an offset. No device is the reference, so the biases average out.
create or replace function pgmiss_private.calibrate_devices(
    slots bigint[], devices text[], numbers float8[], by_ratio boolean, out corrected float8[], out weights float8[]
) language plpgsql immutable parallel safe as $$
declare
    names text[] := array(select distinct unnest(devices) order by 1);
    offsets float8[] := array_fill(0, array[cardinality(names)]);
    factors float8[] := array_fill(1, array[cardinality(names)]);
    noises float8[];
    sources integer[] := array(select array_position(names, device) from unnest(devices) device);
begin
    -- Alternating least squares. One round is exact for devices that always overlap together.
    for round in 1 .. 12 loop
        with overlap as (
            select source, x, (x - offsets[source]) / factors[source] as own,
                avg((x - offsets[source]) / factors[source]) over slot as common, count(*) over slot as present
            from unnest(slots, sources, numbers) given (number, source, x) where x <> 'NaN'
            window slot as (partition by number)
        ), fitted as (
            select source, avg(x - common) as bias, avg(present)::float8 as present,
                case when sum(x) > 0 and sum(common) > 0 then sum(x) / sum(common) else 1 end as ratio,
                avg((own - common) ^ 2) as residual
            from overlap where present > 1 group by source having count(*) >= 3
        ), centred as (
            select source, bias - avg(bias) over () as bias, ratio / avg(ratio) over () as ratio,
                -- Part of a device's distance from the common value is the others' noise. With
                -- only two devices, the noise of each cannot be identified.
                greatest(case when present > 2.5
                    then (residual - avg(residual) over () / (present - 1)) / (1 - 2 / present) end,
                    avg(residual) over () / 10, 1e-200) as noise
            from fitted
        )
        select array_agg(case when by_ratio then 0 else coalesce(bias, 0) end order by source),
            array_agg(case when by_ratio then coalesce(ratio, 1) else 1 end order by source),
            array_agg(coalesce(noise, (select max(noise) from centred), 1) order by source)
        into offsets, factors, noises
        from generate_subscripts(names, 1) source left join centred using (source);
    end loop;
    select array_agg((x - offsets[source]) / factors[source] order by place),
        array_agg((select min(noise) from unnest(noises) noise) / noises[source] order by place)
    into corrected, weights from unnest(sources, numbers) with ordinality given (source, x, place);
end $$;
