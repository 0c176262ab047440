-- What the builders of a dataset's public views share.

do $$ begin
    if to_regtype('pgmiss_private.view_column') is null then
        create type pgmiss_private.view_column as (name text, expression text, comment text);
    end if;
end $$;

-- `columns` has each column's comment under its name.
create or replace function pgmiss_private.comment_on_view(view regclass, comment text, columns jsonb)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    execute format('comment on view %s is %L;', view, comment)
        || (select string_agg(format('comment on column %s.%I is %L', view, key, value), ';') from jsonb_each_text(columns));
end $$;

-- Make or replace pgmiss.`name`. `source` is all of its query after FROM.
create or replace function pgmiss_private.create_view(name text, comment text, columns pgmiss_private.view_column[], source text)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    view text := format('pgmiss.%I', name);
begin
    perform pgmiss_private.fail('invalid', format('The view %s would have two columns named "%s".', create_view.name, c.name),
        'pgmiss needs that name. Rename your column, or attach a view that renames it.')
    from unnest(columns) c group by c.name having count(*) > 1;
    -- Replacing a view clears its options, so they are always restated. Its columns keep their order.
    execute format('create or replace view %s with (security_invoker) as select %s from %s', view, (
        select string_agg(format('%s as %I', c.expression, c.name), ', ' order by old.number, ordinality)
        from unnest(columns) with ordinality c left join pgmiss_private.relation_columns(to_regclass(view)) old on old.name = c.name), source);
    perform pgmiss_private.comment_on_view(view::regclass, comment, (select jsonb_object_agg(c.name, c.comment) from unnest(columns) c));
end $$;

-- The subject and the time of a row r.
create or replace function pgmiss_private.key_columns(d pgmiss_private.dataset)
returns pgmiss_private.view_column[] language sql stable set search_path = pg_catalog, pg_temp as $$
    select array_agg((name, format('r.%I', type), case when type = 'subject' then 'The subject.' when d.kind <> 'readings' then 'The time of the row.'
        else format('The start of a period of %s%s.', d.step, ', in ' || d.timezone) end)::pgmiss_private.view_column order by type)
    from pgmiss_private.dataset_column where dataset_id = d.id and type in ('subject', 'time')
$$;

-- SQL for a variable's name or rule, given SQL for its position.
create or replace function pgmiss_private.setting_at_position(dataset_id integer, setting text, place text)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select format('(case %s %s end)::text', place, string_agg(format('when %s then %L', position,
        coalesce(to_jsonb(c) ->> setting, case when type in ('categorical', 'ordinal') then 'mode' else 'mean' end)),
        ' ' order by position))
    from pgmiss_private.variables_of(dataset_id) c
$$;
