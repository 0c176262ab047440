-- A readings dataset's own objects, up to the wide rows that every kind shares.
--
-- An attached source is merged whenever it is read. A loaded table has triggers, so its merged rows
-- are stored, and only the subjects in its log of unmerged ones are merged on the way.

-- The dataset's settings, as a constant for its views.
create or replace function pgmiss_private.merging_of(d pgmiss_private.dataset)
returns text language sql stable set search_path = pg_catalog, pg_temp
set intervalstyle = iso_8601 set extra_float_digits = 1 as $$
    select format('%L::pgmiss_private.merging', (
        case when clock = any ('{date,timestamp,timestamptz}'::regtype[]) then d.step end::interval,
        pgmiss_private.step_width(d),
        case when clock = 'timestamptz'::regtype then d.timezone else 'UTC' end,
        coalesce(array_agg(place) filter (where measure = 'amount' and not coded), '{}'),
        coalesce(array_agg(place) filter (where measure = 'total' and not coded), '{}'),
        coalesce(array_agg(place) filter (where coded), '{}'),
        coalesce(array_agg(place) filter (where not_worn), '{}'),
        coalesce(array_agg(place) filter (where rule = 'learned'), '{}'),
        array_agg(case when coded and rule not like 'priority:%' is not false then 'category'
            else coalesce(rule, 'mean') end order by place),
        array_agg(min_coverage order by place)
    )::pgmiss_private.merging)
    from pgmiss_private.source_type(d.id, 'time') clock,
        generate_series(1, (select max(position) from pgmiss_private.measured(d.id))) place
        left join pgmiss_private.measured(d.id) c on c.position = place,
        lateral (select type in ('categorical', 'ordinal')) kind (coded)
    group by clock
$$;

-- One row for each subject, with all its readings in the column `readings`; or, given a `subject`
-- expression, one row for that subject.
create or replace function pgmiss_private.readings_query(d pgmiss_private.dataset, subject text default null)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select format($query$
        select %1$s %2$s((array_agg(variable), array_agg(start), %3$s, %4$s, array_agg(x), %5$s, %6$s,
            min(start), max(start), max(finish))::pgmiss_private.readings) as readings
        from (
            select subject, array_position(%7$L::text[], variable::text) as variable, %8$s as start,
                %9$s as finish, %10$s as x, %11$s as version %12$s
            from %13$s where %14$s %15$s
        ) given where variable is not null %16$s $query$,
        case when subject is null then 'subject,' end,
        case when not d.keyed then 'pgmiss_private.mark_conflicts' end,
        case when given ? 'finish' or dated then 'array_agg(finish)' else 'null' end,
        case when given ? 'device' then 'array_agg(coalesce(device::text, ''''))' else 'array_agg(''''::text)' end,
        case when given ? 'version' then 'array_agg(version)' else 'null' end,
        case when given ? 'zone' then 'array_agg(nullif(zone::text, ''''))' else 'null' end,
        (select array_agg(name order by place)
            from generate_series(1, (select max(position) from pgmiss_private.measured(d.id))) place
            left join pgmiss_private.measured(d.id) c on c.position = place),
        start,
        case
            -- An amount on a date is for that whole day.
            when dated then format('case when variable::text = any (%L::text[]) then greatest(%s, %s + 86400) end',
                array(select name from pgmiss_private.measured(d.id) where measure = 'amount'),
                format('nullif(%s, ''infinity'')', finish), start)
            when d.loaded then finish
            else format('case when %1$s >= %2$s and %1$s < ''infinity'' then %1$s end', finish, start)
        end,
        pgmiss_private.reading_value(d), pgmiss_private.as_number(d.id, 'version'),
        concat(case when given ? 'device' then ', device' end, case when given ? 'zone' then ', zone' end),
        pgmiss_private.object('source', d.id),
        coalesce('subject = ' || subject, 'subject is not null'),
        -- Sorted, or the planner might hash the groups, and hold every subject's arrays at once.
        concat(case when not d.loaded then format('and abs(%s) < ''infinity'' ', start) end,
            case when subject is null then 'order by subject' else 'offset 0' end),
        case when subject is null then 'group by subject' end)
    from pgmiss_private.as_number(d.id, 'time') start, pgmiss_private.as_number(d.id, 'finish') finish,
        lateral (select d.reading_columns, pgmiss_private.source_type(d.id, 'time') = 'date'::regtype) facts (given, dated)
$$;

-- A period's time, from its label: a date for steps of whole days, and else its start.
create or replace function pgmiss_private.period_time(d pgmiss_private.dataset)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select case
        when pgmiss_private.storage(clock) = 'number' then
            case when pgmiss_private.step_width(d) % 1 = 0 then 'label::bigint' else 'label' end
        when clock = 'interval'::regtype then 'make_interval(secs => label)'
        when pgmiss_private.step_width(d) % 86400 = 0 or d.step ~ 'mon|year'
            then 'date ''1970-01-01'' + (label / 86400)::integer'
        when clock = 'timestamptz'::regtype then 'to_timestamp(label)'
        else 'to_timestamp(label) at time zone ''UTC'''
    end
    from pgmiss_private.source_type(d.id, 'time') clock
$$;

-- The select list that makes wide columns of a period's arrays.
create or replace function pgmiss_private.widened(dataset_id integer)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select string_agg(format('nullif(numbers[array_position(variables, %1$s)], ''NaN'') as c%1$s', position),
        ', ' order by position)
    from pgmiss_private.measured(dataset_id)
$$;

-- A loaded dataset's own functions, as a list for GRANT or DROP. NULL if it has none.
create or replace function pgmiss_private.own_functions(dataset_id integer)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select string_agg(to_regproc(pgmiss_private.object(part, dataset_id))::text, ', ')
    from unnest('{periods,visible}'::text[]) part
$$;

create or replace function pgmiss_private.build_store(d pgmiss_private.dataset)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    source text := pgmiss_private.object('source', d.id);
    merged text := pgmiss_private.object('merged', d.id);
    details text := pgmiss_private.object('details', d.id);
    unmerged text := pgmiss_private.object('unmerged', d.id);
begin
    -- Functions, so that a query on stored rows does not pay to plan or compile what they do.
    execute format($sql$
        create or replace function %s(%s) returns setof pgmiss_private.period
        language sql stable parallel safe cost 10000 rows 10 set jit = off set work_mem = '64MB'
        begin atomic select p.* from (%s) one, pgmiss_private.merge(readings, %s) p; end;
        create or replace function %6$s() returns setof %2$s
        language sql stable parallel safe cost 1 rows 2 set jit = off
        begin atomic select distinct subject from %7$s; end;
        revoke all on function %1$s, %6$s from public;
        alter function %1$s owner to %5$s; alter function %6$s owner to %5$s $sql$,
        pgmiss_private.object('periods', d.id), pgmiss_private.source_type(d.id, 'subject'),
        pgmiss_private.readings_query(d, '$1'), pgmiss_private.merging_of(d),
        pgmiss_private.installer(),
        pgmiss_private.object('visible', d.id), source);
    if to_regclass(merged) is null then
        execute format($sql$
            create table %1$s as select subject, %5$s as "time" from %4$s, cast(0 as float8) label with no data;
            create table %2$s as select subject, "time", variables, numbers, devices, spreads, coverages
                from %1$s, unnest('{}'::pgmiss_private.period[]) with no data;
            create table %3$s as select subject from %4$s with no data;
            create index on %1$s (subject); create index on %2$s (subject); create index on %3$s (subject) $sql$,
            merged, details, unmerged, source, pgmiss_private.period_time(d));
    end if;
    execute format('insert into %s select distinct subject from %s; delete from %2$s; delete from %3$s; '
        'analyze %1$s; alter table %2$s %4$s',
        unmerged, merged, details, (select string_agg(format('add if not exists c%s float8', position), ', ')
            from pgmiss_private.measured(d.id)));
end $$;

-- The periods of the subjects in the log. In six parts, since PostgreSQL can give
-- the parts of a UNION ALL to parallel workers, and does once the log is long.
create or replace function pgmiss_private.unmerged_query(dataset_id integer)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select string_agg(format('select subject, p.* from (select distinct subject from %s '
        'where abs(hashtext(subject::text) %% 6) = %s) waiting, %s(subject) p',
        pgmiss_private.object('unmerged', dataset_id), part, pgmiss_private.object('periods', dataset_id)), ' union all ')
    from generate_series(0, 5) part
$$;

-- `stored` columns of table `part` where they are current, and `live` ones of a period elsewhere.
create or replace function pgmiss_private.merged_query(d pgmiss_private.dataset, part text, stored text, live text)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select case when not d.loaded then
        format('select subject, %s as "time", %s from (%s) everyone, pgmiss_private.merge(readings, %s)',
            pgmiss_private.period_time(d), live, pgmiss_private.readings_query(d), pgmiss_private.merging_of(d))
    -- The test is outside the union, where it costs the stored rows least. The last part is for a
    -- query that may not use the log, and names the source so that a role with no right on it fails.
    else format($query$
        select subject, "time", %1$s from (
            select true as stored, subject, "time", %1$s from %2$s
            union all
            select false, subject, %4$s, %5$s from (
                %9$s
                union all
                select subject, p.* from %6$s() subject, %8$s(subject) p where not %7$s and exists (select from %10$s)
            ) periods
        ) either
        where not stored or (%7$s and ((select not exists (select from %3$s)) or subject not in (select distinct subject from %3$s)))
        $query$,
        stored, pgmiss_private.object(part, d.id), pgmiss_private.object('unmerged', d.id),
        pgmiss_private.period_time(d), live, pgmiss_private.object('visible', d.id),
        pgmiss_private.may_use_log(d.id), pgmiss_private.object('periods', d.id),
        format('select * from (%s) logged where %s', pgmiss_private.unmerged_query(d.id), pgmiss_private.may_use_log(d.id)),
        pgmiss_private.object('source', d.id))
    end
$$;

create or replace function pgmiss_private.wide_query(d pgmiss_private.dataset)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select format('select subject, "time", %s from (%s) wide',
        string_agg(format('c%1$s, %2$s as x%1$s', position, case when d.loaded then 'false'
            else format('(numbers[array_position(variables, %s)] = ''NaN'') is true', position) end),
            ', ' order by position),
        pgmiss_private.merged_query(d, 'merged', string_agg('c' || position, ', ' order by position),
            pgmiss_private.widened(d.id) || case when d.loaded then '' else ', variables, numbers' end))
    from pgmiss_private.measured(d.id)
$$;

create or replace function pgmiss_private.has_unmerged(dataset_id integer)
returns boolean language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
    log regclass := to_regclass(pgmiss_private.object('unmerged', dataset_id));
    waiting boolean := false;
begin
    if log is not null then
        execute format('select exists (select from %s)', log) into waiting;
    end if;
    return waiting;
end $$;

-- Store the merged rows of the subjects in the log. No view's content changes, only its speed.
create or replace function pgmiss_private.store_merged(d pgmiss_private.dataset)
returns void language plpgsql set search_path = pg_catalog, pg_temp set row_security = off set jit = off as $$
declare
    log text := pgmiss_private.object('unmerged', d.id);
    entries tid[];
    first_time boolean;
begin
    if not pgmiss_private.has_unmerged(d.id) then
        return;
    end if;
    -- The log first: a row that commits after this is read again next time.
    execute format('analyze %s', log);
    execute format('select array(select ctid from %s), not exists (select from %s)', log, pgmiss_private.object('merged', d.id))
    into entries, first_time;
    -- Into a new table, the one way of writing that PostgreSQL runs in parallel.
    execute format('create temp table pgmiss_fresh as select *, %s as "time" from (%s) periods',
        pgmiss_private.period_time(d), pgmiss_private.unmerged_query(d.id));
    analyze pg_temp.pgmiss_fresh (subject);
    execute format($sql$
        with taken as (delete from %3$s where ctid = any ($1) returning subject),
        changed as (select subject from taken union select subject from pg_temp.pgmiss_fresh),
        old_rows as (delete from %1$s where subject in (table changed)),
        old_details as (delete from %2$s where subject in (table changed)),
        new_rows as (insert into %1$s (subject, "time", %4$s) select subject, "time", %5$s from pg_temp.pgmiss_fresh)
        insert into %2$s select subject, "time", variables, numbers, devices, spreads, coverages
        from pg_temp.pgmiss_fresh where variables is not null $sql$,
        pgmiss_private.object('merged', d.id), pgmiss_private.object('details', d.id), log,
        (select string_agg('c' || position, ', ' order by position) from pgmiss_private.measured(d.id)),
        pgmiss_private.widened(d.id))
    using entries;
    drop table pg_temp.pgmiss_fresh;
    execute format('analyze %s', log) || case when first_time then format(', %s (subject, "time"), %s (subject, "time")',
        pgmiss_private.object('merged', d.id), pgmiss_private.object('details', d.id)) else '' end;
end $$;
