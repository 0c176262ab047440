-- The summaries of missingness: NAME_by_subject, NAME_by_period, NAME_by_question and NAME_patterns.

-- SQL on a row r for the period that it is summarised in: the step's, else its day or its own time.
create or replace function pgmiss_private.summary_period(d pgmiss_private.dataset)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select case
        when d.kind = 'readings' then 'r."time"'
        when d.step is not null then format('case when %s then %s end', pgmiss_private.finite_time(d.id), (pgmiss_private.period_of_row(d)).start)
        when clock = 'timestamptz'::regtype then format('date_trunc(''day'', r."time", %L)', coalesce(d.timezone, 'UTC'))
        when clock = 'timestamp'::regtype then 'date_trunc(''day'', r."time")'
        else 'r."time"' end
    from pgmiss_private.source_type(d.id, 'time') clock
$$;

-- SQL for the number of rows that meet `condition`, which is NULL if none can.
create or replace function pgmiss_private.count_where(condition text)
returns text language sql immutable as $$
    select coalesce('count(*) filter (where ' || condition || ')', '0::bigint')
$$;

create or replace function pgmiss_private.build_summaries(d pgmiss_private.dataset)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    all_rows text := pgmiss_private.object('rows', d.id) || ' r';
    keys pgmiss_private.view_column[] := pgmiss_private.key_columns(d);
    counts record := pgmiss_private.row_counts(d);
    entry text := pgmiss_private.is_entry(d);
    totals pgmiss_private.view_column[] := array[
        ('row_count', 'count(*)', 'How many rows there are. With a step, skipped periods count.'),
        ('entry_count', pgmiss_private.count_where(entry), 'How many of them have an answer.'),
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
        pgmiss_private.render($query$
            (select count(*) as total, array[{missing}] as m, array[{skipped}] as s, array[{refused}] as r, array[{dont_know}] as k from {rows}) counts,
            unnest({names:literal}::text[], m, s, r, k) question (name, missing, skipped, refused, dont_know) $query$,
            'rows', all_rows, 'names', array_agg(name order by place)::text,
            'missing', string_agg(pgmiss_private.count_where(missing), ', ' order by place),
            'skipped', string_agg(pgmiss_private.count_where(skipped), ', ' order by place),
            'refused', string_agg(pgmiss_private.count_where(missing || ' and ' || reason || ' = 1'), ', ' order by place),
            'dont_know', string_agg(pgmiss_private.count_where(missing || ' and ' || reason || ' = 2'), ', ' order by place)))
    from pgmiss_private.questions(d);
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
        format('(select subject, array_to_string(array[%s], '''') collate "C" as pattern from %s) r group by pattern order by 3 desc, pattern',
            string_agg(format('case when %s then ''1'' else ''0'' end', missing), ', ' order by at), all_rows))
    from (select *, row_number() over (order by place) as at from pgmiss_private.questions(d)) numbered;
end $$;
