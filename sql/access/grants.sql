-- Who may read what. The views run with the reader's rights, so the source's own rules apply.

create or replace function pgmiss_private.find_role(role text)
returns regrole language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
    known regrole := (select oid from pg_roles where rolname = role);
begin
    if known is null then
        perform pgmiss_private.fail('unknown', format('There is no role "%s".', role),
            'Create it first, with CREATE ROLE.');
    end if;
    return known;
end $$;

create or replace function pgmiss.grant_read(name text, role text)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    d pgmiss_private.dataset := pgmiss_private.lock(name);
    reader regrole := pgmiss_private.find_role(role);
    source regclass;
begin
    perform pgmiss_private.check_attached(d);
    foreach source in array array[pgmiss_private.source_of(d.id),
        case when d.outcome ? 'table' then pgmiss_private.base_of(pgmiss_private.object('outcomes', d.id)) end]
    loop
        if source = pgmiss_private.omop_view(name) then
            -- It runs with the reader's rights, so it shows nothing by itself.
            execute format('grant select on %s to %s', source, reader);
            source := pgmiss_private.base_of(source::text);
        end if;
        if source = pgmiss_private.loaded_outcomes(d) or (d.loaded and source = pgmiss_private.source_of(d.id)) then
            execute format('grant select on %s to %s', source, reader);
        elsif not has_table_privilege(reader::oid, source, 'select') then
            perform pgmiss_private.fail('not ready',
                format('Role %s cannot read %s, and the views show only what it can.', reader, source),
                format('If it should, have the owner run: GRANT SELECT ON %s TO %s', source, reader));
        end if;
    end loop;
    execute format($sql$
        grant usage on schema pgmiss to %1$s;
        grant select on %2$s, pgmiss_private.origin,
            pgmiss.datasets, pgmiss.variables, pgmiss.value_labels, pgmiss.scores to %1$s;
        grant execute on function %3$s, %4$s to %1$s;
        $sql$, reader,
        (select string_agg(relation::text, ', ') from pgmiss_private.objects(d)),
        pgmiss_private.reader_functions(), pgmiss_private.object('may_read', d.id));
    if d.kind = 'readings' then
        execute format('grant execute on function %s to %s', concat_ws(', ', 'pgmiss_private.merge',
            'pgmiss_private.differences', 'pgmiss_private.mark_conflicts',
            pgmiss_private.own_functions(d.id)), reader);
    end if;
end $$;
comment on function pgmiss.grant_read is
    'Let a role read a dataset''s views, as far as it may read the source, and its catalog rows.';

create or replace function pgmiss.revoke_read(name text, role text)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    d pgmiss_private.dataset := pgmiss_private.lock(name);
begin
    perform pgmiss_private.check_attached(d);
    execute format('revoke select on %s from %s',
        (select concat_ws(', ', string_agg(relation::text, ', '), pgmiss_private.loaded_outcomes(d),
            case when d.loaded then pgmiss_private.source_of(d.id) end) from pgmiss_private.objects(d)),
        pgmiss_private.find_role(role));
end $$;
comment on function pgmiss.revoke_read is 'Undo grant_read for one dataset.';
