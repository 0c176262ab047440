-- Publishing fills: plain DML in one transaction, so that a query sees all of a version or none.

create or replace function pgmiss_private.origin_code(status text, method text)
returns smallint language plpgsql set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
declare
    code smallint;
begin
    -- Looked up first, because even an insert that does nothing uses up a code.
    select o.code into code from pgmiss_private.origin o
    where o.status = status and o.method is not distinct from method;
    if found then
        return code;
    end if;
    insert into pgmiss_private.origin (status, method) values (status, method) on conflict do nothing;
    return pgmiss_private.origin_code(status, method);
end $$;

-- Lock the dataset, and refuse work that was begun under other settings or on older fills.
create or replace function pgmiss_private.lock_unchanged(name text, id integer, revision integer)
returns pgmiss_private.dataset language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    d pgmiss_private.dataset := pgmiss_private.lock(name);
begin
    if (d.id, d.revision) <> (id, revision) then
        perform pgmiss_private.fail('overtaken',
            format('Dataset %L was changed or published by someone else during this run.', name),
            'Nothing was published. Run it again.');
    end if;
    return d;
end $$;

-- Each table of results, with its columns' types.
create or replace function pgmiss_private.result_types(dataset_id integer)
returns json language sql stable set search_path = pg_catalog, pg_temp as $$
    select json_object_agg(part, (select json_object_agg(attname, atttypid::regtype) from pg_attribute
        where attrelid = pgmiss_private.relation(part, dataset_id) and attnum > 0 and not attisdropped))
    from unnest('{fills,bounds,draws,subjects,forecasts,predictions}'::text[]) part
$$;

-- Delete the results of `subjects`, or with NULL everyone's, and record the models. The caller then copies in new ones.
-- `entries` are the entries of the change log that its snapshot saw: any other must stay, whatever its
-- number. `whole` says that the fills will hold every row, observed values included.
create or replace function pgmiss_private.open_publication(
    d pgmiss_private.dataset, model_id bigint, predictor_id bigint, subjects text[], entries bigint[], whole boolean
) returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
begin
    execute (select string_agg(format('delete from %s where $1 is null or subject = any ($1::%s[])', relation, sql_type), ';')
        from pgmiss_private.columns(d.id), unnest('{fills,bounds,draws,subjects,forecasts,predictions}'::text[]) part,
            pgmiss_private.relation(part, d.id) where type = 'subject' and relation is not null) using subjects;
    execute pgmiss_private.render_for(d, $sql$
        delete from pgmiss_private.whole_{id} where $1;
        insert into pgmiss_private.whole_{id} select true where $1 and $2;
        delete from pgmiss_private.drawn_{id} where draw > $3;
        insert into pgmiss_private.drawn_{id} select generate_series(1, $3) on conflict do nothing $sql$)
    using subjects is null, whole, (select draws from pgmiss_private.model m where m.id = model_id);
    if cardinality(entries) > 0 then
        execute format('delete from pgmiss_private.changes_%s where entry = any ($1)', d.id) using entries;
    end if;
    update pgmiss_private.model m set published_at = clock_timestamp()
    where m.id in (model_id, predictor_id) and m.id is distinct from d.model_id and m.id is distinct from d.predictor_id;
    update pgmiss_private.dataset known
    set model_id = model_id, predictor_id = predictor_id, refreshed_at = now(), revision = known.revision + 1,
        -- If tracking has lapsed, these fills may come from a child table, which could later go without a trace.
        tracking = case when pgmiss_private.is_tracked(d.id, pgmiss_private.source_of(d.id)) then known.tracking end
    where known.id = d.id;
end $$;
