-- The catalog. A role sees the datasets whose NAME_imputed it may read.

create or replace view pgmiss_private.visible_dataset as
select d.id, d.name, d.model_id, d.predictor_id,
    -- Counts, scores and what a model learned come from all rows.
    is_owner or not (pgmiss_private.is_restricted('source_' || d.id)
        or (pgmiss_private.has_own_outcome_table(d.id) and pgmiss_private.is_restricted('outcomes_' || d.id))) as sees_all
from pgmiss_private.dataset d, pg_has_role((select nspowner from pg_namespace where nspname = 'pgmiss_private'), 'usage') is_owner
where is_owner
    or exists (
        select from pg_class c join pg_namespace n on n.oid = c.relnamespace
        where n.nspname = 'pgmiss' and c.relname = d.name || '_imputed'
            and has_table_privilege(c.oid, 'select'));

-- The source's name, and whether the published models fit the settings and are not erased. It runs as
-- the owner, since the view's reader cannot name anything in the private schema.
create or replace function pgmiss_private.dataset_status(dataset_id integer, out source text, out current boolean)
language sql stable security definer set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.source_of(d.id)::text, m.definition = pgmiss_private.definition(d.id)
        and not exists (select from pgmiss_private.model erased
            where erased.id in (d.model_id, d.predictor_id) and octet_length(erased.state) = 0)
    from pgmiss_private.dataset d left join pgmiss_private.model m on m.id = d.model_id
    where d.id = dataset_status.dataset_id
$$;

create or replace view pgmiss.datasets with (security_barrier) as
select d.name, d.kind, checked.source, keys.subject_column, keys.time_column, keys.time_unit,
    d.direction, d.estimate, d.max_gap, d.model_id, m.method, m.trained_at, d.refreshed_at,
    judged.state, judged.state <> 'fresh' as stale, case when sees_all then changed.subjects end as changed_subjects,
    d.keep_fresh, d.keep_models, d.step, d.timezone, d.outcome ->> 'column' as outcome,
    d.outcome ->> 'threshold' as threshold, d.outcome ->> 'horizon' as horizon, d.outcome ->> 'until' as until,
    d.predictor_id, (select method from pgmiss_private.model where id = d.predictor_id) as predictor
from pgmiss_private.visible_dataset
join pgmiss_private.dataset d using (id)
left join pgmiss_private.model m on m.id = d.model_id
cross join lateral pgmiss_private.dataset_status(d.id) checked
cross join lateral (
    select min(name) filter (where type = 'subject') as subject_column,
        min(name) filter (where type = 'time') as time_column,
        min(case storage when 'time' then 'days' else name end) filter (where type = 'time') as time_unit
    from pgmiss_private.dataset_column where dataset_id = d.id
) keys
-- OFFSET makes this run once a row, and not at all in a query that does not ask for it.
cross join lateral (
    select case when checked.source is not null and m.id is not null
        then pgmiss_private.changed_subjects(d.id) end as subjects
    offset 0
) changed
cross join lateral (
    select case
        when checked.source is null then 'detached'
        when checked.current is not true or (d.outcome is not null and d.predictor_id is null) then 'needs training'
        when changed.subjects is null then 'unreadable'
        when changed.subjects > 0 then 'needs refresh'
        when not pgmiss_private.has_filled_subjects(d.id) then 'empty'
        else 'fresh'
    end as state
) judged;

create or replace view pgmiss.variables with (security_barrier) as
select d.name as dataset, c.name as variable, c.position, c.type, c.levels,
    coalesce(c.constant, (learned ->> 'constant')::boolean) as constant,
    c.lower, c.upper, c.unit, c.missing_codes,
    (learned ->> 'missing_share')::float8 as missing_share,
    (learned ->> 'alpha')::float8 as alpha, (learned ->> 'half_life')::float8 as half_life,
    c.measure, c.rule, c.not_worn, c.min_coverage, c.refused_codes, c.dont_know_codes, c.skip_if,
    coalesce((select outcome -> 'confirm' ? c.name from pgmiss_private.dataset where id = d.id), false) as confirmed,
    c.label, c.max_gap, c.always_measured, c.blank, c.rising, c.wraps_at, c.formula, c.censored_column, c.real_values,
    c.day_starts, c.total_devices,
    nullif(concat_ws(' ', (select string_agg(value, ' ' order by key) from jsonb_each_text(c.notes) where sees_all), learned ->> 'inferred'), '') as inferred
from pgmiss_private.visible_dataset d
join pgmiss_private.dataset_column c on c.dataset_id = d.id
left join pgmiss_private.model m on m.id = d.model_id and sees_all
cross join lateral (select m.parameters -> c.name) model (learned)
where c.type not in ('subject', 'time');

create or replace view pgmiss.value_labels with (security_barrier) as
select d.name as dataset, c.name as variable, each.key as value, each.value as label
from pgmiss_private.visible_dataset d
join pgmiss_private.dataset_column c on c.dataset_id = d.id, jsonb_each_text(c.value_labels) each;

create or replace view pgmiss.models with (security_barrier) as
select d.name as dataset, m.id as model_id, m.id in (d.model_id, d.predictor_id) is true as published,
    m.method, m.options, m.seed, m.definition - 'columns' as settings, m.parameters, m.summary,
    m.versions, m.fingerprint, m.row_count, m.subject_count, m.trained_at,
    octet_length(m.state) as bytes, m.published_at, m.verdict, m.is_predictor, m.draws, m.shift
from pgmiss_private.visible_dataset d join pgmiss_private.model m on m.dataset_id = d.id and sees_all;

create or replace view pgmiss.scores with (security_barrier) as
select d.name as dataset, m.id as model_id, m.id in (d.model_id, d.predictor_id) is true as published,
    s.method, s.method <> m.method as baseline, s.variable, s.metric, s.value, s.cells, s.validation
from pgmiss_private.visible_dataset d
join pgmiss_private.model m on m.dataset_id = d.id and sees_all
join pgmiss_private.score s on s.model_id = m.id;

select pgmiss_private.comment_on_view('pgmiss.datasets', 'One row for each dataset, with its freshness.', $${
    "name": "The dataset. Its views are named after it.",
    "kind": "What its rows are.",
    "source": "The table or view that it reads. NULL while detached.",
    "subject_column": "The column that names the subject.",
    "time_column": "The column that holds the time.",
    "time_unit": "The unit of max_gap and half-lives: days, or the time column if that is a number.",
    "direction": "both, or past: fills use earlier and same-time rows only.",
    "estimate": "mean or median: what a filled number estimates.",
    "max_gap": "A cell farther than this from its subject's observations stays NULL.",
    "model_id": "The published model.",
    "method": "The published model's method.",
    "trained_at": "When the published model was trained.",
    "refreshed_at": "When fills were last published.",
    "state": "fresh, needs refresh, needs training, detached, unreadable, or empty: the source has no rows. Always current.",
    "stale": "True unless the state is fresh.",
    "changed_subjects": "How many subjects have changed since they were filled. NULL for a role that may not see all rows.",
    "keep_fresh": "Whether a running worker refreshes it unasked.",
    "keep_models": "How many of its once-published models are kept.",
    "step": "The length of a period.",
    "timezone": "The zone in which days are cut, unless a reading has its own.",
    "outcome": "The column that is predicted.",
    "threshold": "The outcome is whether it is this or more.",
    "horizon": "How far ahead it is predicted, or next for the next entry. NULL is the same entry.",
    "until": "For one outcome a subject, how much of its record is read.",
    "predictor_id": "The published model of the outcome.",
    "predictor": "That model's method."
}$$);

select pgmiss_private.comment_on_view('pgmiss.variables', 'One row for each variable or carried column.', $${
    "dataset": "The dataset.",
    "variable": "The column's name.",
    "position": "Its place in the views.",
    "type": "continuous, integer, ordinal, categorical, or carried: shown, but never filled or used.",
    "levels": "The order of an ordinal that is not a number.",
    "constant": "One value for each subject: as set, or else as found in training.",
    "lower": "No fill is below this.",
    "upper": "No fill is above this.",
    "unit": "The unit, for people to read.",
    "missing_codes": "Values in the source that mean missing.",
    "missing_share": "The share of rows that lacked it when the published model was trained.",
    "alpha": "med_impute's weight on the subject's own rows, against its neighbours'.",
    "half_life": "The time over which a row's weight halves, in the dataset's time_unit.",
    "measure": "For readings: level (averaged), amount (added up) or total (the last value).",
    "rule": "How several devices' values become one. NULL is mean, or mode for levels of a category.",
    "not_worn": "True if a device's period of all zeros counts as missing.",
    "min_coverage": "A period with less coverage than this counts as missing.",
    "refused_codes": "Values in the source that mean a refusal to answer.",
    "dont_know_codes": "Values in the source that mean don't know.",
    "skip_if": "The condition under which it does not apply.",
    "confirmed": "True if the owner confirmed that it is known in time to predict the outcome from.",
    "label": "What its file calls it.",
    "max_gap": "A cell farther than this from its subject's values of this variable stays NULL.",
    "always_measured": "True if it is filled even in a group or an era that has no value of it.",
    "blank": "What an empty cell is: a value, or missing.",
    "rising": "Whether it never falls within a subject, if that was set.",
    "wraps_at": "The value that is the same as 0, if that was set.",
    "formula": "How it follows from other variables, if that was set.",
    "censored_column": "The column that has text such as <0.6 where it lies beyond a limit.",
    "real_values": "Values that look like codes for missing, and are real.",
    "day_starts": "For readings: when its day begins.",
    "total_devices": "The devices that send this amount as a running total.",
    "inferred": "What pgmiss concluded about it from the data, with the setting that overrides each conclusion."
}$$);

select pgmiss_private.comment_on_view('pgmiss.value_labels', 'One row for each coded value that its file gave a label.', $${
    "dataset": "The dataset.",
    "variable": "The variable.",
    "value": "The code, as text.",
    "label": "What it stands for."
}$$);

select pgmiss_private.comment_on_view('pgmiss.models', 'One row for each stored model.', $${
    "dataset": "The dataset.",
    "model_id": "The model.",
    "published": "True for the model whose fills or predictions the views show.",
    "method": "Its method.",
    "options": "The options that it was given.",
    "seed": "Its random seed.",
    "settings": "The dataset's settings when it was trained.",
    "parameters": "What it learned for each variable.",
    "summary": "How the fit went.",
    "versions": "The versions of pgmiss and the libraries that trained it.",
    "fingerprint": "A hash of its training data: equal data, equal hash.",
    "row_count": "Rows in its training data.",
    "subject_count": "Subjects in its training data.",
    "trained_at": "When it was trained.",
    "bytes": "The size of its stored state.",
    "published_at": "When it was last published. NULL if it never was.",
    "verdict": "Why it was published after training, or why not.",
    "is_predictor": "True if it predicts the outcome, and false if it fills gaps.",
    "draws": "How many multiple imputations it makes.",
    "shift": "What it adds to each variable's drawn values."
}$$);

select pgmiss_private.comment_on_view('pgmiss.scores', 'Scores on held-out data, beside the baselines''.', $${
    "dataset": "The dataset.",
    "model_id": "The model whose training made this score.",
    "published": "True for the published model's scores.",
    "method": "The method that was scored.",
    "baseline": "True where the method is a baseline, scored on the same cells as the model.",
    "variable": "The variable, or NULL for all of them together.",
    "metric": "mae, rmse, error_rate, or forecast_rmse_N for N steps ahead; for an outcome also brier, auroc and macro_f1. Lower is better, but for the last two.",
    "value": "In the variable's unit. For all together, in standard deviations; a wrong category is 1.",
    "cells": "How many hidden cells or outcomes it rests on.",
    "validation": "hidden cells; or for an outcome, unseen subjects or forward in time."
}$$);
