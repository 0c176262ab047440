-- Asking for jobs, waiting for them and cancelling them. A worker runs them.

-- Queue a job, or give the id of an equal one that has not started.
create or replace function pgmiss_private.enqueue(
    d pgmiss_private.dataset, task text, arguments jsonb, requested_by text default current_user
) returns bigint language plpgsql set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
declare
    job_id bigint;
begin
    perform set_config('pgmiss.holding', 'on', true);
    loop
        -- Locked, so that the job cannot start before it can see what this transaction wrote.
        select j.id into job_id from pgmiss_private.job j
        where j.dataset_id = d.id and j.task = task and j.status = 'queued' and j.started_at is null
            and jsonb_hash_extended(j.arguments, 0) = jsonb_hash_extended(arguments, 0)
        for share;
        exit when found;
        insert into pgmiss_private.job (dataset_id, task, arguments, requested_by)
        values (d.id, task, arguments, requested_by) on conflict do nothing returning id into job_id;
        exit when found;
    end loop;
    return job_id;
end $$;

create or replace function pgmiss.train(
    name text, method text default null, options jsonb default null, seed integer default null,
    force boolean default false, predictor text default null, predictor_options jsonb default null,
    draws integer default null, shift jsonb default null
) returns bigint language sql set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.enqueue(pgmiss_private.find_attached(name), 'train',
        pgmiss_private.train_arguments(method, options, predictor, predictor_options, draws, shift, seed, force))
$$;
comment on function pgmiss.train is
    'Queue a job that fits and scores a model, and publishes it unless it is worse. Gives the job''s id.';

create or replace function pgmiss.refresh(name text)
returns bigint language sql set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.enqueue(pgmiss_private.find_attached(name), 'refresh', '{}')
$$;
comment on function pgmiss.refresh is
    'Queue a job that fills the subjects that changed, with the published model. Gives the job''s id.';

create or replace function pgmiss.rollback(name text, model_id bigint default null)
returns bigint language sql set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.enqueue(pgmiss_private.find_attached(name), 'rollback', pgmiss_private.models_to_restore(name, model_id))
$$;
comment on function pgmiss.rollback is
    'Queue a job that publishes a stored model: by default, the one before. Gives the job''s id.';

create or replace function pgmiss_private.find_job(job_id bigint)
returns pgmiss_private.job language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    j pgmiss_private.job := (select known from pgmiss_private.job known where id = job_id);
begin
    perform pgmiss_private.fail('unknown', format('There is no job %s.', coalesce(job_id::text, 'NULL')),
        'The view pgmiss.jobs lists them. Old ones are pruned.') where j.id is null;
    return j;
end $$;

create or replace function pgmiss.cancel(job_id bigint)
returns boolean language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    perform pgmiss_private.find_job(job_id);
    update pgmiss_private.job
    set status = 'cancelled', finished_at = clock_timestamp(), lease = null, lease_until = null,
        message = format('Cancelled by %s.', current_user)
    where id = job_id and finished_at is null;
    return found;
end $$;
comment on function pgmiss.cancel is
    'Stop a queued or running job, which then publishes nothing. False if it had ended.';

create or replace function pgmiss.wait(job_id bigint, timeout interval default null)
returns text language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    j pgmiss_private.job := pgmiss_private.find_job(job_id);
    began timestamptz := clock_timestamp();
    attended timestamptz := began;
begin
    while j.finished_at is null loop
        if j.lease_until > clock_timestamp()
            or exists (select from pgmiss_private.worker where alive_until > clock_timestamp()) then
            attended := clock_timestamp();
        end if;
        perform pgmiss_private.fail('cannot wait', format('Job %s %s.', job_id, problem[1]), problem[2])
        from (select case
            when current_setting('pgmiss.holding', true) = 'on' then
                array['cannot be waited for in a transaction that queued a job or changed a dataset',
                    'A worker can go on only after COMMIT. Commit, then call wait in a new statement.']
            when current_setting('transaction_isolation') !~ '^read' then
                array['will never be seen to end under REPEATABLE READ or SERIALIZABLE',
                    'Call wait in a READ COMMITTED transaction.']
            -- Allow a few seconds for a worker that is just starting.
            when clock_timestamp() > attended + interval '5 seconds' then
                array['has no worker to run it', 'It stays queued. Start one with: pgmiss worker']
            when clock_timestamp() > began + timeout then
                array[format('is still %s', j.status), 'It goes on. Wait again, or cancel it.']
        end) checked (problem) where problem is not null;
        perform pg_sleep(0.05);
        j := pgmiss_private.find_job(job_id);
    end loop;
    -- A notice, because the text may name a subject, and an error goes in the server's log.
    raise notice '%', case when j.status = 'failed' then j.error else j.message end;
    if j.status <> 'succeeded' then
        perform pgmiss_private.fail('job failed',
            format('Job %s %s.', job_id, replace(j.status, 'cancelled', 'was cancelled')),
            format('For the reason: select error, message from pgmiss.jobs where id = %s', job_id));
    end if;
    return j.status;
end $$;
comment on function pgmiss.wait is
    'Return when a job has succeeded. Raise an error if it did not, or could never be seen to.';
