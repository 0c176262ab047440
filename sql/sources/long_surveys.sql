-- Surveys that have one row for each answer.

-- The columns of questions and of answers, if `source` has one row for each answer.
create or replace function pgmiss_private.find_answer_columns(d pgmiss_private.dataset, options jsonb, present text[])
returns text[] language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
    given text[] := array[options ->> 'variable_column', options ->> 'value_column'];
    chosen text[] := array[
        coalesce(given[1], d.answer_columns[1], (select min(n) from unnest(present) n where n in ('question', 'variable'))),
        coalesce(given[2], d.answer_columns[2], (select min(n) from unnest(present) n where n in ('answer', 'value')))];
begin
    if chosen <@ present then
        return chosen;
    end if;
    perform pgmiss_private.fail('invalid', 'The columns of questions and of answers are not both there.',
        format('Name them in --variable and --value (variable_column and value_column in SQL). The columns are: %s.',
            array_to_string(present[:60], ', ')))
    where num_nonnulls(variadic given) > 0;
    return null;
end $$;

-- A long source with a column for each question. An entry whose answers to one question disagree, or
-- with a word where numbers are expected, comes out as two rows, which then show as a conflict.
create or replace function pgmiss_private.pivot_query(d pgmiss_private.dataset, source regclass, options jsonb)
returns text language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    keys text[] := array[options ->> 'subject', options ->> 'time_column'];
    question text := format('%I::text', d.answer_columns[1]);
    answer text := format('nullif(trim(%I::text), '''')', d.answer_columns[2]);
    number constant text := '^[-+]?(\d{1,99}\.?\d{0,99}|\.\d{1,99})([eE][-+]?\d\d?)?$';
    questions jsonb;
    refusals jsonb := (select jsonb_object_agg(setting, array(
        select unnest(pgmiss_private.listed(options, setting)) union
        select unnest(pgmiss_private.listed(to_jsonb(c), setting)) from pgmiss_private.measured(d.id) c
        where to_jsonb(c) ->> setting is not null)) from unnest('{refused_codes,dont_know_codes}'::text[]) setting);
    as_number text := (select format('when %1$s ~ %2$L then %1$s::float8 ', answer, number) || string_agg(
        format('when %s = any (%L::text[]) then %s ', answer, pgmiss_private.listed(refusals, setting),
            pgmiss_private.stand_in(setting)), '') from jsonb_object_keys(refusals) setting);
begin
    execute format($query$
        select jsonb_object_agg(question, is_numbers) from (
            select %1$s as question, count(*) filter (where %2$s ~ $1 or %2$s = any ($2)) * 2 >= count(%2$s)
                and bool_or(%2$s ~ $1) is not false as is_numbers
            from %3$s where %1$s is not null group by 1 limit 751) seen $query$, question, answer, source)
    into questions using number, pgmiss_private.listed(refusals, 'refused_codes') || pgmiss_private.listed(refusals, 'dont_know_codes');
    perform pgmiss_private.fail('invalid', format('%L cannot name a question.', left(name, 80)),
        'A question becomes a column, so its name needs 1 to 63 bytes, and must differ from the other columns''.')
    from jsonb_object_keys(questions) name
    where octet_length(name) not between 1 and 63
        or name in (select live.name from pgmiss_private.relation_columns(source) live where live.name <> all (d.answer_columns));
    return (
        select format($query$
            select %1$I, %2$I, side.* from (select %1$I, %2$I, %3$s from %4$s group by 1, 2) entry,
            lateral (select %5$s union all select %6$s where %7$s) side $query$,
            keys[1], keys[2], string_agg(format('%s as low%s, %s as high%2$s', low, at, high), ', ' order by at), source,
            string_agg(format('low%s as %I', at, name), ', ' order by at),
            string_agg('high' || at, ', ' order by at), string_agg(format('low%1$s <> high%1$s', at), ' or '))
        from (
            select *, row_number() over (order by asked, name collate "C") as at from (
                select false as asked, name, format('(%s)::%s', pgmiss_private.extreme('min', name, base), format_type(base, -1)) as low,
                    format('(%s)::%s', pgmiss_private.extreme('max', name, base), format_type(base, -1)) as high
                from pgmiss_private.relation_columns(source)
                where name <> all (keys || d.answer_columns || pgmiss_private.listed(options, 'carry'))
                union all
                select true, key, format(extreme, 'min', as_number, answer, '-infinity', question, key),
                    format(extreme, 'max', as_number, answer, 'infinity', question, key)
                from jsonb_each(questions), concat('%1$s(', case when value::boolean
                    then 'case %2$s when %3$s is not null then %4$L end' else '%3$s' end, ') filter (where %5$s = %6$L)') extreme
            ) both_sorts
        ) numbered);
end $$;
