-- Stored models: which to train next, which to go back to, and which to let go.

-- The arguments of a train job. A test holds the methods equal to those that Python has.
create or replace function pgmiss_private.train_arguments(
    method text, options jsonb, seed integer default null, force boolean default false
) returns jsonb language sql set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.check_choice('method', method,
        '{med_impute,opt_impute,multimodal_gru,collaborative,regression,knn,mean,subject_mean,last,linear}')
    where method is not null;
    select pgmiss_private.fail('invalid', 'options must be a JSON object.', 'Write it as ''{"k": 10}''.')
    where jsonb_typeof(options) <> 'object';
    select jsonb_strip_nulls(jsonb_build_object(
        'method', method, 'options', options, 'seed', seed, 'force', nullif(force, false)));
$$;

-- With no method named, a retrain does what the last published model did.
create or replace function pgmiss_private.recipe(dataset_id integer, arguments jsonb)
returns jsonb language sql stable set search_path = pg_catalog, pg_temp as $$
    select coalesce((
        select jsonb_build_object('method', method, 'options', options, 'seed', seed)
        from pgmiss_private.model m
        where m.dataset_id = recipe.dataset_id and published_at is not null and not arguments ? 'method'
        order by published_at desc limit 1), '{}') || arguments
$$;

-- `wanted`, or else the last model before the published one, once it is known to be usable.
create or replace function pgmiss_private.model_to_restore(name text, wanted bigint)
returns bigint language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
    d pgmiss_private.dataset := pgmiss_private.find(name);
    m record;
begin
    select id, pgmiss_private.definition(d.id) @> definition as usable into m
    from pgmiss_private.model
    where dataset_id = d.id and case when wanted is not null then id = wanted
        else published_at is not null and (id < d.model_id) is not false end
    order by 2 desc, 1 desc limit 1;
    if not found then
        perform pgmiss_private.fail('unknown',
            format('Dataset %L has no %s.', name, coalesce('model ' || wanted, 'earlier model')),
            'The view pgmiss.models lists those that are kept.');
    elsif not m.usable then
        perform pgmiss_private.fail('not ready',
            format('Model %s was trained under other settings than %L has now.', m.id, name),
            'Change them back first, or train again.');
    end if;
    return m.id;
end $$;

-- Models that lost to the published one are counted apart, so that they never push out a good one.
create or replace function pgmiss_private.prune_models(dataset_id integer)
returns void language sql set search_path = pg_catalog, pg_temp as $$
    delete from pgmiss_private.model where id in (
        select m.id
        from pgmiss_private.dataset d, lateral (
            select id, published_at, row_number() over (
                partition by published_at is null order by published_at desc, id desc) as age
            from pgmiss_private.model known where known.dataset_id = d.id) m
        where d.id = prune_models.dataset_id and m.id is distinct from d.model_id
            and age > case when published_at is null then 1 else d.keep_models end
            and not exists (select from pgmiss_private.job
                where finished_at is null and arguments @> jsonb_build_object('model_id', m.id)))
$$;

create or replace function pgmiss.drift(name text)
returns table (variable text, at_training float8, now float8, in_new_rows float8)
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
    d pgmiss_private.dataset := pgmiss_private.find(name);
    total bigint;
    gaps bigint[];
begin
    perform pgmiss_private.check_attached(d);
    execute (
        select format('select count(*), array[%s] from %s',
            string_agg(format('count(*) - count(%I)', alias), ', ' order by place),
            pgmiss_private.object('rows', d.id))
        from pgmiss_private.columns(d.id) where is_variable)
    into total, gaps;
    return query
    select c.name, share, missing::float8 / nullif(total, 0),
        -- From the two counts, so it means little where old rows were rewritten.
        case when total >= m.row_count + 20 and added between 0 and total - m.row_count
            then added / (total - m.row_count) end
    from unnest(array(select live.name from pgmiss_private.columns(d.id) live where is_variable order by place),
        gaps) c (name, missing)
    left join pgmiss_private.model m on m.id = d.model_id,
    cast(m.parameters -> c.name ->> 'missing_share' as float8) share,
    cast(missing - round(share * m.row_count) as float8) added;
end $$;
comment on function pgmiss.drift is
    'Each variable''s missing share when the published model was trained, now, and in rows added since.';
