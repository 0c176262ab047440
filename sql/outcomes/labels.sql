-- A dataset's outcome, as SQL on its rows. pgmiss.prediction has the same rules, and a test holds the two equal.

-- The outcome's settings. `place` is NULL if it is in a table of its own, and `value_type` is the type of predictions.
-- An answer within `tolerance` of the horizon counts as being at it. Lengths are in the dataset's unit of time.
create or replace function pgmiss_private.outcome_of(d pgmiss_private.dataset,
    out name text, out place integer, out type text, out storage text, out levels text[], out value_type text,
    out label text, out horizon float8, out tolerance float8, out until float8, out dated boolean
) language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
    threshold text := d.outcome ->> 'threshold';
begin
    name := d.outcome ->> 'column';
    select c.position, c.type, c.storage, c.levels into place, type, storage, levels
    from pgmiss_private.variables_of(d.id) c where c.name = outcome_of.name and not d.outcome ? 'table';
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

-- The variable that fills must not read, if any. A subject's single outcome is often written on all of
-- its rows, so under the direction past it would leak the future.
create or replace function pgmiss_private.withheld_variable(d pgmiss_private.dataset)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select name from pgmiss_private.variables_of(d.id)
    where d.direction = 'past' and d.outcome ? 'until' and name = d.outcome ->> 'column'
$$;

-- SQL that is true where a row r is an entry: some variable that is not constant was answered.
create or replace function pgmiss_private.is_entry(d pgmiss_private.dataset)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select format('(%s)', coalesce(string_agg(format('not (%s)', pgmiss_private.is_unmeasured(d.id, position)), ' or ' order by position), 'false'))
    from pgmiss_private.variables_of(d.id)
    where constant is not true
        and (d.outcome ? 'until' and not d.outcome ? 'table' and name = d.outcome ->> 'column') is not true
$$;

-- The rows, as r, with each answer of the outcome prefixed by its row's number, as the column `tagged`.
-- PostgreSQL has no IGNORE NULLS; with the prefix, max and min over a window give its last and first answer.
create or replace function pgmiss_private.tagged_rows(d pgmiss_private.dataset)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.render_for(d, $query$(
        select *, row_number() over w as number, (lpad((row_number() over w)::text, 10, '0') || {answer}::text) collate "C" as tagged
        from pgmiss_private.rows_{id} r window w as (partition by subject order by "time")) r $query$,
        'answer', coalesce('c' || place, 'null'))
    from pgmiss_private.outcome_of(d)
$$;

-- SQL for the answer in a `tagged` value.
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
        -- The answer nearest to the target time, and of two equally near, the earlier.
        else pgmiss_private.untagged(pgmiss_private.render($sql$ case
            when max({time}) filter (where tagged is not null) over {before} + min({time}) filter (where tagged is not null) over {after}
                < 2 * ({time} + {horizon}) - {rounding} then min(tagged) over {after}
            else coalesce(max(tagged) over {before}, min(tagged) over {after}) end $sql$,
            'time', moment, 'horizon', horizon::text, 'rounding', (tolerance * 1e-5)::text,
            'before', format(frame, moment, horizon - tolerance, horizon), 'after', format(frame, moment, horizon, horizon + tolerance)))
    end
    from pgmiss_private.outcome_of(d), pgmiss_private.row_time(d.id) moment,
        concat('(partition by r.subject order by %s range between %s following and %s following)') frame
$$;

create or replace function pgmiss_private.target_time(d pgmiss_private.dataset)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select case when d.outcome ?| '{until,horizon}'
        then pgmiss_private.time_after(d.id, '1', nullif(d.outcome ->> 'horizon', 'next')) else 'r."time"' end
$$;

-- Turns SQL for an answer as text into SQL for what is predicted: the answer, or whether it reaches the threshold.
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
