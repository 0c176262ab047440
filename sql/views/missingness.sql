-- NAME_missingness and its summaries. They read the live rows, and need no model.
-- pgmiss.predictors.missingness computes the same features, and a test holds the two equal.

-- For each variable, SQL on a row r. The outcome is no question, so it is not `counted`.
create or replace function pgmiss_private.questions(d pgmiss_private.dataset)
returns table (place integer, name text, counted boolean, missing text, skipped text, reason text)
language sql stable set search_path = pg_catalog, pg_temp as $$
    select position, c.name, position is distinct from outcome.place,
        format('(r.c%s is null%s)', position, ' and not ' || test),
        '(r.c' || position || ' is null and ' || test || ')',
        case when pgmiss_private.has_refusals(c) then 'r.s' || position end
    from pgmiss_private.outcome_of(d) outcome, pgmiss_private.measured(d.id) c,
        pgmiss_private.skip_test(d.id, position, false) test
$$;

-- SQL on a row r for how many questions are missing, and how many apply.
create or replace function pgmiss_private.row_counts(d pgmiss_private.dataset, out missing text, out asked text)
language sql stable set search_path = pg_catalog, pg_temp as $$
    select format('(%s)', coalesce(string_agg(q.missing || '::int', ' + ' order by place), '0')),
        format('(%s%s)', count(*), string_agg(' - ' || skipped || '::int', '' order by place))
    from pgmiss_private.questions(d) q where counted
$$;

create or replace function pgmiss_private.build_missingness(d pgmiss_private.dataset)
returns void language sql set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.create_view(d.name || '_missingness',
        'One row for each subject and time: what was not observed. Needs no model.',
        pgmiss_private.key_columns(d.id) || array[
            ('missing_count', counts.missing, 'How many variables that apply were not observed, the outcome aside.'),
            ('missing_share', format('%s::float8 / nullif(%s, 0)', counts.missing, asked),
                'missing_count over the number of those variables, from 0 to 1.'),
            ('time_since_previous', format('%1$s - lag(%1$s) over (partition by r.subject order by r."time")', moment),
                'The time since the subject''s previous row. NULL on the first.')
        ]::pgmiss_private.view_column[]
        || case when by_entry then array[
            ('time_since_entry', format('%1$s - max(%1$s) filter (where %2$s) over %3$s', moment, entry, earlier),
                'The time since the subject''s last earlier row with an answer. NULL until there is one.'),
            ('skipped_periods', format('(number - 1 - max(number) filter (where %s) over %s)::int', entry, earlier),
                'How many empty rows lie between that row and this. With a step, each skipped period has one.')
        ]::pgmiss_private.view_column[] end
        || case when outcome.place is not null and until is null then array[
            ('lagged_outcome', format('%s::%s', pgmiss_private.untagged('max(tagged) over ' || earlier),
                case outcome.storage when 'number' then 'float8' when 'boolean' then 'boolean::int::float8' else 'text' end),
                format('The last earlier value of %s, before any threshold. NULL until there is one.', outcome.name))
        ]::pgmiss_private.view_column[] end
        || array(
            select (pgmiss_private.suffixed(name, '_missing', place), missing,
                format('True where %s applies and was not observed.', name))::pgmiss_private.view_column
            from pgmiss_private.questions(d) order by place),
        case when by_entry then pgmiss_private.tagged_rows(d) else pgmiss_private.object('rows', d.id) || ' r' end)
    from pgmiss_private.row_counts(d) counts, pgmiss_private.outcome_of(d) outcome, pgmiss_private.is_entry(d) entry,
        lateral (select d.kind = 'surveys' or d.outcome is not null) wanted (by_entry),
        concat('(partition by r.subject order by r."time" rows between unbounded preceding and 1 preceding)') earlier,
        -- Subtracting an infinite date is an error, and one bad row must not take the view down.
        pgmiss_private.columns(d.id) clock, concat(case clock.storage
            when 'time' then '(case when isfinite(r."time") then r."time" end)' else 'r."time"' end) moment
    where clock.type = 'time'
$$;

-- SQL on a row r for the period that it is summarised in: the step's, else its day or its own time.
create or replace function pgmiss_private.summary_period(d pgmiss_private.dataset)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select case
        when d.kind = 'readings' then 'r."time"'
        when d.step is not null then (select format('case when %s then %s end', pgmiss_private.finite_time(d.id),
            regexp_replace(start, '\mn \*', period || ' *')) from pgmiss_private.stepping(d))
        when clock = 'timestamptz'::regtype then format('date_trunc(''day'', r."time", %L)', coalesce(d.timezone, 'UTC'))
        when clock = 'timestamp'::regtype then 'date_trunc(''day'', r."time")'
        else 'r."time"' end
    from pgmiss_private.source_type(d.id, 'time') clock
$$;

create or replace function pgmiss_private.build_summaries(d pgmiss_private.dataset)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    all_rows text := pgmiss_private.object('rows', d.id) || ' r';
    keys pgmiss_private.view_column[] := pgmiss_private.key_columns(d.id);
    counts record := pgmiss_private.row_counts(d);
    entry text := pgmiss_private.is_entry(d);
    totals pgmiss_private.view_column[] := array[
        ('row_count', 'count(*)', 'How many rows there are. With a step, skipped periods count.'),
        ('entry_count', format('count(*) filter (where %s)', entry), 'How many of them have an answer.'),
        ('missing_count', format('sum(%s)', counts.missing), 'The sum of the rows'' missing_count.'),
        ('missing_share', format('sum(%s)::float8 / nullif(sum(%s), 0)', counts.missing, counts.asked),
            'That, as a share of the cells that apply.')];
begin
    perform pgmiss_private.create_view(d.name || '_by_subject', 'One row for each subject: how much is missing.',
        keys[1:1] || totals || array[
            ('first_entry_at', format('min(r."time") filter (where %s)', entry), 'The time of its first answer.'),
            ('last_entry_at', format('max(r."time") filter (where %s)', entry), 'The time of its last answer.')
        ]::pgmiss_private.view_column[], all_rows || ' group by r.subject');
    perform pgmiss_private.create_view(d.name || '_by_period', 'One row for each period: how much is missing.',
        array[
            ((keys[2]).name, pgmiss_private.summary_period(d), 'The start of a step. With none, the day of a timestamp, or the time.'),
            ('subject_count', 'count(distinct r.subject)', 'How many subjects have a row in it.')
        ]::pgmiss_private.view_column[] || totals, all_rows || ' group by 1');
    perform pgmiss_private.create_view(d.name || '_by_question', 'One row for each variable: how much of it is missing, and why.',
        array[
            ('variable', 'name', 'The variable.'),
            ('observed_count', 'total - missing - skipped', 'How many rows have it.'),
            ('missing_count', 'missing', 'How many rows to which it applies lack it.'),
            ('missing_share', 'missing::float8 / nullif(total - skipped, 0)', 'That, as a share of the rows to which it applies.'),
            ('refused_count', 'refused', 'How many of the missing were refused.'),
            ('dont_know_count', 'dont_know', 'How many of the missing were answered with don''t know.'),
            ('not_applicable_count', 'skipped', 'To how many rows it does not apply.')
        ]::pgmiss_private.view_column[],
        format('(select count(*) as total, array[%s] as m, array[%s] as s, array[%s] as r, array[%s] as k from %s) counts, '
            'unnest(%L::text[], m, s, r, k) question (name, missing, skipped, refused, dont_know)',
            string_agg(format(tally, missing), ', ' order by place),
            string_agg(case when skipped is null then '0::bigint' else format(tally, skipped) end, ', ' order by place),
            string_agg(case when reason is null then '0::bigint' else format(tally, missing || ' and ' || reason || ' = 1') end, ', ' order by place),
            string_agg(case when reason is null then '0::bigint' else format(tally, missing || ' and ' || reason || ' = 2') end, ', ' order by place),
            all_rows, array_agg(name order by place)))
    from pgmiss_private.questions(d), concat('count(*) filter (where %s)') tally;
    perform pgmiss_private.create_view(d.name || '_patterns', 'One row for each set of variables that are missing together, commonest first.',
        array[
            ('missing', format('concat_ws('', '', variadic array_remove(array[%s], null))',
                string_agg(format('case when substr(pattern, %s, 1) = ''1'' then %L end', at, name), ', ' order by at)),
                'The missing variables. Empty for complete rows.'),
            ('missing_count', 'length(replace(pattern, ''0'', ''''))', 'How many they are.'),
            ('row_count', 'count(*)', 'How many rows lack just these.'),
            ('row_share', 'count(*)::float8 / sum(count(*)) over ()', 'That, as a share of all rows.'),
            ('subject_count', 'count(distinct subject)', 'How many subjects have such a row.')
        ]::pgmiss_private.view_column[],
        format('(select subject, (%s) collate "C" as pattern from %s) r group by pattern order by 3 desc, pattern',
            format('array_to_string(array[%s], '''')', string_agg(format('case when %s then ''1'' else ''0'' end', missing), ', ' order by at)),
            all_rows))
    from (select *, row_number() over (order by place) as at from pgmiss_private.questions(d)) numbered;
end $$;
