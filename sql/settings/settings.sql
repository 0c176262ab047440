-- Changing settings. pgmiss/settings/table.py defines them, and pgmiss_private.settings() lists them.
-- `options` has those that were given, with null for one to clear.

create or replace function pgmiss_private.check_settings(kind text, scopes text[], options jsonb)
returns void language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
    perform case
        when value = 'null' then pgmiss_private.fail('invalid', format('%s cannot be reset.', key), 'Give it another value.')
        when kind <> all (kinds) then pgmiss_private.fail('invalid', format('%s is not a setting of %s.', key, kind), 'Leave it out.')
        else pgmiss_private.check_choice(key, value #>> '{}', choices) end
    from jsonb_each(options) join pgmiss_private.settings() on name = key and scope = any (scopes)
    where case when value = 'null' then key in ('type', 'measure', 'outcome_table') else kind <> all (kinds) or choices is not null end;
end $$;

-- A column's type in `source`, or with none, in the source that the views read.
create or replace function pgmiss_private.column_type(c pgmiss_private.dataset_column, source regclass)
returns regtype language sql stable set search_path = pg_catalog, pg_temp as $$
    select case when source is not null then (select base from pgmiss_private.relation_columns(source) live where live.name = c.name)
        else pgmiss_private.source_type(c.dataset_id, case c.type when 'time' then 'time' else 'c' || c.position end) end
$$;

-- Put `options` in the catalog, and give the dataset as it then is. This builds no view.
create or replace function pgmiss_private.store_settings(name text, options jsonb, source regclass)
returns pgmiss_private.dataset language plpgsql set search_path = pg_catalog, pg_temp set extra_float_digits = 1 as $$
declare
    d pgmiss_private.dataset := pgmiss_private.find(name);
    changed pgmiss_private.dataset := d;
    c pgmiss_private.dataset_column;
    variable text;
    given jsonb;
    broken text;
begin
    select coalesce(jsonb_object_agg(setting, value) filter (where value <> 'null'), '{}') into changed.shared
    from unnest('{missing_codes,refused_codes,dont_know_codes,rule}'::text[]) setting, coalesce(case
        -- Stored rows still need their codes.
        when options ? 'appended' and setting <> 'rule' then (
            select jsonb_agg(code order by place) from (
                select code, min(place) as place from jsonb_array_elements(coalesce(d.shared -> setting, '[]') || coalesce(options -> setting, '[]'))
                with ordinality listed (code, place) group by 1) codes)
        else options -> setting end, d.shared -> setting) value;
    for variable, given in
        select coalesce(own.variable, other.name), coalesce(own.given, '{}') from pgmiss_private.per_variable(d.id, options) own
        full join (select v.name from pgmiss_private.variables_of(d.id) v where d.shared || changed.shared <> '{}') other on other.name = own.variable
    loop
        perform pgmiss_private.store_variable(changed, variable, given, source, options ? 'appended');
    end loop;
    variable := null;

    select * into c from pgmiss_private.dataset_column where dataset_id = d.id and type = 'time';
    given := coalesce((select jsonb_object_agg(key, value) from jsonb_each(options) join pgmiss_private.settings() s
            on (s.scope, s.name) = ('dataset', key) where to_jsonb(d) ? key), '{}')
        || pgmiss_private.time_settings(d, pgmiss_private.column_type(c, source), options)
        || jsonb_build_object('shared', changed.shared, 'outcome', pgmiss_private.outcome_settings(d, options, changed.shared));
    select jsonb_object_agg(key, value) into given from jsonb_each(given) where value <> to_jsonb(d) -> key;
    if given is not null then
        execute format('update pgmiss_private.dataset set %s, revision = revision + $2 where id = $3 returning *', (
            select string_agg(case when value = 'null' then format('%I = default', key) else format('%I = ($1).%I', key, key) end, ', ')
            from jsonb_each(given)))
        into d using jsonb_populate_record(d, given), (given ?| pgmiss_private.invalidating('dataset', 'fills'))::integer, d.id;
    end if;
    perform pgmiss_private.settle_censored(d.id), pgmiss_private.check_variables(d);
    return d;
exception when check_violation then
    get stacked diagnostics broken = constraint_name;
    perform pgmiss_private.fail_constraint(coalesce('Variable "' || variable || '"', 'The dataset'), broken);
    raise;
end $$;

-- Build the views anew, and check the values against the settings that `options` have changed.
create or replace function pgmiss_private.rebuild(d pgmiss_private.dataset, options jsonb, alias_query text)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    has_codes boolean := alias_query is not null or options ?| '{missing_codes,refused_codes,dont_know_codes}';
begin
    perform pgmiss_private.build_subject_outcomes(d)
    where d.outcome ? 'table' and (has_codes or options ? 'outcome_table') and to_regclass(pgmiss_private.object('outcomes', d.id)) is not null;
    perform pgmiss_private.build(d.id, alias_query);
    d := pgmiss_private.find(d.name);
    perform pgmiss_private.check_levels(d, array(select name from pgmiss_private.variables_of(d.id)
        where has_codes or options -> 'variables' -> name ?| '{type,levels,blank,missing_codes,refused_codes,dont_know_codes}'));
    perform pgmiss_private.check_codes(d) where has_codes;
    perform pgmiss_private.check_censored(d, options);
    perform pgmiss_private.check_total_devices(d) where jsonb_path_exists(options, '$.variables.*.total_devices');
    perform pgmiss_private.check_outcome_table(d.name, options);
end $$;

-- pgmiss.set_dataset, or with a `variable`, pgmiss.set_variable.
create or replace function pgmiss_private.change_settings(name text, variable text, given jsonb, reset text[])
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
declare
    d pgmiss_private.dataset := pgmiss_private.lock(name);
    scope text := case when variable is null then 'dataset' else 'variable' end;
    options jsonb;
    exempt text[];
    reviewed boolean;
    rows text := pgmiss_private.object('source', d.id);
begin
    perform pgmiss_private.check_attached(d);
    perform pgmiss_private.check_choice('reset', each, array(select s.name from pgmiss_private.settings() s where s.scope = scope))
    from unnest(reset) each;
    given := coalesce((select jsonb_object_agg(each, null) from unnest(reset) each), '{}') || given;
    options := case when variable is null then given else jsonb_build_object('variables', jsonb_build_object(variable, given)) end;
    perform pgmiss_private.check_settings(d.kind, '{dataset}', options);
    -- To reset what a variable only inherits is to exempt it. The other variables keep that as their own.
    exempt := array(select setting from pgmiss_private.variables_of(d.id) c, unnest(reset) setting
        where c.name = variable and c.inherited -> setting @> (to_jsonb(c) -> setting));
    update pgmiss_private.dataset set shared = shared - exempt where id = d.id and exempt <> '{}';
    update pgmiss_private.dataset_column set inherited = inherited - exempt where dataset_id = d.id and exempt <> '{}';
    d := pgmiss_private.store_settings(name, options, null);
    perform pgmiss_private.type_ticks(d, rows, array[variable]) where given ? 'blank' and not given ? 'type';
    -- A condition or a threshold may name a spelling of another variable.
    select pgmiss_private.review_values(d, rows, case when variable is not null and not given ? 'skip_if' then array[variable] end)
    into reviewed where given ?| '{type,levels,measure,blank,censored_column,missing_codes,refused_codes,dont_know_codes,real_values,value_labels,skip_if,outcome,threshold}';
    perform pgmiss_private.rebuild(d, options, null) where reviewed or given ?| pgmiss_private.invalidating(scope, 'views');
    perform pgmiss_private.check_spans(name) where options ?| '{step,timezone}';
    perform pgmiss_private.withdraw_if_outdated(d.id);
end $$;
