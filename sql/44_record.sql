-- NAME_issued: the record of an outcome's forecasts, which outlives models, settings and a detach.
--
-- A forecast is never deleted, but it can be `retired`. With 'rows deleted', some rows that it was made
-- from are gone, so no restricted role can be shown to have had the right to them. With 'replaced', its
-- subject's id has passed to someone else, and the view leaves it out.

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
                0::float8 as last_time, 0::bigint as row_count, ''::text as retired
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
    chosen text := format('($1 is null or subject = any ($1::%s[]))', (select sql_type from pgmiss_private.columns(d.id) where type = 'subject'));
begin
    execute format($sql$
        update %1$s set retired = 'rows deleted' where retired is null and subject in (
            select subject
            from (select distinct on (subject) subject, last_time, row_count from %1$s where retired is null and %2$s
                order by subject, issued_at desc) last
            left join (select subject, %4$s as moment, 1 as present from %3$s r where %2$s and %5$s) r using (subject)
            group by subject, row_count having count(present) filter (where (moment > last_time) is not true) < row_count) $sql$,
        issued, chosen, pgmiss_private.object('source', d.id), pgmiss_private.as_number(d.id, 'time'), (pgmiss_private.source_row(d)).is_read)
    using subjects;
    execute format($sql$
        insert into %1$s
        select subject, "time", %3$s, $3, $2, model_id, value, lower, upper, probability, value_text, probabilities, last_time, row_count
        from %2$s r join %5$s using (subject)
        where latest and %4$s and not exists (
            select from (select * from %1$s i where i.subject = r.subject order by issued_at desc limit 1) last
            where last.retired is distinct from 'replaced'
                and (last."time", last.variable, last.target_time, last.value, last.probability, last.value_text)
                    is not distinct from (r."time", $2, %3$s, r.value, r.probability, r.value_text)) $sql$,
        issued, pgmiss_private.object('predictions', d.id), pgmiss_private.target_time(d), chosen, pgmiss_private.object('subjects', d.id))
    using subjects, (pgmiss_private.outcome_of(d)).label, clock_timestamp();
end $$;

-- A loaded table's rows as subject and time, in text, and `cells`, by name.
create or replace function pgmiss_private.named_cells_query(d pgmiss_private.dataset)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select format('select %1$I::text as subject, %2$I as moment, %2$I::text as "time", to_jsonb(t.*) - %3$L::text[] as cells from %4$s t',
        keys[1], keys[2], keys || 'entry'::text, source)
    from coalesce(pgmiss_private.source_of(d.id), to_regclass(d.source_name)) source, lateral (
        -- If one was renamed: load puts them first.
        select array_agg(coalesce(named.name, placed.name) order by c.type)
        from pgmiss_private.dataset_column c
        left join pgmiss_private.relation_columns(source) named using (name)
        left join pgmiss_private.relation_columns(source) placed on placed.number = case c.type when 'subject' then 1 else 2 end
        where c.dataset_id = d.id and c.type in ('subject', 'time')) found (keys)
    where source is not null
$$;

-- Before a load replaces a table's rows: keep each subject's last few, for `retire_replaced`.
create or replace function pgmiss_private.remember_subjects(name text)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    d pgmiss_private.dataset := pgmiss_private.find(name);
begin
    if to_regclass(pgmiss_private.object('issued', d.id)) is not null then
        execute format($sql$
            create temp table pgmiss_before on commit drop as select subject, "time", jsonb_strip_nulls(cells) as cells
            from (select *, row_number() over (partition by subject order by moment desc) as age from (%s) t) numbered where age <= 20 $sql$,
            coalesce(pgmiss_private.named_cells_query(d), 'select  as subject, 0 as moment,  as "time", ''{}''::jsonb as cells'));
    end if;
end $$;

-- After it: an id is still the same subject's if half of those rows, at the times that the new file
-- has too, are unchanged. A few agree by chance, so that must hold for most ids. Gives how many
-- subjects' forecasts were retired.
create or replace function pgmiss_private.retire_replaced(name text)
returns bigint language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    d pgmiss_private.dataset := pgmiss_private.find(name);
    retired bigint := 0;
begin
    if to_regclass('pg_temp.pgmiss_before') is not null then
        execute format($sql$
            with compared as (
                select subject, bool_or(now.cells @> shared) as same
                from pg_temp.pgmiss_before old join (%2$s) now using (subject, "time"), lateral (
                    select jsonb_object_agg(key, value) from jsonb_each(old.cells) where now.cells ? key) kept (shared)
                where shared is not null group by subject, old.ctid
            ), judged as (select subject, avg(same::int) >= 0.5 as same from compared group by subject
            ), hidden as (
                update %1$s set retired = 'replaced' where retired is distinct from 'replaced' and not exists (
                    select from judged where judged.subject = %1$s.subject::text and same and (select avg(same::int) > 0.75 from judged))
                returning subject)
            select count(distinct subject) from hidden $sql$,
            pgmiss_private.object('issued', d.id), pgmiss_private.named_cells_query(d))
        into retired;
    end if;
    return retired;
end $$;
