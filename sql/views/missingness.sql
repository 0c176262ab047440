-- NAME_missingness, which reads the live rows and needs no model.
-- pgmiss.prediction computes the same features for its predictors, and a test holds the two equal.

-- For each variable, SQL on a row r for whether it is missing, whether it is skipped, and why it is missing.
-- The last two are NULL where they cannot occur. The outcome is not `counted` among the questions.
create or replace function pgmiss_private.questions(d pgmiss_private.dataset)
returns table (place integer, name text, counted boolean, missing text, skipped text, reason text)
language sql stable set search_path = pg_catalog, pg_temp as $$
    select position, c.name, position is distinct from outcome.place,
        format('(%s%s)', unmeasured, ' and not ' || test), '(' || unmeasured || ' and ' || test || ')',
        case when pgmiss_private.has_refusals(c) then 'r.s' || position end
    from pgmiss_private.outcome_of(d) outcome, pgmiss_private.variables_of(d.id) c,
        pgmiss_private.skip_condition(d.id, position, false) test, pgmiss_private.is_unmeasured(d.id, position) unmeasured
$$;

-- SQL on a row r for how many questions are missing, and how many apply.
create or replace function pgmiss_private.row_counts(d pgmiss_private.dataset, out missing text, out asked text)
language sql stable set search_path = pg_catalog, pg_temp as $$
    select format('(%s)', coalesce(string_agg(q.missing || '::int', ' + ' order by place), '0')),
        format('(%s%s)', count(*), string_agg(' - ' || skipped || '::int', '' order by place))
    from pgmiss_private.questions(d) q where counted
$$;

create or replace function pgmiss_private.build_missingness(d pgmiss_private.dataset)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    counts record := pgmiss_private.row_counts(d);
    outcome record := pgmiss_private.outcome_of(d);
    by_entry boolean := d.kind = 'surveys' or d.outcome is not null;
    slots text[] := array['is_entry', pgmiss_private.is_entry(d),
        'earlier', '(partition by r.subject order by r."time" rows between unbounded preceding and 1 preceding)',
        -- Subtracting an infinite date is an error, and one bad row must not break the view.
        'time', case when pgmiss_private.time_is_number(d.id) then 'r."time"' else '(case when isfinite(r."time") then r."time" end)' end];
begin
    perform pgmiss_private.create_view(d.name || '_missingness',
        'One row for each subject and time: what was not observed. Needs no model.',
        pgmiss_private.key_columns(d) || array[
            ('missing_count', counts.missing, 'How many variables that apply were not observed, the outcome aside.'),
            ('missing_share', format('%s::float8 / nullif(%s, 0)', counts.missing, counts.asked),
                'missing_count over the number of those variables, from 0 to 1.'),
            ('time_since_previous', pgmiss_private.render('{time} - lag({time}) over (partition by r.subject order by r."time")', variadic slots),
                'The time since the subject''s previous row. NULL on the first.')
        ]::pgmiss_private.view_column[]
        || case when by_entry then array[
            ('time_since_entry', pgmiss_private.render('{time} - max({time}) filter (where {is_entry}) over {earlier}', variadic slots),
                'The time since the subject''s last earlier row with an answer. NULL until there is one.'),
            ('skipped_periods', pgmiss_private.render('(number - 1 - max(number) filter (where {is_entry}) over {earlier})::int', variadic slots),
                'How many empty rows lie between that row and this. With a step, each skipped period has one.')
        ]::pgmiss_private.view_column[] end
        || case when outcome.place is not null and outcome.until is null then array[
            ('lagged_outcome', format('%s::%s', pgmiss_private.untagged(pgmiss_private.render('max(tagged) over {earlier}', variadic slots)),
                case outcome.storage when 'number' then 'float8' when 'boolean' then 'boolean::int::float8' else 'text' end),
                format('The last earlier value of %s, before any threshold. NULL until there is one.', outcome.name))
        ]::pgmiss_private.view_column[] end
        || array(
            select (pgmiss_private.suffixed(name, '_missing', place), missing,
                format('True where %s applies and was not observed.', name))::pgmiss_private.view_column
            from pgmiss_private.questions(d) order by place),
        case when by_entry then pgmiss_private.tagged_rows(d) else pgmiss_private.object('rows', d.id) || ' r' end);
end $$;
