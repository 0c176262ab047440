-- A survey question's skip_if: the condition under which it does not apply.

-- A user's condition is never run as written. It is split into tokens and rewritten from the known ones.
-- `place` is set for a column, `sql` for a value or an operator, and neither for an unknown token.
create or replace function pgmiss_private.condition_tokens(dataset_id integer, condition text)
returns table (at bigint, token text, place integer, sql text)
language sql stable set search_path = pg_catalog, pg_temp as $$
    select at, token, case when sql is null then c.position end, sql
    from regexp_matches(condition,
        $re$'(?:[^']|'')*'|"(?:[^"]|"")+"|\[[^]]+\]|-?\d+(?:\.\d+)?|[[:alpha:]_][\w.]*|<>|!=|<=|>=|\S$re$, 'g')
        with ordinality found (parts, at)
    cross join lateral (select parts[1], left(substr(parts[1], 2), -1)) one (token, unquoted)
    cross join lateral (select case
        when lower(token) ~ '^(and|or|not|in|is|null|true|false|between|[<>!]=|<>|[<>=(),]|-?[0-9]+(\.[0-9]+)?)$'
            then lower(token)
        when token ~ '^''.*''$' then quote_literal(replace(unquoted, '''''', ''''))
    end) known (sql)
    left join pgmiss_private.dataset_column c
        on c.dataset_id = condition_tokens.dataset_id and c.type not in ('subject', 'time') and c.name = case
            when token ~ '^".+"$' then replace(unquoted, '""', '"')
            when token ~ '^\[.+\]$' then unquoted else token end
$$;

-- SQL on a row r that is true where the variable does not apply. NULL if it always applies.
--
-- Where the condition is NULL, the variable is skipped if a question in the condition is itself skipped,
-- or, with `filled`, if the fills f meet the condition. `askers` are the variables that led here.
create or replace function pgmiss_private.skip_condition(
    dataset_id integer, variable integer, filled boolean, askers integer[] default '{}'
) returns text language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
    c pgmiss_private.dataset_column := (select known from pgmiss_private.dataset_column known
        where known.dataset_id = skip_condition.dataset_id and position = variable);
    parsed record;
begin
    if c.skip_if is null then
        return null;
    end if;
    perform pgmiss_private.fail('invalid', format('The skip_if of "%s" depends on itself, or on a chain of over 20.', c.name),
        'A condition may name earlier questions only.')
    where variable = any (askers) or cardinality(askers) > 20;
    select string_agg(coalesce(sql, format('(r.c%s)', place)), ' ' order by at) as observed,
        string_agg(coalesce(sql, case when gate.type = 'carried' then format('(r.c%s)', place)
            else format('(coalesce(r.c%s, f.f%s))', place, place) end), ' ' order by at) as with_fills,
        min(token) filter (where sql is null and place is null) as unknown,
        min(depth) < 0 or (array_agg(depth order by at desc))[1] <> 0 as unbalanced,
        array_agg(distinct place) filter (where place is not null) as gates
    into parsed
    from (select *, sum((token = '(')::int - (token = ')')::int) over (order by at) as depth
        from pgmiss_private.condition_tokens(dataset_id, c.skip_if)) t
    left join pgmiss_private.dataset_column gate on (gate.dataset_id, gate.position) = (c.dataset_id, place);
    perform pgmiss_private.fail('invalid', format('The skip_if of "%s" %s.', c.name, case
            when parsed.unknown is not null then format('has %s, which is no column, value or operator', left(parsed.unknown, 70))
            when parsed.unbalanced then 'has a parenthesis without its partner' else 'names no column' end),
        'Write it as: smoker = ''no'' or "age in years" < 18. It may use = <> < <= > >= in, between, is null, and, or, not.')
    where parsed.unknown is not null or parsed.unbalanced or parsed.gates is null;
    return format('coalesce((%s), %s)', parsed.observed, concat_ws(' or ', 'false',
        (select string_agg(pgmiss_private.skip_condition(dataset_id, gate, filled, askers || variable), ' or ')
            from unnest(parsed.gates) gate),
        case when filled then format('(%s) is true', parsed.with_fills) end));
end $$;

create or replace function pgmiss_private.check_conditions(dataset_id integer)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    c record;
begin
    for c in select name, position from pgmiss_private.variables_of(dataset_id) where skip_if is not null loop
        execute format('select from pgmiss_private.rows_%s r where false and %s',
            dataset_id, pgmiss_private.skip_condition(dataset_id, c.position, false));
    end loop;
exception when syntax_error_or_access_rule_violation or feature_not_supported or data_exception then
    perform pgmiss_private.fail('invalid', format('The skip_if of "%s" cannot be used: %s.', c.name, sqlerrm),
        'Compare columns of numbers with numbers, and others with values in single quotes.');
end $$;
