-- What may have happened to a source since its views were built, and is put right before a job reads it.

-- Whether the views count on a unique index that no longer holds: it was dropped, or the table has gained a child.
create or replace function pgmiss_private.lost_key(d pgmiss_private.dataset)
returns boolean language sql stable set search_path = pg_catalog, pg_temp as $$
    select d.keyed and d.kind <> 'readings' and count(*) = 2 and not pgmiss_private.is_keyed(pgmiss_private.source_of(d.id), array_agg(name))
    from pgmiss_private.dataset_column join pgmiss_private.relation_columns(pgmiss_private.source_of(d.id)) using (name)
    where dataset_id = d.id and type in ('subject', 'time')
$$;

create or replace function pgmiss_private.is_behind(d pgmiss_private.dataset)
returns boolean language sql stable set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.has_unmerged(d.id) or pgmiss_private.lost_track(d) or pgmiss_private.lost_key(d)
$$;

-- What a job does first, if the dataset `is_behind`.
create or replace function pgmiss_private.catch_up(name text)
returns void language plpgsql set search_path = pg_catalog, pg_temp set row_security = off as $$
declare
    d pgmiss_private.dataset := pgmiss_private.lock(name);
begin
    if pgmiss_private.lost_key(d) then
        update pgmiss_private.dataset set keyed = false where id = d.id;
        perform pgmiss_private.build(d.id);
    end if;
    perform pgmiss_private.resume_tracking(name), pgmiss_private.store_merged(d);
end $$;
