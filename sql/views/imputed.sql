-- The views of one dataset: NAME_imputed and NAME_cells, and what all its views share.
--
-- Each reads the live source and joins the fills to it. Publishing only changes rows of the fills,
-- so it never blocks a reader.

do $$ begin
    if to_regtype('pgmiss_private.view_column') is null then
        create type pgmiss_private.view_column as (name text, expression text, comment text);
    end if;
end $$;

create or replace function pgmiss_private.create_view(
    name text, comment text, columns pgmiss_private.view_column[], source text
) returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    clash text := (select c.name from unnest(columns) c group by 1 having count(*) > 1 limit 1);
    c pgmiss_private.view_column;
begin
    if clash is not null then
        perform pgmiss_private.fail('invalid',
            format('The view %s would have two columns named "%s".', name, clash),
            'pgmiss needs that name. Rename your column, or attach a view that renames it.');
    end if;
    -- Replacing a view clears its options, so they are always restated. Its columns keep their order.
    execute format('create or replace view pgmiss.%I with (security_invoker) as select %s from %s',
        name, (select string_agg(format('%s as %I', x.expression, x.name), ', ' order by old.number, ordinality)
            from unnest(columns) with ordinality x left join pgmiss_private.relation_columns(
                to_regclass(format('pgmiss.%I', create_view.name))) old on old.name = x.name), source);
    execute format('comment on view pgmiss.%I is %L', name, comment);
    foreach c in array columns loop
        execute format('comment on column pgmiss.%I.%I is %L', name, c.name, c.comment);
    end loop;
end $$;

create or replace function pgmiss_private.key_columns(dataset_id integer)
returns pgmiss_private.view_column[] language sql stable set search_path = pg_catalog, pg_temp as $$
    select array_agg((name, format('r.%I', alias),
        case type when 'subject' then 'The subject.' else (
            select case when kind <> 'readings' then 'The time of the row.'
                else format('The start of a period of %s%s.', step, ', in ' || timezone) end
            from pgmiss_private.dataset where id = dataset_id) end
    )::pgmiss_private.view_column order by type)
    from pgmiss_private.columns(dataset_id) where type in ('subject', 'time')
$$;

create or replace function pgmiss_private.rows_with_fills(dataset_id integer)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select format('%s r left join %s f on f.subject = r.subject and f."time" = r."time"', pgmiss_private.object('rows', d.id),
        -- A value with no origin was observed, and is no fill should its cell become a gap.
        case when d.loaded then format('(select subject, "time", model_id, %s from %s)', (
            select string_agg(concat(format('case when o%1$s is not null then f%1$s end as f%1$s, o%1$s', position),
                case when type = 'categorical' then ', p' || position end), ', ') from pgmiss_private.measured(d.id)), fills)
        else fills end)
    from pgmiss_private.dataset d, pgmiss_private.object('fills', d.id) fills where d.id = dataset_id
$$;

-- Whether the fills hold observed values too, so that NAME_imputed can do without a join. It takes a
-- log of changes, and types that pass through a model exactly. A condition may name any column.
create or replace function pgmiss_private.has_whole_rows(d pgmiss_private.dataset)
returns boolean language sql stable set search_path = pg_catalog, pg_temp as $$
    select to_regclass(pgmiss_private.object('changes', d.id)) is not null and d.keyed
        and not exists (select from pgmiss_private.measured(d.id) where skip_if is not null)
        and not exists (select from pgmiss_private.columns(d.id) where is_variable and filled_type <> all (
            '{double precision,bigint,text,boolean}'::text[]))
$$;

-- True where a variable's cell is a gap now, and applies. A fill counts only there.
create or replace function pgmiss_private.is_gap(dataset_id integer, place integer)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select format('(r.c%1$s is null and not r.x%1$s%2$s)', place,
        ' and not ' || pgmiss_private.skip_test(dataset_id, place, true))
$$;

create or replace function pgmiss_private.filled_value(dataset_id integer, place integer, filled_type text)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select format('(case when not r.x%1$s then coalesce(r.c%1$s::%2$s, %3$s) end)', place, filled_type,
        coalesce('case when not ' || pgmiss_private.skip_test(dataset_id, place, true) || ' then f.f' || place || ' end',
            'f.f' || place))
$$;

create or replace function pgmiss_private.filled_columns(d pgmiss_private.dataset)
returns pgmiss_private.view_column[] language sql set search_path = pg_catalog, pg_temp as $$
    -- Value and flag go in pairs, so that a new variable fits at the end of the view as it stands.
    select pgmiss_private.key_columns(d.id) || array_agg(
        (pair.name, pair.expression, pair.comment)::pgmiss_private.view_column order by place, side)
    from pgmiss_private.columns(d.id) c, pgmiss_private.suffixed(c.name, '_imputed', place) flag,
    lateral (
        select 1, c.name, 'r.' || alias, 'As in the source. Never filled, and never used to fill.'
        where type = 'carried'
        union all
        select 1, c.name, pgmiss_private.filled_value(d.id, place, filled_type),
            format('%s%s%s. Observed, or an estimate where %s is true.', (select rtrim(label, '.') || '. '
                from pgmiss_private.dataset_column known where (known.dataset_id, known.position) = (d.id, place)),
                initcap(type), ', in ' || unit, flag)
        where is_variable
        union all
        select 2, flag, format('%s and f.f%s is not null', pgmiss_private.is_gap(d.id, place), place),
            format('True where %s is an estimate and was not observed.', c.name)
        where is_variable
    ) pair (side, name, expression, comment)
$$;

-- Where the fills are whole rows, they stand for the subjects that have not changed since. They do
-- not until the table `whole` has a row, nor for a query that may not use the log.
create or replace function pgmiss_private.build_imputed(d pgmiss_private.dataset)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    columns pgmiss_private.view_column[] := pgmiss_private.filled_columns(d);
    source text := pgmiss_private.rows_with_fills(d.id);
begin
    if pgmiss_private.has_whole_rows(d) then
        select format($query$(
            select * from (
                select true as stored, subject, "time", %1$s from %2$s
                union all
                select false, r.subject, r."time", %3$s from %4$s
                where %5$s and (select exists (select from %6$s)) and r.subject = any (array(select distinct subject from %6$s))
                union all
                select false, r.subject, r."time", %3$s from %4$s where not %5$s
            ) parts where not stored or (%5$s and ((select not exists (select from %6$s)) or subject not in (select distinct subject from %6$s)))
            ) r %7$s $query$,
            string_agg(format('f%1$s as v%1$s, o%1$s is not null and f%1$s is not null as i%1$s', place), ', ' order by place),
            pgmiss_private.object('fills', d.id),
            string_agg(format('%s, %s and f.f%s is not null', pgmiss_private.filled_value(d.id, place, filled_type),
                pgmiss_private.is_gap(d.id, place), place), ', ' order by place), source,
            format('((select exists (select from %s)) and %s)', pgmiss_private.object('whole', d.id), pgmiss_private.may_use_log(d.id)),
            pgmiss_private.object('changes', d.id),
            -- The planner leaves this out unless a carried column is read.
            case when d.kind <> 'readings' then format('left join %s s on (s.subject, s."time") = (r.subject, r."time")',
                pgmiss_private.object('source', d.id)) end)
        into source from pgmiss_private.columns(d.id) where is_variable;
        columns := pgmiss_private.key_columns(d.id) || array(
            select (c.name, case when live.type = 'carried' then format('s.%I::%s', alias, sql_type)
                when live.name = c.name then 'r.v' || place else 'r.i' || place end, c.comment)::pgmiss_private.view_column
            from unnest(columns[3:]) with ordinality c join pgmiss_private.columns(d.id) live
                on c.name = live.name or (is_variable and c.name = pgmiss_private.suffixed(live.name, '_imputed', place))
            order by ordinality);
    end if;
    perform pgmiss_private.create_view(d.name || '_imputed',
        'One row for each subject and time, with gaps filled. Each _imputed flag marks an estimate.', columns, source);
end $$;

-- `level` is SQL for a cell's level. A fill that is a chance has none, and is told by having no probability.
create or replace function pgmiss_private.unless_chance(dataset_id integer, place integer, level text)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select case when zero_or_one and type = 'categorical'
        then format('(case when r.c%1$s is not null or f.p%1$s is not null then %2$s end)', place, level) else level end
    from pgmiss_private.measured(dataset_id) where position = place
$$;

create or replace function pgmiss_private.build_cells(d pgmiss_private.dataset)
returns void language sql set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.create_view(d.name || '_cells',
        'One row for each subject, time and variable: the value, and where it came from.',
        pgmiss_private.key_columns(d.id) || array[
            ('variable', 'cell.variable', 'The variable.'),
            ('value', 'cell.value',
                'The value as a number: 1 or 0 for a boolean, and NULL for text. See value_text.'),
            ('value_text', 'cell.value_text', 'The level of a categorical or ordinal variable: its label, if it has one. NULL where the value is a chance of 1.'),
            ('status', $sql$ case when cell.conflict then 'conflict' when not cell.empty then 'observed'
                when not cell.gap then 'not applicable' when cell.reason = 1 then 'refused'
                when cell.reason = 2 then 'don''t know' else coalesce(origin.status, 'pending') end $sql$,
                'observed; imputed; refused or don''t know, whose value is imputed too; or why there is no value: not '
                'applicable, pending (until the next refresh, or for a role that cannot read all of the subject''s rows), never observed, not yet known, beyond max gap, or conflict (rows disagree).'),
            ('method', 'origin.method', 'The method that made an imputed value.'),
            ('model_id', 'case when origin.method is not null then f.model_id end',
                'The model that made an imputed value. See pgmiss.models.'),
            -- A fill that is stored as a real may be rounded past an end.
            ('lower', 'case when cell.gap then least(cell.lower, cell.value + 0 * cell.lower) end',
                'The low end of an imputed number''s 90% interval, calibrated on hidden cells.'),
            ('upper', 'case when cell.gap then greatest(cell.upper, cell.value + 0 * cell.upper) end', 'The high end of that interval.'),
            ('probability', 'case when cell.gap then cell.probability end',
                'The chance that an imputed category is right, calibrated on hidden cells.')
        ]::pgmiss_private.view_column[],
        format('%s left join %s b on b.subject = r.subject and b."time" = r."time" cross join lateral (values %s) '
            'cell (variable, value, value_text, gap, conflict, code, probability, empty, reason, lower, upper) '
            'left join pgmiss_private.origin on cell.gap and origin.code = cell.code',
            pgmiss_private.rows_with_fills(d.id), pgmiss_private.object('bounds', d.id),
            string_agg(format('(%L::text, %s::float8, %s::text, %s, r.x%5$s, f.o%5$s, %6$s::real, r.c%5$s is null, %7$s::smallint, %8$s)',
                name,
                case storage when 'number' then value when 'boolean' then value || '::int' else 'null' end,
                case when type not in ('categorical', 'ordinal') then 'null' else pgmiss_private.unless_chance(d.id, place, coalesce((
                    select format('coalesce(%L::jsonb ->> %s::text, %2$s::text)', value_labels, value) from pgmiss_private.dataset_column c
                    where (c.dataset_id, c.position) = (d.id, place) and value_labels is not null), value)) end,
                pgmiss_private.is_gap(d.id, place), place,
                case when type = 'categorical' then 'f.p' || place else 'null' end,
                (select case when pgmiss_private.has_refusals(c) then 'r.s' || place else 'null' end
                    from pgmiss_private.dataset_column c where (c.dataset_id, c.position) = (d.id, place)),
                case when storage = 'number' and type <> 'categorical' then format('b.l%1$s, b.u%1$s', place)
                    else 'null::float8, null::float8' end
            ), ', ' order by place)))
    from pgmiss_private.columns(d.id), pgmiss_private.filled_value(d.id, place, filled_type) value
    where is_variable
$$;
