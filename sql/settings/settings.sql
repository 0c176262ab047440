-- A dataset's settings and its variables': checking, changing, and what a change undoes.

-- Everything that fills depend on. Variables are text, so that containment compares them whole.
create or replace function pgmiss_private.definition(dataset_id integer)
returns jsonb language sql stable set search_path = pg_catalog, pg_temp set extra_float_digits = 1 as $$
    select jsonb_build_object(
        'direction', concat(direction, ', without ' || pgmiss_private.hindsight(d)),
        'estimate', estimate, 'max_gap', max_gap, 'step', step, 'timezone', timezone,
        'columns', (
            select jsonb_object_agg(c.name, jsonb_strip_nulls(
                to_jsonb(c) - '{dataset_id,position,name,unit,label,value_labels,zero_or_one}'::text[])::text)
            from pgmiss_private.dataset_column c where c.dataset_id = d.id and type <> 'carried'))
    from pgmiss_private.dataset d where id = dataset_id
$$;

-- The same for a predictor, which reads no fill and so obeys none of their settings.
create or replace function pgmiss_private.definition_for(dataset_id integer, predictor boolean)
returns jsonb language sql stable set search_path = pg_catalog, pg_temp as $$
    select case when not predictor then fills else fills - '{direction,estimate,max_gap}'::text[]
        || jsonb_build_object('outcome', (outcome - '{confirm,table,codes}'::text[])::text) end
    from pgmiss_private.dataset, pgmiss_private.definition(id) fills where id = dataset_id
$$;

create or replace function pgmiss_private.clear_fills(dataset_id integer)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    execute (select string_agg('delete from ' || relation::text, '; ')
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

-- A length of time in the dataset's unit: days, or the time column's own numbers.
create or replace function pgmiss_private.duration(dataset_id integer, setting text, given text)
returns float8 language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
    dated boolean := (select storage = 'time' from pgmiss_private.dataset_column c
        where c.dataset_id = duration.dataset_id and type = 'time');
    length float8;
begin
    begin
        length := case when not dated then given::float8
            -- PostgreSQL would read a bare 30 as seconds.
            when given !~ '^[-+\d.\s]*$' then extract(epoch from given::interval) / 86400 end;
    exception when data_exception then
        length := null;
    end;
    if length is null or not length between 0 and 1e100 then
        perform pgmiss_private.fail('invalid', format('%s cannot be %L.', setting, given), case
            when dated then 'Give a length of time with its unit, such as ''30 days''.'
            else 'The time column is a number, so give a number from 0 up, in its unit.' end);
    end if;
    return length;
end $$;

create or replace function pgmiss_private.change_dataset(
    dataset_id integer, direction text, estimate text, max_gap text, reset text[]
) returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
begin
    perform pgmiss_private.check_choice('direction', direction, '{both,past}') where direction is not null;
    perform pgmiss_private.check_choice('estimate', estimate, '{mean,median}') where estimate is not null;
    update pgmiss_private.dataset d
    set direction = coalesce(direction, d.direction), estimate = coalesce(estimate, d.estimate),
        max_gap = case when max_gap is not null then pgmiss_private.duration(d.id, 'max_gap', max_gap)
            when 'max_gap' = any (reset) then null else d.max_gap end,
        revision = d.revision + (num_nonnulls(direction, estimate, max_gap, reset[1]) > 0)::integer
    where d.id = dataset_id;
end $$;

create or replace function pgmiss_private.check_variables(dataset_id integer)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    variables bigint := (select count(*) from pgmiss_private.dataset_column c
        where c.dataset_id = check_variables.dataset_id and type not in ('subject', 'time', 'carried'));
begin
    if variables not between 1 and 400 then
        perform pgmiss_private.fail('invalid', format('The dataset would have %s variables.', variables),
            'It needs 1 to 400 columns of numbers or categories that are not carried.');
    end if;
    perform pgmiss_private.fail('invalid', format('Column "%s" %s.', name, problem[1]), problem[2])
    from pgmiss_private.dataset_column c, lateral (select case
        when storage in ('time', 'other') then
            array['has a type that cannot be filled', 'Carry it, or attach a view that converts it.']
        when type in ('continuous', 'integer') and storage <> 'number' then
            array['does not hold numbers', 'Make it categorical, ordinal or carried, or convert it.']
        when type = 'ordinal' and storage <> 'number' and levels is null then
            array['is ordinal but its levels have no order',
                'Give them, as in: pgmiss set NAME VARIABLE --type ordinal --levels none,mild,severe']
        when levels is not null and (type <> 'ordinal' or storage = 'number') then
            array['cannot have levels', 'They give the order of an ordinal that is not a number.']
        when cardinality(levels) <> (select count(distinct level) from unnest(levels) level)
            or cardinality(levels) = 0 then
            array['has an empty or repeated level', 'Give each level once.']
        when coalesce(lower, upper) is not null and (storage <> 'number' or type = 'categorical') then
            array['cannot have bounds', 'They apply to numbers. Reset lower and upper.']
        when lower > upper or greatest(abs(lower), abs(upper)) > 1e100 then
            array['has impossible bounds', 'Give finite ones, with lower at most upper.']
        when storage = 'number' and exists (
            select from unnest(missing_codes) code
            where pgmiss_private.is_number(code) is not true and (code ~ '^[-+.,;\s]*\d[-+.,;\se\d]*$') is not false) then
            array['holds numbers, but has a missing code that is not one', 'Give codes such as -1 or 999.']
        when measure is not null and pgmiss_private.has_refusals(c) then
            array['is a reading, which cannot be refused', 'Use missing_codes.']
        when length(skip_if) > 2000 then array['has a skip_if of over 2,000 characters', 'Shorten it.']
    end) checked (problem)
    where c.dataset_id = check_variables.dataset_id and type not in ('subject', 'time', 'carried')
        and problem is not null;
end $$;

-- An enum brings its own order.
create or replace function pgmiss_private.enum_levels(base regtype)
returns text[] language sql stable set search_path = pg_catalog, pg_temp as $$
    select array_agg(enumlabel::text order by enumsortorder) from pg_enum where enumtypid = base
$$;

create or replace function pgmiss.set_dataset(
    name text, direction text default null, estimate text default null, max_gap text default null,
    keep_fresh boolean default null, keep_models integer default null, step text default null,
    timezone text default null, reset text[] default '{}', outcome text default null, threshold text default null,
    horizon text default null, until text default null, outcome_table regclass default null, confirm text[] default null
) returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
declare
    d pgmiss_private.dataset := pgmiss_private.lock(name);
    about_outcome jsonb := jsonb_strip_nulls(jsonb_build_object('outcome', outcome, 'threshold', threshold,
        'horizon', horizon, 'until', until, 'outcome_table', outcome_table::text, 'confirm', confirm));
    new_periods boolean := num_nonnulls(step, timezone) > 0;
begin
    perform pgmiss_private.check_attached(d);
    perform pgmiss_private.check_choice('reset', each,
        '{max_gap,outcome,threshold,horizon,until,confirm}'::text[] || case when d.kind <> 'readings' then '{step}'::text[] end)
    from unnest(reset) each;
    update pgmiss_private.dataset known set step = null where known.id = d.id and 'step' = any (reset);
    perform pgmiss_private.change_periods(d.id, pgmiss_private.source_type(d.id, 'time'), step, timezone) where new_periods;
    if new_periods or about_outcome <> '{}' or not reset <@ '{max_gap}' then
        perform pgmiss_private.change_outcome(d.id, about_outcome, reset);
        perform pgmiss_private.build(d.id);
        perform pgmiss_private.check_outcome_table(name, about_outcome);
    end if;
    perform pgmiss_private.check_spans(name) where new_periods;
    perform pgmiss_private.change_dataset(d.id, direction, estimate, max_gap, reset);
    perform pgmiss_private.check_measures(pgmiss_private.find(name));
    perform pgmiss_private.fail('invalid', format('keep_models cannot be %s.', keep_models), 'Use 1 or more.')
    where keep_models < 1;
    update pgmiss_private.dataset known
    set keep_fresh = coalesce(keep_fresh, d.keep_fresh), keep_models = coalesce(keep_models, d.keep_models)
    where known.id = d.id;
    perform pgmiss_private.withdraw_if_outdated(d.id);
end $$;
comment on function pgmiss.set_dataset is
    'Change a dataset''s settings. NULL leaves one as it is, and reset clears those that it names.';

-- `given` has arguments of pgmiss.set_variable, or a label and value_labels. It builds no view.
create or replace function pgmiss_private.change_variable(d pgmiss_private.dataset, variable text, given jsonb, reset text[])
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
declare
    c pgmiss_private.dataset_column;
begin
    perform pgmiss_private.add_variable(d.id, variable) where d.kind = 'readings' and given ? 'measure';
    select * into c from pgmiss_private.dataset_column known
    where known.dataset_id = d.id and known.name = variable and known.type not in ('subject', 'time');
    if not found then
        perform pgmiss_private.fail('unknown', format('Dataset %L has no variable "%s".', d.name, variable),
            format('pgmiss status %s, or the view pgmiss.variables, lists them.', d.name));
    end if;
    perform pgmiss_private.fail('invalid', format('The readings of "%s" were converted to %s.', variable, c.unit),
        'To store them in another unit, load them again with --replace.')
    where d.kind = 'readings' and d.loaded and c.unit is not null and (given ->> 'unit' <> c.unit or 'unit' = any (reset));
    c.type := case when given ? 'levels' then 'ordinal' when given ? 'measure' and c.type = 'carried' then 'continuous' else c.type end;
    c := jsonb_populate_record(c, coalesce((select jsonb_object_agg(each, null) from unnest(reset) each), '{}') || given);
    perform pgmiss_private.check_choice('type', c.type, '{continuous,integer,ordinal,categorical,carried}');
    update pgmiss_private.dataset_column known
    set type = c.type, constant = c.constant, unit = c.unit, lower = c.lower, upper = c.upper, measure = c.measure,
        rule = c.rule, not_worn = nullif(c.not_worn, false), min_coverage = c.min_coverage, label = c.label,
        value_labels = c.value_labels, missing_codes = nullif(c.missing_codes, '{}'),
        refused_codes = pgmiss_private.changed_codes(c.storage, known.refused_codes, c.refused_codes),
        dont_know_codes = pgmiss_private.changed_codes(c.storage, known.dont_know_codes, c.dont_know_codes),
        skip_if = nullif(trim(c.skip_if), ''),
        levels = case when given ? 'levels' then c.levels when c.type = 'ordinal' then coalesce(c.levels,
            pgmiss_private.enum_levels(pgmiss_private.source_type(d.id, 'c' || c.position))) end
    where known.dataset_id = d.id and known.position = c.position;
end $$;

create or replace function pgmiss.set_variable(
    name text, variable text, type text default null, levels text[] default null,
    constant boolean default null, lower float8 default null, upper float8 default null,
    unit text default null, missing_codes text[] default null, measure text default null,
    rule text default null, not_worn boolean default null, min_coverage float8 default null,
    reset text[] default '{}', refused_codes text[] default null, dont_know_codes text[] default null,
    skip_if text default null
) returns void language plpgsql set search_path = pg_catalog, pg_temp set extra_float_digits = 1 as $$
#variable_conflict use_variable
declare
    d pgmiss_private.dataset := pgmiss_private.lock(name);
begin
    perform pgmiss_private.check_attached(d);
    perform pgmiss_private.check_choice('reset', each,
        '{levels,constant,lower,upper,unit,missing_codes,rule,not_worn,min_coverage,refused_codes,dont_know_codes,skip_if}')
    from unnest(reset) each;
    perform pgmiss_private.change_variable(d, variable, jsonb_strip_nulls(to_jsonb(given)), reset)
    from (select type as type, levels as levels, constant as constant, lower as lower, upper as upper, unit as unit,
        missing_codes as missing_codes, measure as measure, rule as rule, not_worn as not_worn, min_coverage as min_coverage,
        refused_codes as refused_codes, dont_know_codes as dont_know_codes, skip_if as skip_if) given;
    perform pgmiss_private.check_variables(d.id);
    perform pgmiss_private.build(d.id);
    perform pgmiss_private.check_levels(d, array[variable]) where type is not null;
end $$;
comment on function pgmiss.set_variable is
    'Change a variable''s settings. NULL leaves one as it is, and reset clears those that it names.';
