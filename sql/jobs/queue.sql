-- The worker's side of the queue. Leases and polling only, so that it works behind a pooler.

-- Keep the last 100 jobs of each task and status, so that a day of refreshes does not push out last night's failed train.
create or replace function pgmiss_private.prune_jobs()
returns trigger language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    delete from pgmiss_private.job where id in (
        select id from pgmiss_private.job
        where (dataset_id, task, status) = (new.dataset_id, new.task, new.status)
        order by id desc offset 100);
    return null;
end $$;
create or replace trigger prune after update of finished_at on pgmiss_private.job
for each row when (new.finished_at is not null) execute function pgmiss_private.prune_jobs();

-- End an attempt that did not succeed. With `retry`, the job runs again while it has attempts left.
create or replace function pgmiss_private.fail_job(held uuid, reason text, retry boolean)
returns text language sql set search_path = pg_catalog, pg_temp as $$
    update pgmiss_private.job
    set status = case when retry and attempts < max_attempts then 'queued' else 'failed' end,
        finished_at = case when not (retry and attempts < max_attempts) then clock_timestamp() end,
        run_after = clock_timestamp() + 5 ^ (attempts - 1) * interval '2 seconds',
        error = reason, lease = null, lease_until = null
    where lease = held and status = 'running'
    returning status
$$;

-- For a worker that is told to stop: the job is not to blame, so the attempt does not count.
create or replace function pgmiss_private.requeue_job(held uuid)
returns void language sql set search_path = pg_catalog, pg_temp as $$
    update pgmiss_private.job
    set status = 'queued', attempts = attempts - 1, lease = null, lease_until = null
    where lease = held and status = 'running'
$$;

-- Mark this transaction as the work of one attempt, for `end_lost_attempts` to find.
create or replace function pgmiss_private.mark_attempt(held uuid)
returns void language sql set search_path = pg_catalog, pg_temp as $$
    select pg_advisory_xact_lock_shared(hashtext('pgmiss.attempt'), hashtext(held::text))
$$;

-- End the sessions of attempts whose lease has run out. A process that froze, or vanished from the network,
-- may have left a transaction open, whose locks would keep the next attempt from publishing.
create or replace function pgmiss_private.end_lost_attempts()
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    perform pg_stat_clear_snapshot();
    perform pg_terminate_backend(pid) from pg_locks l join pg_stat_activity a using (pid)
    where locktype = 'advisory' and classid = hashtext('pgmiss.attempt')::oid and objsubid = 2
        and datname = current_database() and pid <> pg_backend_pid()
        -- One that has just committed holds its locks a moment longer.
        and state_change < clock_timestamp() - interval '2 seconds'
        and not exists (select from pgmiss_private.job
            where hashtext(lease::text)::oid = l.objid and lease_until > clock_timestamp());
exception when insufficient_privilege then
    -- The session is another role's, and that role's own workers will end it.
end $$;

create or replace function pgmiss_private.fail_expired_jobs()
returns void language sql set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.end_lost_attempts();
    select pgmiss_private.fail_job(lease,
        format('%s stopped answering. See that it is running and can reach the database.', worker), true)
    from (select lease, worker from pgmiss_private.job
        where status = 'running' and lease_until < clock_timestamp() for update skip locked) lost
$$;

-- Start job `job_id`, unless another of its dataset has just started.
create or replace function pgmiss_private.start_job(job_id bigint, runner text, lease_length interval)
returns setof pgmiss_private.job language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    return query
    update pgmiss_private.job
    set status = 'running', attempts = attempts + 1, worker = runner, started_at = clock_timestamp(),
        lease = gen_random_uuid(), lease_until = clock_timestamp() + lease_length, stage = null, progress = 0
    where id = job_id returning *;
exception when unique_violation then
    return;
end $$;

-- Start the oldest job that is due. A dataset's jobs run in the order in which they were asked for.
create or replace function pgmiss_private.claim(runner text, lease_length interval)
returns setof pgmiss_private.job language sql set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.fail_expired_jobs();
    select started.* from (
        select id from pgmiss_private.job j
        where status = 'queued' and run_after <= clock_timestamp() and not exists (
            select from pgmiss_private.job other
            where other.dataset_id = j.dataset_id
                and (other.status = 'running' or (other.status = 'queued' and other.id < j.id)))
        order by id limit 1 for update skip locked
    ) due, pgmiss_private.start_job(due.id, runner, lease_length) started;
$$;

-- Create and start a job that its requester runs itself. Gives no row while the dataset has another running.
create or replace function pgmiss_private.claim_new(
    name text, task text, arguments jsonb, runner text, lease_length interval
) returns setof pgmiss_private.job language sql set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.fail_expired_jobs();
    insert into pgmiss_private.job (dataset_id, task, arguments, requested_by, status, attempts,
        max_attempts, worker, started_at, lease, lease_until)
    select d.id, task, arguments, current_user, 'running', 1, 1, runner, clock_timestamp(),
        gen_random_uuid(), clock_timestamp() + lease_length
    from pgmiss_private.find_attached(name) d
    where not exists (select from pgmiss_private.job where dataset_id = d.id and status = 'running')
    on conflict do nothing returning *;
$$;

-- False once the job is cancelled, ended or given to another worker.
create or replace function pgmiss_private.renew_lease(
    held uuid, lease_length interval default null, new_stage text default null, share real default null
) returns boolean language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    perform pgmiss_private.mark_attempt(held);
    update pgmiss_private.job
    set lease_until = coalesce(clock_timestamp() + lease_length, lease_until),
        stage = coalesce(new_stage, stage), progress = coalesce(share, progress)
    where lease = held and status = 'running';
    return found;
end $$;

-- Called in the publishing transaction, which must not commit if this gives false. So a job has
-- published exactly if it has succeeded.
create or replace function pgmiss_private.finish_job(held uuid, model bigint, outcome text)
returns boolean language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    dataset integer;
begin
    update pgmiss_private.job
    set status = 'succeeded', finished_at = clock_timestamp(), lease = null, lease_until = null,
        stage = null, progress = 1, model_id = model, message = outcome, error = null
    where lease = held and status = 'running' returning dataset_id into dataset;
    perform pgmiss_private.prune_models(dataset);
    return dataset is not null;
end $$;

create or replace function pgmiss_private.worker_heartbeat(runner text, lease_length interval)
returns void language sql set search_path = pg_catalog, pg_temp as $$
    insert into pgmiss_private.worker (name, alive_until) values (runner, clock_timestamp() + lease_length)
    on conflict (name) do update set alive_until = excluded.alive_until;
    delete from pgmiss_private.worker where name in (
        select name from pgmiss_private.worker where alive_until < now() for update skip locked);
$$;
