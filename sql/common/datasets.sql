-- Finding and locking a dataset, and naming its objects.

create or replace function pgmiss_private.find(name text)
returns pgmiss_private.dataset language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
    d pgmiss_private.dataset;
begin
    select * into d from pgmiss_private.dataset known where known.name = find.name;
    if not found then
        perform pgmiss_private.fail(
            'unknown', format('There is no dataset %L.', name),
            'pgmiss status, or the view pgmiss.datasets, lists them. Load or attach makes one.');
    end if;
    return d;
end $$;

-- The lock that anything holds while it changes a dataset's settings, views or fills. The dataset need not exist yet.
create or replace function pgmiss_private.lock_name(name text)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    patience text := current_setting('lock_timeout');
begin
    -- Tells pgmiss.wait that a job could be held up by this very transaction.
    perform set_config('pgmiss.holding', 'on', true);
    while not pg_try_advisory_xact_lock(hashtext('pgmiss.dataset'), hashtext(name)) loop
        perform pgmiss_private.end_lost_attempts();
        begin
            perform set_config('lock_timeout', case patience when '0' then '1500ms' else patience end, true);
            perform pg_advisory_xact_lock(hashtext('pgmiss.dataset'), hashtext(name));
            perform set_config('lock_timeout', patience, true);
        exception when lock_not_available then
            if patience <> '0' then
                raise;
            end if;
        end;
    end loop;
end $$;

create or replace function pgmiss_private.lock(name text)
returns pgmiss_private.dataset language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    perform pgmiss_private.lock_name(name);
    return pgmiss_private.find(name);
end $$;

-- The name of one of a dataset's private tables, views or functions: fills_7 for the part fills of dataset 7.
create or replace function pgmiss_private.object(part text, dataset_id integer)
returns text language sql immutable as $$
    select 'pgmiss_private.' || part || '_' || dataset_id::text
$$;

-- The same as a relation, or NULL if the dataset has none.
create or replace function pgmiss_private.relation(part text, dataset_id integer)
returns regclass language sql stable as $$
    select pg_catalog.to_regclass(pgmiss_private.object(part, dataset_id))
$$;

create or replace function pgmiss_private.has_rows(relation regclass)
returns boolean language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
    occupied boolean := false;
begin
    if relation is not null then
        execute format('select exists (select from %s)', relation) into occupied;
    end if;
    return occupied;
end $$;

-- The relation that a view selects from, under its current name.
create or replace function pgmiss_private.base_of(view text)
returns regclass language sql stable set search_path = pg_catalog, pg_temp as $$
    select used.refobjid::regclass
    from pg_rewrite rule
    join pg_depend used on used.classid = 'pg_rewrite'::regclass and used.objid = rule.oid
    where rule.ev_class = to_regclass(view)
        and used.refclassid = 'pg_class'::regclass and used.refobjid <> rule.ev_class
    limit 1
$$;

create or replace function pgmiss_private.source_of(dataset_id integer)
returns regclass language sql stable set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.base_of(pgmiss_private.object('source', dataset_id))
$$;

create or replace function pgmiss_private.check_attached(d pgmiss_private.dataset)
returns void language sql stable set search_path = pg_catalog, pg_temp as $$
    select pgmiss_private.fail(
        'not ready', format('Dataset %L is detached, or its source was dropped.', d.name),
        format('Run: pgmiss attach %s %s', d.name, d.source_name))
    where pgmiss_private.relation('source', d.id) is null
$$;

create or replace function pgmiss_private.find_attached(name text)
returns pgmiss_private.dataset language sql stable set search_path = pg_catalog, pg_temp as $$
    select d from pgmiss_private.find(name) d, pgmiss_private.check_attached(d)
$$;

-- Whoever runs a command, what it makes belongs to the role that installed pgmiss.
create or replace function pgmiss_private.installer()
returns regrole language sql stable set search_path = pg_catalog, pg_temp as $$
    select nspowner::regrole from pg_namespace where nspname = 'pgmiss_private'
$$;

create or replace function pgmiss_private.give_to_installer(relation regclass)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    if (select relowner from pg_class where oid = relation) <> pgmiss_private.installer() then
        execute format('alter table %s owner to %s', relation, pgmiss_private.installer());
    end if;
end $$;

-- The JSON array under `option`. Empty if there is none.
create or replace function pgmiss_private.text_array(options jsonb, option text)
returns text[] language sql immutable set search_path = pg_catalog, pg_temp as $$
    select array(select jsonb_array_elements_text(options -> option))
$$;
