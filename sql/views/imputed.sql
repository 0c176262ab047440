-- NAME_imputed: the live rows, joined to the fills. Publishing changes only rows of the fills, so it never blocks a reader.

create or replace function pgmiss_private.rows_with_fills(d pgmiss_private.dataset)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select format('pgmiss_private.rows_%s r left join %s f on f.subject = r.subject and f."time" = r."time"', d.id,
        -- A loaded dataset's fills may hold observed values, which have no origin. One must not pass for a fill if its cell is emptied.
        case when not d.loaded then fills else format('(select subject, "time", model_id, %s from %s)', (
            select string_agg(pgmiss_private.render('case when o{n} is not null then f{n} end as f{n}, o{n}{probability?}{limits?}',
                'n', position::text, 'probability', case when type = 'categorical' then ', p' || position end,
                'limits', case when pgmiss_private.has_limits(d.id, position) then format(', lo%s, up%s', position, position) end), ', ')
            from pgmiss_private.variables_of(d.id)), fills) end)
    from pgmiss_private.object('fills', d.id) fills
$$;

-- Whether the fills hold observed values too, so that NAME_imputed needs no join. That takes a log of
-- changes, types that pass through a model exactly, and no skip_if, which could name any column.
create or replace function pgmiss_private.has_whole_rows(d pgmiss_private.dataset)
returns boolean language sql stable set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.relation('changes', d.id) is not null and d.keyed and not exists (
        select from pgmiss_private.columns(d.id) where is_variable
            and ((declared).skip_if is not null or filled_type <> all ('{double precision,bigint,text,boolean}'::text[])))
$$;

-- SQL on a row r and its fills f, for one variable. A fill counts only where the cell `is_gap`: empty, and applicable.
create or replace function pgmiss_private.filled_cell(
    dataset_id integer, place integer, filled_type text, out value text, out is_gap text, out is_imputed text
) language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
    skipped text := pgmiss_private.skip_condition(dataset_id, place, true);
    fill text := coalesce('(case when ' || pgmiss_private.same_limits(dataset_id, place) || ' then f.f' || place || ' end)', 'f.f' || place);
    slots text[] := array['n', place::text, 'type', filled_type, 'fill', fill, 'skipped', skipped, 'and_applies', ' and not ' || skipped];
begin
    value := pgmiss_private.render(case when skipped is null then '(case when not r.x{n} then coalesce(r.c{n}::{type}, {fill}) end)'
        else '(case when not r.x{n} then coalesce(r.c{n}::{type}, case when not {skipped} then {fill} end) end)' end, variadic slots);
    is_gap := pgmiss_private.render('(r.c{n} is null and not r.x{n}{and_applies?})', variadic slots);
    is_imputed := format('%s and %s is not null', is_gap, fill);
end $$;

-- The columns of NAME_imputed: from r and f, or with `whole_rows` from `whole_rows_source`.
-- Value and flag go in pairs, so that a new variable can be added at the end of the view.
create or replace function pgmiss_private.filled_columns(d pgmiss_private.dataset, whole_rows boolean)
returns pgmiss_private.view_column[] language sql set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.key_columns(d) || array_agg((pair.name, expression, comment)::pgmiss_private.view_column order by place, side)
    from pgmiss_private.columns(d.id) c, pgmiss_private.filled_cell(d.id, place, filled_type) cell,
        pgmiss_private.suffixed(c.name, '_imputed', place) flag, lateral (values
        (1, type = 'carried', c.name, case when whole_rows then format('s.%I::%s', alias, sql_type) else 'r.' || alias end,
            'As in the source. Never filled, and never used to fill.'),
        (1, is_variable, c.name, case when whole_rows then 'r.v' || place else cell.value end,
            format('%s%s%s. Observed, or an estimate where %s is true.',
                rtrim((declared).label, '.') || '. ', initcap(type), ', in ' || (declared).unit, flag)),
        (2, is_variable, flag, case when whole_rows then 'r.i' || place else is_imputed end,
            format('True where %s is an estimate and was not observed.', c.name))
    ) pair (side, is_shown, name, expression, comment)
    where is_shown
$$;

-- For a dataset that `has_whole_rows`: the fills themselves for the subjects that have not changed, and the join
-- for the others. Everyone gets the join until whole_ID has its row, and in a query that may not use the log.
create or replace function pgmiss_private.whole_rows_source(d pgmiss_private.dataset)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.render_for(d, $query$(
        select * from (
            select true as stored, subject, "time", {stored} from pgmiss_private.fills_{id}
            union all
            select false, r.subject, r."time", {live} from {rows_with_fills}
            where {use_stored} and (select exists (select from pgmiss_private.changes_{id}))
                and r.subject = any (array(select distinct subject from pgmiss_private.changes_{id}))
            union all
            select false, r.subject, r."time", {live} from {rows_with_fills} where not {use_stored}
        ) parts where not stored or ({use_stored} and {unchanged})) r {join_carried?} $query$,
        'rows_with_fills', pgmiss_private.rows_with_fills(d), 'unchanged', pgmiss_private.not_in_log('changes', d.id),
        'stored', string_agg(pgmiss_private.render('f{n} as v{n}, o{n} is not null and f{n} is not null as i{n}', 'n', place::text), ', ' order by place),
        'live', string_agg(cell.value || ', ' || is_imputed, ', ' order by place),
        'use_stored', format('((select exists (select from pgmiss_private.whole_%s)) and %s)', d.id, pgmiss_private.may_use_log(d)),
        -- The planner drops this join unless a carried column is read.
        'join_carried', case when d.kind <> 'readings' then
            format('left join pgmiss_private.source_%s s on (s.subject, s."time") = (r.subject, r."time")', d.id) end)
    from pgmiss_private.columns(d.id), pgmiss_private.filled_cell(d.id, place, filled_type) cell where is_variable
$$;

create or replace function pgmiss_private.build_imputed(d pgmiss_private.dataset)
returns void language sql set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.build_limits(d);
    select pgmiss_private.create_view(d.name || '_imputed',
        'One row for each subject and time, with gaps filled. Each _imputed flag marks an estimate.',
        pgmiss_private.filled_columns(d, whole_rows),
        case when whole_rows then pgmiss_private.whole_rows_source(d) else pgmiss_private.rows_with_fills(d) end)
    from pgmiss_private.has_whole_rows(d) whole_rows
$$;
