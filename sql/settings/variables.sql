-- Storing the settings of variables.

-- `options` with the values of the shorthands codes and real_values under `variables`, as lists. Each may be
-- given as a list, a number, or text such as 0,999.
create or replace function pgmiss_private.with_listed_values(options jsonb)
returns jsonb language sql stable set search_path = pg_catalog, pg_temp as $$
    with listed as (
        select key as name, setting, jsonb_agg(trim(item) order by at) as items
        from (values ('codes', 'missing_codes'), ('real_values', 'real_values')) lists (shorthand, setting), jsonb_each(options -> shorthand),
            unnest(case jsonb_typeof(value) when 'array' then array(select jsonb_array_elements_text(value))
                else string_to_array(value #>> '{}', ',') end) with ordinality split (item, at)
        where trim(item) <> '' group by 1, 2
    ), settled as (
        select name, coalesce(options -> 'variables' -> name, '{}')
            || jsonb_object_agg(setting, coalesce(nullif(options -> 'variables' -> name -> setting, 'null'), '[]') || items) as given
        from listed group by 1)
    select options - 'codes' - 'real_values' || coalesce((
        select jsonb_build_object('variables', coalesce(options -> 'variables', '{}') || jsonb_object_agg(name, given))
        from settled having count(*) > 0), '{}')
$$;

-- Each variable's settings in `options`: by the shorthands, such as categorical, and by `variables`, which wins.
create or replace function pgmiss_private.per_variable(dataset_id integer, options jsonb)
returns table (variable text, given jsonb) language sql stable set search_path = pg_catalog, pg_temp as $$
    with short as (
        select each.name, means ->> 0 as setting, jsonb_agg(distinct each.value) as wanted
        from pgmiss_private.settings() s, lateral (
            select name, means -> 1 from unnest(pgmiss_private.text_array(options, s.name)) name where means -> 1 <> 'null'
            union all select * from jsonb_each(options -> s.name) where means -> 1 = 'null') each (name, value)
        where each.name not in (select c.name from pgmiss_private.dataset_column c
            where c.dataset_id = per_variable.dataset_id and type in ('subject', 'time'))
        group by 1, 2)
    select name, coalesce(implied, '{}') || coalesce(stated, '{}')
    from (
        select name, jsonb_object_agg(setting, wanted -> 0) as implied from short
        where case when jsonb_array_length(wanted) = 1 then true else pgmiss_private.fail('invalid',
            format('Variable "%s" is given as %s and %s.', name, wanted ->> 0, wanted ->> 1), 'Give it one of them.') is null end
        group by 1) merged
    full join jsonb_each(options -> 'variables') own (name, stated) using (name)
$$;

-- The variable's codes and rule: its own, after `given`, and those that it inherits from what the dataset has
-- `shared`. Stored rows still need their codes, so codes that come with `appended` rows add to its own.
create or replace function pgmiss_private.inherit(c pgmiss_private.dataset_column, given jsonb, shared jsonb, appended boolean)
returns jsonb language sql stable set search_path = pg_catalog, pg_temp as $$
    with codes as (
        select setting, code, bool_or(is_own) as is_own, min(origin * 1e6 + place) as place
        from unnest('{missing_codes,refused_codes,dont_know_codes}'::text[]) setting,
            (values (1, to_jsonb(c)), (2, given), (3, shared)) origins (origin, settings),
            unnest(pgmiss_private.text_array(jsonb_strip_nulls(settings), setting)) with ordinality listed (code, place),
            lateral (select origin = 2 or (origin = 1 and (appended or not given ? setting)
                and (c.inherited -> setting ? code) is not true)) judged (is_own)
        -- A word is kept with a column of numbers too, for the next file.
        where origin < 3 or (c.type <> 'carried' and (setting <> 'missing_codes' or c.storage = 'number' or not pgmiss_private.is_number(code)))
        group by 1, 2 having bool_or(is_own or origin = 3)
    ), settled (setting, value, inherited) as (
        select setting, jsonb_agg(code order by place), jsonb_agg(code order by code) filter (where not is_own) from codes group by 1
        union all
        select 'rule', coalesce(own, common), case when own is null then common end
        from (select nullif(case when given ? 'rule' then given -> 'rule' when not c.inherited ? 'rule' then to_jsonb(c.rule) end, 'null'),
            case when c.type in ('continuous', 'integer') then shared -> 'rule' end) rules (own, common))
    select '{"missing_codes": null, "refused_codes": null, "dont_know_codes": null}' || jsonb_object_agg(setting, value)
        || jsonb_build_object('inherited', jsonb_strip_nulls(jsonb_object_agg(setting, inherited)))
    from settled
$$;

-- The variable's blank, which must be a value that its column, of the type `base`, can hold.
create or replace function pgmiss_private.checked_blank(d pgmiss_private.dataset, c pgmiss_private.dataset_column, base regtype)
returns text language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
    blank text := case when lower(trim(c.blank)) = 'missing' then 'missing' else trim(c.blank) end;
begin
    if blank = 'missing' then
        return blank;
    elsif c.storage = 'number' then
        blank := trim_scale(blank::numeric);
    end if;
    execute format('select %L::%s', blank, format_type(base, -1));
    if blank = '' or (c.storage = 'number' and not pgmiss_private.is_number(blank)) then
        raise data_exception;
    end if;
    -- Such a word is stored as NULL, which would then be taken for a blank.
    perform pgmiss_private.fail('invalid', format('The empty cells of "%s" include those that had the missing code %L.', c.name, word),
        'To tell them from blanks, load the file with that word in --dont-know-codes instead. If this variable never had it, reset its missing_codes.')
    from unnest(c.missing_codes) word where d.loaded and c.storage <> 'text' and d.kind <> 'readings' and not pgmiss_private.is_number(word);
    return blank;
exception when data_exception then
    perform pgmiss_private.fail('invalid', format('The blank of "%s" cannot be %L, since its column is of the type %s.', c.name, left(c.blank, 80), base),
        'Give a value that the column can hold, or missing.');
end $$;

-- `given` has a variable's settings, with null for one to clear. `source` is NULL if it has not changed.
create or replace function pgmiss_private.store_variable(
    d pgmiss_private.dataset, variable text, given jsonb, source regclass, appended boolean
) returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    before pgmiss_private.dataset_column;
    c pgmiss_private.dataset_column;
begin
    perform pgmiss_private.check_choice('a variable''s setting', key, array(select name from pgmiss_private.settings() where scope = 'variable'))
    from jsonb_object_keys(given) key;
    perform pgmiss_private.check_settings(d.kind, '{variable}', given) where given <> '{}';
    perform pgmiss_private.add_variable(d.id, variable) where d.kind = 'readings' and given ? 'measure';
    select * into before from pgmiss_private.dataset_column
    where dataset_id = d.id and name = variable and type not in ('subject', 'time');
    perform pgmiss_private.fail('unknown', format('Dataset %L has no variable "%s".', d.name, variable),
        format('pgmiss status %s, or the view pgmiss.variables, lists them.', d.name)) where not found;
    c := before;
    c.type := case when given ->> 'levels' is not null then 'ordinal'
        when given ? 'measure' and c.type = 'carried' then 'continuous' else c.type end;
    c.type := coalesce(given ->> 'type', c.type);
    c := jsonb_populate_record(c, given || pgmiss_private.inherit(c, given, d.shared, appended));
    perform pgmiss_private.fail('invalid', format('The readings of "%s" were converted to %s.', variable, before.unit),
        'To store them in another unit, load them again with --replace.')
    where d.kind = 'readings' and d.loaded and before.unit is not null and c.unit is distinct from before.unit;
    if c.type = 'ordinal' and c.levels is null then
        -- An enum brings its own order.
        c.levels := (select array_agg(enumlabel::text order by enumsortorder) from pg_enum
            where enumtypid = pgmiss_private.column_type(c, source) and c.storage = 'enum');
    elsif c.type <> 'ordinal' and given ->> 'levels' is null then
        c.levels := null;
    end if;
    c.measure := coalesce(c.measure, case when d.kind = 'readings' and c.type in ('categorical', 'ordinal') then 'level' end);
    c.not_worn := nullif(c.not_worn, false);
    c.skip_if := nullif(trim(c.skip_if), '');
    c.refused_codes := pgmiss_private.changed_codes(c.storage, before.refused_codes, c.refused_codes);
    c.dont_know_codes := pgmiss_private.changed_codes(c.storage, before.dont_know_codes, c.dont_know_codes);
    if c.blank is not null and c.type <> 'carried' then
        -- A question of a long survey, or a reading, has no column of its own.
        c.blank := pgmiss_private.checked_blank(d, c, coalesce(pgmiss_private.column_type(c, source),
            case c.storage when 'number' then 'float8' else 'text' end::regtype));
    end if;
    if appended and given ? 'real_values' then
        c.real_values := array(select distinct unnest(before.real_values || c.real_values) order by 1);
    end if;
    perform pgmiss_private.fail('invalid', format('Variable "%s" has the real value %L, which is not a number.', variable, left(value, 80)),
        'Give values such as 0 or 999.') from unnest(c.real_values) value where not pgmiss_private.is_number(value);
    -- What was inferred of its type no longer holds once another is stated.
    c.notes := c.notes - case when c.type <> before.type then 'identifier' else '' end;
    if c is distinct from before then
        delete from pgmiss_private.dataset_column where (dataset_id, position) = (d.id, c.position);
        insert into pgmiss_private.dataset_column values (c.*);
    end if;
end $$;
