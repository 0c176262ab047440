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

-- A query for a long source with a column for each question. Each cell is aggregated twice, as its lowest and its
-- highest answer. If those differ the entry comes out as two rows, which then show as a conflict. A word
-- among numbers is made to differ, by counting as -infinity on one side and infinity on the other.
create or replace function pgmiss_private.pivot_query(d pgmiss_private.dataset, source regclass, options jsonb)
returns text language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    keys text[] := array[options ->> 'subject', options ->> 'time_column'];
    question text := format('%I::text', d.answer_columns[1]);
    answer text := format('nullif(trim(%I::text), '''')', d.answer_columns[2]);
    number constant text := '^[-+]?(\d{1,99}\.?\d{0,99}|\.\d{1,99})([eE][-+]?\d\d?)?$';
    questions jsonb;
    refusals jsonb := (select jsonb_object_agg(setting, array(
        select jsonb_array_elements_text(options -> setting) union
        select jsonb_array_elements_text(to_jsonb(c) -> setting) from pgmiss_private.variables_of(d.id) c
        where to_jsonb(c) ->> setting is not null)) from unnest('{refused_codes,dont_know_codes}'::text[]) setting);
    number_cases text := format('when %s ~ %L then %s::float8 ', answer, number, answer) || (select string_agg(
        format('when %s = any (%L::text[]) then %s ', answer, pgmiss_private.text_array(refusals, setting), pgmiss_private.code_sentinel(setting)), '')
        from jsonb_object_keys(refusals) setting);
begin
    execute pgmiss_private.render($query$
        select jsonb_object_agg(question, is_numbers) from (
            select {question} as question, count(*) filter (where {answer} ~ $1 or {answer} = any ($2)) * 2 >= count({answer})
                and bool_or({answer} ~ $1) is not false as is_numbers
            from {source} where {question} is not null group by 1 limit 751) seen $query$,
        'question', question, 'answer', answer, 'source', source::text)
    into questions using number, pgmiss_private.text_array(refusals, 'refused_codes') || pgmiss_private.text_array(refusals, 'dont_know_codes');
    perform pgmiss_private.fail('invalid', format('%L cannot name a question.', left(name, 80)),
        'A question becomes a column, so its name needs 1 to 63 bytes, and must differ from the other columns''.')
    from jsonb_object_keys(questions) name
    where octet_length(name) not between 1 and 63
        or name in (select live.name from pgmiss_private.relation_columns(source) live where live.name <> all (d.answer_columns));
    return (
        with sides (side, which, word) as (values ('low', 'min', '-infinity'), ('high', 'max', 'infinity')),
        cells (is_question, name, side, expression) as (
            select false, name, side, format('(%s)::%s', pgmiss_private.min_or_max(which, name, base), format_type(base, -1))
            from pgmiss_private.relation_columns(source), sides
            where name <> all (keys || d.answer_columns || pgmiss_private.text_array(options, 'carry'))
            union all
            select true, key, side, pgmiss_private.render('{which}({value}) filter (where {question} = {name:literal})',
                'which', which, 'question', question, 'name', key,
                'value', case when value::boolean then format('case %s when %s is not null then %L end', number_cases, answer, word) else answer end)
            from jsonb_each(questions), sides)
        select pgmiss_private.render($query$
            select {subject:ident}, {time:ident}, side.* from (select {subject:ident}, {time:ident}, {extremes} from {source} group by 1, 2) entry,
            lateral (select {lows} union all select {highs} where {any_differ}) side $query$,
            'subject', keys[1], 'time', keys[2], 'source', source::text,
            'extremes', string_agg(format('%s as %s', expression, side || at), ', ' order by at, side desc),
            'lows', string_agg(format('low%s as %I', at, name), ', ' order by at) filter (where side = 'low'),
            'highs', string_agg('high' || at, ', ' order by at) filter (where side = 'high'),
            'any_differ', string_agg(format('low%s <> high%s', at, at), ' or ' order by at) filter (where side = 'low'))
        from (select *, dense_rank() over (order by is_question, name collate "C") as at from cells) numbered);
end $$;
