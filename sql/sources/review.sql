-- Reviewing a source's values for spikes of codes and for other spellings of levels. What is found is stored
-- with each variable, as suspect_codes and spellings, and the views are built from those.
--
-- `rows` is SQL for the source, with pgmiss's names for its columns. `changed` are the subjects that have
-- changed, as text, or NULL if that is not known.

-- Say what was inferred about a variable under `topic`. With no sentence, take it back.
create or replace function pgmiss_private.set_note(c pgmiss_private.dataset_column, topic text, sentence text)
returns void language sql set search_path = pg_catalog, pg_temp as $$
    update pgmiss_private.dataset_column set notes = jsonb_strip_nulls(notes || jsonb_build_object(topic, sentence))
    where (dataset_id, position) = (c.dataset_id, c.position) and notes ->> topic is distinct from sentence
$$;

-- SQL on a source's row for a variable's value, as its source gave it. A real 999.9 is 999.900024 as a double.
create or replace function pgmiss_private.given_number(d pgmiss_private.dataset, place integer)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.render($sql$ case when {x} between -1e29 and 1e29 then
        case when pg_typeof({x}) = 'real'::regtype then {x}::text::float8 else {x}::float8 end end $sql$,
        -- Beside a sign, the number is a limit.
        'x', case when d.kind <> 'readings' then coalesce((
                select format('(case when coalesce(c%s::text collate "C", %L) !~ %L then c%s end)', beside.position, '', '[<>\u2264\u2265]', place)
                from pgmiss_private.dataset_column own join pgmiss_private.dataset_column beside using (dataset_id)
                where (dataset_id, own.position, beside.name) = (d.id, place, own.censored_column)), 'c' || place)
            when d.reading_columns ? 'original' then 'coalesce(original, value)' else 'value' end)
$$;

-- A query for all of a variable's values, as x.
create or replace function pgmiss_private.numbers_query(d pgmiss_private.dataset, c pgmiss_private.dataset_column, rows text)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select format('select %s as x from %s r %s', pgmiss_private.given_number(d, c.position), rows,
        case when d.kind = 'readings' then format('where variable::text = %L', c.name) end)
$$;

-- The variable's codes that are numbers, with NaN.
create or replace function pgmiss_private.declared_numbers(c pgmiss_private.dataset_column)
returns float8[] language sql immutable set search_path = pg_catalog, pg_temp as $$
    select 'NaN'::float8 || array(select code::float8
        from unnest(pgmiss_private.codes_in(jsonb_strip_nulls(to_jsonb(c)))) code where pgmiss_private.is_number(code))
$$;

-- The numbers on which the user has ruled: codes, real values, and values with a label.
create or replace function pgmiss_private.ruled_numbers(c pgmiss_private.dataset_column)
returns float8[] language sql immutable set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.declared_numbers(c) || array(select code::float8
        from unnest(c.real_values || array(select jsonb_object_keys(c.value_labels))) code where pgmiss_private.is_number(code))
$$;

-- Whether a code would be taken for a measurement. In a category it is only one more level.
create or replace function pgmiss_private.may_have_spikes(c pgmiss_private.dataset_column)
returns boolean language sql immutable as $$
    select c.storage = 'number' and (c.type in ('continuous', 'integer', 'ordinal') or (c.type = 'categorical' and c.zero_or_one))
$$;

-- A query for about `size` of the rows, or of each variable's readings. They are chosen by a hash of their keys,
-- so that the same source always gives the same answer.
create or replace function pgmiss_private.sample_query(d pgmiss_private.dataset, rows text, size integer)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.render(case
        -- The rates are looked up and not joined, which lets the scan run in parallel.
        when d.kind = 'readings' then $query$(
            select * from {rows} r where {hash} % ((
                select jsonb_object_agg(variable, one_in) from (
                    select variable::text, count(*) / {size} + 1 as one_in from {rows} r where variable is not null group by 1) rates
            ) ->> variable::text)::bigint = 0) $query$
        when d.loaded then '(select * from {rows} r where {hash} % (select count(*) / {size} + 1 from {rows} r) = 0)'
        -- Slower on a table, but it computes a view only once.
        else '(select * from {rows} r order by {hash} limit {size})' end,
        'rows', rows, 'size', size::text, 'hash', 'hash_record_extended(row(subject, "time"), 1)')
$$;

-- The rows of the `changed` subjects.
create or replace function pgmiss_private.rows_of(d pgmiss_private.dataset, rows text, changed text[])
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select format('(select * from %s r where subject = any (%L::text[]::%s[]))', rows, changed,
        format_type(pgmiss_private.source_type(d.id, 'subject'), -1))
$$;

-- The values that `sample` has of each variable among `places` that may have spikes, with a number for each one's subject.
create or replace function pgmiss_private.sampled_numbers(d pgmiss_private.dataset, sample text, places integer[])
returns table (place integer, numbers float8[], owners integer[]) language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
    cells text := (select case when d.kind = 'readings' then pgmiss_private.render($query$
                select ({positions:literal}::jsonb ->> variable::text)::integer, array_agg({x}), array_agg(hashtext(subject::text))
                from ({sample}) r {uncensored?} group by 1 $query$,
                'positions', jsonb_object_agg(name, position)::text, 'x', pgmiss_private.given_number(d, null), 'sample', sample,
                'uncensored', case when d.reading_columns ? 'comparator' then 'where coalesce(comparator::text, '''') in ('''', ''='')' end)
            else pgmiss_private.render($query$
                select place, numbers, owners from (select array_agg(hashtext(subject::text)) as owners, {arrays} from ({sample}) r) wide,
                lateral (values {pairs}) each (place, numbers) $query$,
                'arrays', string_agg(format('array_agg(%s) as c%s', pgmiss_private.given_number(d, position), position), ', '),
                'pairs', string_agg(format('(%s, c%s)', position, position), ', '), 'sample', sample) end
        from pgmiss_private.variables_of(d.id) c where position = any (places) and pgmiss_private.may_have_spikes(c) having count(*) > 0);
begin
    if cells is not null then
        return query execute cells;
    end if;
end $$;

-- For each of those variables, the spikes that are not ruled on.
create or replace function pgmiss_private.find_spikes(d pgmiss_private.dataset, sample text, places integer[])
returns table (place integer, codes float8[]) language sql stable set search_path = pg_catalog, pg_temp as $$
    select place, pgmiss_private.spikes(numbers, owners, pgmiss_private.ruled_numbers(c), case when measure <> 'level' then 'amount' else pgmiss_private.kind_by_name(name) end)
    from pgmiss_private.sampled_numbers(d, sample, places) join pgmiss_private.variables_of(d.id) c on position = place
$$;

-- The spellings that the variable's settings name, and that must therefore stay as they are.
create or replace function pgmiss_private.named_spellings(d pgmiss_private.dataset, c pgmiss_private.dataset_column)
returns text[] language sql stable set search_path = pg_catalog, pg_temp as $$
    select coalesce(c.levels, array(
            -- A condition's text is compared with the column that was named last before it.
            select replace(left(substr(token, 2), -1), '''''', '''') from (
                select token, (array_agg(place) filter (where place is not null) over (partition by asked.position order by at))
                    [count(place) over (partition by asked.position order by at)] as compared
                from pgmiss_private.variables_of(d.id) asked, pgmiss_private.condition_tokens(d.id, asked.skip_if)
                where asked.skip_if is not null) tokens
            where token like '''%''' and compared = c.position
            union select d.outcome ->> 'threshold' where d.outcome ? 'threshold' and d.outcome ->> 'column' = c.name
            union select jsonb_object_keys(c.value_labels)))
        || c.missing_codes || c.refused_codes || c.dont_know_codes
$$;

-- A query for the spellings in which the published model knows the levels, as far as its fills and the catalog show.
create or replace function pgmiss_private.published_spellings(d pgmiss_private.dataset)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select format('select position, value from pgmiss_private.variables_of(%s), jsonb_each_text(spellings) where %L', d.id, d.model_id is not null)
        || coalesce(' union select place, x from (select * from ' || fills::text || ' limit 500) f, lateral (values '
            || (select string_agg(format('(%s, f%s::text collate "default")', position, position), ', ')
                from pgmiss_private.variables_of(d.id) c join pgmiss_private.relation_columns(fills) fill on fill.name = 'f' || position
                where c.storage = 'text' and c.spellings is null) || ') fill (place, x)', '')
    from pgmiss_private.relation('fills', d.id) fills
$$;

-- The spellings of each text variable among `places`, given the rows of `sample`. One that is published stays
-- the one that is shown, or the fills would have another than the rows.
create or replace function pgmiss_private.find_spellings(d pgmiss_private.dataset, sample text, places integer[])
returns table (place integer, spellings jsonb) language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
    slots text[] := (select array[
            'texts', string_agg(format('c%s::text collate "C" as c%s', position, position), ', '), 'each', string_agg('c' || position, ', '),
            'pairs', string_agg(format('(%s, c%s)', position, position), ', '), 'sample', sample]
        from pgmiss_private.variables_of(d.id) where position = any (places) and storage = 'text' having count(*) > 0);
begin
    if slots is not null then
        return query execute pgmiss_private.render_for(d, $query$
            with seen (place, spelling, cells) as (
                select place, x collate "default", cells
                from (select {each}, count(*) as cells from (select {texts} from ({sample}) r) r group by grouping sets ({each})) counted,
                    lateral (values {pairs}) cell (place, x) where x <> ''
            ), tallies as (
                select place, jsonb_object_agg(spelling, cells + case when (place, spelling) in ({published}) then 1e12 else 0 end) as counts
                from seen group by 1 having count(*) <= 5000)
            select place, pgmiss_private.same_levels(jsonb_build_object(coalesce(nullif(blank, 'missing'), ''), 0) - '' || counts,
                pgmiss_private.named_spellings($1, c))
            from tallies join pgmiss_private.variables_of({id}) c on position = place $query$,
            variadic slots || array['published', pgmiss_private.published_spellings(d)])
        using d;
    end if;
end $$;

-- Whether the rows of the `changed` subjects seem to have a new code or spelling. They are judged beside the
-- source's first rows, which costs no scan.
create or replace function pgmiss_private.needs_review(d pgmiss_private.dataset, changed text[], rows text default null)
returns boolean language plpgsql stable set search_path = pg_catalog, pg_temp set jit = off set extra_float_digits = 1 as $$
declare
    source text := coalesce(rows, pgmiss_private.object('source', d.id));
    theirs text := pgmiss_private.rows_of(d, source, changed);
    and_first text := format(' union all (select * from %s r limit ', source);
    places integer[] := array(select position from pgmiss_private.variables_of(d.id));
begin
    return cardinality(changed) > 0 and (exists (
        select from pgmiss_private.find_spikes(d, pgmiss_private.sample_query(d, theirs, 2000)
            || and_first || case d.kind when 'readings' then '2000)' else '300)' end, places)
        join pgmiss_private.variables_of(d.id) on position = place where not codes <@ coalesce(suspect_codes::float8[], '{}')
    ) or exists (
        select from pgmiss_private.find_spellings(d, theirs || and_first || '3000)', places) seen
        join pgmiss_private.variables_of(d.id) c on position = place where not seen.spellings <@ coalesce(c.spellings, '{}')));
end $$;

-- The variable's suspect codes that have not been ruled on, and that the source still has.
create or replace function pgmiss_private.standing_codes(d pgmiss_private.dataset, c pgmiss_private.dataset_column, rows text)
returns float8[] language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
    codes float8[];
begin
    if c.suspect_codes is not null and pgmiss_private.may_have_spikes(c) then
        execute format('select array(select code from unnest($1) code where code <> all ($2) and (select true from (%s) cells where x = code limit 1))',
            pgmiss_private.numbers_query(d, c, rows))
        into codes using c.suspect_codes::float8[], pgmiss_private.ruled_numbers(c);
    end if;
    return codes;
end $$;

-- The variables among `places` whose suspect codes or spellings must change, with the new ones.
create or replace function pgmiss_private.findings(d pgmiss_private.dataset, rows text, places integer[], changed text[])
returns table (c pgmiss_private.dataset_column, codes text[], spellings jsonb)
language plpgsql stable set search_path = pg_catalog, pg_temp set jit = off set extra_float_digits = 1 as $$
declare
    size integer := (select least(greatest(80000 / greatest(count(*), 1), 2000), 5000) from pgmiss_private.variables_of(d.id));
    sample text := pgmiss_private.sample_query(d, rows, size);
begin
    if cardinality(changed) > 0 then
        -- A few new rows would hardly be in a sample of all.
        sample := format('select * from %s r where subject::text <> all (%L::text[]) union all %s',
            sample, changed, pgmiss_private.sample_query(d, pgmiss_private.rows_of(d, rows, changed), size));
    end if;
    return query select v, suspect.codes, spelled.spellings from pgmiss_private.variables_of(d.id) v
    left join pgmiss_private.find_spikes(d, sample, places) spiked on spiked.place = v.position
    left join pgmiss_private.find_spellings(d, format('select * from %s r', rows), places) spelled on spelled.place = v.position,
        lateral (select array_agg(x::text::numeric::text order by x)
            from (select distinct unnest(spiked.codes || pgmiss_private.standing_codes(d, v, rows))) each (x)) suspect (codes)
    where v.position = any (places) and (suspect.codes, spelled.spellings) is distinct from (v.suspect_codes, v.spellings);
end $$;

-- Review the variables `names`, or with NULL all, and store what is found. Gives whether the views must be built anew.
create or replace function pgmiss_private.review_values(d pgmiss_private.dataset, rows text, names text[], changed text[] default null)
returns boolean language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    finding record;
begin
    for finding in select * from pgmiss_private.findings(d, rows,
        array(select position from pgmiss_private.variables_of(d.id) where names is null or name = any (names)), changed)
    loop
        update pgmiss_private.dataset_column set suspect_codes = finding.codes, spellings = finding.spellings
        where (dataset_id, position) = (d.id, (finding.c).position);
        perform pgmiss_private.set_note(finding.c, 'codes', 'Values that look like codes for missing are left out until you set them as '
                '--missing-codes or --real-values: ' || array_to_string(finding.codes, ', ') || '.'),
            pgmiss_private.set_note(finding.c, 'spellings', case when finding.spellings is not null then
                'Spellings that differ only in case, or in spaces at the ends, are one level. To keep them apart, name each in --levels.' end);
        -- Subjects that have not changed may have these codes too, so the next job fills everyone.
        update pgmiss_private.dataset set refreshed_at = null
        where id = d.id and finding.codes is distinct from (finding.c).suspect_codes;
    end loop;
    return found;
end $$;

-- The subjects that a loaded table's triggers have logged. NULL if there is no log, or if they are so many
-- that any sample has them.
create or replace function pgmiss_private.logged_subjects(d pgmiss_private.dataset)
returns text[] language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
    log regclass := pgmiss_private.relation(case d.kind when 'readings' then 'unmerged' else 'changes' end, d.id);
    subjects text[];
begin
    if log is not null and pgmiss_private.is_tracked(d.id, pgmiss_private.source_of(d.id)) then
        execute format('select array(select distinct subject::text from %s limit 10001)', log) into subjects;
    end if;
    return case when cardinality(subjects) <= 10000 then subjects end;
end $$;

-- Review a dataset whose rows have changed, and bring its views in line. With `screened`, only if the logged
-- subjects seem to need it.
create or replace function pgmiss_private.review(name text, changed text[] default null, screened boolean default false)
returns void language plpgsql set search_path = pg_catalog, pg_temp set row_security = off as $$
declare
    d pgmiss_private.dataset := pgmiss_private.find_attached(name);
    rows text := pgmiss_private.object('source', d.id);
begin
    changed := coalesce(changed, pgmiss_private.logged_subjects(d));
    if screened and changed is not null and not pgmiss_private.needs_review(d, changed) then
        return;
    end if;
    -- Looking takes no lock, and mostly finds nothing.
    if exists (select from pgmiss_private.findings(d, rows, array(select position from pgmiss_private.variables_of(d.id)), changed)) then
        perform pgmiss_private.review_values(pgmiss_private.lock(name), rows, null, changed);
        perform pgmiss_private.build(d.id);
    end if;
end $$;

-- How many cells of a dataset's source hold a suspect code. With none to look for, nothing is read.
create or replace function pgmiss_private.suspect_cells(name text)
returns bigint language plpgsql stable set search_path = pg_catalog, pg_temp set extra_float_digits = 1 as $$
declare
    d pgmiss_private.dataset := pgmiss_private.find(name);
    cells bigint;
begin
    execute (select 'select 0' || coalesce(string_agg(format(' + (select count(*) from (%s) cells where x = any (%L::float8[]))',
            pgmiss_private.numbers_query(d, c, source::text), suspect_codes), ''), '')
        from pgmiss_private.variables_of(d.id) c, pgmiss_private.relation('source', d.id) source where suspect_codes is not null and source is not null)
    into cells;
    return cells;
end $$;

-- Each variable's suspect codes, with the lists that would rule them codes, or real. Setting a list replaces it,
-- so these repeat what the variable has of its own.
create or replace view pgmiss_private.ruling as
select dataset_id, position, name as variable, suspect_codes as suspect,
    array(select code from unnest(missing_codes) code where (inherited -> 'missing_codes' ? code) is not true) || suspect_codes as as_codes,
    real_values || suspect_codes as as_real
from pgmiss_private.dataset_column where suspect_codes is not null and type <> 'carried';
