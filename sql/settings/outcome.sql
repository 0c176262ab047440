-- Setting and checking a dataset's outcome.

-- The dataset's column outcome, after `options`. `codes` are those that its variables share.
-- Another outcome starts afresh, since a threshold would mean something else for it.
create or replace function pgmiss_private.outcome_settings(d pgmiss_private.dataset, options jsonb, codes jsonb)
returns jsonb language plpgsql stable set search_path = pg_catalog, pg_temp set intervalstyle = postgres as $$
declare
    given jsonb := (select jsonb_object_agg(key, value #>> '{}') from jsonb_each(options)
        where key in ('threshold', 'horizon', 'until'));
    settled jsonb := case when not options ? 'outcome' or options ->> 'outcome' = d.outcome ->> 'column' then d.outcome
        when options ->> 'outcome' is not null then jsonb_build_object('column', options ->> 'outcome') end;
    answers regclass := coalesce((options ->> 'outcome_table')::regclass,
        case when settled ? 'table' and codes <> d.shared then pgmiss_private.base_of(pgmiss_private.object('outcomes', d.id)) end);
    answer record;
    setting text;
    no_outcome text[];
begin
    perform pgmiss_private.fail('invalid', format('%s is a setting of an outcome.', key), 'Name the outcome too.')
    from jsonb_object_keys(jsonb_strip_nulls(options)) key
    where settled is null and key in ('threshold', 'horizon', 'until', 'outcome_table', 'confirm');
    settled := settled || coalesce(given, '{}');
    if options ? 'confirm' then
        settled := settled || jsonb_build_object('confirm', (
            select array_agg(distinct each) from unnest(pgmiss_private.text_array(settled, 'confirm')
                || pgmiss_private.text_array(jsonb_strip_nulls(options), 'confirm')) each where options -> 'confirm' <> 'null'));
    end if;
    if answers is not null then
        select * into answer from pgmiss_private.relation_columns(answers) where name = settled ->> 'column';
        perform pgmiss_private.fail('invalid', format('%s has no column "%s".', answers, settled ->> 'column'),
            'Name the column of outcomes in outcome.') where not found;
        no_outcome := array((select unnest(pgmiss_private.text_array(settled, 'codes')) except select unnest(pgmiss_private.codes_in(d.shared)))
            union select unnest(pgmiss_private.codes_in(codes)) order by 1);
        settled := settled || jsonb_build_object('table', answers::text, 'storage', answer.storage, 'codes', no_outcome,
            'type', case when settled ->> 'type' = 'categorical' or options ? 'categorical_outcome' then 'categorical'
                else pgmiss_private.infer_type(answers, answer.name, answer.storage, no_outcome) end);
    end if;
    -- Written one way, so that '1 day' and '1 days' do not withdraw a model.
    for setting in select key from jsonb_each_text(given) where key <> 'threshold' and (key, value) <> ('horizon', 'next') and value is not null loop
        perform pgmiss_private.fail('invalid', 'horizon cannot be 0.', 'Leave it out to predict the same entry.')
        where pgmiss_private.duration(d.id, setting, given ->> setting) = 0 and setting = 'horizon';
        if exists (select from pgmiss_private.dataset_column c where c.dataset_id = d.id and (type, storage) = ('time', 'time')) then
            settled := settled || jsonb_build_object(setting, (given ->> setting)::interval::text);
        end if;
    end loop;
    return jsonb_strip_nulls(settled);
end $$;

create or replace function pgmiss_private.check_outcome(d pgmiss_private.dataset)
returns void language sql set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.fail('invalid', format('The outcome "%s" %s.', name, problem[1]), problem[2])
    from pgmiss_private.outcome_of(d), lateral (select d.outcome ->> 'threshold') given (threshold), lateral (select case
        when type is null or type = 'carried' then array['is not a variable of numbers or levels',
            'Check its name and that it is not carried. If it is in a file of its own, give --outcome-file.']
        when until is null and d.outcome ? 'table' then array['is one for each subject, so it needs until',
            'Say how much of each record to predict it from, such as --until ''48 hours''.']
        when until is not null and d.outcome ? 'horizon' then array['has both until and a horizon', 'Give one of them.']
        when storage = 'number' and not pgmiss_private.is_number(threshold) then
            array['holds numbers, but its threshold is not one', 'Give a number: 7 means 7 or more.']
        when storage = 'boolean' and threshold is not null then array['is a yes or no already', 'Leave the threshold out.']
        when threshold <> all (levels) then
            array['has no such level as its threshold', format('Use one of: %s.', array_to_string(levels, ', '))]
        when horizon <> trunc(horizon) and pgmiss_private.source_type(d.id, 'time') = any ('{date,int2,int4,int8}'::regtype[])
            and d.outcome ->> 'horizon' !~ 'year' then array['has a horizon that no time can be at', 'Give whole days, or a whole number.']
        when not exists (select from pgmiss_private.variables_of(d.id) c where c.position is distinct from place or until is null) then
            array['is the only variable', 'Add columns to predict it from.']
        when exists (select from pgmiss_private.variables_of(d.id) where rule = 'learned') then
            array['cannot be predicted from readings under the rule learned, which reads later ones too', 'Use another rule.']
    end) checked (problem)
    where d.outcome is not null and problem is not null
$$;
