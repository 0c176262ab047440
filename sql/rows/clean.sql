-- A source's rows, with NULL wherever a cell has no value.

-- The subject and time of each period that has no row. A gap of over 100,000 periods, as after a mistyped
-- year, gets none, and training refuses it. The series goes through an array because the planner expects
-- 10 rows of an array but 1,000 of a series, and would then scan all the fills to join one subject's.
create or replace function pgmiss_private.empty_periods_query(d pgmiss_private.dataset)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.render_for(d, $query$
        select subject, {start_of_n} as "time" from (
            select subject, {period} as period, lead({period}) over (partition by subject order by "time") as next
            from pgmiss_private.source_{id} r where subject is not null and {finite_time}
        ) gaps, unnest(array(select generate_series(period + 1, next - 1))) n where next - period between 2 and 100001 $query$,
        'period', period, 'start_of_n', start, 'finite_time', pgmiss_private.finite_time(d.id))
    from pgmiss_private.period_of_row(d, 'n')
$$;

-- The variables of visits or surveys whose empty cells have a value. Those of one `round` get it together,
-- after the questions that their skip_if names.
create or replace function pgmiss_private.blanks(d pgmiss_private.dataset)
returns table (place integer, round integer) language sql stable set search_path = pg_catalog, pg_temp set jit = off as $$
    with recursive asked (place, gate, round) as (
        select position, position, 0 from pgmiss_private.variables_of(d.id) where blank <> 'missing' and d.kind <> 'readings'
        union
        select asked.place, token.place, round + 1
        from asked join pgmiss_private.dataset_column c on (c.dataset_id, c.position) = (d.id, gate),
            pgmiss_private.condition_tokens(d.id, c.skip_if) token
        -- skip_condition refuses a longer chain.
        where token.place is not null and round <= 20)
    select place, max(round) from asked group by 1
$$;

-- SQL on a row r for whether the variable's cell is a blank that has a value. Any of a subject's repeated
-- rows may hold the answer, or the one that skips the question.
create or replace function pgmiss_private.is_blank(d pgmiss_private.dataset, place integer)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select format(case when d.keyed then '%s' else 'bool_and(%s) over (partition by subject, "time")' end,
        concat('e', place, ' and not ' || pgmiss_private.skip_condition(d.id, place, false)))
$$;

-- The query `clean`, whose eN marks the empty cells, with each variable's `blank` in those.
create or replace function pgmiss_private.with_blanks(d pgmiss_private.dataset, clean text)
returns text language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
    this_round integer;
begin
    for this_round in select distinct round from pgmiss_private.blanks(d) order by 1 loop
        select format('select %s from (%s) r', string_agg(concat(
            case when round = this_round then pgmiss_private.render('case when {is_blank} then {blank:literal}::{type} else {c} end as ',
                'is_blank', pgmiss_private.is_blank(d, place), 'type', sql_type, 'c', alias,
                'blank', coalesce((declared).spellings ->> (declared).blank, (declared).blank)) end,
            quote_ident(alias), case when pgmiss_private.has_refusals(declared) then ', s' || place end,
            case when round > this_round then ', e' || place end), ', ' order by place), clean)
        into clean from pgmiss_private.columns(d.id) left join pgmiss_private.blanks(d) using (place);
    end loop;
    -- A faulty condition would otherwise fail in the view, before check_conditions can explain it.
    perform pgmiss_private.run(format('select from (%s) r where false', clean)) where this_round > 0;
    return clean;
exception when syntax_error or undefined_function or datatype_mismatch or data_exception then
    perform pgmiss_private.fail('invalid', format('The skip_if of a variable with a blank cannot be used: %s.', sqlerrm),
        'Compare columns of numbers with numbers, and others with values in single quotes.');
end $$;

-- The source with NULL in place of NaN, empty text and each variable's codes, and with sN to say why. Each level
-- has one spelling, and each blank its value. With a step, a period that has no row gets an empty one.
create or replace function pgmiss_private.clean_query(dataset_id integer)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.with_blanks(d, pgmiss_private.render('select {values}{blanks?} from {wide}',
            'values', string_agg(format('%s::%s as %I', case when is_missing = '' or not is_variable then quote_ident(alias)
                else format('(case when %s then null else %s end)', is_missing, pgmiss_private.respelled(declared, alias)) end,
                sql_type, alias) || case when has_reason then format(', (case when %s then 1 when %s then 2%s end)::smallint as s%s',
                    coalesce(refused, 'false'), coalesce(dont_know, 'false'), ' when ' || suspect || ' then 3', place) else '' end, ', ' order by place),
            'blanks', string_agg(format(', (%s)%s as e%s', concat_ws(' or ', format('%I is null', alias), is_empty),
                (select format(' and nullif(c%s::text, '''') is null', position) from pgmiss_private.dataset_column
                    where dataset_id = d.id and name = (declared).censored_column), place), '' order by place)
                filter (where place in (select blank.place from pgmiss_private.blanks(d) blank)),
            'wide', pgmiss_private.wide_view_of(d.id)))
        || case when d.step is not null and d.kind <> 'readings' then format(' union all select %s from (%s) skipped',
            string_agg(concat(case when type in ('subject', 'time') then quote_ident(alias) else 'null::' || sql_type end,
                case when has_reason then ', null::smallint' end), ', ' order by place), pgmiss_private.empty_periods_query(d)) else '' end
    from pgmiss_private.dataset d, pgmiss_private.columns(d.id), pgmiss_private.has_refusals(declared) has_reason,
        pgmiss_private.has_code(alias, base, pgmiss_private.in_any_spelling(declared, (declared).refused_codes), 'refused_codes') refused,
        pgmiss_private.has_code(alias, base, pgmiss_private.in_any_spelling(declared, (declared).dont_know_codes), 'dont_know_codes') dont_know,
        -- A reading's codes were removed before it was merged.
        pgmiss_private.has_code(alias, base, case when d.kind <> 'readings' then (declared).suspect_codes end, 'missing_codes') suspect,
        pgmiss_private.has_code(alias, base, case when d.kind <> 'readings'
            then pgmiss_private.in_any_spelling(declared, (declared).missing_codes) end, 'missing_codes') missing,
        lateral (select case when base = any ('{float4,float8,numeric}'::regtype[]) then format('%I = ''NaN''', alias)
            when storage = 'text' then format('%I::text = ''''', alias) end) empty (is_empty),
        concat_ws(' or ', refused, dont_know, is_empty, missing, suspect) is_missing
    where d.id = clean_query.dataset_id group by d.id
$$;
