-- Cutting one subject's time into periods.

-- Periods that follow the wall clock, so that a day may have 23 or 25 hours. Each day is cut in
-- the zone of its first reading, where readings have one. Each edge is `early` before its time on the `wall`.
create or replace function pgmiss_private.local_period_edges(r pgmiss_private.readings, m pgmiss_private.merging, early interval default '0')
returns table (edge float8, wall float8) language plpgsql stable parallel safe as $$
declare
    days date[];
    zones text[];
    -- A Monday, and the first of a quarter.
    origin constant timestamp := '2001-01-01';
    months integer := extract(year from m.step) * 12 + extract(month from m.step);
    earliest timestamp := to_timestamp(r.earliest - 86400) at time zone 'UTC';
    latest timestamp := to_timestamp(greatest(r.last_start, r.last_end) + 86400) at time zone 'UTC';
begin
    select array_agg(day order by day), array_agg(zone order by day) into days, zones
    from (
        select *, lag(zone) over (order by day) as before from (
            select distinct on (1) timezone(zone, to_timestamp(start))::date as day, zone
            from unnest(r.starts, r.zones) given (start, own), coalesce(own, m.zone) zone
            where r.zones is not null order by 1, start, zone) daily
    ) changes where zone is distinct from before;
    return query
    -- Where a clock change repeats midnight, PostgreSQL gives the second, and the day starts at the first.
    select max(date_part('epoch', case when timezone(zone, moment - interval '1 hour') = tick - early
        then moment - interval '1 hour' else moment end)) over (order by tick), date_part('epoch', tick)
    from generate_series(case when months = 0 then date_bin(m.step, earliest, origin)
            else origin + m.step * floor(((extract(year from earliest) - 2001) * 12
                + extract(month from earliest) - 1) / months) end,
            latest + m.step, m.step) tick,
        coalesce(zones[greatest(width_bucket(tick::date, days), 1)], m.zone) zone, timezone(zone, tick - early) moment;
end $$;

create or replace function pgmiss_private.fits_one_grid(r pgmiss_private.readings, m pgmiss_private.merging)
returns boolean language sql immutable parallel safe as $$
    select greatest(r.last_start, r.last_end) - r.earliest <= 2e6 * m.width and abs(r.earliest) < 1e15 * m.width
$$;

-- A subject's readings in one part, unless they span over 2 million periods, as after a mistyped year. Then they are
-- split wherever `gap` periods have no reading, so that the views keep working. Load and train refuse such readings.
create or replace function pgmiss_private.split_at_gaps(r pgmiss_private.readings, m pgmiss_private.merging, gap float8 default 1e5)
returns setof pgmiss_private.readings language plpgsql immutable parallel safe rows 1 as $$
begin
    if gap < 10 or pgmiss_private.fits_one_grid(r, m) then
        return next r;
        return;
    end if;
    return query
    select era.* from (
        select (array_agg(variable), array_agg(start), array_agg(finish), array_agg(device), array_agg(x), array_agg(version),
            case when r.zones is not null then array_agg(zone) end, min(start), max(start), max(finish),
            case when r.sides is not null then array_agg(side) end, r.has_amount_with_no_span)::pgmiss_private.readings as part
        from (
            select *, count(*) filter (where start - before > gap * m.width) over (order by start) as number from (
                select *, max(greatest(start, finish)) over (order by start rows between unbounded preceding and 1 preceding) as before
                from (
                    select variable, start, case when sound then finish end as finish, device, version, zone, side,
                        case when sound then x else 'NaN' end as x
                    from pgmiss_private.each_reading(r), lateral (select (finish - start > 1e5 * m.width) is not true) span (sound)
                    where abs(start) < 1e15 * m.width
                ) usable
            ) ordered
        ) numbered group by number
    ) parts, pgmiss_private.split_at_gaps(part, m, gap / 100) era;
end $$;

-- The edges and labels of the periods, from the subject's first to its last. Whole days are labelled by their local date.
create or replace function pgmiss_private.grid_of(r pgmiss_private.readings, m pgmiss_private.merging)
returns pgmiss_private.grid language plpgsql stable parallel safe as $$
declare
    latest float8 := greatest(r.last_start, r.last_end);
    by_wall boolean := m.step > interval '1 hour';
    shift numeric := 0;
    g pgmiss_private.grid;
begin
    if not by_wall and 3600 % m.width = 0 then
        -- Hours start on the half hour of UTC in some zones.
        shift := extract(epoch from timezone(coalesce(r.zones[1], m.zone), to_timestamp(r.earliest))
            - timezone('UTC', to_timestamp(r.earliest))) % m.width;
    end if;
    select array_agg(edge order by edge) || max(next), array_agg(label order by edge) into g
    from (
        select edge, label, lead(edge) over (order by edge, label) as next from (
            select edge, case when m.width % 86400 = 0 or date_trunc('month', m.step) > '0' then wall else edge end as label
            from pgmiss_private.local_period_edges(r, m) where by_wall
            union all
            select (n * m.width - shift)::float8, (n * m.width - shift)::float8
            from generate_series(floor(r.earliest / m.width)::bigint - 2, floor(latest / m.width)::bigint + 3) n
            where by_wall is not true
        ) cuts
    ) periods
    where next > edge and next > r.earliest and (edge <= r.last_start or edge < r.last_end);
    return g;
end $$;

-- The last period that a span reaches into. It does not include its end.
create or replace function pgmiss_private.last_period(finish float8, edges float8[])
returns integer language sql immutable parallel safe as $$
    select width_bucket(finish, edges) - (edges[width_bucket(finish, edges)] = finish)::integer
$$;
