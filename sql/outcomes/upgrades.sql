-- Putting right what release 0.3.0 stored of outcomes. Each step changes nothing when it runs again.

-- Release 0.3.0 stored the chance of the likelier level. Both chances are in `probabilities`.
do $$
declare
    stored record;
begin
    perform pgmiss_private.state_level(name) from pgmiss_private.dataset;
    for stored in
        select d.id, relation, case part when 'issued' then 'variable' else quote_nullable(d.outcome ->> 'column') end as variable
        from pgmiss_private.dataset d, unnest('{predictions,issued}'::text[]) part, to_regclass(pgmiss_private.object(part, d.id)) relation
        where relation is not null
    loop
        execute format($sql$
            with models as materialized (
                select model_id, pgmiss_private.level_of($1, model_id, jsonb_build_object('outcome', variable,
                    'classes', (select jsonb_agg(key) from jsonb_object_keys(probabilities) key))) as level
                from (select distinct on (model_id) model_id, %2$s::text as variable, probabilities from %1$s
                    where probabilities is not null) one_each)
            update %1$s r set probability = (probabilities ->> level)::real from models
            where models.model_id = r.model_id and probability <> (probabilities ->> level)::real $sql$,
            stored.relation, stored.variable) using stored.id;
    end loop;
end $$;

-- Why a predictor of release 0.3.0 with until is wrong for the dataset's rows, or NULL if it is not.
-- That release weighed a row by its record's length, which does harm where that goes with the outcome.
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
    execute format($query$
        with records as materialized (
            select %1$s as outcome, count(*) as entries, max(%2$s) - min(%2$s) as span
            from %3$s r join %4$s known on known.subject = r.subject where answer is not null group by r.subject, answer),
        correlations as (
            select count(*) as n, greatest(abs(corr(entries, y)), abs(corr(span, y))) as r
            from records, (%5$s) levels (level), lateral (select coalesce((outcome::text = level)::int, %6$s)) coded (y)
            group by level)
        select bool_or(coalesce(r * sqrt(n) > 2, false)) from correlations $query$,
        pgmiss_private.as_outcome(d, 'answer'), pgmiss_private.moment(d.id),
        pgmiss_private.object('predictions', d.id), pgmiss_private.object('outcomes', d.id),
        case value_type when 'text' then 'select distinct outcome from records' else 'select null::text' end,
        case value_type when 'text' then '0' else 'outcome' end)
    from pgmiss_private.outcome_of(d) into related;
    return case when related then 'Its risks at early rows were wrong, since a record''s length goes with its outcome.'
        when related is null then unchecked end;
exception
    when sqlstate 'PM004' then return 'It learned from only some of the outcomes, since the ids of others are misspelled.';
    -- The source is gone, say, which must not stop an upgrade.
    when others then return unchecked;
end $$;

-- With the fault in its definition, such a predictor fits no settings. So the rebuild that ends an
-- upgrade withdraws it, and a rollback refuses it; and pgmiss.models shows why.
with old as materialized (
    select m.id, pgmiss_private.fault_of_old_predictor(d, m.definition) as fault
    from pgmiss_private.model m join pgmiss_private.dataset d on d.id = m.dataset_id
    where (m.definition ->> 'outcome')::jsonb ? 'until' and not m.summary ? 'scored_at' and not m.definition ? 'withdrawn')
update pgmiss_private.model m set definition = definition || jsonb_build_object('withdrawn', fault)
from old where old.id = m.id and fault is not null;
