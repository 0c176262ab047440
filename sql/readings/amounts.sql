-- One subject's amounts of one variable, cut so that devices can be compared stretch by stretch.

-- The devices that write a day's amount as one record with no length, at the day's first or last moment.
create or replace function pgmiss_private.daily_devices(r pgmiss_private.readings, m pgmiss_private.merging)
returns table (variable integer, device text) language plpgsql stable parallel safe as $$
#variable_conflict use_column
declare
    chosen integer[];
    days float8[];
begin
    -- With a daily step, a record with no end covers its day already.
    if r.has_amount_with_no_span is not true or m.step is null or (m.width = 86400 and r.ends is null and m.day_shifts is null) then
        return;
    end if;
    -- This spares most readings a sort: such records gather at one time of day.
    chosen := array(
        select variable from pgmiss_private.each_reading(r), lateral (select start * (2 * pi() / 86400)) clock (angle)
        where variable = any (m.amounts) and (finish > start) is not true and m.rules[variable] <> 'sum'
        group by variable, device collate "C" having sum(sin(angle)) ^ 2 + sum(cos(angle)) ^ 2 > 0.25 * count(*) ^ 2);
    if chosen = '{}' then
        return;
    end if;
    days := pgmiss_private.day_edges(r, m);
    return query
    select variable, device from (
        select variable, device, count(*) as records, count(*) filter (where instant) as instants,
            bool_and(finish is not null or start >= days[day + 1] - 1) as plain,
            -- The last second of another hour, day after day, ends a day in another zone.
            count(distinct day) filter (where instant and (start = days[day] or start >= days[day + 1] - 60
                or (floor(start)::bigint % 1800 = 1799 and (start - before)::bigint % 86400 = 0))) as at_edge
        from (
            select *, (finish > start) is not true as instant, width_bucket(start, days) as day,
                lag(start) over (partition by variable, device collate "C", (finish > start) is true order by start) as before
            from pgmiss_private.latest_readings(r, chosen)) placed
        group by 1, 2
    ) habits
    -- The last day may not be over. A few records that are left of an hourly feed may all be at midnight by chance.
    where (plain and at_edge = records) or (at_edge >= 0.8 * (instants - 1) and at_edge >= case
        when m.width >= 86400 then 2 else ceil(ln(1000) / ln(86400 / least(greatest(m.width, 3600), 43200))) end);
end $$;

-- Give those devices' records the span of their day. One from within a day is the amount so far.
create or replace function pgmiss_private.span_days(r pgmiss_private.readings, m pgmiss_private.merging)
returns pgmiss_private.readings language plpgsql stable parallel safe as $$
declare
    daily record;
    days float8[];
begin
    select array_agg(variable) as variables, array_agg(device) as devices into daily from pgmiss_private.daily_devices(r, m);
    if daily.variables is null then
        return r;
    end if;
    days := pgmiss_private.day_edges(r, m);
    select array_agg(start), array_agg(finish), min(start), max(start), max(finish) into r.starts, r.ends, r.earliest, r.last_start, r.last_end
    from (
        select coalesce(days[day], start) as start, case when day is null then finish
            when closes or start = days[day] or start >= days[day + 1] - 60 then days[day + 1] else start end as finish
        from (
            select start, finish, closes, case when (finish > start) is not true and (variable, device) in (select * from unnest(daily.variables, daily.devices))
                then width_bucket(start - case when closes then 43200 else 0 end, days) end as day
            from pgmiss_private.each_reading(r), lateral (select floor(start)::bigint % 1800 = 1799) clock (closes) offset 0) placed
    ) spanned;
    return r;
end $$;

-- Give each record's amount the shape of other devices' finer records within it. `pieces` are the records, cut where any
-- starts or ends, each with its record's start and end in `firsts` and `lasts`.
--
-- A day's total says nothing of when its steps were taken. Spread evenly, it would be added to another device's walks
-- for most of the day. So the time that finer records cover gets as much of it as they say, and the rest goes to
-- the time between them, which is taken to be at most four times as busy as the whole.
create or replace function pgmiss_private.follow_finer(
    pieces pgmiss_private.spans, firsts float8[], lasts float8[], edges float8[], rule text
) returns float8[] language plpgsql immutable parallel safe as $$
begin
    return array(
        with piece as materialized (
            select *, finish - start as length from unnest(pieces.starts, pieces.ends, pieces.devices, pieces.numbers, firsts, lasts)
            with ordinality given (start, finish, device, x, first, last, place)
        ), shared as (
            select *, array_agg(x) over stretch as others, array_agg(first) over stretch as other_firsts, array_agg(last) over stretch as other_lasts
            from piece window stretch as (partition by start)
        ), guided as (
            select place, device, first, last, x, length, cardinality(others) as devices, case when cardinality(others) > 1 then (
                select avg(others[n]) from generate_subscripts(others, 1) n
                where others[n] >= 0 and others[n] <> 'NaN' and other_lasts[n] - other_firsts[n] < last - first and (
                    (other_firsts[n] >= first and other_lasts[n] <= last) or other_lasts[n] - other_firsts[n] <= (last - first) / 2)) end as guide
            from shared offset 0
        ), summed as (
            select *, sum(x) over record as total, sum(guide) over record as finer, sum(length) over record as whole,
                coalesce(sum(length) filter (where guide is null) over record, 0) as free,
                min(devices) over record = max(devices) over record as same_devices
            from guided window record as (partition by device collate "C", first, last)
        )
        select case when finer is null or total <= 0 or total = 'NaN' then x
            -- Here its shape cannot change the period's mean, and would only add rounding error.
            when same_devices and rule = 'mean' and last <= edges[width_bucket(first, edges) + 1] then x
            when guide is null then rest * length / free
            when finer > 0 then (total - rest) * guide / finer
            else (total - rest) * length / (whole - free) end
        from summed, least(greatest(total - finer, 0), total * 4 * free / whole) rest order by place);
end $$;

-- Cut spans so that any two either cover the same stretch of time or do not overlap.
--
-- Within one device, a span that holds others is their total, and counts once: the inner spans keep their
-- amounts, and the remainder goes to the time between them. If they add up to more, the total is ignored.
-- Where a device's spans only partly overlap, the overlap gets their mean rate.
-- A span's amount is spread evenly over it, unless devices are to be merged by a `rule`: then it follows finer ones.
create or replace function pgmiss_private.align_spans(given pgmiss_private.spans, g pgmiss_private.grid, rule text)
returns pgmiss_private.spans language plpgsql immutable parallel safe as $$
declare
    cuts pgmiss_private.grid;
    aligned pgmiss_private.spans;
    result record;
begin
    select array(select distinct unnest(given.starts || given.ends) order by 1), null into cuts;
    with nested as (
        select *, coalesce(finish <= max(finish) over earlier, false) as held,
            coalesce(finish >= min(finish) over later, false) as holds
        from unnest(given.starts, given.ends, given.devices, given.numbers) with ordinality
            span (start, finish, device, x, place)
        window earlier as (partition by device order by start, finish desc, x desc, place
                rows between unbounded preceding and 1 preceding),
            later as (partition by device order by start desc, finish, x, place desc
                rows between unbounded preceding and 1 preceding)
    ), families as (
        select *, count(*) filter (where not held) over along as family,
            held and start < max(finish) filter (where held) over (along rows between unbounded preceding and 1 preceding)
                as crosses
        from nested where not (held and holds)
        window along as (partition by device order by start, finish desc, x desc, place)
    ), measured as (
        select *, max(x) filter (where not held) over kin as total,
            coalesce(sum(x) filter (where held) over kin, 0) as parts,
            sum(case when held then start - finish else finish - start end) over kin as free,
            -- Inner spans that overlap each other cannot be added up, so only the total is used.
            bool_or(crosses) over kin is true or bool_and(not held) over kin as alone
        from families window kin as (partition by device, family)
    ), rated as (
        select device, held, start, finish, case
                when alone then x / (finish - start)
                when total + parts = 'NaN' then 'NaN'
                when not held then greatest(total - parts, 0) / nullif(free, 0)
                when free > 0 or total <= parts then x / (finish - start)
                when parts > 0 then x * total / parts / (finish - start)
                else (x + (total - parts) / count(*) filter (where held) over (partition by device, family))
                    / (finish - start)
            end as rate,
            width_bucket(start, cuts.edges) as first, width_bucket(finish, cuts.edges) - 1 as last
        from measured where not (held and alone)
    )
    select (array_agg(cuts.edges[cut]), array_agg(cuts.edges[cut + 1]), array_agg(device),
            array_agg(rate * (cuts.edges[cut + 1] - cuts.edges[cut])))::pgmiss_private.spans as pieces,
        array_agg(start) as firsts, array_agg(finish) as lasts, count(*) > count(distinct cut) as overlap
    into result
    from (
        select cut, device, coalesce(avg(rate) filter (where held), avg(rate)) as rate, max(start) as start, min(finish) as finish
        from (select device, held, rate, start, finish, generate_series(first, last) as cut from rated) pieces
        group by 1, 2
    ) stretches;
    aligned := result.pieces;
    if rule is not null and result.overlap then
        -- A day follows its hours, which follow their minutes: one round for each level.
        for round in 2 .. least((select count(distinct device) from unnest(given.devices) device), 4) loop
            aligned.numbers := pgmiss_private.follow_finer(aligned, result.firsts, result.lasts, g.edges, rule);
        end loop;
    end if;
    return aligned;
end $$;

-- Each device's amount in each stretch of each period. `given` is sorted by start, then end.
--
-- Amounts with no end are added up by device, and taken to cover their whole period: two devices'
-- are then never added to each other. How much they really cover is unknown, so `length` is NULL.
create or replace function pgmiss_private.cut_amounts(given pgmiss_private.spans, g pgmiss_private.grid, rule text)
returns table (period integer, stretch float8, length float8, device text, x float8)
language plpgsql immutable parallel safe as $$
#variable_conflict use_column
declare
    open_ended boolean := array_position(given.ends, null) is not null;
begin
    if open_ended then
        select array_agg(start), array_agg(finish), array_agg(device), array_agg(x) into given from (
            with span as (select * from unnest(given.starts, given.ends, given.devices, given.numbers)
                span (start, finish, device, x))
            select * from span where finish is not null
            union all
            select g.edges[period], g.edges[period + 1], device, sum(x)
            from (select width_bucket(start, g.edges) as period, device, x from span where finish is null) events
            group by period, device
            order by 1, 2, 3
        ) closed;
    end if;
    -- Most feeds are aligned already, which comparing each span with the next shows cheaply.
    if exists (
        select from (
            select unnest(given.starts) as start, unnest(given.ends) as finish, unnest(given.devices) as device,
                unnest(given.starts[2:]) as next_start, unnest(given.ends[2:]) as next_finish,
                unnest(given.devices[2:]) as next_device) neighbours
        where next_start < finish
            and (next_start <> start or next_finish <> finish or next_device = device)
    ) then
        given := pgmiss_private.align_spans(given, g, rule);
    end if;
    return query
    select period, greatest(start, g.edges[period]), case when not open_ended then inside end, device,
        x * (inside / (finish - start))
    from (
        select *, least(finish, g.edges[period + 1]) - greatest(start, g.edges[period]) as inside from (
            select *, generate_series(first, case when finish <= g.edges[first + 1] then first
                else pgmiss_private.last_period(finish, g.edges) end) as period
            from (select *, width_bucket(start, g.edges) as first from (
                select unnest(given.starts) as start, unnest(given.ends) as finish,
                    unnest(given.devices) as device, unnest(given.numbers) as x) span offset 0) placed
        ) pieces
    ) clipped;
end $$;

-- The same for the rule `sum`, under which every reading counts, whatever it overlaps. Each piece is
-- a stretch of its own, so none is merged with another. `length` is the time that no earlier one covers.
create or replace function pgmiss_private.cut_summed_amounts(given pgmiss_private.spans, g pgmiss_private.grid)
returns table (period integer, stretch float8, length float8, device text, x float8)
language sql immutable parallel safe as $$
    select period, row_number() over ()::float8,
        case when finish is not null then greatest(high - greatest(low, max(high) over earlier), 0) end,
        device, case when finish > start then x * ((high - low) / (finish - start)) else x end
    from unnest(given.starts, given.ends, given.devices, given.numbers) span (start, finish, device, x),
        width_bucket(start, g.edges) first,
        generate_series(first, greatest(first, pgmiss_private.last_period(finish, g.edges))) period,
        lateral (select greatest(start, g.edges[period]),
            least(coalesce(finish, start), g.edges[period + 1])) clipped (low, high)
    window earlier as (partition by period order by low rows between unbounded preceding and 1 preceding)
$$;
