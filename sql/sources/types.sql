-- The type that a column's values suggest.

-- pgmiss.impute applies the same rules to a DataFrame. `codes` are no values.
create or replace function pgmiss_private.infer_type(source regclass, name text, storage text, codes text[])
returns text language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
    inferred text;
begin
    if storage = 'number' then
        execute pgmiss_private.render($query$
            with seen as not materialized (
                select {column:ident}::float8 as x from {source} where {column:ident}::float8 <> all ($1))
            select case
                when exists (select from seen where x <> trunc(x)) or not exists (select from seen)
                    then 'continuous'
                when exists (select from seen where x not in (0, 1)) then 'integer'
                when (select min(x) < max(x) from seen) then 'categorical'
                else 'integer' end $query$, 'column', name, 'source', source::text)
        into inferred using 'NaN'::float8 || array(select code::float8 from unnest(codes) code where pgmiss_private.is_number(code));
    elsif storage = 'text' then
        execute format($query$
            select case
                when sum(n) filter (where is_number) * 2 > sum(n) and not bool_and(is_number) then 'mixed'
                when count(*) > 50 or (count(*) >= 10 and count(*) > 0.9 * sum(n)) then 'carried'
                else 'categorical' end
            from (
                select x, count(*) as n, x ~ '^\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*$' as is_number
                from (select %I::text as x from %s) seen where x <> '' group by x
            ) levels $query$, name, source)
        into inferred;
    end if;
    if inferred = 'mixed' then
        perform pgmiss_private.fail('invalid', format('Column "%s" is text, and most of it is numbers.', name),
            'Attach a view that converts it to a number, or name it in categorical or carry.');
    end if;
    return coalesce(inferred, case when storage in ('boolean', 'enum') then 'categorical' else 'carried' end);
end $$;
