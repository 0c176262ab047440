-- The record of an outcome's forecasts, issued_ID, which outlives models, settings and a detach.
--
-- A forecast is never deleted, but it can be `retired`:
--   changed   the rows that it was made from have changed, so it is hidden from roles that see only some rows
--   replaced  its subject's id now belongs to someone else, so NAME_issued leaves it out

-- Record the forecasts of `subjects`, or with NULL everyone's, that differ from the last issued.
create or replace function pgmiss_private.issue_forecasts(name text, subjects text[])
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    d pgmiss_private.dataset := pgmiss_private.find(name);
    each_row record := pgmiss_private.row_hash_sql(d);
begin
    execute pgmiss_private.render_for(d, $sql$
        update pgmiss_private.issued_{id} set retired = 'changed' where retired is null and subject in (
            select subject
            from (select distinct on (subject) subject, last_time, hash from pgmiss_private.issued_{id}
                where retired is null and {chosen} order by subject, issued_at desc) last
            left join (select subject, {time} as moment, {row_hash} as part from pgmiss_private.source_{id} r
                where {chosen} and {is_read}) r using (subject)
            group by subject, hash having coalesce(sum(part) filter (where (moment > last_time) is not true), 0) <> hash);

        insert into pgmiss_private.issued_{id}
        select subject, "time", {target_time}, $3, $2, model_id, value, lower, upper, probability, value_text, probabilities, last_time, hash
        from pgmiss_private.predictions_{id} r join pgmiss_private.subjects_{id} using (subject)
        where latest and {chosen} and not exists (
            select from (select * from pgmiss_private.issued_{id} i where i.subject = r.subject order by issued_at desc limit 1) last
            where last.retired is distinct from 'replaced'
                and (last."time", last.variable, last.target_time, last.value, last.probability, last.value_text)
                    is not distinct from (r."time", $2, {target_time}, r.value, r.probability, r.value_text));

        -- If the changed rows give the same forecast, it is no longer retired.
        update pgmiss_private.issued_{id} i set (retired, last_time, hash) = (null, s.last_time, s.hash)
        from (select subject, last_time, hash from pgmiss_private.predictions_{id} join pgmiss_private.subjects_{id} using (subject)
            where latest and {chosen}) s
        where i.subject = s.subject and retired = 'changed'
            and issued_at = (select max(issued_at) from pgmiss_private.issued_{id} where subject = s.subject) $sql$,
        'row_hash', each_row.hash, 'is_read', each_row.is_read,
        'time', pgmiss_private.as_number(d.id, 'time'), 'target_time', pgmiss_private.target_time(d),
        'chosen', format('($1 is null or subject = any ($1::%s[]))', format_type(pgmiss_private.source_type(d.id, 'subject'), -1)))
    using subjects, (pgmiss_private.outcome_of(d)).label, clock_timestamp();
end $$;

-- A query for a loaded table's values as text, one a row: subject, time, name and value; and `moment`, to sort by.
create or replace function pgmiss_private.named_cells_query(d pgmiss_private.dataset)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.render($query$
        select t.{subject:ident}::text as subject, t.{time:ident} as moment, t.{time:ident}::text as "time", cell.*
        from {source} t, lateral ({cells}) cell (name, value) where cell.value is not null $query$,
        'source', source::text, 'subject', keys[1], 'time', keys[2], 'cells', case d.kind
            when 'readings' then format('select t.%I::text, t.%I::text', d.reading_columns ->> 'variable', d.reading_columns ->> 'value')
            else format('select * from jsonb_each_text(to_jsonb(t.*) - %L::text[])', keys) end)
    from coalesce(pgmiss_private.source_of(d.id), to_regclass(d.source_name)) source, lateral (
        -- A key that was renamed is found by its place: load puts the keys first.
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
    if pgmiss_private.relation('issued', d.id) is not null and cells is not null then
        execute format($sql$
            create temp table pgmiss_before on commit drop as select subject, "time", name, value
            from (select *, row_number() over (partition by subject order by moment desc) as age from (%s) t) numbered
            where age <= 100 $sql$, cells);
    end if;
end $$;

-- After that load: retire the forecasts of ids that may now be someone else's. Gives how many such ids the table has.
--
-- The files are compared at the times that both have. A variable `is_same` if over 75% of its values are.
-- It `is_telling` unless 75% of them are one value, which would match by chance. An id is still its
-- subject's if most telling variables are the same, and so are half of the subject's own values of those.
create or replace function pgmiss_private.retire_replaced(name text)
returns bigint language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    d pgmiss_private.dataset := pgmiss_private.find(name);
    replaced bigint := 0;
begin
    if to_regclass('pg_temp.pgmiss_before') is not null then
        execute pgmiss_private.render_for(d, $sql$
            with compared as materialized (
                select subject, name, old.value, bool_or(now.value = old.value)::int as same
                from pg_temp.pgmiss_before old join ({cells}) now using (subject, "time", name) group by subject, "time", name, old.value
            ), variables as materialized (
                select name, sum(same) > 0.75 * sum(cells) as is_same, max(cells) <= 0.75 * sum(cells) as is_telling
                from (select name, count(*) as cells, sum(same) as same from compared group by name, value) by_value group by name
            ), kept as materialized (
                select subject from compared join variables using (name)
                where is_same and (select coalesce(avg(is_same::int) filter (where is_telling), avg(is_same::int)) > 0.5 from variables)
                group by subject having coalesce(avg(same) filter (where is_telling), avg(same)) >= 0.5
            ), retired as (
                update pgmiss_private.issued_{id} i set retired = 'replaced' where not exists (select from kept where kept.subject = i.subject::text))
            select count(*) from (
                select subject from pg_temp.pgmiss_before intersect select subject::text from pgmiss_private.source_{id} except table kept) others $sql$,
            'cells', pgmiss_private.named_cells_query(d))
        into replaced;
    end if;
    return replaced;
end $$;
