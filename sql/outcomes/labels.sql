-- What a dataset's outcome is, as SQL on its rows. pgmiss.predictors.target has the same rules.

-- `place` is NULL for an outcome in a table of its own. `value_type` is that of predictions.
-- Lengths are in the dataset's unit of time.
create or replace function pgmiss_private.outcome_of(d pgmiss_private.dataset,
    out name text, out place integer, out type text, out storage text, out levels text[], out value_type text,
    out label text, out horizon float8, out tolerance float8, out until float8, out dated boolean
) language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
    threshold text := d.outcome ->> 'threshold';
begin
    name := d.outcome ->> 'column';
    select c.position, c.type, c.storage, c.levels into place, type, storage, levels
    from pgmiss_private.measured(d.id) c where c.name = outcome_of.name and not d.outcome ? 'table';
    if d.outcome ? 'table' then
        select d.outcome ->> 'type', d.outcome ->> 'storage' into type, storage;
    end if;
    value_type := case when threshold is not null or storage in ('number', 'boolean') then 'float8' else 'text' end;
    label := concat(name, case when storage = 'number' or levels is not null then ' >= ' else ' = ' end || threshold);
    dated := pgmiss_private.source_type(d.id, 'time') = any ('{date,timestamp,timestamptz}'::regtype[]);
    if d.outcome ->> 'horizon' <> 'next' then
        horizon := pgmiss_private.duration(d.id, 'horizon', d.outcome ->> 'horizon');
        -- Just under a half, so that no row lies on the edge, where rounding would decide.
        tolerance := 0.499 * least(horizon, case when d.step is not null then pgmiss_private.duration(d.id, 'step', d.step) end);
    end if;
    if d.outcome ? 'until' then
        until := pgmiss_private.duration(d.id, 'until', d.outcome ->> 'until');
    end if;
end $$;

-- The variable that fills must not read, if any. A subject's one outcome is often written on all of
-- its rows, so under the direction past it would bring the future in.
create or replace function pgmiss_private.hindsight(d pgmiss_private.dataset)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select name from pgmiss_private.measured(d.id)
    where d.direction = 'past' and d.outcome ? 'until' and name = d.outcome ->> 'column'
$$;

-- The table that load made of a file of outcomes, if any. A dataset's name cannot begin as it does.
create or replace function pgmiss_private.loaded_outcomes(d pgmiss_private.dataset)
returns regclass language sql stable set search_path = pg_catalog, pg_temp as $$
    select to_regclass(format('pgmiss_data.%I', '_outcomes_' || d.name))
$$;

-- What stands for a gap among subjects' outcomes.
create or replace function pgmiss_private.no_outcome(d pgmiss_private.dataset)
returns text[] language sql stable set search_path = pg_catalog, pg_temp as $$
    select '{"",NaN}'::text[] || pgmiss_private.listed(d.outcome, 'codes')
$$;

-- The time of a row r in the dataset's unit.
create or replace function pgmiss_private.moment(dataset_id integer)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select case pgmiss_private.storage(pgmiss_private.source_type(dataset_id, 'time'))
        when 'time' then '(date_part(''epoch'', r."time") / 86400)' else 'r."time"::float8' end
$$;

-- An entry is a row in which something was answered. What never changes does not count.
create or replace function pgmiss_private.is_entry(d pgmiss_private.dataset)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select format('(%s)', coalesce(string_agg(format('r.c%s is not null', position), ' or ' order by position), 'false'))
    from pgmiss_private.measured(d.id)
    where constant is not true
        and (d.outcome ? 'until' and not d.outcome ? 'table' and name = d.outcome ->> 'column') is not true
$$;

-- PostgreSQL has no IGNORE NULLS. So each answer gets its row's number in front, as the column
-- `tagged`, and the greatest or least in a window is the last or first answer there.
create or replace function pgmiss_private.tagged_rows(d pgmiss_private.dataset)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select format($query$(
        select *, row_number() over w as number,
            (lpad((row_number() over w)::text, 10, '0') || %s::text) collate "C" as tagged
        from %s r window w as (partition by subject order by "time")) r $query$,
        coalesce('c' || place, 'null'), pgmiss_private.object('rows', d.id))
    from pgmiss_private.outcome_of(d)
$$;

create or replace function pgmiss_private.untagged(tagged text)
returns text language sql immutable set search_path = pg_catalog, pg_temp as $$
    select format('(substr(%s, 11) collate "default")', tagged)
$$;

-- SQL on `tagged_rows` for the answer that a row's prediction is about, as text.
create or replace function pgmiss_private.target_answer(d pgmiss_private.dataset)
returns text language sql stable set search_path = pg_catalog, pg_temp set extra_float_digits = 1 as $$
    select case
        when until is not null then 'known.answer'
        when not d.outcome ? 'horizon' then format('r.c%s::text', place)
        when horizon is null then pgmiss_private.untagged('min(tagged) over '
            '(partition by r.subject order by r."time" desc rows between unbounded preceding and 1 preceding)')
        -- The nearest to the target time, and of two, the earlier.
        else pgmiss_private.untagged(format($sql$ case
            when max(%1$s) filter (where tagged is not null) over %2$s + min(%1$s) filter (where tagged is not null) over %3$s
                < 2 * (%1$s + %4$s) - %5$s then min(tagged) over %3$s
            else coalesce(max(tagged) over %2$s, min(tagged) over %3$s) end $sql$,
            moment, format(frame, moment, horizon - tolerance, horizon), format(frame, moment, horizon, horizon + tolerance),
            horizon, tolerance * 1e-5))
    end
    from pgmiss_private.outcome_of(d), pgmiss_private.moment(d.id) moment,
        concat('(partition by r.subject order by %s range between %s following and %s following)') frame
$$;

-- From SQL for an answer as text, to SQL for what is predicted of it.
create or replace function pgmiss_private.as_outcome(d pgmiss_private.dataset, answer text)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select format('(%s)::%s', case
        when threshold is null and storage = 'boolean' then format('%s::boolean::int', answer)
        when threshold is null then answer
        when storage = 'number' then format('(%s::float8 >= %L)::int', answer, threshold)
        else format('(%s = any (%L::text[]))::int', answer,
            coalesce(levels[array_position(levels, threshold):], array[threshold])) end, value_type)
    from pgmiss_private.outcome_of(d), lateral (select d.outcome ->> 'threshold') given (threshold)
$$;
