-- Of an outcome with two levels, `probability` is always the chance of the same one: the stated level.

-- 1 for words that say that the event happened, -1 for those that say that it did not, and else 0.
create or replace function pgmiss_private.polarity(level text)
returns integer language sql immutable set search_path = pg_catalog, pg_temp as $$
    select case
        when word = any ('{+,y,t,yes,true,pos,positive,present,detected,reactive,abnormal,high,case,event,dead,death,'
            'died,deceased,expired,fatal,ill,sick,disease,diseased,malignant,relapse,relapsed,failure,failed}'::text[]) then 1
        when word = any ('{-,n,f,no,non,nein,nei,nej,nee,false,neg,negative,absent,normal,low,control,censored,alive,'
            'living,lived,survived,survivor,survival,healthy,well,benign,remission}'::text[]) then -1
        else negated::integer end * case when negated then -1 else 1 end
    -- A code in front, as in 1: Deceased, is ignored.
    from regexp_replace(lower(level collate "C"), '^\s*(\d+[^a-z]+(?=[a-z]))?', '') said,
        regexp_replace(said, '^((no|not|never|without)[^a-z]+|non[^a-z]*)(?=[a-z])|[^a-z]free$', '') bare,
        cast(bare <> said as boolean) negated, substring(bare from '^(?:[a-z]+|[-+]$)') word
$$;

-- The stated one of `variable`'s two `classes`, a JSON array; NULL unless there are two. It depends on
-- their names and labels alone, so no row can change it.
create or replace function pgmiss_private.stated_level(dataset_id integer, variable text, classes jsonb)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select level from jsonb_array_elements_text(classes) level
    left join pgmiss_private.dataset_column c on (c.dataset_id, c.name) = (stated_level.dataset_id, variable)
        -- 1 is yes, whatever its label: that is what a threshold gives, too.
        and classes <> '["0", "1"]'
    where jsonb_array_length(classes) = 2
    order by pgmiss_private.polarity(coalesce(value_labels ->> level, level)) desc, array_position(levels, level) desc,
        case when pgmiss_private.is_number(level) then level::numeric end desc nulls last,
        lower(level collate "C") desc, level collate "C" desc
    limit 1
$$;

-- A stored predictor keeps the level that it was given, even if labels have changed since.
create or replace function pgmiss_private.predictor_level(dataset_id integer, predictor_id bigint, summary jsonb)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select coalesce((select m.summary ->> 'probability_of' from pgmiss_private.model m where m.id = predictor_id),
        pgmiss_private.stated_level(dataset_id, summary ->> 'outcome', summary -> 'classes'))
$$;

create or replace function pgmiss_private.probability_comment(d pgmiss_private.dataset)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select coalesce((
            select format('The chance that %s is "%s". ', summary ->> 'outcome', summary ->> 'probability_of')
            from pgmiss_private.model where id = d.predictor_id and summary ? 'probability_of'), '')
        || 'For a yes or no, the chance of yes; for two levels, of the one in the model''s summary, as probability_of; '
        'for more, of the likeliest.'
$$;

-- Write the stated level into the summaries of a dataset's predictors, and the comments of its views.
create or replace function pgmiss_private.record_stated_level(name text)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    d pgmiss_private.dataset := pgmiss_private.find(name);
begin
    update pgmiss_private.model m
    set summary = summary || jsonb_build_object('probability_of', level) || case when level = summary -> 'classes' ->> 0
        -- The calibration curve was computed for the second level, so it is mirrored.
        then jsonb_build_object('calibration', (
            select jsonb_agg((select jsonb_agg(1 - x::numeric order by n desc) from jsonb_array_elements(line) with ordinality p (x, n)))
            from jsonb_array_elements(summary -> 'calibration') line)) else '{}' end
    from (select id, pgmiss_private.predictor_level(d.id, id, summary) as level from pgmiss_private.model
        where dataset_id = d.id and is_predictor and summary -> 'classes' <> '["0", "1"]' and not summary ? 'probability_of') found
    where m.id = found.id and level is not null;
    perform pgmiss_private.run(format('comment on column %s.probability is %L', attrelid::regclass, comment))
    from pgmiss_private.probability_comment(d) comment, unnest('{predicted,forecast,issued}'::text[]) suffix
    join pg_attribute on attrelid = to_regclass(format('pgmiss.%I', d.name || '_' || suffix)) and attname = 'probability'
    where col_description(attrelid, attnum) is distinct from comment;
end $$;
