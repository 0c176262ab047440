-- Codes that stand for no answer: missing, refused, and don't know.

-- A column of numbers cannot hold a code that is a word, so load stores this number in its place.
create or replace function pgmiss_private.code_sentinel(setting text)
returns integer language sql immutable as $$
    select case setting when 'refused_codes' then -999999997 when 'dont_know_codes' then -999999998 end
$$;

create or replace function pgmiss_private.is_number(given text)
returns boolean language sql immutable as $$
    select given ~ '^[-+]?\d{1,30}(\.\d{1,30})?$'
$$;

-- A variable's codes after a change. Words are never removed, or their stored sentinels would read as answers.
create or replace function pgmiss_private.changed_codes(storage text, before text[], wanted text[])
returns text[] language sql immutable set search_path = pg_catalog, pg_temp as $$
    select nullif(wanted || array(select code from unnest(before) code
        where storage = 'number' and not pgmiss_private.is_number(code) and code <> all (coalesce(wanted, '{}'))), '{}')
$$;

-- Every code in `options`, with the sentinels of those that are words.
create or replace function pgmiss_private.codes_in(options jsonb)
returns text[] language sql immutable set search_path = pg_catalog, pg_temp as $$
    select array(select coalesce(case when not pgmiss_private.is_number(code) then pgmiss_private.code_sentinel(setting)::text end, code)
        from unnest('{missing_codes,refused_codes,dont_know_codes}'::text[]) setting, jsonb_array_elements_text(options -> setting) code)
        || pgmiss_private.text_array(options, 'refused_codes') || pgmiss_private.text_array(options, 'dont_know_codes')
$$;

-- SQL that is true where the column `alias` holds one of the codes of `setting`. NULL with none.
create or replace function pgmiss_private.has_code(alias text, base regtype, codes text[], setting text)
returns text language sql stable strict set search_path = pg_catalog, pg_temp as $$
    select case when pgmiss_private.storage(base) <> 'number' then format('%I::text = any (%L::text[])', alias, codes)
        else format('%I = any (%L::%s[])', alias,
            array(select case when pgmiss_private.is_number(code) then code
                else pgmiss_private.code_sentinel(setting)::text end from unnest(codes) code
                where pgmiss_private.is_number(code) or setting <> 'missing_codes'),
            case when base = 'float4'::regtype then 'real' else 'numeric' end) end
$$;

-- Whether the rows say why the variable is missing, in sN. The merge of readings does that for itself.
create or replace function pgmiss_private.has_refusals(c pgmiss_private.dataset_column)
returns boolean language sql immutable as $$
    select num_nonnulls(c.refused_codes, c.dont_know_codes) > 0 or (c.suspect_codes is not null and c.measure is null)
$$;
