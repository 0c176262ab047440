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
                when sum(n) filter (where is_number) * 2 > sum(n) and not bool_and(is_number) and not $1 then 'mixed'
                when count(*) > 50 or (count(*) >= 10 and count(*) > 0.9 * sum(n)) then 'carried'
                else 'categorical' end
            from (
                select x, sum(cells) as n, x ~ '^\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*$' as is_number
                from (
                    select pgmiss_private.level_key(x) as x, count(*) as cells
                    -- So many are free text, whichever of them are the same.
                    from (select %I::text as x from %s) seen where x <> '' group by seen.x limit 10000
                ) spellings group by x
            ) levels $query$, name, source)
        into inferred using pgmiss_private.names_codes(name);  -- As ICD-9 has V45.81 beside 250.00.
    end if;
    if inferred = 'mixed' then
        perform pgmiss_private.fail('invalid', format('Column "%s" is text, and most of it is numbers.', name),
            'Attach a view that converts it to a number, or name it in categorical or carry.');
    end if;
    return coalesce(inferred, case when storage in ('boolean', 'enum') then 'categorical' else 'carried' end);
end $$;

-- Whether a column's name says that it holds postcodes, diagnosis codes or ids.
-- pgmiss.meaning.identifiers has the same rule as this and the next, and a test holds the two equal.
create or replace function pgmiss_private.names_codes(name text)
returns boolean language sql immutable set search_path = pg_catalog, pg_temp as $$
    select words ~ (' ((zip|post|postal|diag|dx|icd|area|site)?codes?|zip|zcta|plz|fips|icd|snomed|snomedct|sctid|'
            'loinc|drg|rxnorm|rxcui|ndc|npi|mrn|dx|diag|diagnosis|site|center|centre|'
            '(site|center|centre|clinic|hospital|provider|concept|patient|subject|visit|record)?id)'
            ' ((cd|cm|ct|pcs|no|nr|number|primary|secondary|main) )?$')
        -- Not age_at_diagnosis or visits_per_site.
        and (words like '% code ' or words !~ (' (at|since|to|from|by|per|in|before|after|age|years?|months?|days?|time|n|num|count|total|'
            'mean|median|number of) '))
    from regexp_replace(lower(regexp_replace(' ' || name || ' ' collate "C", '([a-z])([A-Z])', '\1 \2', 'g')), '[^a-z]+', ' ', 'g') words
$$;

-- Whether the name says so, and the column's distinct `numbers` agree.
create or replace function pgmiss_private.holds_codes(name text, numbers float8[])
returns boolean language sql immutable set search_path = pg_catalog, pg_temp as $$
    -- 0 and 1 are a yes or no, and a few negative numbers may stand for missing.
    select (pgmiss_private.names_codes(name) and bool_or(x not in (0, 1)) and count(distinct x) filter (where x < 0) <= 3
        -- ICD-9 has up to three digits before its point, and two after it.
        and bool_and(x = trunc(x) or (name ~* 'icd|dx|diag|code' and x > 1 and x < 1000 and abs(x - round(x * 100) / 100) < 1e-4))) is true
    from unnest(numbers) x where abs(x) < 'infinity'
$$;

-- Make categories of the variables `names` that hold codes, or carry them if they have too many levels.
-- `rows` is the source, with pgmiss's names for its columns.
create or replace function pgmiss_private.type_identifiers(d pgmiss_private.dataset, rows text, names text[])
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    c pgmiss_private.dataset_column;
    numbers float8[];
    inferred text;
begin
    for c in select * from pgmiss_private.variables_of(d.id) where name = any (names) and type in ('continuous', 'integer')
        -- Each of these settings says that it is a measurement.
        and num_nonnulls(lower, upper, unit, formula, nullif(measure, 'level'), case when not inherited ? 'rule' then rule end) = 0
        and pgmiss_private.names_codes(name)
    loop
        execute format('select array(select distinct x from (%s) cells where x <> all ($1) limit 5000)', pgmiss_private.numbers_query(d, c, rows))
        into numbers using pgmiss_private.declared_numbers(c);
        continue when not pgmiss_private.holds_codes(c.name, numbers);
        inferred := case when cardinality(numbers) <= 50 or c.name = d.outcome ->> 'column' then 'categorical' else 'carried' end;
        perform pgmiss_private.store_variable(d, c.name, jsonb_build_object('type', inferred), null, false);
        perform pgmiss_private.set_note(c, 'identifier', format('Its name and values are those of codes, so it is %s. '
            'If it is a measurement, set --type continuous.', case inferred when 'carried' then 'carried: it has over 50 levels' else 'a category' end));
    end loop;
end $$;

-- Of the variables `names`, one that holds only 1 and has the blank 0, or the reverse, is a yes or no.
create or replace function pgmiss_private.type_ticks(d pgmiss_private.dataset, rows text, names text[])
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    c pgmiss_private.dataset_column;
    is_tick boolean;
begin
    for c in select * from pgmiss_private.variables_of(d.id) where name = any (names) and type in ('integer', 'categorical')
        and storage = 'number' and blank in ('0', '1') and not zero_or_one and num_nonnulls(lower, upper, measure, value_labels) = 0
        -- The fills of a yes or no are doubles, and a column of a view cannot change its type.
        and not exists (select from pgmiss_private.relation_columns(pgmiss_private.relation('fills', d.id)) fill
            where fill.name = 'f' || position and base <> 'float8'::regtype)
    loop
        execute format('select bool_and(x in (0, 1)) and bool_or(x <> $2) from (%s) cells where x <> all ($1)', pgmiss_private.numbers_query(d, c, rows))
        into is_tick using pgmiss_private.declared_numbers(c), c.blank::float8;
        update pgmiss_private.dataset_column set type = 'categorical', zero_or_one = true
        where (dataset_id, position) = (d.id, c.position) and is_tick;
    end loop;
end $$;
