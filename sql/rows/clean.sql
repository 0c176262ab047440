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

-- The source with NULL in place of NaN, empty text and each variable's codes, and with sN to say why.
-- With a step, a period that has no row gets an empty one.
create or replace function pgmiss_private.clean_query(dataset_id integer)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.render('select {values}{reasons?} from {wide} {empty_periods?}',
        'values', string_agg(format('%s::%s as %I', case when is_missing = '' or not is_variable then quote_ident(alias)
            else format('(case when %s then null else %I end)', is_missing, alias) end, sql_type, alias), ', ' order by place),
        'reasons', string_agg(format(', (case when %s then 1 when %s then 2 end)::smallint as s%s',
            coalesce(refused, 'false'), coalesce(dont_know, 'false'), place), '' order by place) filter (where has_reason),
        'wide', pgmiss_private.wide_view_of(d.id),
        'empty_periods', case when d.step is not null and d.kind <> 'readings' then format('union all select %s%s from (%s) skipped',
            string_agg(case when type in ('subject', 'time') then quote_ident(alias) else 'null::' || sql_type end, ', ' order by place),
            string_agg(', null::smallint', '') filter (where has_reason), pgmiss_private.empty_periods_query(d)) end)
    from pgmiss_private.dataset d, pgmiss_private.columns(d.id), pgmiss_private.has_refusals(declared) has_reason,
        pgmiss_private.has_code(alias, base, (declared).refused_codes, 'refused_codes') refused,
        pgmiss_private.has_code(alias, base, (declared).dont_know_codes, 'dont_know_codes') dont_know,
        concat_ws(' or ', refused, dont_know,
            case when base = any ('{float4,float8,numeric}'::regtype[]) then format('%I = ''NaN''', alias) end,
            case when storage = 'text' then format('%I::text = ''''', alias) end,
            -- A reading's codes were removed before it was merged.
            case when (declared).measure is null then pgmiss_private.has_code(alias, base, (declared).missing_codes, 'missing_codes') end) is_missing
    where d.id = dataset_id group by d.id
$$;
