-- Spikes of codes: repeated values, such as 999, -1 or an impossible 0, that are no measurements.
-- pgmiss.meaning.codes has the same rule, and a test holds the two equal.
--
-- A tally has a variable's distinct values `x` in ascending order. `cells` and `holders` say how many cells
-- and subjects have each, and `coded` whether it is a customary code.

do $$ begin
    if to_regtype('pgmiss_private.tally') is null then
        create type pgmiss_private.tally as (x float8, cells bigint, holders bigint, coded boolean);
    end if;
end $$;

-- What people and devices write for no value, with either sign: 77, 88, 95 to 99, 999.9, 255, ...
create or replace function pgmiss_private.customary_codes()
returns float8[] language sql immutable parallel safe as $$
    select array(
        select 10 ^ digits - below from generate_series(2, 10) digits, generate_series(1, 5) below
        union all select repeat(digit::text, times)::float8 from generate_series(5, 8) digit, generate_series(2, 10) times
            where digit > 6 or times > 2
    ) || '{99.9,99.99,999.9,999.99,9999.9,9999.99,255,32767,32768,65535,2147483647,2147483648}'::float8[]
$$;

-- The values alone cannot tell 0 minutes of sleep from a weight of 0. It is real in an amount, and impossible in a vital sign.
create or replace function pgmiss_private.kind_by_name(name text)
returns text language sql immutable as $$
    select case when lower(name) ~ ('step|dose|dosage|minute|mins|hour|hrs|days|(?<!cen)time|duration|sleep|sedentary|activ|mvpa|'
            'exercise|distance|calorie|kcal|drink|alcohol|cig|pack|intake|urine|cost|income|wage|amount') then 'amount'
        when lower(name) ~ '(?<![a-z])(weight|height|bmi|hr|heart.?rate|pulse|spo2|glucose|systolic|diastolic|[sd]bp)(?![a-z])' then 'vital'
        else 'other' end
$$;

-- Whether `value`, with the customary codes beyond it, is a spike above all the other values.
create or replace function pgmiss_private.stands_apart(tally pgmiss_private.tally[], value float8, kind text, subjects bigint)
returns boolean language plpgsql immutable set search_path = pg_catalog, pg_temp as $$
declare
    spike record;
    rest record;
    gap float8;
    spread float8;
begin
    -- Neighbours such as 97, 98 and 99 are judged together.
    select sum(cells)::bigint as cells, sum(holders) as holders, max(x) as top, bool_and(coded) as coded into spike
    from unnest(tally) where x = value or (coded and x between value and value + 2);
    -- A few strays, such as typos, do not count as the rest's ends.
    select count(*) as levels, max(total) as cells, min(x) filter (where rank > total / 100) as low,
        min(x) filter (where 2 * rank >= total) as median,
        min(x) filter (where rank >= total - least(spike.cells / 4, total / 100)) as edge,
        percentile_disc(0.5) within group (order by step) as step, bool_and(step = 1) as is_scale
    into rest from (
        select x, x - lag(x) over (order by x) as step, sum(cells) over (order by x) as rank, (sum(cells) over ())::bigint as total
        from unnest(tally) where x <> value and not (coded and x > value)) others;
    gap := value - rest.edge;
    spread := rest.edge - rest.low;
    if rest.levels < 2 or spike.cells < 2 or gap <= 0 then
        return false;
    end if;
    return case
        -- A real tail would have scattered these cells over the gap, but for one chance in 1,000.
        when spike.cells * (ln(gap) - ln(rest.step)) < 7 then false
        -- Rarer zeros are outliers, and commoner ones a group of their own, if anyone could have 0.
        when value = 0 then kind <> 'amount' and rest.levels >= 10 and spike.cells >= greatest(3, rest.cells / 100)
            and (spike.cells <= rest.cells / 3 or kind = 'vital') and rest.edge <= 0.4 * rest.median
        when not spike.coded then kind <> 'amount' and rest.levels >= 5 and spike.cells between 5 and rest.cells / 2
            and spike.holders >= least(3, subjects) and gap >= 3 * spread
            -- Where scales end: a day's hours, a percentage, a glucose sensor's range, and a day's minutes.
            and value not in (24, 100, 400, 1440)
        when value < case when spike.cells > rest.cells and value < 100 then 3 else 1.25 end * rest.edge then false
        when value < 10 and rest.edge > 0 then rest.is_scale and (spike.top = 9 or 2 * (spike.top - rest.edge) > spread)
        else gap >= case when spike.cells >= 5 and spike.holders >= least(5, subjects) then 0.25 else 1 end * spread end;
end $$;

-- The lowest value that stands apart above the rest, and the customary codes beyond it. With a `side` of -1,
-- the same below the rest. NULL if there is none.
create or replace function pgmiss_private.codes_beyond(tally pgmiss_private.tally[], side integer, kind text, subjects bigint)
returns float8[] language plpgsql immutable set search_path = pg_catalog, pg_temp as $$
declare
    value float8;
    turned pgmiss_private.tally[];
begin
    for value in
        select side * x from (
            select x, cells, coded and side * x > 0 as coded, coalesce(sum(cells) filter (where not (coded and side * x > 0))
                over (order by side * x desc rows between unbounded preceding and 1 preceding), 0) as beyond
            from unnest(tally)) ranked
        where (coded or cells >= 3) and 4 * beyond <= cells order by 1
    loop
        turned := coalesce(turned, array(select (side * x, cells, holders, coded and side * x > 0)::pgmiss_private.tally from unnest(tally)));
        if pgmiss_private.stands_apart(turned, value, kind, subjects) then
            return array(select side * x + 0 from unnest(turned) where x = value or (coded and x > value));
        end if;
    end loop;
    return null;
end $$;

-- Codes such as -1 in a variable that is otherwise never negative, however near they lie. NULL if there is none.
create or replace function pgmiss_private.negative_codes(tally pgmiss_private.tally[])
returns float8[] language plpgsql immutable set search_path = pg_catalog, pg_temp as $$
declare
    codes float8[];
    highest float8 := (tally[cardinality(tally)]).x;
    depth integer;
begin
    select array_agg(x) filter (where coded) into codes from unnest(tally) where x < 0
    having 10 * sum(cells) filter (where coded and cells >= 3) >= 9 * sum(cells) and cardinality(tally) - count(*) >= 2;
    if codes is null then
        return null;
    end if;
    depth := (select min(n) from generate_series(0, 6) n where n = 6 or -n - 1 not in (select x from unnest(tally) where x < 0));
    -- -1, -2, ... may be the end of a scale, or of a tail, which would thin out before it ends.
    return (
        select codes from (
            select sum(cells) filter (where x = -depth), coalesce(sum(cells) filter (where x = 1 - depth), 0),
                coalesce(sum(cells) filter (where x = 2 - depth), 0) from unnest(tally)) ends (last, inner_one, next_in)
        where depth = 0 or (depth <= 5 and highest >= 3 * depth and (last * last >= 6 * greatest(inner_one, 1)
            or (depth = 1 and (highest >= 50 or (highest >= 4 and last >= 5 and 10 * inner_one >= 7 * next_in))))));
end $$;

-- The tally of the `numbers` that are not `ruled` on. `owners` has a number for each one's subject. With NULL,
-- each cell counts as a subject.
create or replace function pgmiss_private.tally_of(numbers float8[], owners integer[], ruled float8[])
returns pgmiss_private.tally[] language plpgsql immutable set search_path = pg_catalog, pg_temp as $$
begin
    return array(
        with counted as (
            select x, count(*) as cells from (select unnest(numbers)) cell (x) group by x
        ), held as (
            select x, count(distinct owner) as holders from unnest(numbers, owners) cell (x, owner) where owners is not null group by x
        ), kept as (select * from counted left join held using (x) where abs(x) < 1e30 and x <> all (ruled))
        select (x, cells, coalesce(holders, cells), round(abs(x) * 1000) / 1000 = any (pgmiss_private.customary_codes()) or x in (7, 8, 9)
            -- On a scale from -3 to 3, no negative number is a code.
            or (x between -9 and -1 and x = trunc(x) and exists (select -x from kept where abs(x) <= 9 except select x from kept))
        )::pgmiss_private.tally from kept order by x);
end $$;

-- The codes above the rest; with none, those below it. NULL if there is none.
create or replace function pgmiss_private.outermost_codes(tally pgmiss_private.tally[], kind text, subjects bigint)
returns float8[] language plpgsql immutable set search_path = pg_catalog, pg_temp as $$
begin
    return case when cardinality(tally) > 2 then coalesce(pgmiss_private.codes_beyond(tally, 1, kind, subjects),
        pgmiss_private.codes_beyond(tally, -1, kind, subjects), pgmiss_private.negative_codes(tally)) end;
end $$;

-- The `numbers` that look like codes for missing, in ascending order.
create or replace function pgmiss_private.spikes(numbers float8[], owners integer[], ruled float8[], kind text)
returns float8[] language plpgsql immutable set search_path = pg_catalog, pg_temp as $$
declare
    tally pgmiss_private.tally[];
    subjects bigint;
    codes float8[];
    spikes float8[] := '{}';
begin
    -- Counting subjects takes most of the time, and can only clear a value.
    if pgmiss_private.outermost_codes(pgmiss_private.tally_of(numbers, null, ruled), kind, 0) is null then
        return spikes;
    end if;
    tally := pgmiss_private.tally_of(numbers, owners, ruled);
    subjects := (select count(distinct owner) from unnest(numbers, owners) cell (x, owner) where abs(x) < 1e30 and x <> all (ruled));
    -- One code can hide another, by widening the range of the rest.
    loop
        codes := pgmiss_private.outermost_codes(tally, kind, subjects);
        exit when codes is null;
        spikes := spikes || codes;
        tally := array(select each from unnest(tally) each where x <> all (codes));
    end loop;
    return array(select x from unnest(spikes) x order by 1);
end $$;
