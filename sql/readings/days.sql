-- A subject's days, where they matter apart from its periods.

-- The edges of the subject's local days, with a day to spare at each end, for days that begin `early` before midnight.
create or replace function pgmiss_private.day_edges(r pgmiss_private.readings, m pgmiss_private.merging, early interval default '0')
returns float8[] language plpgsql stable parallel safe as $$
begin
    m.step := '1 day';
    r.earliest := r.earliest - 86400;
    r.last_end := greatest(r.last_start, r.last_end) + 86400;
    return array(select edge from pgmiss_private.local_period_edges(r, m, early) order by wall);
end $$;

-- The day or period of a reading: that of its end, if it has one.
create or replace function pgmiss_private.ends_in(start float8, finish float8, edges float8[])
returns integer language sql immutable parallel safe as $$
    select case when finish > start then pgmiss_private.last_period(finish, edges) else width_bucket(start, edges) end
$$;

-- The time that is as far through its day of `usual` as `moment` is through its day of `own`. Unlike adding
-- hours on the wall clock, this keeps times in order when the clocks change.
create or replace function pgmiss_private.same_time_of_day(moment float8, own float8[], usual float8[])
returns float8 language plpgsql immutable strict parallel safe as $$
declare
    day integer := width_bucket(moment, own);
begin
    return usual[day] + (moment - own[day]) * ((usual[day + 1] - usual[day]) / (own[day + 1] - own[day]));
end $$;

-- Whether a record runs from midnight to midnight, or to 23:59. Such a record is for its date already.
create or replace function pgmiss_private.is_whole_day(start float8, finish float8, midnights float8[])
returns boolean language sql immutable parallel safe as $$
    select (finish - start > 82000 and start = midnights[width_bucket(start, midnights)]
        and finish <= midnights[width_bucket(finish + 60, midnights)]) is true
$$;

-- The edges `own` of one variable's days, each moved back to the start of any night that it would cut.
--
-- A night is a run of records that lasts at most a day. Records that overlap are one run. So are those under an hour apart,
-- if they are stages: categories, or values that mostly give their own length. Hourly steps adjoin too, but make no night.
create or replace function pgmiss_private.spare_nights(
    r pgmiss_private.readings, m pgmiss_private.merging, chosen integer, own float8[], midnights float8[]
) returns float8[] language plpgsql immutable parallel safe as $$
begin
    return array(
        with records as materialized (
            select start, finish, x, max(finish) over (order by start, finish rows between unbounded preceding and 1 preceding) as before
            from pgmiss_private.each_reading(r)
            where variable = chosen and finish > start and not pgmiss_private.is_whole_day(start, finish, midnights)
        ), allowed (pause) as materialized (
            select case when chosen = any (m.categories) or avg((abs(x - seconds) < seconds / 10
                or abs(x - seconds / 60) < seconds / 600 or abs(x - seconds / 3600) < seconds / 36000)::integer) >= 0.5 then 3600 else 0 end
            from records, lateral (select finish - start) span (seconds) where x > 0
        ), nights as (
            select min(start) as start, max(finish) as finish
            from (select start, finish, count(*) filter (where start >= before + pause) over (order by start, finish) as run from records, allowed) numbered
            group by run having max(finish) - min(start) <= 86400
        )
        select coalesce(min(start), own[day]) from generate_subscripts(own, 1) day left join (
            select start, generate_series(width_bucket(start, own) + 1, pgmiss_private.last_period(finish, own)) as day from nights) cut using (day)
        group by day order by day);
end $$;

-- Move the readings of each variable with day_starts, so that its days fall on the calendar's.
create or replace function pgmiss_private.shift_days(r pgmiss_private.readings, m pgmiss_private.merging)
returns pgmiss_private.readings language plpgsql stable parallel safe as $$
declare
    given constant pgmiss_private.readings := r;
    usual float8[] := pgmiss_private.day_edges(r, m);
    early interval;
    own float8[];
    shifted integer;
begin
    for early, shifted in select * from unnest(m.day_shifts) with ordinality listed (shift, place) where shift is not null loop
        continue when shifted <> all (r.variables);
        own := pgmiss_private.day_edges(given, m, early);
        -- A running total restarts by the clock.
        if r.ends is not null and shifted <> all (m.totals) then
            own := pgmiss_private.spare_nights(given, m, shifted, own, usual);
        end if;
        select array_agg(start), array_agg(finish), min(start), max(start), max(finish)
        into r.starts, r.ends, r.earliest, r.last_start, r.last_end
        from (
            select case when moves then pgmiss_private.same_time_of_day(start, own, usual) else start end as start,
                case when moves then pgmiss_private.same_time_of_day(finish, own, usual) else finish end as finish
            from (select unnest(r.variables) as variable, unnest(r.starts) as start, unnest(r.ends) as finish) reading,
                lateral (select variable = shifted and not pgmiss_private.is_whole_day(start, finish, usual)) judged (moves)
            offset 0
        ) moved;
    end loop;
    return r;
end $$;
