-- The jobs that a worker queues unasked, to keep a dataset fresh.

-- Whether the last imputer or predictor to be trained under the current settings was rejected.
-- Training again would end the same way, unless the model that it lost to has been erased.
create or replace function pgmiss_private.last_model_was_rejected(d pgmiss_private.dataset, predictor boolean)
returns boolean language sql stable set search_path = pg_catalog, pg_temp as $$
    select (select published_at is null and definition = pgmiss_private.definition_for(d.id, predictor)
            from pgmiss_private.model where dataset_id = d.id and is_predictor = predictor order by id desc limit 1) is true
        and not exists (select from pgmiss_private.model where id in (d.model_id, d.predictor_id) and octet_length(state) = 0)
$$;

-- Queue what a dataset needs. It is never trained for the first time: its owner may still be choosing settings and a method.
create or replace function pgmiss_private.keep_fresh(name text)
returns bigint language plpgsql set search_path = pg_catalog, pg_temp set lock_timeout = '2s' as $$
declare
    d pgmiss_private.dataset := pgmiss_private.find(name);
    checked record := pgmiss_private.dataset_status(d.id);
    changed boolean;
    trained boolean := exists (select from pgmiss_private.model where dataset_id = d.id and published_at is not null);
begin
    perform pgmiss_private.compact_logs(d);
    if not d.keep_fresh or checked.source is null
        -- A bad row would fail the same way each time, and whoever cancelled a job meant it.
        or (select finished_at is null or (status <> 'succeeded' and finished_at > now() - interval '2 minutes')
            from pgmiss_private.job where dataset_id = d.id order by finished_at desc nulls first limit 1)
    then
        return null;
    elsif trained and checked.current is not true and (d.model_id is null or not pgmiss_private.last_model_was_rejected(d, false)) then
        return pgmiss_private.enqueue(d, 'train', '{}', 'worker');
    elsif not trained then
        changed := d.kind = 'readings' and pgmiss_private.needs_catch_up(d);
    elsif pgmiss_private.needs_catch_up(d) or d.refreshed_at is null then
        changed := true;
    elsif pgmiss_private.is_tracked(d.id, pgmiss_private.source_of(d.id)) and pgmiss_private.separate_outcomes(d) is null then
        changed := pgmiss_private.has_rows(pgmiss_private.relation('changes', d.id));
    else
        -- NULL if the source cannot be read. The job will then say why.
        changed := pgmiss_private.changed_subjects(d.id) is distinct from 0;
    end if;
    -- After any refresh, so that an outcome that cannot be learned does not hold up the fills.
    return case when changed then pgmiss_private.enqueue(d, 'refresh', '{}', 'worker')
        when d.outcome is not null and d.predictor_id is null and not pgmiss_private.last_model_was_rejected(d, true) and exists (
            select from pgmiss_private.model where dataset_id = d.id and is_predictor and published_at is not null)
        then pgmiss_private.enqueue(d, 'train', '{}', 'worker') end;
end $$;
