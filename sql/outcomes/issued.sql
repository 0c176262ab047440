-- NAME_issued: the record of an outcome's forecasts, which outlives models, settings and a detach.
--
-- A forecast is never deleted, but it can be `retired`. With 'changed', the rows that it was made from
-- are no longer as they were, so no restricted role can be shown to have had the right to them. With
-- 'replaced', its subject's id has passed to someone else, and the view leaves it out.

create or replace function pgmiss_private.build_issued(d pgmiss_private.dataset)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    predictions text := pgmiss_private.object('predictions', d.id);
    issued text := pgmiss_private.object('issued', d.id);
begin
    if to_regclass(issued) is null then
        execute format($sql$
            create table %1$s as select subject, "time", "time" as target_time, now() as issued_at, ''::text as variable,
                model_id, value, lower, upper, probability, value_text, probabilities,
                0::float8 as last_time, 0::numeric as hash, ''::text as retired
            from %2$s with no data;
            create index on %1$s (subject, issued_at) $sql$, issued, predictions);
    end if;
    -- After a detach, the keys may have other types.
    execute coalesce((select string_agg(format('alter table %1$s alter %2$I type %3$s using %2$I::text::%3$s', issued, old.name, now.base), '; ')
        from pgmiss_private.relation_columns(issued::regclass) old
        join pgmiss_private.relation_columns(predictions::regclass) now on now.name = replace(old.name, 'target_', '')
        where old.base <> now.base), '');
    perform pgmiss_private.create_view(d.name || '_issued',
        'Every forecast of the outcome that NAME_forecast has shown for the subjects in the source.',
        array(select c from unnest(pgmiss_private.forecast_columns(d)) c where c.name <> 'steps_ahead')
            || ('issued_at', 'r.issued_at', 'When it was published.')::pgmiss_private.view_column,
        format('%s r where retired is distinct from ''replaced'' and exists (select from %s source where source.subject = r.subject)',
            issued, pgmiss_private.object('source', d.id)));
exception when data_exception then
    perform pgmiss_private.fail('invalid', format('The forecasts that %L issued do not fit its new subject or time type.', d.name),
        'Use a new name for these rows, which leaves those forecasts as they are.');
end $$;

-- Record the forecasts of `subjects`, or with NULL everyone's, that differ from the last issued.
create or replace function pgmiss_private.issue_forecasts(name text, subjects text[])
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    d pgmiss_private.dataset := pgmiss_private.find(name);
    issued text := pgmiss_private.object('issued', d.id);
    each_row record := pgmiss_private.source_row(d);
    chosen text := format('($1 is null or subject = any ($1::%s[]))', (select sql_type from pgmiss_private.columns(d.id) where type = 'subject'));
begin
    execute format($sql$
        update %1$s set retired = 'changed' where retired is null and subject in (
            select subject
            from (select distinct on (subject) subject, last_time, hash from %1$s where retired is null and %2$s
                order by subject, issued_at desc) last
            left join (select subject, %4$s as moment, %5$s as part from %3$s r where %2$s and %6$s) r using (subject)
            group by subject, hash having coalesce(sum(part) filter (where (moment > last_time) is not true), 0) <> hash) $sql$,
        issued, chosen, pgmiss_private.object('source', d.id), pgmiss_private.as_number(d.id, 'time'), each_row.hash, each_row.is_read)
    using subjects;
    execute format($sql$
        insert into %1$s
        select subject, "time", %3$s, $3, $2, model_id, value, lower, upper, probability, value_text, probabilities, last_time, hash
        from %2$s r join %5$s using (subject)
        where latest and %4$s and not exists (
            select from (select * from %1$s i where i.subject = r.subject order by issued_at desc limit 1) last
            where last.retired is distinct from 'replaced'
                and (last."time", last.variable, last.target_time, last.value, last.probability, last.value_text)
                    is not distinct from (r."time", $2, %3$s, r.value, r.probability, r.value_text)) $sql$,
        issued, pgmiss_private.object('predictions', d.id), pgmiss_private.target_time(d), chosen, pgmiss_private.object('subjects', d.id))
    using subjects, (pgmiss_private.outcome_of(d)).label, clock_timestamp();
    -- A forecast that the changed rows give again is theirs too.
    execute format($sql$
        update %1$s i set (retired, last_time, hash) = (null, s.last_time, s.hash)
        from (select subject, last_time, hash from %2$s join %3$s using (subject) where latest and %4$s) s
        where i.subject = s.subject and retired = 'changed' and issued_at = (select max(issued_at) from %1$s where subject = s.subject) $sql$,
        issued, pgmiss_private.object('predictions', d.id), pgmiss_private.object('subjects', d.id), chosen)
    using subjects;
end $$;

-- A loaded table's values as text, one a row: subject, time, name and value; and `moment`, to sort by.
create or replace function pgmiss_private.named_cells_query(d pgmiss_private.dataset)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select format('select t.%1$I::text as subject, t.%2$I as moment, t.%2$I::text as "time", cell.* from %3$s t, lateral (%4$s) cell (name, value) '
        'where cell.value is not null', keys[1], keys[2], source, case d.kind
            when 'readings' then format('select t.%I::text, t.%I::text', d.reading_columns ->> 'variable', d.reading_columns ->> 'value')
            else format('select * from jsonb_each_text(to_jsonb(t.*) - %L::text[])', keys) end)
    from coalesce(pgmiss_private.source_of(d.id), to_regclass(d.source_name)) source, lateral (
        -- If one was renamed: load puts them first.
        select array_agg(coalesce(named.name, placed.name) order by c.type)
        from pgmiss_private.dataset_column c
        left join pgmiss_private.relation_columns(source) named using (name)
        left join pgmiss_private.relation_columns(source) placed on placed.number = case c.type when 'subject' then 1 else 2 end
        where c.dataset_id = d.id and c.type in ('subject', 'time')) found (keys)
    where source is not null
$$;

-- Before a load replaces the rows of a dataset with an outcome: keep each subject's last values.
create or replace function pgmiss_private.remember_subjects(name text)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    d pgmiss_private.dataset := pgmiss_private.find(name);
    cells text := pgmiss_private.named_cells_query(d);
begin
    if to_regclass(pgmiss_private.object('issued', d.id)) is not null and cells is not null then
        execute format($sql$
            create temp table pgmiss_before on commit drop as select subject, "time", name, value
            from (select *, row_number() over (partition by subject order by moment desc) as age from (%s) t) numbered
            where age <= 100 $sql$, cells);
    end if;
end $$;

-- After it: retire the forecasts of ids that may now be someone else's, and give how many of the
-- table's ids those are.
--
-- A variable stands if most of its values do, at the times that both files have. One that is nearly
-- always the same would stand by chance, and so has no say. An id is still its subject's if most
-- variables stand, and half of its own values of them.
create or replace function pgmiss_private.retire_replaced(name text)
returns bigint language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    d pgmiss_private.dataset := pgmiss_private.find(name);
    strangers bigint := 0;
begin
    if to_regclass('pg_temp.pgmiss_before') is not null then
        execute format($sql$
            with compared as materialized (
                select subject, name, old.value, bool_or(now.value = old.value)::int as same
                from pg_temp.pgmiss_before old join (%2$s) now using (subject, "time", name) group by subject, "time", name, old.value
            ), variables as materialized (
                select name, sum(same) > 0.75 * sum(cells) as stands, max(cells) <= 0.75 * sum(cells) as has_say
                from (select name, count(*) as cells, sum(same) as same from compared group by name, value) by_value group by name
            ), kept as materialized (
                select subject from compared join variables using (name)
                where stands and (select coalesce(avg(stands::int) filter (where has_say), avg(stands::int)) > 0.5 from variables)
                group by subject having coalesce(avg(same) filter (where has_say), avg(same)) >= 0.5
            ), retired as (
                update %1$s i set retired = 'replaced' where not exists (select from kept where kept.subject = i.subject::text))
            select count(*) from (select subject from pg_temp.pgmiss_before intersect select subject::text from %3$s except table kept) others $sql$,
            pgmiss_private.object('issued', d.id), pgmiss_private.named_cells_query(d), pgmiss_private.object('source', d.id))
        into strangers;
    end if;
    return strangers;
end $$;
