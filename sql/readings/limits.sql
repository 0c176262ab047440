-- Censored readings. Each counts at its limit, and a period that has no other kind gets bounds in place of a value.
--
-- A reading's side is -1 below its limit, and 1 above. A sensor's Low and High have no limit: their sides are
-- -2 and 2, and they arrive with the value 0. They become -3 and 3 where the subject's readings do not show the limit.

-- Put Low and High at the lowest and the highest value that the subject has of the variable.
--
-- That value is believed to be the sensor's limit if a reading states it as one. Among 50 numbers or more, it also is if it lies
-- far from their mean, or if the sensor came within a tenth of it in the 20 minutes before or after a Low or High.
create or replace function pgmiss_private.place_extremes(r pgmiss_private.readings)
returns pgmiss_private.readings language plpgsql immutable parallel safe as $$
begin
    with known as materialized (
        select variable, min(x) as lowest, max(x) as highest,
            min(x) filter (where side = -1) = min(x) or (count(*) >= 50
                and (min(x) <= avg(x) / 2 or min(x) filter (where -2 in (before, after)) <= min(x) + abs(min(x)) / 10)) as shows_low,
            max(x) filter (where side = 1) = max(x) or (count(*) >= 50
                and (max(x) >= avg(x) * 2 or max(x) filter (where 2 in (before, after)) >= max(x) - abs(max(x)) / 10)) as shows_high
        from (
            select variable, x, side, case when start - lag(start) over along <= 1200 then lag(side) over along end as before,
                case when lead(start) over along - start <= 1200 then lead(side) over along end as after
            from pgmiss_private.latest_readings(r) window along as (partition by variable, device collate "C" order by start)
        ) neighbours
        where x <> 'NaN' and abs(side) < 2 group by 1)
    -- With no value to stand at, they keep their 0, and censored_cells hides it.
    select array_agg(coalesce(case when x <> 'NaN' then case side when -2 then lowest when 2 then highest end end, x) order by place),
        array_agg(case when side = -2 and shows_low is not true then -3 when side = 2 and shows_high is not true then 3 else side end order by place)
    into r.numbers, r.sides
    from unnest(r.variables, r.numbers, r.sides) with ordinality given (variable, x, side, place) left join known using (variable);
    return r;
end $$;

-- The side of each cell whose readings all lie on one side. Low with <0.6 is below 0.6. A cell in which over a twentieth of
-- the readings are Low at no known limit lies below its value, and likewise for High. With both it has side 0: no value and no bound.
create or replace function pgmiss_private.censored_cells(r pgmiss_private.readings, g pgmiss_private.grid)
returns table (variable integer, period integer, side integer) language plpgsql immutable parallel safe as $$
#variable_conflict use_column
begin
    if r.sides is null then
        return;
    end if;
    return query
    select variable, period, case when top < 0 then greatest(top, -2) when bottom > 0 then least(bottom, 2) else above::integer - below::integer end
    from (
        select variable, period, min(side) as bottom, max(side) as top,
            20 * count(*) filter (where side = -3) > count(*) as below, 20 * count(*) filter (where side = 3) > count(*) as above
        from (
            select variable, coalesce(side, 0) as side,
                generate_series(width_bucket(start, g.edges), pgmiss_private.ends_in(start, finish, g.edges)) as period
            from pgmiss_private.latest_readings(r) where x is not null
        ) placed group by 1, 2
    ) cells
    where top < 0 or bottom > 0 or below or above;
end $$;
