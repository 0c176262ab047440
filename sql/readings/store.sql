-- The stored merge of loaded readings. Triggers log the subjects that change, and only those are merged on reading.

create or replace function pgmiss_private.build_store(d pgmiss_private.dataset)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    if pgmiss_private.relation('merged', d.id) is null then
        execute pgmiss_private.render_for(d, $sql$
            create table pgmiss_private.merged_{id} as select subject, {time} as "time"
                from pgmiss_private.source_{id}, cast(0 as float8) label with no data;
            create table pgmiss_private.details_{id} as select subject, "time", variables, numbers, devices, spreads, coverages
                from pgmiss_private.merged_{id}, unnest('{}'::pgmiss_private.period[]) with no data;
            create table pgmiss_private.unmerged_{id} as select subject from pgmiss_private.source_{id} with no data;
            create index on pgmiss_private.merged_{id} (subject);
            create index on pgmiss_private.details_{id} (subject);
            create index on pgmiss_private.unmerged_{id} (subject) $sql$, 'time', pgmiss_private.period_time(d));
    end if;
    execute pgmiss_private.render_for(d, $sql$
        -- Functions, so that a query on stored rows does not pay to plan or compile the merge.
        create or replace function pgmiss_private.periods_{id}({subject_type}) returns setof pgmiss_private.period
        language sql stable parallel safe cost 10000 rows 10 set jit = off set work_mem = '64MB'
        begin atomic select p.* from ({readings}) one, pgmiss_private.merge(readings, {settings}) p; end;
        create or replace function pgmiss_private.visible_{id}() returns setof {subject_type}
        language sql stable parallel safe cost 1 rows 2 set jit = off
        begin atomic select distinct subject from pgmiss_private.source_{id}; end;
        -- The settings may have changed, so every subject is merged again.
        insert into pgmiss_private.unmerged_{id} select distinct subject from pgmiss_private.merged_{id};
        delete from pgmiss_private.merged_{id};
        delete from pgmiss_private.details_{id};
        analyze pgmiss_private.unmerged_{id};
        alter table pgmiss_private.details_{id} add if not exists sides integer[];
        alter table pgmiss_private.merged_{id} {add_columns} $sql$,
        'subject_type', pgmiss_private.source_type(d.id, 'subject')::text,
        'readings', pgmiss_private.readings_query(d, '$1'), 'settings', pgmiss_private.merge_settings(d),
        'add_columns', (select string_agg(format('add if not exists %s %s', name, type), ', ') from pgmiss_private.wide_columns(d)));
end $$;

-- Store the merged rows of the subjects in the log. No view's content changes, only its speed.
create or replace function pgmiss_private.store_merged(d pgmiss_private.dataset)
returns void language plpgsql set search_path = pg_catalog, pg_temp set row_security = off set jit = off as $$
declare
    log regclass := pgmiss_private.relation('unmerged', d.id);
    first_time boolean;
    entries tid[];
begin
    if not pgmiss_private.has_rows(log) then
        return;
    end if;
    first_time := not pgmiss_private.has_rows(pgmiss_private.relation('merged', d.id));
    execute format('analyze %s', log);
    -- The log is read before the source, so a row that commits in between is merged again next time.
    execute format('select array(select ctid from %s)', log) into entries;
    -- Into a new table, the one way of writing that PostgreSQL runs in parallel.
    execute format('create temp table pgmiss_fresh as select *, %s as "time" from (%s) periods',
        pgmiss_private.period_time(d), pgmiss_private.unmerged_query(d));
    analyze pg_temp.pgmiss_fresh (subject);
    execute (select pgmiss_private.render_for(d, $sql$
        with taken as (delete from pgmiss_private.unmerged_{id} where ctid = any ($1) returning subject),
        changed as (select subject from taken union select subject from pg_temp.pgmiss_fresh),
        old_rows as (delete from pgmiss_private.merged_{id} where subject in (table changed)),
        old_details as (delete from pgmiss_private.details_{id} where subject in (table changed)),
        new_rows as (insert into pgmiss_private.merged_{id} (subject, "time", {columns}) select subject, "time", {values} from pg_temp.pgmiss_fresh)
        insert into pgmiss_private.details_{id} select subject, "time", variables, numbers, devices, spreads, coverages, sides
        from pg_temp.pgmiss_fresh where variables is not null $sql$,
        'values', string_agg(expression, ', '), 'columns', string_agg(name, ', '))
        from pgmiss_private.wide_columns(d))
    using entries;
    perform pgmiss_private.note_conflicts(d, 'pg_temp.pgmiss_fresh');
    drop table pg_temp.pgmiss_fresh;
    execute format('analyze %s', log);
    if first_time then
        execute pgmiss_private.render_for(d, 'analyze pgmiss_private.merged_{id} (subject, "time"), pgmiss_private.details_{id} (subject, "time")');
    end if;
end $$;
