-- The view of an outcome, NAME_predicted; and NAME_forecast, which readings share.

create or replace function pgmiss_private.build_prediction_tables(d pgmiss_private.dataset)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    predictions text := pgmiss_private.object('predictions', d.id);
begin
    if to_regclass(predictions) is null then
        execute format($sql$
            create table %1$s as select subject, "time", 0::bigint as model_id, 0::float8 as value, 0::float8 as lower,
                0::float8 as upper, 0::real as probability, false as trained_on, false as latest, ''::text as value_text,
                null::jsonb as probabilities
            from %2$s with no data;
            alter table %1$s add primary key (subject, "time");
            create index on %1$s (subject) where latest $sql$, predictions, pgmiss_private.object('rows', d.id));
    end if;
end $$;

-- SQL for `steps` times `length` after r."time".
create or replace function pgmiss_private.later(dataset_id integer, steps text, length text)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select format('(r."time" + %s * %L::%s)::%s', steps, length,
        case storage when 'time' then 'interval' else 'numeric' end, sql_type)
    from pgmiss_private.columns(dataset_id) where type = 'time'
$$;

create or replace function pgmiss_private.target_time(d pgmiss_private.dataset)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select case when d.outcome ?| '{until,horizon}'
        then pgmiss_private.later(d.id, '1', nullif(d.outcome ->> 'horizon', 'next')) else 'r."time"' end
$$;

-- The columns that NAME_forecast and NAME_issued share, from rows r.
create or replace function pgmiss_private.forecast_columns(d pgmiss_private.dataset)
returns pgmiss_private.view_column[] language sql stable set search_path = pg_catalog, pg_temp as $$
    select (pgmiss_private.key_columns(d.id))[1:1] || array[
        ('variable', 'r.variable', 'The variable, or the outcome with its threshold.'),
        ('as_of', 'r."time"', 'The last row that the forecast read.'),
        ('steps_ahead', 'r.steps_ahead', '1, 2 or 3 of a reading''s own steps. NULL for an outcome.'),
        ('target_time', 'r.target_time', 'The time that is forecast. NULL for the next entry, and for a subject''s outcome.'),
        ('value', 'r.value', 'The forecast. For a yes or no, 1 or 0.'),
        ('lower', 'r.lower', 'The low end of a number''s 90% interval, from held-out errors.'),
        ('upper', 'r.upper', 'The high end of that interval.'),
        ('model_id', 'r.model_id', 'The model that made it.')
    ]::pgmiss_private.view_column[] || case when d.outcome is not null then array[
        ('probability', 'r.probability', pgmiss_private.probability_comment(d)),
        ('value_text', 'r.value_text', 'The forecast, if it is a level in words.'),
        ('probabilities', 'r.probabilities', 'Each level''s chance, unless the outcome is a yes or no, or a number.')
    ]::pgmiss_private.view_column[] end
$$;

create or replace function pgmiss_private.build_forecast(d pgmiss_private.dataset)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    forecasts text := pgmiss_private.object('forecasts', d.id);
    parts text[];
begin
    if d.kind = 'readings' then
        if to_regclass(forecasts) is null then
            execute format($sql$
                create table %1$s as select subject, "time", 0::bigint as model_id, 0 as place, 0 as steps_ahead,
                    0 as periods_ahead, 0::float8 as value, 0::float8 as lower, 0::float8 as upper
                from %2$s with no data;
                create index on %1$s (subject) $sql$, forecasts, pgmiss_private.object('rows', d.id));
        end if;
        parts := array[format('select subject, "time", %s as variable, steps_ahead, %s as target_time, value, lower, upper, '
            'model_id, null::real as probability, null::text as value_text, null::jsonb as probabilities from %s r',
            pgmiss_private.by_position(d.id, 'name', 'r.place'), pgmiss_private.later(d.id, 'r.periods_ahead', d.step), forecasts)];
    end if;
    if d.outcome is not null then
        parts := parts || format('select subject, "time", %L::text as variable, null::int as steps_ahead, %s as target_time, '
            'value, lower, upper, model_id, probability, value_text, probabilities from %s r where latest',
            (pgmiss_private.outcome_of(d)).label, pgmiss_private.target_time(d), pgmiss_private.object('predictions', d.id));
    end if;
    perform pgmiss_private.create_view(d.name || '_forecast',
        'Each subject''s latest prediction of the outcome; and for readings under multimodal_gru, three steps of each variable.',
        pgmiss_private.forecast_columns(d), format('(%s) r where exists (select from %s source where source.subject = r.subject)',
            array_to_string(parts, ' union all '), pgmiss_private.object('source', d.id)));
end $$;

-- SQL for a table of outcomes' column of subjects, in the dataset's type. An id that cannot be one
-- of the dataset's must not take the views down.
create or replace function pgmiss_private.outcome_subject(dataset_id integer, given text)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select format(case
        when storage = 'number' then '(case when %1$I::text ~ ''^-?\d{1,18}(\.\d+)?$'' then %1$I::numeric end)'
        when sql_type = 'uuid' then '(case when %1$I::text ~* ''^([0-9a-f]-?){31}[0-9a-f]$'' then %1$I::text end)::uuid'
        else '%I::' || sql_type end, coalesce(given, name))
    from pgmiss_private.columns(dataset_id) where type = 'subject'
$$;

-- The table that load made of a file of outcomes follows the source's policies, in pg_stats too.
create or replace function pgmiss_private.guard_outcomes(d pgmiss_private.dataset)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    outcomes regclass := pgmiss_private.loaded_outcomes(d);
begin
    if outcomes is not null and not exists (select from pg_policy where (polrelid, polname) = (outcomes, 'visible_in_source')) then
        execute format('alter table %1$s enable row level security; create policy visible_in_source on %1$s using (%2$s in (select subject from %3$s))',
            outcomes, pgmiss_private.outcome_subject(d.id, (select name from pgmiss_private.relation_columns(outcomes) limit 1)),
            pgmiss_private.object('source', d.id));
    end if;
end $$;

-- One row for each subject that has an outcome of its own. Answers that disagree give NULL.
create or replace function pgmiss_private.build_subject_outcomes(d pgmiss_private.dataset)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    outcome record := pgmiss_private.outcome_of(d);
    keys record;
begin
    select * into keys from pgmiss_private.columns(d.id) where type = 'subject';
    execute format($sql$
        create or replace view %s with (security_invoker) as
        select subject, case when min(answer) = max(answer) then min(answer) end as answer, min(answer) <> max(answer) as conflict
        from (select %s as subject, %s::text as answer from %s) answers
        where answer <> all (%L::text[]) group by 1 $sql$,
        pgmiss_private.object('outcomes', d.id),
        -- The table that load made has the subject first, whatever the dataset has come to call it.
        case when outcome.place is null then pgmiss_private.outcome_subject(d.id, (
            select name from pgmiss_private.relation_columns(to_regclass(d.outcome ->> 'table'))
            where to_regclass(d.outcome ->> 'table') = pgmiss_private.loaded_outcomes(d) limit 1))
            else 'subject::' || case keys.storage when 'number' then 'numeric' else keys.sql_type end end,
        format(case outcome.storage when 'number' then '%I::float8' else '%I' end, coalesce('c' || outcome.place, outcome.name)),
        coalesce(d.outcome ->> 'table', pgmiss_private.object('rows', d.id)),
        pgmiss_private.no_outcome(d));
exception when undefined_table or undefined_column or cannot_coerce then
    perform pgmiss_private.fail('invalid', format('The outcomes cannot be read: %s.', sqlerrm),
        format('They need a table with the columns "%s" and "%s". Name it in outcome_table.', keys.name, outcome.name));
end $$;

create or replace function pgmiss_private.build_predicted(d pgmiss_private.dataset)
returns void language plpgsql set search_path = pg_catalog, pg_temp set extra_float_digits = 1 as $$
declare
    outcome record := pgmiss_private.outcome_of(d);
    moment text := pgmiss_private.moment(d.id);
begin
    perform pgmiss_private.build_prediction_tables(d);
    -- Once made, the view of a table follows its renames.
    if outcome.until is not null and (outcome.place is not null or to_regclass(pgmiss_private.object('outcomes', d.id)) is null) then
        perform pgmiss_private.build_subject_outcomes(d);
    end if;
    perform pgmiss_private.create_view(d.name || '_predicted',
        format('One row for each subject and time: the prediction of %s, from that row and earlier ones.', outcome.label),
        pgmiss_private.key_columns(d.id) || array[
            ('prediction', case outcome.value_type when 'text' then 'p.value_text' else 'p.value' end,
                'The number, or the likeliest level. For a yes or no, 1 or 0.'),
            ('probability', 'p.probability', pgmiss_private.probability_comment(d)),
            ('observed', 'r.observed', 'What the prediction is about, as it turned out. NULL while that is unknown.'),
            ('target_time', pgmiss_private.target_time(d),
                'The time that is predicted. NULL for the next entry, and for a subject''s outcome.'),
            ('trained_on', 'p.trained_on', 'True if the model learned from this outcome, which flatters it. Judge by the others.'),
            ('model_id', 'p.model_id', 'The model that made it. See pgmiss.models.'),
            ('status', $sql$ case when not r.entry then 'no entry' when p.model_id is null then 'pending' else 'predicted' end $sql$,
                'predicted; pending (until the next refresh, or for a role that cannot read all of the subject''s rows); or no entry, for a row with no answer.'),
            ('lower', 'p.lower', 'The low end of a number''s 90% interval, from errors on unseen subjects.'),
            ('upper', 'p.upper', 'The high end of that interval.'),
            ('probabilities', 'p.probabilities', 'Each level''s chance, unless the outcome is a yes or no, or a number.')
        ]::pgmiss_private.view_column[],
        format('(select r.subject, r."time", %s as entry, %s as observed, %s as elapsed from %s %s) r '
            'left join %s p on p.subject = r.subject and p."time" = r."time" and r.entry %s',
            pgmiss_private.is_entry(d), pgmiss_private.as_outcome(d, pgmiss_private.target_answer(d)),
            moment || case when outcome.dated then format(' - min(%s) over (partition by r.subject)', moment) else '' end,
            pgmiss_private.tagged_rows(d),
            case when outcome.until is not null then
                format('left join %s known on known.subject = r.subject', pgmiss_private.object('outcomes', d.id)) end,
            pgmiss_private.object('predictions', d.id),
            -- A period of readings has to end by then.
            'where elapsed <= ' || outcome.until * (1 + 1e-9)
                - case when d.kind = 'readings' then pgmiss_private.duration(d.id, 'step', d.step) else 0 end));
end $$;
