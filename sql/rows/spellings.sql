-- Levels that are written in several ways, such as Male and male.
-- pgmiss.meaning.spellings has the same rule, and a test holds the two equal.

-- As lower, which in the locale C knows only A to Z. This knows the capitals of Latin-1, Greek and Cyrillic too.
create or replace function pgmiss_private.lower_case(given text)
returns text language plpgsql immutable set search_path = pg_catalog, pg_temp as $$
begin
    if octet_length(given) = length(given) or getdatabaseencoding() <> 'UTF8' then
        return lower(given);
    end if;
    return (select string_agg(case when ascii(letter) <@ '{[192,214],[216,222],[913,939],[1040,1071]}'::int4multirange
        then chr(ascii(letter) + 32) else letter end, '' order by at) from string_to_table(lower(given), null) with ordinality each (letter, at));
end $$;

-- What the spellings of one level share. Spaces at the ends never matter, and case does only in
-- genotypes, which are pairs of alleles: Aa, A/a, AaBb.
create or replace function pgmiss_private.level_key(spelling text)
returns text language sql immutable set search_path = pg_catalog, pg_temp as $$
    select case when regexp_replace(lower(trimmed), '([a-z])[/|]?\1 ?', '', 'g') = '' then trimmed else pgmiss_private.lower_case(trimmed) end
    from btrim(spelling, e' \t\r\n') trimmed
$$;

-- For each other spelling of a level, the one to show; NULL if there is none. `counts` has how often each
-- occurs. The commonest is shown, unless one is `fixed`. Two that are fixed stay apart.
create or replace function pgmiss_private.same_levels(counts jsonb, fixed text[] default '{}')
returns jsonb language sql immutable set search_path = pg_catalog, pg_temp as $$
    select jsonb_object_agg(spelling, shown) from (
        select spelling, first_value(spelling) over (partition by pgmiss_private.level_key(spelling)
            order by spelling = any (fixed) desc, (counts ->> spelling)::bigint desc nulls last, length(spelling), spelling collate "C") as shown
        from (select jsonb_object_keys(counts) union select unnest(fixed)) seen (spelling)
    ) ranked where spelling <> shown and spelling <> all (fixed)
$$;

-- SQL for the variable's column `alias`, with each level in the spelling that is shown.
create or replace function pgmiss_private.respelled(c pgmiss_private.dataset_column, alias text)
returns text language plpgsql immutable set search_path = pg_catalog, pg_temp as $$
begin
    return case when c.spellings is null then quote_ident(alias) else format('case %I::text %s else %I::text end', alias,
        (select string_agg(format('when %L then %L', key, value), ' ' order by key) from jsonb_each_text(c.spellings)), alias) end;
end $$;

-- The variable's `codes`, and their other spellings.
create or replace function pgmiss_private.in_any_spelling(c pgmiss_private.dataset_column, codes text[])
returns text[] language plpgsql immutable strict set search_path = pg_catalog, pg_temp as $$
begin
    return codes || array(select key from jsonb_each_text(c.spellings) where value = any (codes) order by key);
end $$;
