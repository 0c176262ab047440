-- Stored models: which to train next, which to go back to, and which to delete.

-- The arguments of a train job. A test holds the methods and predictors equal to those that Python has.
create or replace function pgmiss_private.train_arguments(
    method text, options jsonb, predictor text, predictor_options jsonb, draws integer, shift jsonb,
    seed integer default null, force boolean default false
) returns jsonb language sql set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.check_choice('method', method,
        '{auto,med_impute,opt_impute,multimodal_gru,fcs,collaborative,regression,knn,mean,subject_mean,last,linear}')
    where method is not null;
    select pgmiss_private.check_choice('predictor', predictor, '{auto,lstm,boosted,logistic,last}')
    where predictor is not null;
    select pgmiss_private.fail('invalid', 'options must be a JSON object.', 'Write it as ''{"k": 10}''.')
    where jsonb_typeof(options) <> 'object' or jsonb_typeof(predictor_options) <> 'object' or jsonb_typeof(shift) <> 'object';
    select jsonb_strip_nulls(jsonb_build_object('method', method, 'options', options, 'predictor', predictor,
        'predictor_options', predictor_options, 'draws', draws, 'shift', shift, 'seed', seed, 'force', nullif(force, false)));
$$;

-- The full arguments of a train job: a method, predictor or draws that it leaves out are those last published.
create or replace function pgmiss_private.train_config(dataset_id integer, arguments jsonb)
returns jsonb language sql stable set search_path = pg_catalog, pg_temp as $$
    select coalesce(jsonb_object_agg(key, value), '{}') || arguments
    from (
        select distinct on (is_predictor) * from pgmiss_private.model m
        where m.dataset_id = train_config.dataset_id and published_at is not null order by is_predictor, published_at desc
    ) last, jsonb_each(case
        when is_predictor and not arguments ? 'predictor' then jsonb_build_object('predictor', method, 'predictor_options', options)
        when not is_predictor and not arguments ? 'method' then jsonb_build_object('method', method, 'options', options, 'seed', seed)
            -- A baseline may have stood in for what was asked.
            || coalesce(summary -> 'in_place_of', '{}')
        else '{}'
    end || case when is_predictor or arguments ? 'draws' then '{}' else jsonb_build_object('draws', draws, 'shift', shift) end)
$$;

-- The arguments of a rollback job, model_id and predictor_id: the model `wanted`, or else the imputer and
-- the predictor that were published before the current ones. Raises if they cannot be used.
create or replace function pgmiss_private.models_to_restore(name text, wanted bigint)
returns jsonb language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
    d pgmiss_private.dataset := pgmiss_private.find(name);
    m record;
begin
    select min(id) as id, jsonb_object_agg(key, id) filter (where usable) as arguments into m from (
        select distinct on (is_predictor) id, case when is_predictor then 'predictor_id' else 'model_id' end as key,
            pgmiss_private.definition_for(d.id, is_predictor) @> definition and octet_length(state) > 0 as usable
        from pgmiss_private.model
        where dataset_id = d.id and case when wanted is not null then id = wanted else published_at is not null
            and (id < case when is_predictor then d.predictor_id else d.model_id end) is not false end
        order by is_predictor, usable desc, id desc) latest;
    if m.id is null then
        perform pgmiss_private.fail('unknown',
            format('Dataset %L has no %s.', name, coalesce('model ' || wanted, 'earlier model')),
            'The view pgmiss.models lists those that are kept.');
    elsif m.arguments is null or (d.model_id is null and not m.arguments ? 'model_id') then
        perform pgmiss_private.fail('not ready',
            format('Model %s was trained under other settings than %L has now, or was erased.', m.id, name),
            'Change them back first, or train again.');
    end if;
    return m.arguments;
end $$;

-- Models that were never published are counted apart, so that they never push out a good one.
create or replace function pgmiss_private.prune_models(dataset_id integer)
returns void language sql set search_path = pg_catalog, pg_temp as $$
    delete from pgmiss_private.model where id in (
        select m.id
        from pgmiss_private.dataset d, lateral (
            select id, published_at, row_number() over (
                partition by is_predictor, published_at is null order by published_at desc, id desc) as age
            from pgmiss_private.model known where known.dataset_id = d.id) m
        where d.id = prune_models.dataset_id and m.id is distinct from d.model_id and m.id is distinct from d.predictor_id
            and age > case when published_at is null then 1 else d.keep_models end
            and not exists (select from pgmiss_private.job where finished_at is null
                and m.id::text in (arguments ->> 'model_id', arguments ->> 'predictor_id')))
$$;
