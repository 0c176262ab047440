-- Censored cells, such as <0.6 and Low. They have no value, but bounds: loN and upN in rows_ID.
--
-- <0.6 is (-infinity, 0.6). Low lies below every measured value, and is (-infinity, -infinity); High is the reverse.
-- In wide rows the bounds are read from a column of text, which the variable's censored_column names.

-- pgmiss/ingest/parsing/limits.py has the same patterns, for files and frames. A comma counts only where it
-- cannot separate thousands, and no number can be too large for a double.
create or replace function pgmiss_private.censored_patterns(
    out number text, out below text, out above text, out low text, out high text, out missing text
) language sql immutable as $$
    select '[-+]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?1?[0-9]{1,2})?|[0-9]+,(?:[0-9]{1,2}|[0-9]{4,})|0,[0-9]+)',
        '(?:<=?|=<|\u2264)', '(?:>=?|=>|\u2265)',
        'low?|not detected|undetect(?:ed|able)|bl[oq]q?|bql|bdl|(?:<|below) ?(?:l?lo[dq]|m?dl|(?:detection )?limit|range)',
        'hi(?:gh)?|alo?q|aql|(?:>|above) ?(?:ulo?q|limit|range)',
        '|=|na|#?n/a|nan|null|\.'
$$;

-- SQL that is true where the whole of `given`, but for case and outer spaces, matches `pattern`.
create or replace function pgmiss_private.text_matches(given text, pattern text)
returns text language sql immutable set search_path = pg_catalog, pg_temp as $$
    select format('(length(%s::text) < 100 and btrim(%s::text) collate "C" ~* %L)', given, given, '^(?:' || pattern || ')$')
$$;

-- SQL for the number at the end of `given`, which must have one.
create or replace function pgmiss_private.number_in(given text)
returns text language sql immutable set search_path = pg_catalog, pg_temp as $$
    select format($sql$replace(regexp_replace(%s::text collate "C", '^[^-+.0-9]+', ''), ',', '.')::float8$sql$, given)
$$;

-- SQL for a cell's bounds, from SQL for its text and its number. Both are NULL unless it is censored. Where the
-- text cannot be read, or the number is beyond the text's limit, nothing lies between them: `lower` > `upper`.
create or replace function pgmiss_private.bounds_of_text(given text, number text, codes text[], out lower text, out upper text)
language sql stable set search_path = pg_catalog, pg_temp as $$
    select format('(case %s else %s end)', string_agg(format('when %s then %s', condition, lowest), ' ' order by at), top),
        format('(case %s else %s end)', string_agg(format('when %s then %s', condition, highest), ' ' order by at), bottom)
    from pgmiss_private.censored_patterns() p, pgmiss_private.number_in(given) edge,
        (values ('''-infinity''::float8', '''infinity''::float8')) ends (bottom, top), lateral (values
        (1, format('%s is null or btrim(%s::text) = any (%L::text[])', given, given, codes), 'null', 'null'),
        (2, pgmiss_private.text_matches(given, p.below || '\s*' || p.number),
            format('case when %s > %s then %s else %s end', bounds_of_text.number, edge, top, bottom), edge),
        (3, pgmiss_private.text_matches(given, p.above || '\s*' || p.number),
            edge, format('case when %s < %s then %s else %s end', bounds_of_text.number, edge, bottom, top)),
        (4, pgmiss_private.text_matches(given, p.below), bottom, format('coalesce(%s, %s)', bounds_of_text.number, bottom)),
        (5, pgmiss_private.text_matches(given, p.above), format('coalesce(%s, %s)', bounds_of_text.number, top), top),
        (6, pgmiss_private.text_matches(given, p.low), bottom, bottom),
        (7, pgmiss_private.text_matches(given, p.high), top, top),
        (8, pgmiss_private.text_matches(given, p.missing), 'null', 'null'),
        -- A result's text may repeat its number.
        (9, format('case when %s then %s = %s end', pgmiss_private.text_matches(given, p.number), edge, bounds_of_text.number), 'null', 'null')
    ) cases (at, condition, lowest, highest) group by top, bottom
$$;

-- Whether rows_ID has loN and upN. Like any column of a view, they stay when they are no longer needed.
create or replace function pgmiss_private.has_limits(dataset_id integer, place integer)
returns boolean language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
    return exists (select from pg_attribute where attrelid = pgmiss_private.relation('rows', dataset_id) and attname = ('lo' || place)::name);
end $$;

-- SQL on a row r that is true where a variable has neither a value nor bounds.
create or replace function pgmiss_private.is_unmeasured(dataset_id integer, place integer)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select format('r.c%s is null%s', place, case when pgmiss_private.has_limits(dataset_id, place) then format(' and r.lo%s is null', place) end)
$$;

-- For wide rows, each column that has or had a censored_column: SQL on a row of `clean_query` for its bounds,
-- and for the reason that a word among its codes gives.
create or replace function pgmiss_private.censored_variables(d pgmiss_private.dataset)
returns table (place integer, lower text, upper text, reason text)
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
    c record;
begin
    for c in select own.*, beside.position as text_place, beside.storage as text_storage from pgmiss_private.dataset_column own
        left join pgmiss_private.dataset_column beside on (beside.dataset_id, beside.name) = (own.dataset_id, own.censored_column)
            and beside.type not in ('subject', 'time')
        where own.dataset_id = d.id and d.kind <> 'readings'
            and ((own.censored_column is not null and own.type <> 'carried') or pgmiss_private.has_limits(d.id, own.position))
    loop
        select c.position, 'null::float8', 'null::float8', null into place, lower, upper, reason;
        if c.censored_column is not null and c.type <> 'carried' then
            perform pgmiss_private.fail('invalid', format('Variable "%s" has a censored_column, and is %s.', c.name, c.type),
                'Only a continuous or integer variable has bounds. Give it one of those types, or reset censored_column.')
            where c.type not in ('continuous', 'integer');
            perform pgmiss_private.fail('invalid', format('The censored_column of "%s" is "%s", which is no column of text.', c.name, c.censored_column),
                'Name a column that has text such as <0.6, or only < or > with the limit in the variable''s own column.')
            where (c.text_storage in ('text', 'enum')) is not true;
            -- Through numeric, or the real 0.6 would be above 0.6.
            select * into lower, upper from pgmiss_private.bounds_of_text('c' || c.text_place,
                format(case pgmiss_private.source_type(d.id, 'c' || place) when 'real'::regtype then 'c%s::numeric::float8' else 'c%s::float8' end, place),
                '{}' || c.missing_codes || c.refused_codes || c.dont_know_codes);
            reason := format('(case when btrim(c%s::text) = any (%L::text[]) then 1 when btrim(c%s::text) = any (%L::text[]) then 2 end)::smallint',
                c.text_place, c.refused_codes, c.text_place, c.dont_know_codes);
        end if;
        return next;
    end loop;
end $$;

-- The columns of rows_ID for a variable with bounds, from one row of `bounded_query` and from repeated ones.
create or replace function pgmiss_private.bounded_columns(place integer, base regtype)
returns table (side integer, name text, single text, merged text) language sql stable set search_path = pg_catalog, pg_temp as $$
    select side, prefix || place, pgmiss_private.render(single, variadic slots), pgmiss_private.render(merged, variadic slots)
    from (values
        (1, 'c', '(case when lo{n} is null then c{n} end)', '(case when count(lo{n}) = 0 then {agreed} end)'),
        (2, 'x', 'coalesce(lo{n} > up{n}, false)', '(case when count(lo{n}) = 0 then {disagree} else not {one_range} end)'),
        (4, 'lo', '(case when lo{n} <= up{n} then lo{n} end)', '(case when {one_range} then min(lo{n}) end)'),
        (5, 'up', '(case when lo{n} <= up{n} then up{n} end)', '(case when {one_range} then min(up{n}) end)')
    ) parts (side, prefix, single, merged), lateral (select array['n', place::text,
        'agreed', pgmiss_private.agreed_value('c' || place, base), 'disagree', pgmiss_private.values_disagree('c' || place, base),
        'one_range', pgmiss_private.render('(min(lo{n}) = max(lo{n}) and min(up{n}) = max(up{n}) and min(lo{n}) <= min(up{n}) '
            'and count(c{n}) filter (where lo{n} is null) = 0)', 'n', place::text)]) named (slots)
$$;

-- SQL on a row r and its fills f that is true where they were made under the bounds that the cell has now.
-- NULL for a variable that has none. Any other fill could lie on the wrong side.
create or replace function pgmiss_private.same_limits(dataset_id integer, place integer)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.render('(f.lo{n} is not distinct from r.lo{n} and f.up{n} is not distinct from r.up{n})', 'n', place::text)
    where pgmiss_private.has_limits(dataset_id, place)
$$;

-- Give the fills and the draws the columns that `same_limits` reads.
create or replace function pgmiss_private.build_limits(d pgmiss_private.dataset)
returns void language sql set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.run(format('alter table %s %s', pgmiss_private.object(part, d.id),
        string_agg(format('add lo%s float8, add up%s float8', position, position), ', ' order by position)))
    from pgmiss_private.variables_of(d.id), unnest('{fills,draws}'::text[]) part
    where pgmiss_private.has_limits(d.id, position) and not exists (
        select from pg_attribute where attrelid = pgmiss_private.relation(part, d.id) and attname = ('lo' || position)::name)
    group by part
$$;

-- After a change of settings: a censored_column is no variable itself, and a note on one goes with it.
create or replace function pgmiss_private.settle_censored(dataset_id integer)
returns void language sql set search_path = pg_catalog, pg_temp as $$
    update pgmiss_private.dataset_column c set type = 'carried', levels = null
    where c.dataset_id = settle_censored.dataset_id and type in ('categorical', 'ordinal') and storage in ('text', 'enum')
        and name in (select censored_column from pgmiss_private.variables_of(settle_censored.dataset_id));
    update pgmiss_private.dataset_column c set notes = notes - 'censored'
    where c.dataset_id = settle_censored.dataset_id and censored_column is null and notes ? 'censored';
$$;

-- Refuse the censored_column that `options` give a variable, if it has text that gives no bounds.
create or replace function pgmiss_private.check_censored(d pgmiss_private.dataset, options jsonb)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    c record;
    problem text;
begin
    for c in select name, position, censored_column from pgmiss_private.variables_of(d.id)
        -- Load has checked its rows already.
        where options -> 'variables' -> name ->> 'censored_column' is not null and not (d.loaded and options ? 'subject')
    loop
        execute pgmiss_private.render($query$
            select format('Subject %s, time %s.', subject, "time") from ({rows}) r where lo{n} > up{n} limit 1 $query$,
            'rows', pgmiss_private.bounded_query(d), 'n', c.position::text) into problem;
        perform pgmiss_private.fail('bad rows',
            format('Column "%s" has text that is no limit of "%s", or a limit that its number is beyond.', c.censored_column, c.name),
            'It may hold <, >, <0.6, >=500, Low, High, = or nothing. Correct the row, or name its text in the variable''s missing codes.', problem)
        where problem is not null;
    end loop;
end $$;
