-- Censored readings. Each counts at its limit, and a period that has no other kind gets bounds in place of a value.
--
-- A reading's side is -1 below its limit, and 1 above. A sensor's Low and High have no limit: their sides are
-- -2 and 2, and they arrive with the value 0.

-- Put Low and High at the lowest and the highest value that the subject has of the variable.
create or replace function pgmiss_private.place_extremes(r pgmiss_private.readings)
returns pgmiss_private.readings language plpgsql immutable parallel safe as $$
begin
    with known as materialized (
        select variable, min(x) as lowest, max(x) as highest from pgmiss_private.latest_readings(r)
        where x <> 'NaN' and abs(side) < 2 group by 1)
    -- With no value to stand at, they keep their 0, and censored_cells hides it.
    select array_agg(coalesce(case when x <> 'NaN' then case side when -2 then lowest when 2 then highest end end, x) order by place)
    into r.numbers
    from unnest(r.variables, r.numbers, r.sides) with ordinality given (variable, x, side, place) left join known using (variable);
    return r;
end $$;

-- The side of each cell whose readings all lie on one side. Low with <0.6 is below 0.6. A cell that has both Low and
-- High, in a subject with no number to put them at, has side 0: it has no value and no bound.
create or replace function pgmiss_private.censored_cells(r pgmiss_private.readings, g pgmiss_private.grid)
returns table (variable integer, period integer, side integer) language plpgsql immutable parallel safe as $$
#variable_conflict use_column
begin
    if r.sides is null then
        return;
    end if;
    return query
    select variable, period, case when max(side) < 0 then max(side) when min(side) > 0 then min(side) else 0 end
    from (
        select variable, coalesce(side, 0) as side, bool_and(abs(coalesce(side, 0)) = 2) over (partition by variable) as no_number,
            generate_series(width_bucket(start, g.edges), pgmiss_private.ends_in(start, finish, g.edges)) as period
        from pgmiss_private.latest_readings(r) where x is not null
    ) placed
    group by 1, 2 having max(side) < 0 or min(side) > 0 or bool_and(no_number);
end $$;
