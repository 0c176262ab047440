-- Moving a file's rows from the staging table, pg_temp.pgmiss_staged, into a loaded table.
--
-- The staging table has subject, time, the other columns as c1, c2, ..., then "row" (as the file numbers
-- it) and entry (its order). `names` are the target's names for subject, time and the other columns.

create or replace function pgmiss_private.staged_columns(names text[])
returns table (number smallint, alias text, name text, base regtype)
language sql stable set search_path = pg_catalog, pg_temp as $$
    select number, name, names[number], base
    from pgmiss_private.relation_columns(to_regclass('pg_temp.pgmiss_staged'))
    where number <= cardinality(names)
$$;

-- For each staged column but the keys, SQL for the cell that it is part of, with the slot {r} for its row. A variable
-- and its censored_column, which `besides` has by its name, are one cell: 5 and <0.6 disagree.
create or replace function pgmiss_private.staged_cells(names text[], besides jsonb)
returns table (number smallint, alias text, name text, base regtype, cell text, is_beside boolean)
language sql stable set search_path = pg_catalog, pg_temp as $$
    with staged as materialized (select * from pgmiss_private.staged_columns(names) where number > 2), pairs as (
        select own.number as own, beside.number as beside, format('nullif(concat({r}.%s, {r}.%s), %L)', beside.alias, own.alias, '') as cell
        from staged own join staged beside on beside.name = besides ->> own.name)
    select number, alias, name, case when cell is null then base else 'text' end, coalesce(cell, '{r}.' || alias), (number = beside) is true
    from staged left join pairs on number in (own, beside)
$$;

-- A query for the staged rows, and the stored rows that have the same subject and time as one of them.
create or replace function pgmiss_private.staged_with_stored(target regclass, names text[])
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.render($query$
        select * from pg_temp.pgmiss_staged union all select {columns}, null, 0 from {target}
        where ({subject:ident}, {time:ident}) in (select subject, "time" from pg_temp.pgmiss_staged) $query$,
        'target', target::text, 'subject', names[1], 'time', names[2], 'columns', string_agg(quote_ident(name), ', ' order by number))
    from pgmiss_private.staged_columns(names)
$$;

-- Where rows of one subject and time disagree on a cell, give them all the first or the last value. A stored
-- row counts as first. Rows that lose a value are copied to pg_temp.pgmiss_aside: `overruled` counts them,
-- and `corrected` those of them that were stored.
create or replace function pgmiss_private.resolve_staged_conflicts(
    target regclass, names text[], besides jsonb, keep text, out overruled bigint, out corrected bigint
) language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    perform pgmiss_private.check_choice('repeats', keep, '{first,last}');
    execute (
        select pgmiss_private.render($sql$
            with every_row as not materialized ({rows}), repeated as (
                select * from every_row where (subject, "time") in (select subject, "time" from every_row group by 1, 2 having count(*) > 1)
            ), chosen as (select subject, "time", {chosen_values} from repeated r group by 1, 2
            ), losers as (select r.* from repeated r join chosen using (subject, "time") where {any_differs}
            ), aside as (
                insert into pg_temp.pgmiss_aside
                select coalesce("row", 'the table'), subject::text, 'overruled', 'Another row of its subject and time disagrees.',
                    jsonb_strip_nulls(jsonb_object($1, array[subject::text, "time"::text, {as_text}])) from losers
            ), staged as (
                update pg_temp.pgmiss_staged r set {set_staged} from chosen
                where (r.subject, r."time") = (chosen.subject, chosen."time") and entry in (select entry from losers)
            ), stored as (
                update {target} r set {set_stored} from chosen where (r.{subject:ident}, r.{time:ident}) = (chosen.subject, chosen."time")
                    and (chosen.subject, chosen."time") in (select subject, "time" from losers where entry = 0)
            ) select count(*), count(*) filter (where entry = 0) from losers $sql$,
            'rows', pgmiss_private.staged_with_stored(target, names), 'target', target::text, 'subject', names[1], 'time', names[2],
            'chosen_values', string_agg(pgmiss_private.render('(array_agg({c} order by entry {desc?}) filter (where {cell} is not null))[1] as {c}',
                'c', alias, 'cell', mine, 'desc', case keep when 'last' then 'desc' end), ', '),
            'any_differs', string_agg(format('%s::text <> %s::text', mine, pgmiss_private.render(cell, 'r', 'chosen')), ' or '),
            'as_text', string_agg(alias || '::text', ', ' order by number),
            'set_staged', string_agg(format('%s = chosen.%s', alias, alias), ', '),
            'set_stored', string_agg(format('%I = chosen.%s', name, alias), ', '))
        from pgmiss_private.staged_cells(names, besides), pgmiss_private.render(cell, 'r', 'r') mine)
    into overruled, corrected using names;
end $$;

-- The conflicts are returned and not raised, which keeps subjects out of the server's log.
create or replace function pgmiss_private.staged_conflicts(target regclass, names text[], besides jsonb)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.list_conflicts(
        format('select subject, "time", %s, coalesce(''row '' || "row", ''the table'') as label from (%s) r',
            string_agg(pgmiss_private.render(cell, 'r', 'r') || ' as ' || alias, ', '), pgmiss_private.staged_with_stored(target, names)),
        array_agg(alias order by number), array_agg(name order by number), array_agg(base order by number))
    from pgmiss_private.staged_cells(names, besides) where not is_beside
$$;

-- Add the staged rows, merging those that agree. Gives the number of rows added or completed.
create or replace function pgmiss_private.store_staged(target regclass, names text[], repeats boolean)
returns bigint language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    stored bigint;
begin
    execute (
        select pgmiss_private.render('insert into {target} as kept ({columns}) select {values} from pg_temp.pgmiss_staged {group_by?} {on_conflict?}',
            'target', target::text, 'columns', string_agg(quote_ident(name), ', ' order by number),
            'values', string_agg(case when repeats and number > 2 then pgmiss_private.agreed_value(alias, base)
                else quote_ident(alias) end, ', ' order by number),
            'group_by', case when repeats then 'group by 1, 2' end,
            'on_conflict', case when pgmiss_private.has_rows(target) then format('on conflict (%I, %I) do update set %s where %s', names[1], names[2],
                string_agg(pgmiss_private.render('{c:ident} = coalesce(kept.{c:ident}, excluded.{c:ident})', 'c', name), ', ')
                    filter (where number > 2),
                string_agg(pgmiss_private.render('(kept.{c:ident} is null and excluded.{c:ident} is not null)', 'c', name), ' or ')
                    filter (where number > 2)) end)
        from pgmiss_private.staged_columns(names));
    get diagnostics stored = row_count;
    return stored;
end $$;
