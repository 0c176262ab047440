-- Rubin's rules, with Barnard and Rubin's degrees of freedom. pgmiss.pool in Python is the same.

do $$ begin
    if to_regtype('pgmiss.pooled') is null then
        create type pgmiss.pooled as (
            estimate float8, std_error float8, lower float8, upper float8, p_value float8, df float8,
            missing_information float8, draws integer
        );
    end if;
end $$;

-- Stirling's series, after moving the argument up. PostgreSQL has lgamma only from version 18.
create or replace function pgmiss._log_gamma(x float8)
returns float8 language sql immutable strict parallel safe set search_path = pg_catalog, pg_temp as $$
    select (z - 0.5) * ln(z) - z + ln(2 * pi()) / 2 + (1 - (1 - 2 / (7 * z * z)) / (30 * z * z)) / (12 * z)
        - (select sum(ln(x + n)) from generate_series(0, 19) n)
    from cast(x + 20 as float8) z
$$;

-- The chance that Student's t lies beyond plus or minus `t`: an incomplete beta, by Lentz's method.
create or replace function pgmiss._t_tails(t float8, df float8)
returns float8 language plpgsql immutable strict parallel safe set search_path = pg_catalog, pg_temp as $$
declare
    square float8 := least(greatest(abs(t), 1e-20), 1e100) ^ 2;
    -- The continued fraction converges quickly on one side only, so the other uses I(x; a, b) = 1 - I(1 - x; b, a).
    mirrored boolean := square * (df + 2) < 3 * df;
    a float8 := case when mirrored then 0.5 else df / 2 end;
    b float8 := case when mirrored then df / 2 else 0.5 end;
    x float8 := case when mirrored then square else df end / (df + square);
    front float8 := df / 2 * ln(df / (df + square)) + ln(square / (df + square)) / 2
        + pgmiss._log_gamma(a + b) - pgmiss._log_gamma(a) - pgmiss._log_gamma(b);
    c float8 := 1;
    d float8 := 1 / (1 - (a + b) * x / (a + 1));
    fraction float8 := d;
    term float8;
begin
    for m in 1..10000 loop
        foreach term in array array[m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m)),
            -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1))]
        loop
            d := 1 / (1 + term * d);
            c := 1 + term / c;
            fraction := fraction * c * d;
        end loop;
        exit when abs(c * d - 1) < 1e-13;
    end loop;
    fraction := case when front < -650 then 0 else exp(front) * fraction / a end;
    return case when mirrored then 1 - fraction else fraction end;
end $$;

-- The state has each draw's estimate, variance and degrees of freedom in turn.
create or replace function pgmiss._pool_step(state float8[], estimate float8, variance float8, df float8)
returns float8[] language plpgsql immutable parallel safe set search_path = pg_catalog, pg_temp as $$
begin
    if (abs(estimate) < 'infinity' and variance >= 0 and variance < 'infinity' and df > 0 and df <> 'NaN') is not true then
        raise exception using errcode = 'PM001', message = 'A draw has no finite estimate, variance or degrees of freedom.',
            hint = 'Give pgmiss.pool one row for each draw: an estimate, its squared standard error, and df above 0.';
    end if;
    return state || array[estimate, variance, df];
end $$;

create or replace function pgmiss._pool_step(state float8[], estimate float8, variance float8)
returns float8[] language sql immutable parallel safe as $$
    select pgmiss._pool_step(state, estimate, variance, 'infinity')
$$;

create or replace function pgmiss._pool_final(state float8[])
returns pgmiss.pooled language plpgsql immutable strict parallel safe set search_path = pg_catalog, pg_temp as $$
declare
    result pgmiss.pooled;
    within float8;
    between_draws float8;
    complete float8;
    share float8;
    low float8 := 0;
    high float8 := 200;
begin
    select count(*), avg(state[at]), avg(state[at + 1]), (1 + 1.0 / count(*)) * var_samp(state[at]), min(state[at + 2])
    into result.draws, result.estimate, within, between_draws, complete from generate_series(1, cardinality(state), 3) at;
    if result.draws < 2 then
        raise exception using errcode = 'PM001', message = 'Pooling takes two draws or more.',
            hint = 'Group by draw, and give pgmiss.pool one row for each.';
    end if;
    result.std_error := sqrt(within + between_draws);
    share := coalesce(between_draws / nullif(within + between_draws, 0), 0);
    result.df := case when share = 1 and complete < 'infinity' then 0 else coalesce(1 / nullif(share ^ 2 / (result.draws - 1)
        + case when complete < 'infinity' then (complete + 3) / ((complete + 1) * complete * (1 - share)) else 0 end, 0), 'infinity') end;
    result.missing_information := share + (1 - share) * 2 / (result.df + 3);
    if result.df < 0.02 then
        return result;  -- The ends of the interval would overflow.
    end if;
    -- The 97.5% quantile, by bisection on log t. Past ten million degrees of freedom, t is normal to seven digits.
    for halving in 1..45 loop
        if pgmiss._t_tails(exp((low + high) / 2), least(result.df, 1e7)) > 0.05 then
            low := (low + high) / 2;
        else
            high := (low + high) / 2;
        end if;
    end loop;
    result.lower := result.estimate - exp(low) * result.std_error;
    result.upper := result.estimate + exp(low) * result.std_error;
    result.p_value := pgmiss._t_tails(result.estimate / nullif(result.std_error, 0), least(result.df, 1e7));
    return result;
end $$;

create or replace aggregate pgmiss.pool(estimate float8, variance float8, df float8) (
    sfunc = pgmiss._pool_step, stype = float8[], finalfunc = pgmiss._pool_final);
create or replace aggregate pgmiss.pool(estimate float8, variance float8) (
    sfunc = pgmiss._pool_step, stype = float8[], finalfunc = pgmiss._pool_final);
comment on function pgmiss.pool(float8, float8, float8) is
    'Rubin''s rules over one row for each draw, with a 95% interval. df is that of the analysis with no gaps.';
