-- Reading single values. These run as the reader, so they use the public views alone.
--
-- Subject and time may be of any type. Each function has a second form, since two untyped literals
-- cannot both be polymorphic.

-- A WHERE clause for the rows of one subject, or for its row or period at one time.
create or replace function pgmiss._row_filter(dataset text, subject text, "time" text)
returns text language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
    d record;
    clock regtype;
    is_number boolean;
    at text;
    clause text;
begin
    select subject_column, time_column, case when kind = 'readings' then step end as step, timezone into d
    from pgmiss.datasets where name = dataset and source is not null;
    if not found then
        raise exception using errcode = 'PM002', message = format('There is no attached dataset %L.', dataset),
            hint = 'The view pgmiss.datasets lists those that you may read.';
    end if;
    select atttypid into clock from pg_attribute
    where attrelid = format('pgmiss.%I', dataset || '_missingness')::regclass and attname = d.time_column;
    if clock = 'date'::regtype and d.timezone is not null and "time" ~ ':\d\d(\.\d+)? ?([-+]\d|Z)' then
        "time" := timezone(d.timezone, "time"::timestamptz);
    end if;
    is_number := clock = any ('{int8,float8}'::regtype[]);
    at := format('%L::%s', "time", case when is_number then 'numeric' else clock::text end);
    clause := concat_ws(' and ', 'true',
        case when subject is not null then format('%I = %L', d.subject_column, subject) end,
        case when "time" is null then null when d.step is null then format('%I = %L', d.time_column, "time")
            else format('%I <= %s and ', d.time_column, at) || format('%s < %I + %L::%s', at, d.time_column, d.step,
                case when is_number then 'numeric' else 'interval' end) end);
    execute format('select from pgmiss.%I where false and %s', dataset || '_missingness', clause);
    return clause;
exception when data_exception then
    raise exception using errcode = 'PM001',
        message = format('The subject or the time does not fit the columns of %L.', dataset),
        hint = format('Give values of the types of "%s" and "%s".', d.subject_column, d.time_column);
end $$;

create or replace function pgmiss.value_at(dataset text, subject anycompatible, variable text, "time" text)
returns float8 language plpgsql stable strict set search_path = pg_catalog, pg_temp as $$
declare
    clause text := pgmiss._row_filter(dataset, subject::text, "time");
    cell record;
begin
    if not exists (select from pgmiss.variables v
        where (v.dataset, v.variable) = (value_at.dataset, value_at.variable) and v.type <> 'carried') then
        raise exception using errcode = 'PM002',
            message = format('Dataset %L has no variable "%s".', dataset, variable),
            hint = 'The view pgmiss.variables lists them.';
    end if;
    execute format('select value, value_text from pgmiss.%I where variable = $1 and %s', dataset || '_cells', clause)
    into cell using variable;
    if cell.value is null and cell.value_text is not null then
        raise exception using errcode = 'PM001', message = format('Variable "%s" is not a number.', variable),
            hint = format('Read value_text in pgmiss.%s_cells.', dataset);
    end if;
    return cell.value;
end $$;

create or replace function pgmiss.value_at(dataset text, subject anycompatible, variable text, "time" anyelement)
returns float8 language sql stable strict as $$
    select pgmiss.value_at(dataset, subject, variable, "time"::text)
$$;

create or replace function pgmiss._missing_count(dataset text, subject text, "time" text)
returns bigint language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
    total bigint;
begin
    execute format('select sum(missing_count) from pgmiss.%I where %s',
        dataset || '_missingness', pgmiss._row_filter(dataset, subject, "time"))
    into total;
    return total;
end $$;

create or replace function pgmiss.missing_count(dataset text)
returns bigint language sql stable strict as $$
    select pgmiss._missing_count(dataset, null, null)
$$;

create or replace function pgmiss.missing_count(dataset text, subject anycompatible)
returns bigint language sql stable strict as $$
    select pgmiss._missing_count(dataset, subject::text, null)
$$;

create or replace function pgmiss.missing_count(dataset text, subject anycompatible, "time" text)
returns bigint language sql stable strict as $$
    select pgmiss._missing_count(dataset, subject::text, "time")
$$;

create or replace function pgmiss.missing_count(dataset text, subject anycompatible, "time" anyelement)
returns bigint language sql stable strict as $$
    select pgmiss._missing_count(dataset, subject::text, "time"::text)
$$;

comment on function pgmiss.value_at(text, anycompatible, text, anyelement) is
    'One observed or filled number. NULL if the subject has no row at that time, or the cell is empty.';
comment on function pgmiss.missing_count(text, anycompatible, anyelement) is
    'How many cells were not observed: in a row, or with fewer arguments, in a subject or a dataset.';
