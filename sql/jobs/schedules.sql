-- Schedules. A worker calls `run_schedule` when one is due.

create or replace function pgmiss.schedule(
    name text, task text, cron text, timezone text default 'UTC', method text default null,
    options jsonb default null, predictor text default null, predictor_options jsonb default null
) returns timestamptz language plpgsql set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
declare
    d pgmiss_private.dataset := pgmiss_private.find(name);
    next_run timestamptz;
begin
    perform pgmiss_private.check_choice('task', task, '{train,refresh}');
    perform pgmiss_private.check_timezone(timezone);
    perform pgmiss_private.fail('invalid', 'A refresh takes no method or options.', 'Leave them out.')
    where task = 'refresh' and num_nonnulls(method, options, predictor, predictor_options) > 0;
    insert into pgmiss_private.schedule as kept (dataset_id, task, cron, timezone, arguments, next_run_at)
    values (d.id, task, cron, timezone, pgmiss_private.train_arguments(method, options, predictor, predictor_options, null, null),
        pgmiss_private.next_tick(cron, timezone, clock_timestamp()))
    on conflict on constraint schedule_pkey do update
    set cron = excluded.cron, timezone = excluded.timezone, arguments = excluded.arguments,
        -- Stating a schedule again must not swallow a run that is still owed.
        next_run_at = case when (kept.cron, kept.timezone) = (excluded.cron, excluded.timezone)
            then kept.next_run_at else excluded.next_run_at end
    returning next_run_at into next_run;
    return next_run;
end $$;
comment on function pgmiss.schedule is
    'Run train or refresh on a cron line, in place of any earlier schedule for it. Gives the next run.';

create or replace function pgmiss.unschedule(name text, task text default null)
returns boolean language plpgsql set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
declare
    d pgmiss_private.dataset := pgmiss_private.find(name);
begin
    perform pgmiss_private.check_choice('task', task, '{train,refresh}') where task is not null;
    delete from pgmiss_private.schedule s where s.dataset_id = d.id and s.task = coalesce(task, s.task);
    return found;
end $$;
comment on function pgmiss.unschedule is
    'Remove a dataset''s schedule for one task, or all of them. False if there was none.';

-- Queue the job if its time has come and no other worker has queued it. The next time is counted from now,
-- so any number of missed runs make one job.
create or replace function pgmiss_private.run_schedule(name text, task text)
returns bigint language plpgsql set search_path = pg_catalog, pg_temp set lock_timeout = '2s' as $$
#variable_conflict use_variable
declare
    d pgmiss_private.dataset := pgmiss_private.find(name);
    due pgmiss_private.schedule;
    job_id bigint;
begin
    select * into due from pgmiss_private.schedule s
    where s.dataset_id = d.id and s.task = task and s.next_run_at <= clock_timestamp()
    for update skip locked;
    if found then
        job_id := pgmiss_private.enqueue(d, task, due.arguments, 'schedule');
        update pgmiss_private.schedule s
        set next_run_at = pgmiss_private.next_tick(s.cron, s.timezone, clock_timestamp()),
            last_run_at = clock_timestamp(), last_job_id = job_id
        where s.dataset_id = d.id and s.task = task;
    end if;
    return job_id;
end $$;
