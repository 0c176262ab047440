-- Raising pgmiss's errors, and the checks of arguments that several functions share.

create or replace function pgmiss_private.fail(
    problem text, message text, hint text, detail text default null
) returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    code text := case problem
        when 'invalid' then 'PM001'
        when 'unknown' then 'PM002'
        when 'exists' then 'PM003'
        when 'bad rows' then 'PM004'
        when 'not ready' then 'PM005'
        when 'overtaken' then 'PM006'
        when 'cannot wait' then 'PM007'
        when 'job failed' then 'PM008'
    end;
begin
    if detail is null then
        raise exception using errcode = code, message = message, hint = hint;
    end if;
    raise exception using errcode = code, message = message, hint = hint, detail = detail;
end $$;

create or replace function pgmiss_private.check_choice(setting text, value text, choices text[])
returns void language sql set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.fail(
        'invalid', format('%s cannot be %L.', setting, value),
        format('Use one of: %s.', array_to_string(choices, ', ')))
    where value is null or value <> all (choices)
$$;

create or replace function pgmiss_private.check_name(name text)
returns void language sql set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.fail(
        'invalid', format('%L cannot name a dataset.', name),
        'Use up to 48 lower-case letters, digits and underscores, with a letter first, and not '
        'ending in _dedup. The name becomes part of its views'' names.')
    where name is null or name !~ '^[a-z][a-z0-9_]{0,47}$' collate "C" or name like '%\_dedup'
$$;

-- Abbreviations and offsets are refused: PostgreSQL reads CET as winter time all year, and +02 as two hours west.
create or replace function pgmiss_private.check_timezone(zone text)
returns void language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
    if zone = 'UTC' or zone ~ '^[A-Za-z]+(/[-A-Za-z_]+)+$|^Etc/GMT[-+]\d+$' then
        perform timezone(zone, now());
    else
        raise invalid_parameter_value;
    end if;
exception when invalid_parameter_value then
    perform pgmiss_private.fail('invalid', format('%L is not the name of a time zone.', zone),
        'Use UTC, or a name such as Europe/Oslo. The view pg_timezone_names lists them.');
end $$;
