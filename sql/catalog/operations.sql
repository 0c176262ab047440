-- The catalog of jobs, schedules and workers. Only the owner reads these: an error may name a subject.

create or replace view pgmiss.jobs as
select j.id, d.name as dataset, j.task, j.arguments, j.status, j.stage, j.progress, j.message, j.error,
    j.model_id, j.attempts, j.requested_by, j.requested_at, j.started_at, j.finished_at, j.worker,
    j.lease_until
from pgmiss_private.job j join pgmiss_private.dataset d on d.id = j.dataset_id;

create or replace view pgmiss.schedules as
select d.name as dataset, s.task, s.cron, s.timezone, s.arguments, s.next_run_at, s.last_run_at,
    s.last_job_id, s.next_run_at < now() - interval '5 minutes' as overdue
from pgmiss_private.schedule s join pgmiss_private.dataset d on d.id = s.dataset_id;

create or replace view pgmiss.workers as
select w.name, w.started_at, j.id as job_id
from pgmiss_private.worker w
left join pgmiss_private.job j on j.worker = w.name and j.status = 'running'
where w.alive_until > now();

create or replace view pgmiss.skipped_rows as
select d.name as dataset, s.file, s."row", s.subject, s.action, s.problem, s.content, s.loaded_at
from pgmiss_private.skipped_row s join pgmiss_private.dataset d on d.id = s.dataset_id;

create or replace view pgmiss.problems as
select name as dataset, format('It %s.', regexp_replace(state, '^(?!needs)', 'is ')) as problem,
    format(case state
        when 'needs training' then 'pgmiss train %s' when 'detached' then 'pgmiss attach %s TABLE'
        when 'empty' then 'Put rows in its source, then: pgmiss refresh %s'
        else 'pgmiss refresh %s' end, name) as remedy
from pgmiss.datasets where stale
union all
select dataset, format('Job %s (%s) failed: %s', id, task, error), format('pgmiss %s %s', task, dataset)
from (
    select *, row_number() over (partition by dataset, task order by finished_at desc) as age_in_task,
        row_number() over (partition by dataset order by finished_at desc) as age
    from pgmiss.jobs where status in ('succeeded', 'failed')
) ended
-- Any later success makes up for a failed refresh, but only a train does for a train.
where status = 'failed' and (age = 1 or (task = 'train' and age_in_task = 1))
union all
select d.name, last.concern, format('pgmiss train %s', d.name)
from pgmiss_private.dataset d, lateral (
    select distinct on (is_predictor) concern, published_at from pgmiss_private.model where dataset_id = d.id order by is_predictor, id desc) last
where concern is not null and published_at is null
union all
select d.name, format('Variable "%s" has values that look like codes for missing, and are left out until you say which they are: %s.',
        variable, array_to_string(suspect, ', ')),
    format('If they mean missing: %s --missing-codes=%s; if they are real: %s --real-values=%s', command, words[2], command, words[3])
from pgmiss_private.dataset d join pgmiss_private.ruling on dataset_id = d.id, lateral (
    -- Quoted for a shell.
    select array_agg(case when word ~ '^[-\w.,]+$' then word else '''' || replace(word, '''', '''\''''') || '''' end order by at)
    from unnest(array[variable, array_to_string(as_codes, ','), array_to_string(as_real, ',')]) with ordinality given (word, at)
) quoted (words), format('pgmiss set %s %s', d.name, words[1]) command
union all
-- The notes are written anew by a set of the measure, even one that changes nothing.
select d.name, format('Variable "%s" has conflicts, which are not filled: its devices %s on different scales.',
        c.name, case when c.notes ? 'scales' then 'are' else 'may be' end),
    format('Convert one device''s values, then: %s --measure %s; or to prefer one device: %s --rule priority:DEVICE', command, c.measure, command)
from pgmiss_private.dataset d join pgmiss_private.dataset_column c on c.dataset_id = d.id,
    format('pgmiss set %s %s', d.name, case when c.name ~ '^[-\w.,]+$' then c.name else '''' || replace(c.name, '''', '''\''''') || '''' end) command
where c.notes ?| '{scales,conflicts}' and d.reading_columns ? 'device' and c.type not in ('categorical', 'ordinal')
union all
select dataset, format('Its scheduled %s is overdue.', task), 'pgmiss worker'
from pgmiss.schedules where overdue;

select pgmiss_private.comment_on_view('pgmiss.jobs', 'One row for each job: waiting, running or lately ended.', $${
    "id": "The job.",
    "dataset": "The dataset.",
    "task": "train, refresh or rollback.",
    "arguments": "The method, options or model that it was given.",
    "status": "queued, running, succeeded, failed or cancelled.",
    "stage": "What it is doing, or was when it stopped.",
    "progress": "Roughly how far it has come, from 0 to 1.",
    "message": "What it did. For a train, also why the model was published or not.",
    "error": "Why its last attempt failed.",
    "model_id": "The model that was published when it ended.",
    "attempts": "How often it has been started.",
    "requested_by": "A role, schedule, or worker for one that keeps the dataset fresh.",
    "requested_at": "When it was first asked for.",
    "started_at": "When its last attempt began.",
    "finished_at": "When it ended for good.",
    "worker": "The host and process of its last attempt.",
    "lease_until": "When another worker takes it over, unless its own renews the lease."
}$$);

select pgmiss_private.comment_on_view('pgmiss.schedules', 'One row for each dataset and scheduled task.', $${
    "dataset": "The dataset.",
    "task": "train or refresh.",
    "cron": "When it runs.",
    "timezone": "The time zone of the cron line.",
    "arguments": "The method and options for its jobs.",
    "next_run_at": "The next tick.",
    "last_run_at": "When it last queued a job.",
    "last_job_id": "That job.",
    "overdue": "True if a tick has gone unanswered for five minutes: no worker is running."
}$$);

select pgmiss_private.comment_on_view('pgmiss.workers', 'One row for each live worker.', $${
    "name": "Its host and process.",
    "started_at": "When it first connected.",
    "job_id": "The job that it is running."
}$$);

select pgmiss_private.comment_on_view('pgmiss.skipped_rows', 'One row for each row of a file that load did not store as it was.', $${
    "dataset": "The dataset.",
    "file": "The file's name.",
    "row": "Its number in the file, or the table for a stored row that the file overruled.",
    "subject": "Its subject, if that could be read.",
    "action": "skipped; overruled, by another row of its subject and time; or for a value such as <19, limit stored or left empty.",
    "problem": "Why.",
    "content": "Its cells.",
    "loaded_at": "When it was loaded."
}$$);

select pgmiss_private.comment_on_view('pgmiss.problems', 'What is stale or has failed. Empty when all is well.', $${
    "dataset": "The dataset.",
    "problem": "What is wrong.",
    "remedy": "The command to run, once any cause is put right."
}$$);
