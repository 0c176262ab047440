-- NAME_predicted: each row's prediction of the outcome, beside what was observed.

create or replace function pgmiss_private.build_predicted(d pgmiss_private.dataset)
returns void language plpgsql set search_path = pg_catalog, pg_temp set extra_float_digits = 1 as $$
declare
    outcome record := pgmiss_private.outcome_of(d);
begin
    -- The view of a separate table is made only once, so that it follows the table's renames.
    if outcome.until is not null and (outcome.place is not null or pgmiss_private.relation('outcomes', d.id) is null) then
        perform pgmiss_private.build_subject_outcomes(d);
    end if;
    perform pgmiss_private.create_view(d.name || '_predicted',
        format('One row for each subject and time: the prediction of %s, from that row and earlier ones.', outcome.label),
        pgmiss_private.key_columns(d) || array[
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
        pgmiss_private.render_for(d, $query$
            (select r.subject, r."time", {is_entry} as entry, {observed} as observed, {elapsed} as elapsed from {rows} {join_outcomes?}) r
            left join pgmiss_private.predictions_{id} p on p.subject = r.subject and p."time" = r."time" and r.entry {where_until?} $query$,
            'rows', pgmiss_private.tagged_rows(d), 'is_entry', pgmiss_private.is_entry(d),
            'observed', pgmiss_private.as_outcome(d, pgmiss_private.target_answer(d)),
            'elapsed', pgmiss_private.render(case when outcome.dated then '{time} - min({time}) over (partition by r.subject)' else '{time}' end,
                'time', pgmiss_private.row_time(d.id)),
            'join_outcomes', case when outcome.until is not null then
                format('left join pgmiss_private.outcomes_%s known on known.subject = r.subject', d.id) end,
            -- A period of readings has to end by then.
            'where_until', 'where elapsed <= ' || outcome.until * (1 + 1e-9)
                - case when d.kind = 'readings' then pgmiss_private.duration(d.id, 'step', d.step) else 0 end));
end $$;
