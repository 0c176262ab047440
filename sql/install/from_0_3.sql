-- Converting what release 0.3.0 (schema 0006) and earlier ones stored. Each step changes nothing when it runs again.

-- A subject's hash was of its rows as methods read them. A build converts the hashes that still match,
-- so that an upgrade leaves a fresh dataset fresh.
create or replace function pgmiss_private.convert_old_hashes(d pgmiss_private.dataset)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    subjects regclass := pgmiss_private.object('subjects', d.id);
begin
    if 'last_time' in (select name from pgmiss_private.relation_columns(subjects)) then
        return;
    end if;
    execute format('alter table %s add last_time float8, add outcome text', subjects);
    begin
        execute pgmiss_private.render($sql$
            update {subjects} filled set (hash, last_time, outcome) = (live.hash, live.last_time, live.outcome)
            from ({digest}) live join (
                select subject_key as subject, sum(hashfloat8extended(hash_record_extended(row("time", {columns}), 1)::float8, 1)) as hash
                from ({input}) input group by 1) earlier using (subject)
            where (filled.subject, filled.hash) = (earlier.subject, earlier.hash) $sql$,
            'subjects', subjects::text, 'digest', pgmiss_private.digest_query(d), 'input', pgmiss_private.input_query(d.id),
            'columns', (select string_agg(concat('c', position, case when skip_if is not null then ', n' || position end), ', ' order by position)
                from pgmiss_private.variables_of(d.id)));
    exception when insufficient_privilege or data_exception or object_not_in_prerequisite_state then
        -- The next refresh that can read the source fills every subject again.
    end;
end $$;

-- `probability` was the chance of the likelier level, and becomes that of the stated one. Both are in `probabilities`.
do $$
declare
    stored record;
begin
    perform pgmiss_private.record_stated_level(name) from pgmiss_private.dataset;
    for stored in
        select d.id, relation, case part when 'issued' then 'variable' else quote_nullable(d.outcome ->> 'column') end as variable
        from pgmiss_private.dataset d, unnest('{predictions,issued}'::text[]) part, pgmiss_private.relation(part, d.id)
        where relation is not null
    loop
        execute pgmiss_private.render($sql$
            with models as materialized (
                select model_id, pgmiss_private.predictor_level($1, model_id, jsonb_build_object('outcome', variable,
                    'classes', (select jsonb_agg(key) from jsonb_object_keys(probabilities) key))) as level
                from (select distinct on (model_id) model_id, {variable}::text as variable, probabilities from {table}
                    where probabilities is not null) one_each)
            update {table} r set probability = (probabilities ->> level)::real from models
            where models.model_id = r.model_id and probability <> (probabilities ->> level)::real $sql$,
            'table', stored.relation::text, 'variable', stored.variable) using stored.id;
    end loop;
end $$;

-- Why an old predictor with until is wrong for the dataset's rows, or NULL if it is not. Rows were
-- weighted by the length of their record, which biases the risks where that length goes with the outcome.
create or replace function pgmiss_private.fault_of_old_predictor(d pgmiss_private.dataset, definition jsonb)
returns text language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    unchecked constant text := 'Its risks are wrong if records end early, and that could not be checked.';
    related boolean;
begin
    if definition -> 'outcome' is distinct from pgmiss_private.definition_for(d.id, true) -> 'outcome' then
        return unchecked;
    end if;
    perform pgmiss_private.match_outcomes(d.name, false);
    -- A correlation over two standard errors from 0, with a number or with being of any one level.
    execute pgmiss_private.render_for(d, $query$
        with records as materialized (
            select {outcome} as outcome, count(*) as entries, max({time}) - min({time}) as span
            from pgmiss_private.predictions_{id} r join pgmiss_private.outcomes_{id} known on known.subject = r.subject
            where answer is not null group by r.subject, answer),
        correlations as (
            select count(*) as n, greatest(abs(corr(entries, y)), abs(corr(span, y))) as r
            from records, ({levels}) levels (level), lateral (select coalesce((outcome::text = level)::int, {number})) coded (y)
            group by level)
        select bool_or(coalesce(r * sqrt(n) > 2, false)) from correlations $query$,
        'outcome', pgmiss_private.as_outcome(d, 'answer'), 'time', pgmiss_private.row_time(d.id),
        'levels', case value_type when 'text' then 'select distinct outcome from records' else 'select null::text' end,
        'number', case value_type when 'text' then '0' else 'outcome' end)
    from pgmiss_private.outcome_of(d) into related;
    return case when related then 'Its risks at early rows were wrong, since a record''s length goes with its outcome.'
        when related is null then unchecked end;
exception
    when sqlstate 'PM004' then return 'It learned from only some of the outcomes, since the ids of others are misspelled.';
    -- The source is gone, say, which must not stop an upgrade.
    when others then return unchecked;
end $$;

-- With the fault in its definition, such a predictor fits no settings. So the rebuild that ends an
-- upgrade withdraws it, a rollback refuses it, and pgmiss.models shows why.
with old as materialized (
    select m.id, pgmiss_private.fault_of_old_predictor(d, m.definition) as fault
    from pgmiss_private.model m join pgmiss_private.dataset d on d.id = m.dataset_id
    where (m.definition ->> 'outcome')::jsonb ? 'until' and not m.summary ? 'scored_at' and not m.definition ? 'withdrawn')
update pgmiss_private.model m set definition = definition || jsonb_build_object('withdrawn', fault)
from old where old.id = m.id and fault is not null;
