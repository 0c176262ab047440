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

-- Move the readings of each variable with day_starts, so that its days fall on the calendar's.
-- A record that runs from midnight to midnight is for its date already.
create or replace function pgmiss_private.shift_days(r pgmiss_private.readings, m pgmiss_private.merging)
returns pgmiss_private.readings language plpgsql stable parallel safe as $$
declare
    given constant pgmiss_private.readings := r;
    usual float8[] := pgmiss_private.day_edges(r, m);
    early interval;
    own float8[];
    shifted integer[];
begin
    for early in select distinct each from unnest(m.day_shifts) each where each is not null loop
        shifted := array_positions(m.day_shifts, early);
        continue when not shifted && r.variables;
        own := pgmiss_private.day_edges(given, m, early);
        select array_agg(start), array_agg(finish), min(start), max(start), max(finish)
        into r.starts, r.ends, r.earliest, r.last_start, r.last_end
        from (
            select case when moves then pgmiss_private.same_time_of_day(start, own, usual) else start end as start,
                case when moves then pgmiss_private.same_time_of_day(finish, own, usual) else finish end as finish
            from (select unnest(r.variables) as variable, unnest(r.starts) as start, unnest(r.ends) as finish) reading,
                lateral (select variable = any (shifted) and (finish - start > 82000
                    and start = usual[width_bucket(start, usual)] and finish = usual[width_bucket(finish, usual)]) is not true) judged (moves)
            offset 0
        ) moved;
    end loop;
    return r;
end $$;
