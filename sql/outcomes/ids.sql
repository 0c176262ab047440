-- Matching the ids in a table of outcomes with the dataset's subjects.

-- What is left of an id once spreadsheets and typists have been at it: without its case, its spaces,
-- the zeros before a number, and those that end a fraction.
create or replace function pgmiss_private.loose_id(id text)
returns text language sql immutable set search_path = pg_catalog, pg_temp as $$
    select regexp_replace(regexp_replace(lower(id), '[\s\u00a0]', '', 'g'),
        '(?<![\d.])0+(?=\d)|\.0+$|(\.\d*[1-9])0+$', '\1', 'g')
$$;

-- SQL for each id that has an outcome: as it is written, and as a subject of the dataset.
create or replace function pgmiss_private.outcome_ids(d pgmiss_private.dataset)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select format('select distinct %I::text collate "default" as id, %s as subject from %s where %I::text <> all (%L::text[])',
        names[1], pgmiss_private.outcome_subject(d.id, names[1]), answers, names[2], pgmiss_private.no_outcome(d))
    from (
        -- The two columns that the view reads, since either may have been renamed.
        select attrelid::regclass as answers, array_agg(attname::text order by attname = d.outcome ->> 'column',
            attname <> (select name from pgmiss_private.columns(d.id) where type = 'subject'), attnum) as names
        from pg_rewrite rule
        join pg_depend on (classid, objid, refclassid) = ('pg_rewrite'::regclass, rule.oid, 'pg_class'::regclass)
        join pg_attribute on (attrelid, attnum) = (refobjid, refobjsubid)
        where ev_class = to_regclass(pgmiss_private.object('outcomes', d.id)) and attrelid <> ev_class group by 1
    ) used
$$;

-- Say how many outcomes have no subject, and how many subjects no outcome: NULL if all match. Refuse
-- an id that is a subject's but for its spelling; and if a match is `required`, outcomes of which none
-- has one. With `file_ids`, that goes for the outcomes of the file that has just brought those ids.
create or replace function pgmiss_private.match_outcomes(name text, required boolean, file_ids text[] default null)
returns text language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
    d pgmiss_private.dataset := pgmiss_private.find(name);
    found record;
begin
    if (d.outcome ? 'table') is not true then
        return null;
    end if;
    execute format($query$
        with subjects as materialized (select distinct subject from %s where subject is not null),
        pairs as materialized (
            select o.id, s.subject::text collate "default", o.present is not null as has_outcome,
                o.present is not null and ($1 is null or o.id in (select unnest($1))) as counts
            from (select *, true as present from (%s) given) o full join subjects s on s.subject = o.subject),
        misspelled as (
            select stray.id, known.subject from pairs stray
            join pairs known on pgmiss_private.loose_id(known.subject) = pgmiss_private.loose_id(stray.id)
            -- An earlier file's ids cannot be corrected, only overruled by those of a later one.
            where stray.subject is null and (not $2 or not known.has_outcome or ($1 is not null and stray.counts)))
        select count(*) filter (where subject is null) as strays, count(*) filter (where not has_outcome) as lacking,
            count(distinct subject) as subjects, bool_or(subject is not null) filter (where counts) as any_match,
            min(id) filter (where counts) as an_id, min(subject) as a_subject,
            (select count(distinct id) from misspelled) as misspelled, (select min(array[id, subject]) from misspelled) as example
        from pairs $query$, pgmiss_private.object('source', d.id), pgmiss_private.outcome_ids(d))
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

-- For a user's own table, once `options` have named it. Load checks a file's ids itself.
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
