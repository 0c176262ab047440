-- Writing SQL from a template with named slots, and running it.

-- `slots` are pairs of a name and its value: render('select {x:ident}', 'x', 'Body mass').
--
--   {x}          SQL, put in as it is
--   {x?}         the same, or nothing if the value is NULL
--   {x:ident}    quoted as an identifier
--   {x:literal}  quoted as a literal, or NULL
--
-- Values are never searched for slots, so they may hold a user's text. The template must not.
create or replace function pgmiss_private.render(template text, variadic slots text[])
returns text language plpgsql immutable set search_path = pg_catalog, pg_temp as $$
declare
    given jsonb := jsonb_object(slots);
    -- Text, then a slot's name and its form, then text again.
    pieces text[] := string_to_array(regexp_replace(template, '\{([a-z_]+)(\?|:[a-z]+|)\}', e'\f\\1\f\\2\f', 'g'), e'\f');
    rendered text := pieces[1];
    value text;
begin
    for at in 2 .. cardinality(pieces) by 3 loop
        value := given ->> pieces[at];
        value := case pieces[at + 1] when '' then value when '?' then coalesce(value, '')
            when ':ident' then quote_ident(value) when ':literal' then quote_nullable(value) end;
        if value is null or not given ? pieces[at] then
            raise internal_error using message = format('The slot {%s%s} has no value.', pieces[at], pieces[at + 1]);
        end if;
        rendered := rendered || value || pieces[at + 2];
    end loop;
    return rendered;
end $$;

-- The same, with the dataset's id in the slot {id}.
create or replace function pgmiss_private.render_for(d pgmiss_private.dataset, template text, variadic slots text[] default '{}')
returns text language sql immutable as $$
    select pgmiss_private.render(template, variadic array['id', d.id::text] || slots)
$$;

-- EXECUTE as a function, so that a query can run a statement for each of its rows. NULL does nothing.
create or replace function pgmiss_private.run(statement text)
returns void language plpgsql strict set search_path = pg_catalog, pg_temp as $$
begin
    execute statement;
end $$;
