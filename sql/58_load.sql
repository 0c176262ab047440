-- Moving a file's rows from the staging table, pg_temp.pgmiss_staged, into a loaded table.
--
-- The staging table has subject, time, the other columns as c1, c2, ..., and label, which names
-- the row in its file. `names` are the target's names for them: subject, time, then the others.

create or replace function pgmiss_private.staged_columns(names text[])
returns table (number smallint, alias text, name text, base regtype)
language sql stable set search_path = pg_catalog, pg_temp as $$
    select number, name, names[number], base
    from pgmiss_private.relation_columns(to_regclass('pg_temp.pgmiss_staged'))
    where number <= cardinality(names)
$$;

-- Returned, not raised, which keeps subjects out of the server's log.
create or replace function pgmiss_private.staged_conflicts(target regclass, names text[])
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.conflicts(
        format('select * from pg_temp.pgmiss_staged union all select %s, ''the table'' from %s '
            'where (%I, %I) in (select subject, "time" from pg_temp.pgmiss_staged)',
            string_agg(quote_ident(name), ', ' order by number), target, names[1], names[2]),
        array_agg(alias order by number) filter (where number > 2),
        array_agg(name order by number) filter (where number > 2),
        array_agg(base order by number) filter (where number > 2))
    from pgmiss_private.staged_columns(names)
$$;

-- Add the staged rows, merging those that agree. Gives the number of rows added or completed.
create or replace function pgmiss_private.store_staged(target regclass, names text[])
returns bigint language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    repeats boolean := exists (
        select from pg_temp.pgmiss_staged group by subject, "time" having count(*) > 1);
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
