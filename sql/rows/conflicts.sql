-- Rows of one subject and time: merging those that agree, and listing those that do not.

-- min or max over a column of any type. Where they are equal, the rows agree.
create or replace function pgmiss_private.min_or_max(which text, alias text, base regtype)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select format(case when pgmiss_private.storage(base) in ('number', 'time')
        then '%s(%I)' else '%s(%I::text collate "C") collate "default"' end, which, alias)
$$;

create or replace function pgmiss_private.values_disagree(alias text, base regtype)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select format('coalesce(%s <> %s, false)',
        pgmiss_private.min_or_max('min', alias, base), pgmiss_private.min_or_max('max', alias, base))
$$;

create or replace function pgmiss_private.agreed_value(alias text, base regtype)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select format('(case when not %s then %s end)::%s', pgmiss_private.values_disagree(alias, base),
        pgmiss_private.min_or_max('min', alias, base), format_type(base, -1))
$$;

-- A line for each of the first ten cells on which rows of one subject and time disagree, or NULL.
-- `query` has the columns subject, time, `aliases` and label, which names a row or is NULL.
create or replace function pgmiss_private.list_conflicts(query text, aliases text[], names text[], bases regtype[])
returns text language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
    listed text;
begin
    execute pgmiss_private.render($query$
        select string_agg(line, e'\n') || case when max(total) > count(*)
            then format(e'\nand %s more', max(total) - count(*)) else '' end
        from (
            select format('column "%s", subject %s, time %s%s', name, subject, "time", ': ' || labels) as line, count(*) over () as total
            from (
                select subject, "time", array[{name_if_in_conflict?}]::text[] as names,
                    left(string_agg(label, ', ' order by length(label), label), 200) as labels
                from ({rows}) every_row
                where (subject, "time") in (select subject, "time" from ({rows}) keys group by 1, 2 having count(*) > 1)
                group by 1, 2
            ) repeated, unnest(names) name
            where name is not null order by subject, "time" limit 10
        ) lines $query$,
        'rows', query,
        'name_if_in_conflict', (select string_agg(format('case when %s then %L end', pgmiss_private.values_disagree(alias, base), name), ', ')
            from unnest(aliases, names, bases) c (alias, name, base)))
    into listed;
    return listed;
end $$;
