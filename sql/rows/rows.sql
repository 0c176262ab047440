-- Queries that turn a source's rows into clean ones, one for each subject and time.

-- `clean_query`, with loN and upN. In a row that has them, cN is no value: it may hold the limit.
-- OFFSET 0 has them computed once for each row. Copied into every use, they would make NAME_cells far slower.
create or replace function pgmiss_private.bounded_query(d pgmiss_private.dataset)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select case
        when count(*) > 0 then format('select * from (%s) clean, lateral (select %s offset 0) ends', pgmiss_private.clean_query(d.id),
            string_agg(format('%s as lo%s, %s as up%s', lower, place, upper, place), ', ' order by place))
        -- Readings get their bounds as they are merged, which leaves nothing to clean.
        when d.kind = 'readings' and exists (select from pgmiss_private.variables_of(d.id) where pgmiss_private.has_limits(d.id, position))
            then 'select * from ' || pgmiss_private.object('rows', d.id)
        else pgmiss_private.clean_query(d.id) end
    from pgmiss_private.censored_variables(d)
$$;

-- The query of rows_ID for visits and surveys. Where repeated rows disagree, neither value is known to be
-- right, so cN is NULL and xN is true.
create or replace function pgmiss_private.rows_query(d pgmiss_private.dataset)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    with bounded as materialized (select * from pgmiss_private.censored_variables(d))
    select case when count(*) > 1598 then pgmiss_private.fail('invalid', 'The dataset has too many columns with censored values for a view.',
            'Leave some columns out, or load them with --censored missing.')::text
        else pgmiss_private.render(case when d.keyed then 'select subject, "time", {single} from ({clean}) clean' else $query$
            select subject, "time", {merged} from ({clean}) clean where subject is not null and "time" is not null group by 1, 2
            union all
            select subject, "time", {single} from ({clean}) clean where subject is null or "time" is null $query$ end,
        'clean', pgmiss_private.bounded_query(d),
        'single', string_agg(format('%s as %I', single, part.name), ', ' order by old.number, place, side),
        'merged', string_agg(format('%s as %I', merged, part.name), ', ' order by old.number, place, side)) end
    from pgmiss_private.columns(d.id) live left join bounded using (place)
    cross join concat(case when not pgmiss_private.has_refusals(declared) then 'null::smallint'
        when bounded.reason is null then 's' || place else format('coalesce(s%s, %s)', place, bounded.reason) end) why
    cross join lateral (
        select * from (values
            (1, alias, alias, pgmiss_private.agreed_value(alias, live.base)),
            (2, 'x' || place, 'false', pgmiss_private.values_disagree(alias, live.base))) plain where bounded.lower is null
        union all select 3, 's' || place, why, format('min(%s)', why)
        union all select * from pgmiss_private.bounded_columns(place, live.base) where bounded.lower is not null
    ) part (side, name, single, merged)
    -- A view can be replaced in place only if its columns stay, in their order.
    left join pgmiss_private.relation_columns(pgmiss_private.relation('rows', d.id)) old on old.name = part.name
    where live.type not in ('subject', 'time') and (side <> 3 or pgmiss_private.has_refusals(declared) or old.name is not null)
$$;

-- What a job reads: the keys as they are, then subject, time and each variable as a number or as text, then loN, upN and nN.
-- Repeated rows are left in, so that the job can list those that disagree.
create or replace function pgmiss_private.input_query(dataset_id integer)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.render('select subject as subject_key, "time" as time_key, {values}{limits?}{skips?} from ({clean}) r {merged_skips?}',
        'values', string_agg(format('%s as %I', format(case
            when type = 'time' and storage = 'time' then 'date_part(''epoch'', %I) / 86400'
            when type <> 'subject' and type <> 'categorical' and storage = 'number' then '%I::float8'
            when base = 'numeric'::regtype then 'trim_scale(%I)::text'
            else '%I::text'
        end, alias), alias), ', ' order by place),
        'limits', string_agg(format(', lo%s, up%s', place, place), '' order by place) filter (where pgmiss_private.has_limits(d.id, place)),
        'skips', string_agg(case when keyed then skip when skip is not null then ', n' || place end, '' order by place),
        'clean', pgmiss_private.bounded_query(d),
        -- Conditions are judged on merged rows, since any of the repeated rows may hold the answer that settles one.
        'merged_skips', case when not keyed and count(skip) > 0 then format(
            'left join (select subject, "time"%s from pgmiss_private.rows_%s r) skips using (subject, "time")',
            string_agg(skip, '' order by place), d.id) end)
    from pgmiss_private.dataset d, pgmiss_private.columns(d.id),
        lateral (select ', ' || pgmiss_private.skip_condition(d.id, place, false) || ' as n' || place) test (skip)
    where d.id = dataset_id and type <> 'carried' group by d.id
$$;
