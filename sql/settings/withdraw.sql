-- What a model depends on, and withdrawing its results when that changes.

-- The settings of `scope` whose change does, or does not, invalidate `result`.
create or replace function pgmiss_private.invalidating(scope text, result text, does boolean default true)
returns text[] language sql immutable as $$
    select array_agg(s.name) from pgmiss_private.settings() s
    where s.scope = invalidating.scope and (result = any (invalidates)) = does
$$;

-- Everything that fills depend on. Variables are text, so that containment compares them whole.
-- Suspect codes and spellings are left out: new ones come with new rows, which must not withdraw the model.
create or replace function pgmiss_private.definition(dataset_id integer)
returns jsonb language sql stable set search_path = pg_catalog, pg_temp set extra_float_digits = 1 as $$
    select (select jsonb_object_agg(key, value) from jsonb_each(to_jsonb(d))
            where key = any (pgmiss_private.invalidating('dataset', 'fills')))
        || jsonb_build_object(
            'direction', concat(direction, ', without ' || pgmiss_private.withheld_variable(d)),
            'columns', (
                select jsonb_object_agg(c.name, jsonb_strip_nulls(to_jsonb(c) - '{dataset_id,position,name,zero_or_one,inherited,notes,suspect_codes,spellings}'::text[]
                    - pgmiss_private.invalidating('variable', 'fills', false))::text)
                from pgmiss_private.dataset_column c where c.dataset_id = d.id and type <> 'carried'))
    from pgmiss_private.dataset d where id = dataset_id
$$;

-- The same for a predictor, which reads no fill and so obeys none of their settings.
create or replace function pgmiss_private.definition_for(dataset_id integer, predictor boolean)
returns jsonb language sql stable set search_path = pg_catalog, pg_temp as $$
    select case when not predictor then fills else fills - pgmiss_private.invalidating('dataset', 'predictions', false)
        || jsonb_build_object('outcome', (outcome - '{confirm,table,codes}'::text[])::text) end
    from pgmiss_private.dataset, pgmiss_private.definition(id) fills where id = dataset_id
$$;

-- Everything that the views depend on.
create or replace function pgmiss_private.view_definition(dataset_id integer)
returns jsonb language sql stable set search_path = pg_catalog, pg_temp set extra_float_digits = 1 as $$
    select jsonb_build_array(
        (to_jsonb(d) #- '{outcome,confirm}') - '{revision,max_gap_stated,shared}'::text[]
            - pgmiss_private.invalidating('dataset', 'views', false),
        (select jsonb_agg(to_jsonb(c) - 'inherited' - 'notes' order by position) from pgmiss_private.dataset_column c where c.dataset_id = d.id))
    from pgmiss_private.dataset d where id = dataset_id
$$;

create or replace function pgmiss_private.clear_fills(dataset_id integer)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    execute (select coalesce(string_agg('delete from ' || relation::text, '; '), 'select')
        from unnest('{fills,bounds,draws,drawn,whole,subjects,forecasts,predictions}'::text[]) part,
            to_regclass(pgmiss_private.object(part, dataset_id)) relation);
    update pgmiss_private.dataset set refreshed_at = null, revision = revision + 1 where id = dataset_id;
end $$;

-- Fills made under other settings could break the new ones: use the future, say, or pass a bound.
create or replace function pgmiss_private.withdraw_if_outdated(dataset_id integer)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    update pgmiss_private.dataset d set model_id = null
    from pgmiss_private.model m
    where d.id = withdraw_if_outdated.dataset_id and m.id = d.model_id
        and not pgmiss_private.definition(d.id) @> m.definition;
    if found then
        perform pgmiss_private.clear_fills(dataset_id);
    end if;
    update pgmiss_private.dataset d set predictor_id = null
    from pgmiss_private.model m
    where d.id = withdraw_if_outdated.dataset_id and m.id = d.predictor_id
        and not pgmiss_private.definition_for(d.id, true) @> m.definition;
    if found and to_regclass(pgmiss_private.object('predictions', dataset_id)) is not null then
        execute format('delete from %s', pgmiss_private.object('predictions', dataset_id));
    end if;
end $$;
