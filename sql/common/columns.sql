-- The columns of a relation or a dataset, and their types.
--
-- A build calls these hundreds of times, so they are PL/pgSQL, which keeps its plans.

-- The families of SQL types that pgmiss tells apart.
create or replace function pgmiss_private.storage(base regtype)
returns text language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
    if base = any ('{int2,int4,int8,float4,float8,numeric}'::regtype[]) then
        return 'number';
    elsif base = any ('{date,timestamp,timestamptz,interval}'::regtype[]) then
        return 'time';
    end if;
    return (select case when base = 'boolean'::regtype then 'boolean' when typcategory = 'S' then 'text'
        when typcategory = 'E' then 'enum' else 'other' end from pg_type where oid = base);
end $$;

-- `base` is a column's type, or for a domain the type beneath it.
create or replace function pgmiss_private.relation_columns(relation regclass)
returns table (number smallint, name text, base regtype, storage text)
language plpgsql stable set search_path = pg_catalog, pg_temp set plan_cache_mode = force_generic_plan as $$
declare
    beneath oid;
begin
    for number, name, beneath in
        select attnum, attname, atttypid from pg_attribute where attrelid = relation and attnum > 0 and not attisdropped order by attnum
    loop
        while beneath <> 0 loop
            select oid, typbasetype into base, beneath from pg_type where oid = beneath;
        end loop;
        storage := pgmiss_private.storage(base);
        return next;
    end loop;
end $$;

create or replace function pgmiss_private.first_column(relation regclass)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select name from pgmiss_private.relation_columns(relation) limit 1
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

-- The dataset's innermost view that has a column for each variable.
create or replace function pgmiss_private.wide_view_of(dataset_id integer)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.object(case kind when 'readings' then 'rows' else 'source' end, id)
    from pgmiss_private.dataset where id = dataset_id
$$;

-- Each column of an attached dataset, with its SQL type as it is now. `declared` is its row in the catalog.
create or replace function pgmiss_private.columns(dataset_id integer)
returns table (
    place integer, name text, type text, storage text, alias text, is_variable boolean, base regtype, sql_type text,
    filled_type text, declared pgmiss_private.dataset_column
) language plpgsql stable set search_path = pg_catalog, pg_temp set plan_cache_mode = force_generic_plan as $$
begin
    return query
    -- Materialized, or the planner would call the function for each column while the catalog looks empty.
    with live as materialized (select * from pgmiss_private.relation_columns(to_regclass(pgmiss_private.wide_view_of(columns.dataset_id))))
    select c.position, c.name, c.type, c.storage, live.name, c.type not in ('subject', 'time', 'carried'),
        live.base, format_type(live.base, -1),
        -- A mean needs a fraction, and a double would round a large bigint.
        case
            when c.type = 'categorical' and c.zero_or_one then 'double precision'
            when c.type not in ('continuous', 'integer') then format_type(live.base, -1)
            when live.base = any ('{int2,int4}'::regtype[]) then 'double precision'
            when live.base = 'int8'::regtype then 'numeric'
            else format_type(live.base, -1)
        end, c
    from pgmiss_private.dataset_column c
    join live on live.name = case when c.type in ('subject', 'time') then c.type else 'c' || c.position end
    where c.dataset_id = columns.dataset_id
    order by c.position;
end $$;

create or replace function pgmiss_private.source_type(dataset_id integer, alias text)
returns regtype language plpgsql stable set search_path = pg_catalog, pg_temp set plan_cache_mode = force_generic_plan as $$
begin
    return (select base from pgmiss_private.relation_columns(pgmiss_private.relation('source', dataset_id)) where name = alias);
end $$;

-- The variables: every column but the keys and the carried ones.
create or replace function pgmiss_private.variables_of(dataset_id integer)
returns setof pgmiss_private.dataset_column language sql stable set search_path = pg_catalog, pg_temp as $$
    select * from pgmiss_private.dataset_column c
    where c.dataset_id = variables_of.dataset_id and type not in ('subject', 'time', 'carried') order by position
$$;
