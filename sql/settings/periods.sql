-- The settings that are about time: step, timezone and max_gap.

-- A length of time in the dataset's unit: days, or the time column's own numbers.
create or replace function pgmiss_private.duration(dataset_id integer, setting text, given text)
returns float8 language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
    dated boolean := (select storage = 'time' from pgmiss_private.dataset_column c
        where c.dataset_id = duration.dataset_id and type = 'time');
    length float8;
begin
    begin
        length := case when not dated then given::float8
            -- PostgreSQL would read a bare 30 as seconds.
            when given !~ '^[-+\d.\s]*$' then extract(epoch from given::interval) / 86400 end;
    exception when data_exception then
        length := null;
    end;
    if length is null or not length between 0 and 1e100 then
        perform pgmiss_private.fail('invalid', format('%s cannot be %L.', setting, given), case
            when dated then 'Give a length of time with its unit, such as ''30 days''.'
            else 'The time column is a number, so give a number from 0 up, in its unit.' end);
    end if;
    return length;
end $$;

-- `step` as it is stored, once it is known to suit a time column of the type `clock`.
create or replace function pgmiss_private.checked_step(d pgmiss_private.dataset, clock regtype, step text)
returns text language plpgsql stable set search_path = pg_catalog, pg_temp set intervalstyle = postgres as $$
declare
    length float8 := pgmiss_private.duration(d.id, 'step', step);
begin
    if pgmiss_private.storage(clock) = 'time' then
        step := step::interval::text;
        perform pgmiss_private.fail('invalid', format('step cannot be %L.', step),
            'Give whole seconds, whole days if the time is a date, or whole months.')
        where extract(epoch from step::interval) % (case when clock = 'date'::regtype and step !~ 'mon|year' then 86400 else 1 end) <> 0
            or (step ~ 'mon|year' and (step ~ 'day|:|-' or clock = 'interval'::regtype));
    end if;
    perform pgmiss_private.fail('invalid', 'step cannot be 0.', 'Give a length above 0.') where length = 0;
    perform pgmiss_private.fail('invalid', format('step cannot be %L.', step), 'The times are whole numbers, so give one.')
    where d.kind <> 'readings' and clock = any ('{int2,int4,int8}'::regtype[]) and length <> trunc(length);
    return step;
end $$;

-- The dataset's columns step, timezone, max_gap and max_gap_stated, after `options`.
create or replace function pgmiss_private.time_settings(d pgmiss_private.dataset, clock regtype, options jsonb)
returns jsonb language plpgsql stable set search_path = pg_catalog, pg_temp set extra_float_digits = 1 as $$
declare
    wanted jsonb := jsonb_build_object('step', d.step, 'timezone', d.timezone) || options;
    step text := wanted ->> 'step';
    gap text := options ->> 'max_gap';
    is_stated boolean := case when options ? 'max_gap' then gap is not null else d.max_gap_stated end;
begin
    perform pgmiss_private.check_timezone(options ->> 'timezone') where options ->> 'timezone' is not null;
    if step is null and d.kind = 'readings' then
        perform pgmiss_private.fail('invalid', 'Readings with elapsed or numeric times need a step.',
            'Give the length of a period, such as ''1 hour'', or a number if the time is one.')
        where clock <> all ('{date,timestamp,timestamptz}'::regtype[]);
        step := '1 day';
    end if;
    return jsonb_build_object(
        'step', case when step is not null then pgmiss_private.checked_step(d, clock, step) end,
        'timezone', coalesce(wanted ->> 'timezone', case when step is not null and clock = 'timestamptz'::regtype then 'UTC' end),
        'max_gap_stated', is_stated,
        'max_gap', case
            when gap <> 'none' then pgmiss_private.duration(d.id, 'max_gap', gap)
            when gap = 'none' then null
            when is_stated then d.max_gap
            -- So that a subject who left does not get months of invented values.
            when step is not null then 14 * pgmiss_private.duration(d.id, 'step', step) end);
end $$;
