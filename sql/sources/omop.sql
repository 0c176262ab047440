-- An OMOP measurement table as readings: a view of it, which is then attached like any other.

create or replace function pgmiss_private.omop_view(name text)
returns regclass language sql stable set search_path = pg_catalog, pg_temp as $$
    select to_regclass(format('pgmiss_data.%I', '_omop_' || name))
$$;

create or replace function pgmiss_private.drop_omop_view(name text)
returns void language sql set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.run('drop view ' || pgmiss_private.omop_view(name)::text)
$$;

-- One row for each concept and unit with numbers. A variable's name ends in its concept's id, and is kept
-- even if the vocabulary renames the concept. The commonest unit gets the plain name.
create or replace function pgmiss_private.omop_series(name text, measurement regclass, key text, concepts text[])
returns table (concept text, unit_key text, variable text, unit text, main boolean)
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
    return query execute pgmiss_private.render($query$
        with seen as (
            select {concept} as concept, nullif(measurement_concept_id, 0) as concept_id, nullif(unit_concept_id, 0) as unit_id,
                coalesce(nullif(unit_concept_id, 0)::text, unit_source_value, '') as unit_key, count(*) as n
            from {measurement} where value_as_number is not null and ($2 is null or {concept} = any ($2)) group by 1, 2, 3, 4 limit 5000
        ), known as (
            select c.name, c.unit from pgmiss_private.dataset_column c
            join pgmiss_private.dataset d on d.id = c.dataset_id where d.name = $1
        ), named as (
            select seen.*, coalesce(u.concept_code, unit_key) as unit, coalesce(
                (select min(name) from known where name ~ ('_' || seen.concept_id || '$')),
                concat_ws('_', trim(left(regexp_replace(lower(coalesce(c.concept_name,
                    case when seen.concept_id is null then concept else 'concept' end)), '[^a-z0-9]+', '_', 'g'), 26), '_'),
                    coalesce(seen.concept_id::text, left(md5(concept), 6)))) as plain
            from seen left join {vocabulary} c on c.concept_id = seen.concept_id left join {vocabulary} u on u.concept_id = unit_id
        )
        select concept, unit_key, case when main then plain else concat(plain, '_as_',
            coalesce(nullif(trim(left(regexp_replace(lower(unit), '[^a-z0-9]+', '_', 'g'), 9), '_'), ''), 'none'), '_', left(md5(unit_key), 3)) end,
            unit, main
        from (select *, 1 = row_number() over (partition by concept order by
            (plain, unit) in (select name, coalesce(unit, '') from known) desc, n desc, unit_key) as main from named) ranked $query$,
        'measurement', measurement::text, 'concept', key, 'vocabulary', coalesce(
            (select c.oid::regclass::text from pg_class c join pg_class m on m.relnamespace = c.relnamespace
                where m.oid = measurement and c.relname = 'concept'),
            '(select 0 as concept_id, null::text as concept_name, null::text as concept_code)'))
    using name, concepts;
end $$;

create or replace function pgmiss.omop_readings(
    name text, measurement regclass, concepts text[] default null, censored text default null
) returns regclass language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    -- Concept 0 holds everything that was not mapped.
    key constant text := 'coalesce(nullif(measurement_concept_id, 0)::text, measurement_source_value)';
    operator constant text := $sql$ (case operator_concept_id
        when 4171754 then '<=' when 4171755 then '>=' when 4171756 then '<' when 4172704 then '>' end) $sql$;
    series record;
begin
    perform pgmiss_private.check_name(name), pgmiss_private.lock_name(name);
    perform pgmiss_private.check_choice('censored', censored, '{bounds,limit,missing}') where censored is not null;
    perform pgmiss_private.fail('invalid', format('%s has no column "%s".', measurement, needed),
        'Name the table measurement of OMOP CDM 5.3 or 5.4.')
    from unnest('{measurement_id,person_id,measurement_concept_id,measurement_date,measurement_datetime,operator_concept_id,'
        'value_as_number,unit_concept_id,measurement_source_value,unit_source_value}'::text[]) needed
    where needed not in (select live.name from pgmiss_private.relation_columns(measurement) live);
    perform pgmiss_private.fail('exists', format('Dataset %L exists, with another source.', name), 'Choose another name.')
    where pgmiss_private.base_of(pgmiss_private.omop_view(name)::text) <> measurement;
    select count(*) as variables, array_agg(concept) as concepts,
        string_agg(format('(%L, %L, %L, %L)', concept, unit_key, variable, unit), ', ') as pairs,
        string_agg(format('(%L, %L)', concept, variable), ', ') filter (where main) as mains
    into series from pgmiss_private.omop_series(name, measurement, key, concepts) where concept is not null;
    perform pgmiss_private.fail('invalid', format('Concept %s has no measurement with a number.', each), 'Check its id.')
    from unnest(concepts) each where each <> all (coalesce(series.concepts, '{}'));
    perform pgmiss_private.fail('invalid', format('%s has numbers for %s concepts and units.', measurement, series.variables),
        'It needs 1 to 400. Name those you want in --concepts.') where series.variables not between 1 and 400;
    -- Two results of one second both count, so each gets a microsecond of its own. A unit that appears
    -- later makes its cell a conflict.
    execute pgmiss_private.render($sql$
        create or replace view pgmiss_data.{view:ident} with (security_invoker) as
        select person_id, date_trunc('second', coalesce(measurement_datetime::timestamp, measurement_date))
                + abs(measurement_id % 1000000)::integer * interval '1 microsecond' as "time",
            coalesce(pair.variable, main.variable) as variable,
            case when {is_missing} then null else value_as_number::float8 end as value,
            coalesce(pair.unit, 'unknown') as unit, {comparator}::text as comparator
        from {measurement} join (values {mains}) main (concept, variable) on main.concept = {concept}
        left join (values {pairs}) pair (concept, unit_key, variable, unit) on pair.concept = main.concept
            and unit_key = coalesce(nullif(unit_concept_id, 0)::text, unit_source_value, '')
        where value_as_number is not null $sql$,
        'is_missing', case censored when 'missing' then operator || ' is not null' else 'false' end,
        'comparator', case when censored in ('limit', 'missing') then 'null' else operator end,
        'view', '_omop_' || name, 'measurement', measurement::text, 'concept', key, 'mains', series.mains, 'pairs', series.pairs);
    perform pgmiss_private.give_to_installer(pgmiss_private.omop_view(name));
    return pgmiss_private.omop_view(name);
end $$;
comment on function pgmiss.omop_readings is
    'A view of an OMOP measurement table, for attach to take as the readings of dataset `name`.';
