-- Errors, lookups and type rules that the other files share.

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

-- PostgreSQL would read CET as winter time all year, and +02 as two hours west.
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

create or replace function pgmiss_private.find(name text)
returns pgmiss_private.dataset language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
    d pgmiss_private.dataset;
begin
    select * into d from pgmiss_private.dataset known where known.name = find.name;
    if not found then
        perform pgmiss_private.fail(
            'unknown', format('There is no dataset %L.', name),
            'pgmiss status, or the view pgmiss.datasets, lists them. Load or attach makes one.');
    end if;
    return d;
end $$;

-- Held by whatever changes a dataset's settings, views or fills. It works before the row exists.
create or replace function pgmiss_private.lock_name(name text)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    patience text := current_setting('lock_timeout');
begin
    -- Tells pgmiss.wait that a job could be held up by this very transaction.
    perform set_config('pgmiss.holding', 'on', true);
    while not pg_try_advisory_xact_lock(hashtext('pgmiss.dataset'), hashtext(name)) loop
        perform pgmiss_private.end_lost_attempts();
        begin
            perform set_config('lock_timeout', case patience when '0' then '1500ms' else patience end, true);
            perform pg_advisory_xact_lock(hashtext('pgmiss.dataset'), hashtext(name));
            perform set_config('lock_timeout', patience, true);
        exception when lock_not_available then
            if patience <> '0' then
                raise;
            end if;
        end;
    end loop;
end $$;

create or replace function pgmiss_private.lock(name text)
returns pgmiss_private.dataset language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    perform pgmiss_private.lock_name(name);
    return pgmiss_private.find(name);
end $$;

-- A dataset's private objects, such as source, rows and fills.
create or replace function pgmiss_private.object(part text, dataset_id integer)
returns text language sql immutable as $$
    select 'pgmiss_private.' || part || '_' || dataset_id::text
$$;

-- The relation that one of our alias views reads.
create or replace function pgmiss_private.base_of(view text)
returns regclass language sql stable set search_path = pg_catalog, pg_temp as $$
    select used.refobjid::regclass
    from pg_rewrite rule
    join pg_depend used on used.classid = 'pg_rewrite'::regclass and used.objid = rule.oid
    where rule.ev_class = to_regclass(view)
        and used.refclassid = 'pg_class'::regclass and used.refobjid <> rule.ev_class
    limit 1
$$;

create or replace function pgmiss_private.source_of(dataset_id integer)
returns regclass language sql stable set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.base_of(pgmiss_private.object('source', dataset_id))
$$;

create or replace function pgmiss_private.check_attached(d pgmiss_private.dataset)
returns void language sql stable set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.fail(
        'not ready', format('Dataset %L is detached, or its source was dropped.', d.name),
        format('Run: pgmiss attach %s %s', d.name, d.source_name))
    where to_regclass(pgmiss_private.object('source', d.id)) is null
$$;

-- Whoever runs a command, what it makes belongs to the role that installed pgmiss.
create or replace function pgmiss_private.installer()
returns regrole language sql stable set search_path = pg_catalog, pg_temp as $$
    select nspowner::regrole from pg_namespace where nspname = 'pgmiss_private'
$$;

create or replace function pgmiss_private.adopt(relation regclass)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    installer regrole := pgmiss_private.installer();
begin
    if (select relowner from pg_class where oid = relation) <> installer then
        execute format('alter table %s owner to %s', relation, installer);
    end if;
end $$;

create or replace function pgmiss_private.base_type(type_id oid)
returns regtype language sql stable set search_path = pg_catalog, pg_temp as $$
    with recursive chain as (
        select oid, typbasetype from pg_type where oid = type_id
        union all
        select t.oid, t.typbasetype from chain join pg_type t on t.oid = chain.typbasetype
    )
    select oid::regtype from chain where typbasetype = 0
$$;

-- The families of SQL types that pgmiss tells apart.
create or replace function pgmiss_private.storage(base regtype)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select case
        when base = any ('{int2,int4,int8,float4,float8,numeric}'::regtype[]) then 'number'
        when base = any ('{date,timestamp,timestamptz,interval}'::regtype[]) then 'time'
        when base = 'boolean'::regtype then 'boolean'
        when typcategory = 'S' then 'text'
        when typcategory = 'E' then 'enum'
        else 'other'
    end
    from pg_type where oid = base
$$;

create or replace function pgmiss_private.relation_columns(relation regclass)
returns table (number smallint, name text, base regtype, storage text)
language sql stable set search_path = pg_catalog, pg_temp as $$
    select attnum, attname::text, base, pgmiss_private.storage(base)
    from pg_attribute, pgmiss_private.base_type(atttypid) base
    where attrelid = relation and attnum > 0 and not attisdropped
    order by attnum
$$;

-- `name` and `suffix` within PostgreSQL's 63 bytes. A name that is cut gains its position, which
-- keeps two long names apart.
create or replace function pgmiss_private.suffixed(name text, suffix text, place integer)
returns text language sql immutable set search_path = pg_catalog, pg_temp as $$
    select candidate
    from generate_series(length(name), 1, -1) kept,
        concat(left(name, kept), case when kept < length(name) then '_' || place end, suffix) candidate
    where octet_length(candidate) <= 63
    order by kept desc limit 1
$$;

-- The view with one column for each variable.
create or replace function pgmiss_private.panel_of(dataset_id integer)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.object(case kind when 'readings' then 'rows' else 'source' end, id)
    from pgmiss_private.dataset where id = dataset_id
$$;

-- Each column of an attached dataset, with its type as it is now.
create or replace function pgmiss_private.columns(dataset_id integer)
returns table (
    place integer, name text, type text, storage text, levels text[], unit text,
    missing_codes text[], alias text, is_variable boolean, base regtype, sql_type text,
    filled_type text
) language sql stable set search_path = pg_catalog, pg_temp as $$
    -- Once, and not for each column, as the planner would have it while the catalog looks empty.
    with live as materialized (
        select * from pgmiss_private.relation_columns(to_regclass(pgmiss_private.panel_of(dataset_id))))
    select c.position, c.name, c.type, c.storage, c.levels, c.unit,
        -- A reading's codes are gone before it is merged.
        case when c.measure is null then c.missing_codes end, live.name,
        c.type not in ('subject', 'time', 'carried'), live.base, format_type(live.base, -1),
        -- A mean needs a fraction, and a double would round a large bigint.
        case
            when c.type = 'categorical' and c.zero_or_one then 'double precision'
            when c.type not in ('continuous', 'integer') then format_type(live.base, -1)
            when live.base = any ('{int2,int4}'::regtype[]) then 'double precision'
            when live.base = 'int8'::regtype then 'numeric'
            else format_type(live.base, -1)
        end
    from pgmiss_private.dataset_column c
    join live on live.name = case when c.type in ('subject', 'time') then c.type else 'c' || c.position end
    where c.dataset_id = columns.dataset_id
    order by c.position
$$;

create or replace function pgmiss_private.source_type(dataset_id integer, alias text)
returns regtype language sql stable set search_path = pg_catalog, pg_temp as $$
    select base from pgmiss_private.relation_columns(to_regclass(pgmiss_private.object('source', dataset_id)))
    where name = alias
$$;

-- SQL for a column of the source as a number: seconds, if it is a time.
create or replace function pgmiss_private.as_number(dataset_id integer, alias text)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select format(case when base is null then 'null::float8'
        when pgmiss_private.storage(base) = 'time' then 'date_part(''epoch'', %I)' else '%I::float8' end, alias)
    from pgmiss_private.source_type(dataset_id, alias) base
$$;

create or replace function pgmiss_private.measured(dataset_id integer)
returns setof pgmiss_private.dataset_column language sql stable set search_path = pg_catalog, pg_temp as $$
    select * from pgmiss_private.dataset_column c
    where c.dataset_id = measured.dataset_id and type not in ('subject', 'time', 'carried') order by position
$$;

-- The usual length of a period, in seconds or in the time column's numbers.
create or replace function pgmiss_private.step_width(d pgmiss_private.dataset)
returns numeric language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
    if pgmiss_private.storage(pgmiss_private.source_type(d.id, 'time')) = 'time' then
        return extract(epoch from d.step::interval);
    end if;
    return d.step::numeric;
end $$;

create or replace function pgmiss_private.listed(options jsonb, option text)
returns text[] language sql immutable set search_path = pg_catalog, pg_temp as $$
    select array(select jsonb_array_elements_text(options -> option))
$$;
