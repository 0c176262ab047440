-- Outcomes of which each subject has one: their view, outcomes_ID, and matching their ids with the subjects.

-- The table that load made of a file of outcomes, if any. No dataset's name can clash with it.
create or replace function pgmiss_private.loaded_outcomes(d pgmiss_private.dataset)
returns regclass language sql stable set search_path = pg_catalog, pg_temp as $$
    select to_regclass(format('pgmiss_data.%I', '_outcomes_' || d.name))
$$;

-- The values that mean that a subject's outcome is missing.
create or replace function pgmiss_private.missing_outcome_codes(d pgmiss_private.dataset)
returns text[] language sql stable set search_path = pg_catalog, pg_temp as $$
    select '{"",NaN}'::text[] || pgmiss_private.text_array(d.outcome, 'codes')
$$;

-- SQL for the ids in a table of outcomes, in the dataset's type. They are in the column `given`, or in one
-- with the subject's name. An id that does not fit the type is NULL, so that it cannot break the views.
create or replace function pgmiss_private.outcome_subject(dataset_id integer, given text)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.render(case
        when storage = 'number' then '(case when {ids:ident}::text ~ ''^-?\d{1,18}(\.\d+)?$'' then {ids:ident}::numeric end)'
        when sql_type = 'uuid' then '(case when {ids:ident}::text ~* ''^([0-9a-f]-?){31}[0-9a-f]$'' then {ids:ident}::text end)::uuid'
        else '{ids:ident}::{type}' end, 'ids', coalesce(given, name), 'type', sql_type)
    from pgmiss_private.columns(dataset_id) where type = 'subject'
$$;

-- One row for each subject that has an outcome. Answers that disagree give NULL.
create or replace function pgmiss_private.build_subject_outcomes(d pgmiss_private.dataset)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    outcome record := pgmiss_private.outcome_of(d);
    key record;
begin
    select * into key from pgmiss_private.columns(d.id) where type = 'subject';
    execute pgmiss_private.render_for(d, $sql$
        create or replace view pgmiss_private.outcomes_{id} with (security_invoker) as
        select subject, case when min(answer) = max(answer) then min(answer) end as answer, min(answer) <> max(answer) as conflict
        from (select {subject} as subject, {answer:ident}{as_number?}::text as answer from {answers}) answers
        where answer <> all ({missing:literal}::text[]) group by 1 $sql$,
        'answers', coalesce(d.outcome ->> 'table', pgmiss_private.object('rows', d.id)),
        'subject', case when outcome.place is not null then 'subject::' || case key.storage when 'number' then 'numeric' else key.sql_type end
            -- The table that load made has the subject first, whatever the dataset calls it now.
            else pgmiss_private.outcome_subject(d.id, case when to_regclass(d.outcome ->> 'table') = pgmiss_private.loaded_outcomes(d)
                then pgmiss_private.first_column(pgmiss_private.loaded_outcomes(d)) end) end,
        'answer', coalesce('c' || outcome.place, outcome.name), 'as_number', case outcome.storage when 'number' then '::float8' end,
        'missing', pgmiss_private.missing_outcome_codes(d)::text);
exception when undefined_table or undefined_column or cannot_coerce then
    perform pgmiss_private.fail('invalid', format('The outcomes cannot be read: %s.', sqlerrm),
        format('They need a table with the columns "%s" and "%s". Name it in outcome_table.', key.name, outcome.name));
end $$;

-- Whether the outcomes are in a table of the user's, which may have policies that the source has not.
create or replace function pgmiss_private.has_own_outcome_table(dataset_id integer)
returns boolean language sql stable security definer set search_path = pg_catalog, pg_temp as $$
    select outcomes is not null and pgmiss_private.base_of(outcomes::text) is distinct from pgmiss_private.loaded_outcomes(d)
    from pgmiss_private.dataset d, pgmiss_private.separate_outcomes(d) outcomes where id = dataset_id
$$;

-- An id without what spreadsheets and typists change: case, spaces, leading zeros, and zeros that end a fraction.
create or replace function pgmiss_private.normalized_id(id text)
returns text language sql immutable set search_path = pg_catalog, pg_temp as $$
    select regexp_replace(regexp_replace(lower(id), '[\s\u00a0]', '', 'g'),
        '(?<![\d.])0+(?=\d)|\.0+$|(\.\d*[1-9])0+$', '\1', 'g')
$$;

-- A query for each id that has an outcome: as it is written, and as a subject of the dataset.
create or replace function pgmiss_private.outcome_ids(d pgmiss_private.dataset)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.render($query$
        select distinct {ids:ident}::text collate "default" as id, {subject} as subject
        from {answers} where {answer:ident}::text <> all ({missing:literal}::text[]) $query$,
        'answers', answers::text, 'ids', names[1], 'answer', names[2],
        'subject', pgmiss_private.outcome_subject(d.id, names[1]), 'missing', pgmiss_private.missing_outcome_codes(d)::text)
    from (
        -- The two columns that the view reads, since either may have been renamed.
        select attrelid::regclass as answers, array_agg(attname::text order by attname = d.outcome ->> 'column',
            attname <> (select name from pgmiss_private.columns(d.id) where type = 'subject'), attnum) as names
        from pg_rewrite rule
        join pg_depend on (classid, objid, refclassid) = ('pg_rewrite'::regclass, rule.oid, 'pg_class'::regclass)
        join pg_attribute on (attrelid, attnum) = (refobjid, refobjsubid)
        where ev_class = pgmiss_private.relation('outcomes', d.id) and attrelid <> ev_class group by 1
    ) used
$$;

-- A sentence on how many outcomes have no subject and how many subjects no outcome, or NULL if all match.
-- Raises if an id differs from a subject's only in spelling, or if a match is `required` and no id has one.
-- With `file_ids`, the match is required of the ids in the file that was just loaded.
create or replace function pgmiss_private.match_outcomes(name text, required boolean, file_ids text[] default null)
returns text language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
    d pgmiss_private.dataset := pgmiss_private.find(name);
    found record;
begin
    if (d.outcome ? 'table') is not true then
        return null;
    end if;
    execute pgmiss_private.render_for(d, $query$
        with subjects as materialized (select distinct subject from pgmiss_private.source_{id} where subject is not null),
        pairs as materialized (
            select o.id, s.subject::text collate "default", o.present is not null as has_outcome,
                o.present is not null and ($1 is null or o.id in (select unnest($1))) as counts
            from (select *, true as present from ({outcome_ids}) given) o full join subjects s on s.subject = o.subject),
        misspelled as (
            select stray.id, known.subject from pairs stray
            join pairs known on pgmiss_private.normalized_id(known.subject) = pgmiss_private.normalized_id(stray.id)
            -- An earlier file's ids cannot be corrected, so they are excused once a later file has given that subject an outcome.
            where stray.subject is null and (not $2 or not known.has_outcome or ($1 is not null and stray.counts)))
        select count(*) filter (where subject is null) as strays, count(*) filter (where not has_outcome) as lacking,
            count(distinct subject) as subjects, bool_or(subject is not null) filter (where counts) as any_match,
            min(id) filter (where counts) as an_id, min(subject) as a_subject,
            (select count(distinct id) from misspelled) as misspelled, (select min(array[id, subject]) from misspelled) as example
        from pairs $query$, 'outcome_ids', pgmiss_private.outcome_ids(d))
    into found using file_ids,
        pgmiss_private.base_of(pgmiss_private.object('outcomes', d.id)) is not distinct from pgmiss_private.loaded_outcomes(d);
    if found.misspelled > 0 then
        perform pgmiss_private.fail('bad rows', format(
            '%s id(s) of the outcomes differ from a subject''s only in zeros, case or spaces, as %L does from %L.',
            found.misspelled, found.example[1], found.example[2]),
            'Write the ids alike in the outcomes and the rows, and give the outcomes again. A spreadsheet keeps zeros only in a column of text.');
    elsif required and not found.any_match and found.subjects > 0 then
        perform pgmiss_private.fail('bad rows', format(
            'No id of the outcomes is that of a subject: they are like %L, and the subjects'' like %L.', found.an_id, found.a_subject),
            'Check that both use the same ids. Outcomes of new subjects alone can come with their rows, or after them.');
    end if;
    return case when found.strays + found.lacking > 0 then format(
        'Outcomes that match no subject, and are unused until its rows come: %s. Subjects with no outcome: %s of %s.',
        found.strays, found.lacking, found.subjects) end;
end $$;

-- Check the ids in a user's own table, when `options` name it. Load checks a file's ids itself.
create or replace function pgmiss_private.check_outcome_table(name text, options jsonb)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    unmatched text;
begin
    if options ? 'outcome_table'
        and (options ->> 'outcome_table')::regclass is distinct from pgmiss_private.loaded_outcomes(pgmiss_private.find(name)) then
        unmatched := pgmiss_private.match_outcomes(name, true);
    end if;
    if unmatched is not null then
        raise warning '%', unmatched;
    end if;
end $$;
