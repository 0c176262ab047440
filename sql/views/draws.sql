-- NAME_draws: the multiple imputations, each a whole copy of the rows.

-- The name of the column of draws. A source may well have a "draw" of its own, of blood.
create or replace function pgmiss_private.draw_name(dataset_id integer)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select repeat('_', n) || 'draw' from generate_series(0, 59) n
    where repeat('_', n) || 'draw' not in (select name from pgmiss_private.columns(dataset_id)) order by n limit 1
$$;

create or replace function pgmiss_private.rows_with_draws(dataset_id integer)
returns text language sql immutable set search_path = pg_catalog, pg_temp as $$
    select format('%s r cross join %s k left join %s f on (f.subject, f."time", f.draw) = (r.subject, r."time", k.draw)',
        pgmiss_private.object('rows', dataset_id), pgmiss_private.object('drawn', dataset_id),
        pgmiss_private.object('draws', dataset_id))
$$;

create or replace function pgmiss_private.build_draws(d pgmiss_private.dataset)
returns void language sql set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.create_view(d.name || '_draws',
        'One row for each draw, subject and time. Analyse each draw, and pool the results. Empty unless trained with draws.',
        (pgmiss_private.draw_name(d.id), 'k.draw', 'The imputation, from 1.')::pgmiss_private.view_column
            || pgmiss_private.filled_columns(d),
        pgmiss_private.rows_with_draws(d.id))
$$;

-- The long format of R's mice, in which imputation 0 is the data with its gaps.
create or replace function pgmiss_private.mice_query(d pgmiss_private.dataset)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select format($query$
        select k.draw as ".imp", row_number() over (partition by k.draw order by r.subject, r."time") as ".id", %s
        from %s order by 1, 2 $query$,
        string_agg(format('%s as %I', case when is_variable then pgmiss_private.filled_value(d.id, place, filled_type)
            else 'r.' || quote_ident(alias) end, name), ', ' order by type not in ('subject', 'time'), place),
        replace(pgmiss_private.rows_with_draws(d.id), pgmiss_private.object('drawn', d.id),
            format('(select 0 as draw union all table %s)', pgmiss_private.object('drawn', d.id))))
    from pgmiss_private.columns(d.id)
$$;
