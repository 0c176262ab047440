-- One subject's readings as rows. The merge passes them from step to step as arrays.

create or replace function pgmiss_private.each_reading(r pgmiss_private.readings)
returns table (variable integer, start float8, finish float8, device text, x float8, version float8, zone text, side integer)
language sql immutable parallel safe as $$
    select unnest(r.variables), unnest(r.starts), unnest(r.ends), unnest(r.devices), unnest(r.numbers),
        unnest(r.versions), unnest(r.zones), unnest(r.sides)
$$;

-- The last version of each reading of the variables `chosen`, or of all, sorted by start and then end.
create or replace function pgmiss_private.latest_readings(r pgmiss_private.readings, chosen integer[] default null)
returns table (variable integer, start float8, finish float8, device text, x float8, version float8, zone text, side integer)
language sql immutable parallel safe as $$
    select distinct on (start, finish, variable, device collate "C") * from pgmiss_private.each_reading(r)
    where chosen is null or variable = any (chosen)
    order by start, finish, variable, device collate "C", version desc nulls last
$$;
