-- NAME_draws: the multiple imputations, each a whole copy of the rows.

-- The name of the column that numbers the draws. The source may have a "draw" of its own, such as a blood draw.
create or replace function pgmiss_private.draw_name(dataset_id integer)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select repeat('_', n) || 'draw' from generate_series(0, 59) n
    where repeat('_', n) || 'draw' not in (select name from pgmiss_private.columns(dataset_id)) order by n limit 1
$$;

-- The rows r for each draw k, with its values f. With `draw_zero`, also a copy with no values.
create or replace function pgmiss_private.rows_with_draws(d pgmiss_private.dataset, draw_zero boolean)
returns text language sql immutable set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.render_for(d, $query$
        pgmiss_private.rows_{id} r cross join {numbers} k
        left join pgmiss_private.draws_{id} f on (f.subject, f."time", f.draw) = (r.subject, r."time", k.draw) $query$,
        'numbers', format(case when draw_zero then '(select 0 as draw union all table %s)' else '%s' end, pgmiss_private.object('drawn', d.id)))
$$;

create or replace function pgmiss_private.build_draws(d pgmiss_private.dataset)
returns void language sql set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.create_view(d.name || '_draws',
        'One row for each draw, subject and time. Analyse each draw, and pool the results. Empty unless trained with draws.',
        (pgmiss_private.draw_name(d.id), 'k.draw', 'The imputation, from 1.')::pgmiss_private.view_column
            || pgmiss_private.filled_columns(d, whole_rows => false),
        pgmiss_private.rows_with_draws(d, draw_zero => false))
$$;

-- The long format of R's mice, in which imputation 0 is the data with its gaps.
create or replace function pgmiss_private.mice_query(d pgmiss_private.dataset)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.render($query$
        select k.draw as ".imp", row_number() over (partition by k.draw order by r.subject, r."time") as ".id", {columns}
        from {rows_with_draws} order by 1, 2 $query$,
        'rows_with_draws', pgmiss_private.rows_with_draws(d, draw_zero => true),
        'columns', string_agg(format('%s as %I', case when is_variable then cell.value else format('r.%I', alias) end, name),
            ', ' order by type not in ('subject', 'time'), place))
    from pgmiss_private.columns(d.id), pgmiss_private.filled_cell(d.id, place, filled_type) cell
$$;
