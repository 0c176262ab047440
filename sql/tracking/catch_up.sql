-- Repairs that a job makes before it reads a source: of the triggers, the unique key and the stored merge.

-- Whether `resume_tracking` has work to do.
create or replace function pgmiss_private.tracking_lapsed(d pgmiss_private.dataset)
returns boolean language sql stable set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.relation('changes', d.id) is not null and not pgmiss_private.is_tracked(d.id, source)
        and (d.tracking is not null or pgmiss_private.is_trackable(source))
    from pgmiss_private.source_of(d.id) source
$$;

-- Repair the triggers, and log whatever they may have missed. The caller holds the dataset's lock.
create or replace function pgmiss_private.resume_tracking(name text)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    d pgmiss_private.dataset := pgmiss_private.find(name);
    source regclass := pgmiss_private.source_of(d.id);
    resumed text;
begin
    if not pgmiss_private.tracking_lapsed(d) then
        return;
    end if;
    -- This waits for open writes, so each change is either seen below or logged.
    if pgmiss_private.trigger_fingerprint(source) is null and pgmiss_private.is_trackable(source) then
        perform pgmiss_private.run(pgmiss_private.render_for(d, $sql$
            create or replace trigger {trigger:ident} {event} on {source} {scope} execute function pgmiss_private.log_changes({id});
            alter table {source} enable {firing} trigger {trigger:ident} $sql$,
            'source', source::text, 'trigger', t.name, 'event', event, 'scope', scope, 'firing', firing))
        from pgmiss_private.triggers() t;
    end if;
    -- Under a row policy, changes in the rows that it hides would be missed.
    resumed := case when not row_security_active(source) then pgmiss_private.trigger_fingerprint(source) end;
    if resumed is not null and d.refreshed_at is not null then
        execute format('insert into pgmiss_private.changes_%s (subject) select subject from (%s) changed',
            d.id, pgmiss_private.changed_query(d));
    end if;
    if resumed is not null and d.kind = 'readings' then
        execute pgmiss_private.render_for(d, $sql$
            insert into pgmiss_private.unmerged_{id} select subject from pgmiss_private.source_{id}
            union select subject from pgmiss_private.merged_{id} except table pgmiss_private.unmerged_{id};
            analyze pgmiss_private.unmerged_{id} $sql$);
    end if;
    update pgmiss_private.dataset set tracking = resumed where id = d.id;
end $$;

-- Whether the views count on a unique index that no longer holds: it was dropped, or the table has gained a child.
create or replace function pgmiss_private.unique_key_lapsed(d pgmiss_private.dataset)
returns boolean language sql stable set search_path = pg_catalog, pg_temp as $$
    select d.keyed and d.kind <> 'readings' and count(*) = 2 and not pgmiss_private.is_keyed(pgmiss_private.source_of(d.id), array_agg(name))
    from pgmiss_private.dataset_column join pgmiss_private.relation_columns(pgmiss_private.source_of(d.id)) using (name)
    where dataset_id = d.id and type in ('subject', 'time')
$$;

create or replace function pgmiss_private.needs_catch_up(d pgmiss_private.dataset)
returns boolean language sql stable set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.has_rows(pgmiss_private.relation('unmerged', d.id))
        or pgmiss_private.tracking_lapsed(d) or pgmiss_private.unique_key_lapsed(d)
$$;

create or replace function pgmiss_private.catch_up(name text)
returns void language plpgsql set search_path = pg_catalog, pg_temp set row_security = off as $$
declare
    d pgmiss_private.dataset := pgmiss_private.lock(name);
begin
    if pgmiss_private.unique_key_lapsed(d) then
        update pgmiss_private.dataset set keyed = false where id = d.id;
        perform pgmiss_private.build(d.id);
    end if;
    perform pgmiss_private.resume_tracking(name), pgmiss_private.store_merged(d);
end $$;
