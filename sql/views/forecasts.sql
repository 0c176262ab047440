-- NAME_forecast, with each subject's latest forecasts, and NAME_issued, with all that were made of the outcome.

-- The columns that the two share, from rows r.
create or replace function pgmiss_private.forecast_columns(d pgmiss_private.dataset)
returns pgmiss_private.view_column[] language sql stable set search_path = pg_catalog, pg_temp as $$
    select (pgmiss_private.key_columns(d))[1:1] || array[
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
returns void language sql set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.create_view(d.name || '_forecast',
        'Each subject''s latest prediction of the outcome; and for readings under multimodal_gru, three steps of each variable.',
        pgmiss_private.forecast_columns(d),
        format('(%s) r where exists (select from pgmiss_private.source_%s source where source.subject = r.subject)', concat_ws(' union all ',
            case when d.kind = 'readings' then pgmiss_private.render_for(d, $query$
                select subject, "time", {variable} as variable, steps_ahead, {target_time} as target_time, value, lower, upper,
                    model_id, null::real as probability, null::text as value_text, null::jsonb as probabilities
                from pgmiss_private.forecasts_{id} r $query$,
                'variable', pgmiss_private.setting_at_position(d.id, 'name', 'r.place'),
                'target_time', pgmiss_private.time_after(d.id, 'r.periods_ahead', d.step)) end,
            case when d.outcome is not null then pgmiss_private.render_for(d, $query$
                select subject, "time", {label:literal}::text as variable, null::int as steps_ahead, {target_time} as target_time,
                    value, lower, upper, model_id, probability, value_text, probabilities
                from pgmiss_private.predictions_{id} r where latest $query$,
                'label', (pgmiss_private.outcome_of(d)).label, 'target_time', pgmiss_private.target_time(d)) end
        ), d.id))
$$;

create or replace function pgmiss_private.build_issued(d pgmiss_private.dataset)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    issued regclass := pgmiss_private.relation('issued', d.id);
begin
    -- The table outlives a detach, after which the keys may have other types.
    perform pgmiss_private.run(pgmiss_private.render('alter table {issued} alter {key:ident} type {type} using {key:ident}::text::{type}',
        'issued', issued::text, 'key', old.name, 'type', now.base::text))
    from pgmiss_private.relation_columns(issued) old join pgmiss_private.relation_columns(pgmiss_private.relation('predictions', d.id)) now
        on now.name = case old.name when 'target_time' then 'time' else old.name end
    where old.base <> now.base;
    perform pgmiss_private.create_view(d.name || '_issued',
        'Every forecast of the outcome that NAME_forecast has shown for the subjects in the source.',
        array(select c from unnest(pgmiss_private.forecast_columns(d)) c where c.name <> 'steps_ahead')
            || ('issued_at', 'r.issued_at', 'When it was published.')::pgmiss_private.view_column,
        format('%s r where retired is distinct from ''replaced'' and exists (select from pgmiss_private.source_%s source where source.subject = r.subject)',
            issued, d.id));
exception when data_exception then
    perform pgmiss_private.fail('invalid', format('The forecasts that %L issued do not fit its new subject or time type.', d.name),
        'Use a new name for these rows, which leaves those forecasts as they are.');
end $$;
