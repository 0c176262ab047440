-- Moving a file's rows from the staging table, pg_temp.pgmiss_staged, into a loaded table.
--
-- The staging table has subject, time, the other columns as c1, c2, ..., then "row", as its file
-- numbers it, and entry, its order. `names` are the target's names for them: subject, time, then the others.

create or replace function pgmiss_private.staged_columns(names text[])
returns table (number smallint, alias text, name text, base regtype)
language sql stable set search_path = pg_catalog, pg_temp as $$
    select number, name, names[number], base
    from pgmiss_private.relation_columns(to_regclass('pg_temp.pgmiss_staged'))
    where number <= cardinality(names)
$$;

create or replace function pgmiss_private.staged_with_stored(target regclass, names text[])
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select format('select * from pg_temp.pgmiss_staged union all select %s, null, 0 from %s '
        'where (%I, %I) in (select subject, "time" from pg_temp.pgmiss_staged)',
        string_agg(quote_ident(name), ', ' order by number), target, names[1], names[2])
    from pgmiss_private.staged_columns(names)
$$;

-- Where rows of one subject and time disagree on a cell, give them all the first or the last value.
-- A stored row comes first. Those that lose a value go to pg_temp.pgmiss_aside. Gives how many did,
-- and how many of them were stored.
create or replace function pgmiss_private.overrule_staged(
    target regclass, names text[], keep text, out overruled bigint, out corrected bigint
) language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    perform pgmiss_private.check_choice('repeats', keep, '{first,last}');
    execute (
        select format($sql$
            with every_row as not materialized (%1$s), repeated as (
                select * from every_row where (subject, "time") in (
                    select subject, "time" from every_row group by 1, 2 having count(*) > 1)
            ), chosen as (select subject, "time", %2$s from repeated group by 1, 2
            ), losers as (select r.* from repeated r join chosen using (subject, "time") where %3$s
            ), aside as (
                insert into pg_temp.pgmiss_aside
                select coalesce("row", 'the table'), subject::text, 'overruled', 'Another row of its subject and time disagrees.',
                    jsonb_strip_nulls(jsonb_object($1, array[subject::text, "time"::text, %4$s])) from losers
            ), staged as (
                update pg_temp.pgmiss_staged r set %5$s from chosen
                where (r.subject, r."time") = (chosen.subject, chosen."time") and entry in (select entry from losers)
            ), stored as (
                update %6$s r set %7$s from chosen where (r.%8$I, r.%9$I) = (chosen.subject, chosen."time")
                    and (chosen.subject, chosen."time") in (select subject, "time" from losers where entry = 0)
            ) select count(*), count(*) filter (where entry = 0) from losers $sql$,
            pgmiss_private.staged_with_stored(target, names),
            string_agg(format('(array_agg(%1$s order by entry %2$s) filter (where %1$s is not null))[1] as %1$s',
                alias, case keep when 'last' then 'desc' end), ', '),
            string_agg(format('r.%1$s::text <> chosen.%1$s::text', alias), ' or '),
            string_agg(alias || '::text', ', ' order by number), string_agg(format('%1$s = chosen.%1$s', alias), ', '),
            target, string_agg(format('%I = chosen.%s', name, alias), ', '), names[1], names[2])
        from pgmiss_private.staged_columns(names) where number > 2)
    into overruled, corrected using names;
end $$;

-- Returned, not raised, which keeps subjects out of the server's log.
create or replace function pgmiss_private.staged_conflicts(target regclass, names text[])
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.conflicts(
        format('select *, coalesce(''row '' || "row", ''the table'') as label from (%s) every_row',
            pgmiss_private.staged_with_stored(target, names)),
        array_agg(alias order by number) filter (where number > 2),
        array_agg(name order by number) filter (where number > 2),
        array_agg(base order by number) filter (where number > 2))
    from pgmiss_private.staged_columns(names)
$$;

-- Add the staged rows, merging those that agree. Gives the number of rows added or completed.
create or replace function pgmiss_private.store_staged(target regclass, names text[], repeats boolean)
returns bigint language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    occupied boolean;
    stored bigint;
begin
    execute format('select exists (select from %s)', target) into occupied;
    execute (
        select format('insert into %s as kept (%s) select %s from pg_temp.pgmiss_staged %s %s', target,
            string_agg(quote_ident(name), ', ' order by number),
            string_agg(case when repeats and number > 2 then pgmiss_private.agreed(alias, base)
                else quote_ident(alias) end, ', ' order by number),
            case when repeats then 'group by 1, 2' end,
            case when occupied then format('on conflict (%I, %I) do update set %s where %s',
                names[1], names[2],
                string_agg(format('%1$I = coalesce(kept.%1$I, excluded.%1$I)', name), ', ')
                    filter (where number > 2),
                string_agg(format('(kept.%1$I is null and excluded.%1$I is not null)', name), ' or ')
                    filter (where number > 2)) end)
        from pgmiss_private.staged_columns(names));
    get diagnostics stored = row_count;
    return stored;
end $$;
