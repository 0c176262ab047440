-- One subject's amounts of one variable, cut so that devices can be compared stretch by stretch.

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
